"""What dboost adds to a worker: one handler, and a seat for each job that it serves."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker, secede
from distributed.system import MEMORY_LIMIT

from dboost.budget import default_limit
from dboost.cluster import wire
from dboost.cluster.seat import Seat
from dboost.data.blocks import Recipe
from dboost.data.parts import Part
from dboost.shards.host import ShardHost

_NAME = "dboost"
_SECONDS_BETWEEN_CHECKS = 1.0
# The client submits a seat's task just after opening it. This bounds a death in between.
_SECONDS_TO_CLAIM = 30.0


def worker_memory(worker: Worker) -> int:
    return worker.memory_manager.memory_limit or MEMORY_LIMIT


async def install(worker: Worker) -> None:
    if _NAME not in worker.plugins:
        await worker.plugin_add(Seats(), name=_NAME, catch_errors=False)


class Seats(WorkerPlugin):
    """Passes messages to seats, and frees a seat once no client holds its task."""

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self.seats: dict[str, Seat] = {}
        self._watchers: set[asyncio.Task[None]] = set()
        wire.listen(worker, self._handle)

    async def teardown(self, worker: Worker) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*map(self._close, list(self.seats)))

    async def _handle(self, comm: Any, key: str, action: str, epoch: int, body: bytes) -> Any:
        try:
            if action == "open":
                self._open(key, epoch, *wire.unpack(body))
                return wire.pack(None)
            if action == "close":
                await self._close(key)
                return wire.pack(None)
            if key not in self.seats:
                raise wire.WorkerLostError(self._worker.address)
            if action == "serve":
                await self.seats[key].serve(comm, epoch)
                return wire.NO_REPLY
            return await self.seats[key].handle(action, epoch, body)
        except Exception as error:
            return wire.pack(wire.failure(error))

    def _open(
        self, key: str, epoch: int, n_threads: int, memory: int | None, cache_dir: str | None
    ) -> None:
        if memory is None:
            # A second job that also took half would get the worker killed. It spills instead.
            half = default_limit(worker_memory(self._worker))
            memory = max(half - sum(seat.memory for seat in self.seats.values()), half // 4)
        host = ShardHost(n_threads, memory, cache_dir or self._worker.local_directory)
        self.seats[key] = Seat(self._worker, host, memory, epoch)
        watcher = asyncio.create_task(self._close_when_unwanted(key))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

    async def _close(self, key: str) -> None:
        if key in self.seats:
            await self.seats.pop(key).close()

    async def _close_when_unwanted(self, key: str) -> None:
        seat = self.seats[key]
        deadline = time.monotonic() + _SECONDS_TO_CLAIM
        while key in self.seats:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            with suppress(OSError):  # a worker that has lost its scheduler closes by itself
                if await wire.is_wanted(self._worker, key):
                    seat.is_claimed = True
                elif seat.is_claimed or time.monotonic() > deadline:
                    await self._close(key)


def _seat(key: str) -> Seat:
    worker = get_worker()
    plugin = worker.plugins.get(_NAME)
    if not isinstance(plugin, Seats) or (seat := plugin.seats.get(key)) is None:
        raise wire.WorkerLostError(worker.address)
    return seat


def occupy(key: str) -> None:
    """The task that stands for a seat. Adaptive scaling spares workers with a seceded task."""
    with suppress(wire.WorkerLostError):
        seat = _seat(key)
        seat.is_claimed = True
        secede()
        seat.closed.wait()


def deposit(key: str, epoch: int, part: Part, recipe: Recipe, *inputs: Any) -> None:
    """The task that loads a part into a seat."""
    _seat(key).load(epoch, part, inputs, recipe)
