"""One job on one worker: its rows, its place in the tree of sums, and perhaps the stage loop."""

import asyncio
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from distributed import Worker

from dboost.boosting.loop import boost
from dboost.cluster import wire
from dboost.cluster.allocator import reuse_freed_memory
from dboost.cluster.coordinator import Coordinator
from dboost.cluster.lines import Line, line_over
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

    Once linked, a seat below the root does nothing but answer its parent, until the next fence.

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
        self._n_guests = 0  # other threads that use the host
        self._guests_changed = threading.Condition()
        self._serving = threading.Lock()
        self._lines: set[Line] = set()
        self._calls: set[asyncio.Task[Any]] = set()
        self._run = 0
        self._children: Sequence[wire.Place] = ()
        self._child_lines: list[Line] = []
        self._all_parts = 0
        self._coordinator: Coordinator | None = None

    # On the event loop

    async def handle(self, action: str, epoch: int, body: bytes) -> bytes:
        if action == "fence" and epoch > self._epoch:
            self._interrupt(epoch)
        self._require(epoch)
        if action == "collect":
            return await self._collect(epoch)
        return await self._loop.run_in_executor(self._thread, self._perform, action, epoch, body)

    async def serve(self, comm: Any, epoch: int) -> None:
        """Answer a parent's requests on this comm, until either of us cuts it."""
        self._require(epoch)
        await comm.write(wire.pack(None))
        line, ended = line_over(comm, comm.peer_address, replies=True), asyncio.Event()
        self._lines.add(line)
        # A daemon, since a Dataset that is left open must not keep the interpreter from ending.
        arguments = line, epoch, ended
        threading.Thread(None, self._answer_parent, "dboost-line", arguments, daemon=True).start()
        try:
            await ended.wait()
        finally:
            self._cut([line])

    async def close(self) -> None:
        self.closed.set()  # first, so that a thread that is woken reports a lost worker
        self._interrupt(sys.maxsize)
        closing = self._loop.run_in_executor(self._thread, self._close_host)
        self._thread.shutdown(wait=False)
        await asyncio.shield(closing)

    def _interrupt(self, epoch: int) -> None:
        self._epoch = epoch
        self._coordinator = None
        for call in self._calls:
            call.cancel()
        self._cut(list(self._lines))

    def _cut(self, lines: Sequence[Line]) -> None:
        for line in lines:
            line.cut()
            self._lines.discard(line)

    async def _collect(self, epoch: int) -> bytes:
        if self._coordinator is None:
            stages = boost(_TreeRows(self, epoch), self._plan, self._ensemble, self._host.crew)
            self._coordinator = Coordinator(stages, self._thread)
        return await asyncio.to_thread(wire.pack, await self._coordinator.next_batch())

    async def _dial(self, child: wire.Place, epoch: int) -> Line:
        self._require(epoch)
        call = asyncio.current_task()
        assert call is not None
        self._calls.add(call)
        try:
            comm = await wire.dial(self._worker, child, epoch)
        except asyncio.CancelledError:
            raise StaleError(f"Epoch {epoch} is over.") from None
        finally:
            self._calls.discard(call)
        self._lines.add(line := line_over(comm, child.address, replies=False))
        return line

    # On other threads

    def load(self, epoch: int, part: Part, inputs: Sequence[Any], recipe: Recipe) -> None:
        with self._as_guest(epoch):
            self._host.load(part, inputs, recipe)

    def _answer_parent(self, line: Line, epoch: int, ended: asyncio.Event) -> None:
        try:
            # A parent that gave up a request dials again, perhaps before that one is done here.
            with suppress(ClusterError), self._as_guest(epoch), self._serving:
                while True:
                    request = line.receive()
                    try:
                        reply: Any = self._sum(epoch, request)
                    except Exception as error:
                        reply = wire.failure(error)
                    line.send(reply)
                    del request, reply
        finally:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(ended.set)

    @contextmanager
    def _as_guest(self, epoch: int) -> Iterator[None]:
        with self._guests_changed:
            self._require(epoch)
            self._n_guests += 1
        try:
            yield
        finally:
            with self._guests_changed:
                self._n_guests -= 1
                self._guests_changed.notify_all()

    # On the seat's thread

    def _require(self, epoch: int) -> None:
        if self.closed.is_set():
            raise wire.WorkerLostError(self._worker.address)
        if epoch != self._epoch:
            raise StaleError(f"Epoch {epoch} is over.")

    def _perform(self, action: str, epoch: int, body: bytes) -> bytes:
        self._require(epoch)
        arguments = wire.unpack(body)
        if action == "ask":
            return wire.pack(self.ask(epoch, *arguments))
        return wire.pack(getattr(self, f"_on_{action}")(*arguments))

    def _on_fence(self) -> Report:
        reuse_freed_memory(self, False)
        with self._guests_changed:
            self._guests_changed.wait_for(lambda: self._n_guests == 0)
        self._child_lines = []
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
        counted, reply = self._sum(epoch, request)
        if counted != self._all_parts:
            raise ClusterError("The workers' replies do not cover the parts of the data.")
        return reply

    def _sum(self, epoch: int, request: Request) -> tuple[int, Any]:
        """The reply of this seat and all below it, after a bit for each part in it."""
        self._require(epoch)
        lines = self._child_lines
        try:
            for child in self._children[len(lines) :]:
                dialling = asyncio.run_coroutine_threadsafe(self._dial(child, epoch), self._loop)
                lines.append(dialling.result())
            for line in lines:
                line.send(request)
            reply = self._host.answer(request)
            counted = _as_bits(self._host.part_ids)
            for line in lines:
                parts, addend = line.receive()
                if counted & parts:
                    raise ClusterError("Two workers replied for the same part of the data.")
                counted |= parts
                reply = combine(reply, addend)
                del addend
        except BaseException:
            # A reply that is still on its way must not be taken for the next request's.
            self._child_lines = []
            self._loop.call_soon_threadsafe(self._cut, lines)
            self._require(epoch)  # lines that a fence has cut are no worker's fault
            raise
        return counted, reply


class _TreeRows(NamedTuple):
    """`Rows` as the coordinator sees them."""

    root: Seat
    epoch: int

    def ask(self, request: Request) -> Any:
        return self.root.ask(self.epoch, request)
