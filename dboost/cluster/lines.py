"""Connections from one seat's thread to another's, for the rounds of a tree.

Dask opens each, so addresses and TLS are the cluster's. A round through both event loops takes
as long as summing a level of 200,000 rows, so threads then use the connection's socket directly.
"""

import asyncio
import pickle
import socket
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from distributed.comm.core import Comm
from distributed.comm.tcp import TCP

from dboost.cluster.wire import WorkerLostError, unwrapped

_PROTOCOL = 5  # arrays are written from where they lie, and read into memory of their own


class Line:
    """Made and cut on the event loop, and used by one other thread, which it blocks.

    This kind goes through the loop, for comms with no socket, such as those within a process.
    """

    def __init__(self, comm: Comm, peer: str) -> None:
        self._comm, self._peer = comm, peer
        self._loop = asyncio.get_running_loop()

    def send(self, value: object) -> None:
        try:
            self._write(value)
        except OSError as error:
            raise WorkerLostError(self._peer) from error

    def receive(self) -> Any:
        """The next value. A failure that was sent is raised."""
        try:
            value = self._read()
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise WorkerLostError(self._peer) from error
        return unwrapped(value)

    def cut(self) -> None:
        """The threads at both ends then get `WorkerLostError`."""
        self._comm.abort()

    def _write(self, value: object) -> None:
        writing = self._comm.write(pickle.dumps(value, _PROTOCOL))
        asyncio.run_coroutine_threadsafe(writing, self._loop).result()

    def _read(self) -> Any:
        return pickle.loads(
            asyncio.run_coroutine_threadsafe(self._comm.read(), self._loop).result()
        )


class _SocketLine(Line):
    def __init__(self, comm: TCP, peer: str, replies: bool) -> None:
        super().__init__(comm, peer)
        assert comm.stream is not None
        self._socket = comm.stream.socket
        comm.stream.io_loop.remove_handler(self._socket)
        self._socket.setblocking(True)
        if replies and hasattr(socket, "TCP_USER_TIMEOUT"):
            # A reply lies unread while the parent does its own rows, however long that takes.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
        # While the reader lives, a closed socket keeps its descriptor, so no other file gets it.
        self._reader = self._socket.makefile("rb")
        self._writer = SimpleNamespace(write=self._socket.sendall)

    def cut(self) -> None:
        with suppress(OSError):
            # A TLS socket's own method would first let a writing thread go on unencrypted.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        super().cut()

    def _write(self, value: object) -> None:
        pickle.dump(value, self._writer, _PROTOCOL)

    def _read(self) -> Any:
        return pickle.load(self._reader)


def line_over(comm: Comm, peer: str, *, replies: bool) -> Line:
    """Take over a comm whose last message has just been written or read."""
    return _SocketLine(comm, peer, replies) if isinstance(comm, TCP) else Line(comm, peer)
