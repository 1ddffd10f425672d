"""Messages over Dask's own connections. Only this and `lines` use its semi-internal comms."""

import pickle
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from distributed import Client, Worker
from distributed.comm.core import Comm, connect
from distributed.core import Status
from distributed.protocol.pickle import dumps

from dboost.errors import ClusterError

_NAME = "dboost"
NO_REPLY = Status.dont_reply  # of a handler that has used its comm itself


class Place(NamedTuple):
    """Where a seat is: one job's stay on one worker."""

    address: str
    key: str


class WorkerLostError(ClusterError):
    """A worker does not answer, or has forgotten the job: do without it."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.address = address

    def __str__(self) -> str:
        return f"Lost worker {self.address}."


class SchedulerLostError(ClusterError):
    def __str__(self) -> str:
        return "Lost the connection to the Dask scheduler."


class _Failure(NamedTuple):
    error: bytes


def pack(value: object) -> bytes:
    """For the client's messages, which may hold a user's own classes."""
    body: bytes = dumps(value)
    return body


def failure(error: BaseException) -> _Failure:
    """What to send in place of a value. The error is raised where it is received."""
    try:
        pickle.loads(body := pack(error))
    except Exception:
        body = pack(ClusterError("".join(traceback.format_exception(error))))
    return _Failure(body)


def unwrapped(value: Any) -> Any:
    if isinstance(value, _Failure):
        raise pickle.loads(value.error)
    return value


def unpack(packed: bytes) -> Any:
    return unwrapped(pickle.loads(packed))


def listen(worker: Worker, handler: Callable[..., Awaitable[Any]]) -> None:
    """The handler is given the comm, and the fields of `_message`."""
    worker.handlers[_NAME] = handler


def _message(place: Place, action: str, epoch: int, body: bytes) -> dict[str, Any]:
    return {"op": _NAME, "key": place.key, "action": action, "epoch": epoch, "body": body}


async def dial(worker: Worker, place: Place, epoch: int) -> Comm:
    """A connection of its own to another worker's seat, which has agreed to serve it."""
    try:
        comm: Comm = await connect(place.address, **worker.connection_args)
    except OSError as error:
        raise WorkerLostError(place.address) from error

    async def greet() -> Any:
        await comm.write(_message(place, "serve", epoch, b""))
        return await comm.read()

    try:
        unpack(await _reply(place, greet()))
    except BaseException:
        comm.abort()
        raise
    return comm


async def call_worker(client: Client, place: Place, action: str, epoch: int, body: bytes) -> bytes:
    """Through the scheduler, which may be all that the client can reach."""
    message = _message(place, action, epoch, body)

    async def relay() -> bytes | None:
        replies = await _scheduler(client).broadcast(
            msg=message, workers=[place.address], on_error="ignore"
        )
        reply: bytes | None = replies.get(place.address)
        return reply

    return await _reply(place, relay())


async def _reply(place: Place, call: Awaitable[bytes | None]) -> bytes:
    try:
        reply = await call
    except OSError as error:
        raise WorkerLostError(place.address) from error
    if reply is None:  # also what a new process at the old address says, having no handler
        raise WorkerLostError(place.address)
    return reply


async def list_workers(client: Client) -> dict[str, dict[str, Any]]:
    identity = await _scheduler(client).identity(n_workers=-1)
    return dict(identity["workers"])


async def is_wanted(worker: Worker, key: str) -> bool:
    """Whether some client still holds the future of this key."""
    states = await worker.scheduler.get_task_status(keys=[key])
    return states[key] not in (None, "released", "forgotten")


def _scheduler(client: Client) -> Any:
    if client.scheduler is None:
        raise SchedulerLostError
    return client.scheduler
