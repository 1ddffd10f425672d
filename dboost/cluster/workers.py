"""The client's view of the cluster: who can work, and waiting that never hangs on them."""

import asyncio
import time
import uuid
from collections.abc import Callable, Collection, Coroutine
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import dask.config
from dask.utils import format_time, parse_timedelta
from distributed import Client, secede

import dboost
from dboost.cluster import wire
from dboost.cluster.admission import admit
from dboost.cluster.health import Health
from dboost.errors import ClusterError

Value = TypeVar("Value")

_TICK = 0.02
_SECONDS_BETWEEN_LOOKS = 0.25
_WORKERS_LISTED_PER_SECOND = 100  # a large cluster is looked at less often


class NoWorkersError(ClusterError):
    """No worker came in time: start some and resume."""


@dataclass(eq=False)
class Member:
    """A worker process that runs the client's version of dboost."""

    n_threads: int
    memory: int


class Workers:
    """Follows the scheduler's list of workers whenever its owner waits for something."""

    def __init__(self, client: Client, on_notice: Callable[[str], None] | None) -> None:
        self.client = client
        self.notify = on_notice or (lambda text: None)
        self.members: dict[str, Member] = {}
        self._health = Health(_seconds("frozen-after", "20s"))
        self._longest_wait = _seconds("wait-for-workers", "10 minutes")
        self._frozen: set[str] = set()
        self._paused_since: dict[str, float] = {}  # Dask pauses a worker that is short of memory
        self._unfit: dict[str, ClusterError] = {}
        self._admitting: dict[str, futures.Future[Any]] = {}
        self._listing: futures.Future[dict[str, dict[str, Any]]] | None = None
        self._asked_at = 0.0
        self._has_started = False
        # Inside a task, free its thread: the tasks that we wait for may need it.
        with suppress(ValueError, KeyError):  # not in a task, or seceded before
            secede()

    @property
    def ready(self) -> dict[str, Member]:
        """The members that start tasks."""
        return {name: each for name, each in self.members.items() if name not in self._paused_since}

    @property
    def shunned(self) -> set[str]:
        """Workers that the scheduler would still give tasks to, and that would not do them."""
        return self._frozen | self._unfit.keys()

    def is_stalled(self, address: str) -> bool:
        since = self._paused_since.get(address)
        return since is not None and time.monotonic() - since > self._health.patience

    def forget(self, address: str) -> None:
        """Admit this worker anew, if it is still there."""
        self.members.pop(address, None)

    def start(self, call: Coroutine[Any, Any, Value]) -> futures.Future[Value]:
        if self.client.status != "running":
            call.close()
            raise wire.SchedulerLostError
        return asyncio.run_coroutine_threadsafe(call, self.client.loop.asyncio_loop)  # type: ignore[union-attr]

    def tick(self, calls: Collection[futures.Future[Any]] = ()) -> None:
        """Wait a moment, or until the calls end, and take in what the scheduler has said."""
        if calls:
            futures.wait(calls, _TICK, futures.FIRST_EXCEPTION)
        else:
            time.sleep(_TICK)
        self._poll()

    def muster(self) -> None:
        """Return once a worker is ready. Those that are arriving with it are waited for."""
        if self.ready:
            return
        deadline = time.monotonic() + self._longest_wait
        beacon = None
        if self._listing is None:
            self._look()
        while self._listing is not None:
            self.tick([self._listing])
        try:
            while not self.ready:
                if beacon is None and not self._admitting:
                    self.notify(f"Waiting up to {format_time(self._longest_wait)} for workers.")
                    # An adaptive cluster starts a worker only for a task.
                    beacon = self.client.submit(int, key=f"dboost-waiting-{uuid.uuid4().hex}")
                if time.monotonic() > deadline:
                    raise NoWorkersError(
                        f"No worker was able to run for {format_time(self._longest_wait)}."
                    )
                self.tick(self._admitting.values())
            deadline = time.monotonic() + self._health.patience
            while self._admitting and time.monotonic() < deadline:
                self.tick(self._admitting.values())
        finally:
            if beacon is not None:
                beacon.release()
        self._has_started = True

    def _look(self) -> None:
        self._listing = self.start(wire.list_workers(self.client))
        self._asked_at = time.monotonic()

    def _poll(self) -> None:
        if self.client.status != "running":
            raise wire.SchedulerLostError
        now = time.monotonic()
        if self._listing is None:
            pause = max(_SECONDS_BETWEEN_LOOKS, len(self.members) / _WORKERS_LISTED_PER_SECOND)
            if now - self._asked_at > pause:
                self._look()
        elif self._listing.done():
            listing, self._listing = self._listing, None
            try:
                listed = listing.result()
            except (OSError, RuntimeError, futures.CancelledError) as error:
                raise wire.SchedulerLostError from error
            self._update(listed, now)
        elif now - self._asked_at > self._longest_wait:
            raise wire.SchedulerLostError
        for address in [name for name, call in self._admitting.items() if call.done()]:
            self._conclude(address, self._admitting.pop(address))

    def _update(self, listed: dict[str, dict[str, Any]], now: float) -> None:
        frozen = self._health.frozen({name: listed[name]["last_seen"] for name in listed}, now)
        for address in sorted(frozen - self._frozen):
            self.notify(f"Worker {address} is frozen: going on without it.")
        self._frozen = frozen
        self._unfit = {name: error for name, error in self._unfit.items() if name in listed}
        alive = {name for name in listed if listed[name]["status"] in ("running", "paused")}
        alive -= self.shunned
        for address in self.members.keys() - alive:
            del self.members[address]
        for address in self._admitting.keys() - alive:
            self._admitting.pop(address).cancel()
        for address in alive - self.members.keys() - self._admitting.keys():
            self._admitting[address] = self.start(self._admit(address))
        paused = (name for name in alive if listed[name]["status"] == "paused")
        self._paused_since = {name: self._paused_since.get(name, now) for name in paused}

    async def _admit(self, address: str) -> Any:
        replies = await self.client.run(
            admit, dboost.__version__, workers=[address], on_error="return"
        )
        return replies[address]

    def _conclude(self, address: str, admission: futures.Future[Any]) -> None:
        if admission.cancelled() or admission.exception() is not None:
            return  # the scheduler's trouble, which the next listing shows
        reply = admission.result()
        if isinstance(reply, OSError):
            return  # it is leaving; if it stays, it is asked again
        if not isinstance(reply, Exception):
            self.members[address] = Member(*reply)
            return
        if not isinstance(reply, ClusterError):
            reply = ClusterError(
                f"Worker {address} cannot import dboost ({reply}). "
                f"Install dboost {dboost.__version__} on the workers and the scheduler."
            )
        if not self._has_started:
            raise reply
        self._unfit[address] = reply
        self.notify(f"{reply} Going on without it.")


def _seconds(setting: str, default: str) -> float:
    return float(parse_timedelta(dask.config.get(f"dboost.{setting}", default)))
