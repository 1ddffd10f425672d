"""Training on a cluster, from the client: placing parts, collecting stages, and recovering."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from distributed import Client, Future

from dboost.cluster.graphs import DeadlyWorkError, Graph, raise_failure, release, some_of
from dboost.cluster.plugin import deposit
from dboost.cluster.recovery import LOSSES_TO_GIVE_UP, Ledger, children
from dboost.cluster.runner import ClusterRunner
from dboost.cluster.seat import Report, reach
from dboost.cluster.seating import Seating
from dboost.cluster.wire import WorkerLostError
from dboost.cluster.workers import NoWorkersError
from dboost.data.blocks import Recipe
from dboost.data.parts import Part
from dboost.data.tasks import OnProgress
from dboost.errors import ClusterError, ShardLostError, StorageError
from dboost.model.ensemble import Ensemble, Stage
from dboost.protocol import Plan, Request

_PHASE = "binning"
_SECONDS_TO_REPLAY_ROW_AND_TREE = 1e-8
_SETBACKS = (WorkerLostError, ShardLostError)


class ClusterSite(ClusterRunner):
    """A `Site` on Dask workers.

    There is one way to recover, from any fault at any time: note the loss, and `_settle`.
    """

    def __init__(
        self,
        client: Client,
        n_jobs: int | None,
        memory_limit: int | None,
        cache_dir: str | None,
        on_progress: OnProgress | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> None:
        super().__init__(client, n_jobs, memory_limit, on_progress, on_notice)
        self._seating = Seating(self._workers, memory_limit, cache_dir)
        self._ledger = Ledger()
        self._parts: dict[int, tuple[Part, Recipe]] = {}
        self._seconds_per_row = 0.0
        self._run = 0
        self._stages: list[Stage] = []  # the furthest model that the client has heard of
        self._n_delivered = 0
        self._root: str | None = None  # the coordinator's worker; None until settled

    def hold(self, parts: Sequence[Part], recipe: Recipe) -> None:
        self._parts.update({part.id: (part, recipe) for part in parts})
        self._ledger.add({part.id: part.n_rows for part in parts})
        self._root = None
        if parts:
            self._settle()

    def begin(self, plan: Plan, ensemble: Ensemble) -> None:
        self._run += 1
        self._ledger.pardon()
        self._plan, self._ensemble = plan, ensemble
        self._stages = list(ensemble.stages)
        self._n_delivered = reach(ensemble.stages).n_finished
        self._root = None

    def ask(self, request: Request) -> Any:
        while self._parts:
            try:
                reply = self._seating.call_one("ask", self._settle(), request)
            except _SETBACKS as setback:
                self._note(setback)
            else:
                self._ledger.advance()
                return reply
        return None

    def stages(self) -> Generator[Stage, None, None]:
        is_over = False
        try:
            while not is_over:
                try:
                    is_over = yield from self._train(self._settle())
                except _SETBACKS as setback:
                    self._note(setback)
        except (GeneratorExit, KeyboardInterrupt):
            self._seating.interrupt()
            raise
        finally:
            self._root = None

    def close(self) -> None:
        self._root = None
        self._parts.clear()
        self._ledger = Ledger()
        self._seating.close(self._seating.places)

    def _train(self, root: str) -> Generator[Stage, None, bool]:
        """Yield stages until the run is over (True), or until parts are to move (False)."""
        self._root = None
        yield from self._deliver()
        started, n_at_start = time.monotonic(), self._n_delivered
        considered: set[str] = set()
        while True:
            batch = self._seating.call_one("collect", root)
            self._ledger.advance()
            self._stages[self._n_delivered :] = batch.stages
            yield from self._deliver()
            if batch.is_last:
                return True
            if considered != self._workers.ready.keys():
                considered = set(self._workers.ready)
                pace = (time.monotonic() - started) / (self._n_delivered - n_at_start)
                if self._make_way(pace):
                    return False

    def _deliver(self) -> Generator[Stage, None, None]:
        while self._n_delivered < reach(self._stages).n_finished:
            self._n_delivered += 1
            yield self._stages[self._n_delivered - 1]

    def _make_way(self, seconds_per_stage: float) -> bool:
        """Give up parts to workers that have joined, if that pays."""
        threads = self._threads()
        replay = _SECONDS_TO_REPLAY_ROW_AND_TREE * self._n_delivered * self._plan.n_trees
        seconds_left = seconds_per_stage * (self._plan.settings.n_estimators - self._n_delivered)
        moving = self._ledger.worth_moving(threads, seconds_left, self._seconds_per_row + replay)
        if moving:
            self._workers.notify(f"Moving {_count(moving)} to even out {len(threads)} workers.")
            self._ledger.release(moving)
        return bool(moving)

    def _threads(self) -> dict[str, int]:
        ready = self._workers.ready
        return {address: self._n_jobs or member.n_threads for address, member in ready.items()}

    def _note(self, setback: WorkerLostError | ShardLostError) -> None:
        self._root = None
        if isinstance(setback, WorkerLostError):
            self._seating.abandon(setback.address)
            self._workers.forget(setback.address)
            if parts := self._ledger.lose(setback.address):
                self._workers.notify(f"Lost worker {setback.address}: rebuilding {_count(parts)}.")
        else:
            self._ledger.spoil(setback.part_ids)
            self._workers.notify(f"Rebuilding {_count(setback.part_ids)}: {setback}")
        if culprits := self._names(self._ledger.suspects(LOSSES_TO_GIVE_UP)):
            if isinstance(setback, WorkerLostError):
                raise DeadlyWorkError(culprits) from None
            raise StorageError(f"The cache keeps losing {some_of(culprits)}: {setback}") from None

    def _names(self, part_ids: Sequence[int]) -> list[str]:
        return [self._parts[part][0].name for part in part_ids]

    def _settle(self) -> str:
        """Have every part held once and every seat at the same stage. Return the coordinator."""
        was_blamed = False
        while self._root is None:
            try:
                self._seating.check()
                self._align(self._seating.fence())
                if self._load_missing():
                    self._root = self._link()
            except _SETBACKS as setback:
                self._note(setback)
            except DeadlyWorkError:
                if was_blamed or self._ledger.suspects(LOSSES_TO_GIVE_UP):
                    raise
                was_blamed = True
            except NoWorkersError as error:
                if suspects := self._names(self._ledger.suspects()):
                    raise ClusterError(
                        f"{error} Several were lost while working on {some_of(suspects)}."
                    ) from None
                raise
        return self._root

    def _align(self, reports: Mapping[str, Report]) -> None:
        """Bring the client and all seats to the furthest model that any of them has."""
        running = {name: each.reach for name, each in reports.items() if each.run == self._run}
        if self._run and running:
            furthest = max(running, key=running.__getitem__)
            own = reach(self._stages)
            if running[furthest] > own:
                first = own.n_finished
                self._stages[first:] = self._seating.call_one("stages", furthest, first)
            firsts = {address: each.n_finished for address, each in running.items()}
            self._seating.call(
                "catch_up", {name: (first, self._stages[first:]) for name, first in firsts.items()}
            )
        self._begin([address for address in reports if address not in running])
        holdings = self._seating.call(
            "keep", {name: (self._ledger.held_by(name),) for name in reports}
        )
        for address, part_ids in holdings.items():
            self._ledger.confirm(address, part_ids)

    def _begin(self, addresses: Sequence[str]) -> None:
        if self._run:
            ensemble = replace(self._ensemble, stages=tuple(self._stages))
            self._seating.call("begin", dict.fromkeys(addresses, (self._run, self._plan, ensemble)))

    def _load_missing(self) -> bool:
        """False if loads were given up on the way, which takes a new epoch to sort out."""
        total = len(self._ledger.missing)
        while self._ledger.missing:
            self._workers.muster()
            self._seating.check()
            threads = self._threads()
            wave = self._ledger.assign(threads)
            newcomers = sorted(set(wave.values()) - self._seating.places.keys())
            self._seating.open({address: threads[address] for address in newcomers})
            self._begin(newcomers)
            started = time.monotonic()
            if not self._load(wave, max(threads.values()), total):
                return False
            rows: Counter[str] = Counter()
            for part, address in wave.items():
                rows[address] += self._parts[part][0].n_rows // threads[address]
            self._seconds_per_row = (time.monotonic() - started) / max(1, *rows.values())
        return True

    def _load(self, wave: Mapping[int, str], n_threads: int, total: int) -> bool:
        """Run one wave of loads. When a worker is lost, the others finish theirs."""
        graph = Graph(self._workers, n_threads, self.capacity.memory_limit)
        self._seating.check()
        places = self._seating.places
        tasks = []
        for part_id, address in wave.items():
            part, recipe = self._parts[part_id]
            load = partial(
                deposit, places[address].key, self._seating.epoch, part.detached(), recipe
            )
            tasks.append(graph.add(_PHASE, load, part.inputs, address))
        pending = dict(zip(graph.submit(tasks), wave, strict=True))
        shown = None
        try:
            while True:
                done = max(0, total - len(pending) - len(self._ledger.missing))
                if done != shown:
                    self._on_progress(_PHASE, shown := done, total)
                if not pending:
                    return True
                self._workers.tick()
                try:
                    self._take_loaded(pending, wave)
                except WorkerLostError as loss:
                    self._note(loss)
                    lost = [each for each, part in pending.items() if wave[part] == loss.address]
                    for future in lost:
                        del pending[future]
                    release(lost)
                else:
                    if graph.is_stuck:
                        return False
        finally:
            release(pending)

    def _take_loaded(self, pending: dict[Future[Any], int], wave: Mapping[int, str]) -> None:
        for future in [future for future in pending if future.status == "finished"]:
            self._ledger.loaded(pending.pop(future))
            future.release()
        self._seating.check()
        for address in {wave[part] for part in pending.values()}:
            if self._workers.is_stalled(address):
                raise WorkerLostError(address)
        raise_failure({future: self._parts[part][0].name for future, part in pending.items()})

    def _link(self) -> str:
        """Let idle seats go, and join the rest in a tree."""
        self._seating.close(
            [name for name in self._seating.places if not self._ledger.held_by(name)]
        )
        places = sorted(self._seating.places.values())
        all_parts = frozenset(self._parts)
        self._seating.call(
            "link", {place.address: (below, all_parts) for place, below in children(places).items()}
        )
        return places[0].address


def _count(parts: Sequence[int]) -> str:
    return f"{len(parts)} part{'' if len(parts) == 1 else 's'}"
