"""Messages over Dask's own connections. All use of its semi-internal RPC is here."""

import pickle
import traceback
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Worker
from distributed.protocol.pickle import dumps
from distributed.protocol.serialize import Serialized, register_serialization_family

from dboost.errors import ClusterError

_NAME = "dboost"
# Smaller arrays cost less to copy into the pickle than to send as frames of their own.
_SMALLEST_FRAME = 1 << 15
_ALIGNMENT = 16

Frames = Sequence[Any]
Packed = bytes | Serialized | Frames  # Dask turns Serialized into Frames on the way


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
    error: BaseException


# Frames that are already serialised are neither copied nor compressed by Dask.
register_serialization_family(_NAME, None, lambda header, frames: frames)


def pack_arrays(value: object) -> Packed:
    """For worker to worker: large arrays are sent from where they lie."""
    frames: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes < _SMALLEST_FRAME:
            return True
        frames.append(view)
        return False

    body = pickle.dumps(value, protocol=5, buffer_callback=is_small)
    if not frames:
        return body
    # Dask reads the first mutable frame together with its header. If that is the body, each
    # array arrives in an aligned allocation of its own.
    return Serialized({"serializer": _NAME}, [bytearray(body), *frames])


def pack(value: object) -> bytes:
    """For the client's messages, which may hold a user's own classes."""
    body: bytes = dumps(value)
    return body


def pack_error(error: BaseException) -> bytes:
    try:
        body = pack(_Failure(error))
        pickle.loads(body)
    except Exception:
        return pack(_Failure(ClusterError("".join(traceback.format_exception(error)))))
    return body


def frames_of(packed: Packed) -> Frames:
    if isinstance(packed, Serialized):  # between workers of one process, Dask passes it as it is
        return list(packed.frames)
    return [packed] if isinstance(packed, bytes) else packed


def unpack(packed: Packed) -> Any:
    """The value that was packed. An error that was packed is raised."""
    frames = frames_of(packed)
    value = pickle.loads(frames[0], buffers=map(_fit_for_kernels, frames[1:]))
    if isinstance(value, _Failure):
        raise value.error
    return value


def _fit_for_kernels(frame: Any) -> Any:
    array = np.frombuffer(frame, np.uint8)
    is_fit = array.flags.writeable and array.ctypes.data % _ALIGNMENT == 0
    return array if is_fit else array.copy()


def listen(worker: Worker, handler: Callable[..., Awaitable[Packed]]) -> None:
    worker.handlers[_NAME] = handler


async def call_peer(worker: Worker, place: Place, action: str, epoch: int, body: bytes) -> Packed:
    send = getattr(worker.rpc(place.address), _NAME)
    return await _reply(place, send(key=place.key, action=action, epoch=epoch, body=body))


async def call_worker(client: Client, place: Place, action: str, epoch: int, body: bytes) -> Packed:
    """Through the scheduler, which may be all that the client can reach."""
    message = {"op": _NAME, "key": place.key, "action": action, "epoch": epoch, "body": body}

    async def relay() -> Packed | None:
        replies = await _scheduler(client).broadcast(
            msg=message, workers=[place.address], on_error="ignore"
        )
        reply: Packed | None = replies.get(place.address)
        return reply

    return await _reply(place, relay())


async def _reply(place: Place, call: Awaitable[Packed | None]) -> Packed:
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
