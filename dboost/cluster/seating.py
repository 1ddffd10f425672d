"""The seats of one job, as its client sees them."""

import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from distributed import Future

from dboost.cluster import wire
from dboost.cluster.plugin import occupy
from dboost.cluster.workers import Member, Workers
from dboost.errors import ClusterError

# A seat that takes longer to close does so unwatched.
_SECONDS_TO_CLOSE = 5.0


class _Booking(NamedTuple):
    place: wire.Place
    member: Member


class Seating:
    """Opens seats, calls them, and raises `WorkerLostError` as soon as one is gone."""

    def __init__(self, workers: Workers, memory_limit: int | None, cache_dir: str | None) -> None:
        self.epoch = 0
        self._workers = workers
        self._memory_limit = memory_limit
        self._cache_dir = cache_dir
        self._bookings: dict[str, _Booking] = {}
        # A seat lives while its task is held, so it goes with a client that dies.
        self._tasks: dict[str, Future[Any]] = {}

    @property
    def places(self) -> dict[str, wire.Place]:
        return {address: booking.place for address, booking in self._bookings.items()}

    def open(self, threads: Mapping[str, int]) -> None:
        """Take a seat on each of these workers, with so many threads."""
        client = self._workers.client
        for address in threads:
            place = wire.Place(address, f"dboost-train-{uuid.uuid4().hex}")
            self._bookings[address] = _Booking(place, self._workers.members[address])
        try:
            limits = (self._memory_limit, self._cache_dir)
            self.call("open", {address: (n, *limits) for address, n in threads.items()})
        finally:
            for address in threads if client.status == "running" else ():
                key = self._bookings[address].place.key
                self._tasks[address] = client.submit(
                    occupy, key, key=key, workers=[address], priority=1
                )

    def call(self, action: str, arguments: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        """Have seats perform an action at once, each with its own arguments."""
        calls = {name: self._start(action, name, given) for name, given in arguments.items()}
        pending = list(calls.values())
        results = {}
        try:
            while calls:
                self._workers.tick(calls.values())
                for address in [name for name, call in calls.items() if call.done()]:
                    results[address] = wire.unpack(calls.pop(address).result())
                if calls:
                    self.check()
        finally:
            for call in pending:
                call.cancel()
        return results

    def call_one(self, action: str, address: str, *arguments: Any) -> Any:
        return self.call(action, {address: arguments})[address]

    def fence(self) -> dict[str, Any]:
        """Start a new epoch, which stops all work of the last, and hear where each seat stands."""
        self.epoch += 1
        return self.call("fence", dict.fromkeys(self._bookings, ()))

    def interrupt(self) -> None:
        """Start a new epoch without waiting for anyone."""
        self.epoch += 1
        with suppress(ClusterError):
            for address in self._bookings:
                self._start("fence", address, ())

    def check(self) -> None:
        for address, booking in self._bookings.items():
            if self._workers.members.get(address) is not booking.member:
                raise wire.WorkerLostError(address)

    def abandon(self, address: str) -> None:
        """If the worker lives, it sees that its seat's task is released, and frees the seat."""
        self._bookings.pop(address, None)
        if address in self._tasks:
            self._tasks.pop(address).release()

    def close(self, addresses: Iterable[str]) -> None:
        """Free these seats now, so that their files are gone when this returns."""
        addresses = list(addresses)
        # The garbage collector can get here on the client's event loop, which must not wait.
        deadline = 0 if self._workers.client.asynchronous else time.monotonic() + _SECONDS_TO_CLOSE
        try:
            with suppress(ClusterError):
                calls = {name: self._start("close", name, ()) for name in addresses}
                while calls and time.monotonic() < deadline:
                    self._workers.tick(calls.values())
                    members = self._workers.members
                    calls = {n: c for n, c in calls.items() if n in members and not c.done()}
        finally:
            for address in addresses:
                self.abandon(address)

    def _start(self, action: str, address: str, arguments: tuple[Any, ...]) -> Any:
        place, body = self._bookings[address].place, wire.pack(arguments)
        return self._workers.start(
            wire.call_worker(self._workers.client, place, action, self.epoch, body)
        )
