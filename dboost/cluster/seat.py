"""One job on one worker: its rows, its place in the tree of sums, and perhaps the stage loop."""

import asyncio
import pickle
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from distributed import Worker

from dboost.boosting.loop import boost
from dboost.cluster import wire
from dboost.cluster.allocator import reuse_freed_memory
from dboost.cluster.coordinator import Coordinator
from dboost.cluster.recovery import Reach
from dboost.data.blocks import Recipe
from dboost.data.parts import Part
from dboost.errors import ClusterError
from dboost.model.ensemble import Ensemble, Stage
from dboost.protocol import Plan, Request, combine
from dboost.shards.host import ShardHost


class StaleError(ClusterError):
    """The message belongs to an epoch that a recovery has ended."""


class Report(NamedTuple):
    part_ids: frozenset[int]
    run: int  # the number of the last `begin` that reached this seat
    reach: Reach


def reach(stages: Sequence[Stage]) -> Reach:
    is_unfinished = bool(stages) and "train_loss" not in stages[-1].record
    return Reach(len(stages), len(stages) - is_unfinished)


def _as_bits(part_ids: frozenset[int]) -> int:
    return sum(1 << part for part in part_ids)


class Seat:
    """Actions run one at a time on the seat's thread, so the event loop is never held.

    Every message carries an epoch. `fence` starts a new one: it interrupts what is under way,
    and all that arrives late from an earlier epoch is refused.
    """

    def __init__(self, worker: Worker, host: ShardHost, memory: int, epoch: int) -> None:
        self.memory = memory
        self.is_claimed = False
        self.closed = threading.Event()
        self._worker = worker
        self._host = host
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="dboost-seat")
        self._epoch = epoch
        self._n_loading = 0
        self._loading_changed = threading.Condition()
        self._calls: set[asyncio.Task[Any]] = set()
        self._run = 0
        self._children: Sequence[wire.Place] = ()
        self._all_parts = 0
        self._coordinator: Coordinator | None = None

    # On the event loop

    async def handle(self, action: str, epoch: int, body: bytes) -> wire.Packed:
        if action == "fence" and epoch > self._epoch:
            self._interrupt(epoch)
        self._require(epoch)
        if action == "collect":
            return await self._collect(epoch)
        return await self._loop.run_in_executor(self._thread, self._perform, action, epoch, body)

    async def close(self) -> None:
        self._interrupt(sys.maxsize)
        self.closed.set()
        closing = self._loop.run_in_executor(self._thread, self._close_host)
        self._thread.shutdown(wait=False)
        await asyncio.shield(closing)

    def _interrupt(self, epoch: int) -> None:
        self._epoch = epoch
        self._coordinator = None
        for call in self._calls:
            call.cancel()

    async def _collect(self, epoch: int) -> wire.Packed:
        if self._coordinator is None:
            stages = boost(_TreeRows(self, epoch), self._plan, self._ensemble, self._host.crew)
            self._coordinator = Coordinator(stages, self._thread)
        return await asyncio.to_thread(wire.pack, await self._coordinator.next_batch())

    async def _ask_child(self, child: wire.Place, epoch: int, request: bytes) -> wire.Packed:
        self._require(epoch)
        call = asyncio.current_task()
        assert call is not None
        self._calls.add(call)
        try:
            return await wire.call_peer(self._worker, child, "sum", epoch, request)
        except asyncio.CancelledError:
            raise StaleError(f"Epoch {epoch} is over.") from None
        finally:
            self._calls.discard(call)

    # On Dask's threads

    def load(self, epoch: int, part: Part, inputs: Sequence[Any], recipe: Recipe) -> None:
        with self._loading_changed:
            self._require(epoch)
            self._n_loading += 1
        try:
            self._host.load(part, inputs, recipe)
        finally:
            with self._loading_changed:
                self._n_loading -= 1
                self._loading_changed.notify_all()

    # On the seat's thread

    def _require(self, epoch: int) -> None:
        if self.closed.is_set():
            raise wire.WorkerLostError(self._worker.address)
        if epoch != self._epoch:
            raise StaleError(f"Epoch {epoch} is over.")

    def _perform(self, action: str, epoch: int, body: bytes) -> wire.Packed:
        self._require(epoch)
        if action == "sum":
            return wire.pack_arrays(self._sum(epoch, pickle.loads(body), body))
        arguments = wire.unpack(body)
        if action == "ask":
            return wire.pack(self.ask(epoch, *arguments))
        return wire.pack(getattr(self, f"_on_{action}")(*arguments))

    def _on_fence(self) -> Report:
        reuse_freed_memory(self, False)
        with self._loading_changed:
            self._loading_changed.wait_for(lambda: self._n_loading == 0)
        stages = self._host.stages if self._run else ()
        return Report(self._host.part_ids, self._run, reach(stages))

    def _on_stages(self, first: int) -> tuple[Stage, ...]:
        return self._host.stages[first:]

    def _on_begin(self, run: int, plan: Plan, ensemble: Ensemble) -> None:
        self._run = 0
        self._host.begin(plan, ensemble)
        self._run, self._plan, self._ensemble = run, plan, ensemble

    def _on_catch_up(self, first: int, stages: Sequence[Stage]) -> None:
        self._ensemble = replace(self._ensemble, stages=(*self._host.stages[:first], *stages))
        self._host.catch_up(self._ensemble.stages)

    def _on_keep(self, part_ids: frozenset[int]) -> frozenset[int]:
        self._host.drop(self._host.part_ids - part_ids)
        return self._host.part_ids

    def _on_link(self, children: Sequence[wire.Place], all_parts: frozenset[int]) -> None:
        self._children, self._all_parts = children, _as_bits(all_parts)
        reuse_freed_memory(self, True)

    def _close_host(self) -> None:
        self._on_fence()
        self._host.close()

    def ask(self, epoch: int, request: Request) -> Any:
        """The reply of all parts. Only for the root of the tree."""
        self._require(epoch)
        body = pickle.dumps(request, protocol=5) if self._children else b""
        counted, reply = self._sum(epoch, request, body)
        if counted != self._all_parts:
            raise ClusterError("The workers' replies do not cover the parts of the data.")
        return reply

    def _sum(self, epoch: int, request: Request, body: bytes) -> tuple[int, Any]:
        """The reply of this seat and all below it, after a bit for each part in it."""
        calls = deque(
            asyncio.run_coroutine_threadsafe(self._ask_child(child, epoch, body), self._loop)
            for child in self._children
        )
        reply = self._host.answer(request)
        counted = _as_bits(self._host.part_ids)
        while calls:
            parts, addend = wire.unpack(calls.popleft().result())
            if counted & parts:
                raise ClusterError("Two workers replied for the same part of the data.")
            counted |= parts
            reply = combine(reply, addend)
        return counted, reply


class _TreeRows(NamedTuple):
    """`Rows` as the coordinator sees them."""

    root: Seat
    epoch: int

    def ask(self, request: Request) -> Any:
        return self.root.ask(self.epoch, request)
