"""Work as Dask tasks, under names that read well on the dashboard."""

from __future__ import annotations

import re
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Future, KilledWorker, get_worker

import dboost
from dboost.cluster.admission import require_version
from dboost.cluster.allocator import reuse_freed_memory
from dboost.cluster.workers import Workers
from dboost.errors import ClusterError, SourceChangedError

_ROOM_FOR_FREED_MEMORY = 512 << 20  # of the limit, for each thread

_turnstiles: WeakValueDictionary[tuple[str, str], threading.Semaphore] = WeakValueDictionary()
_turnstiles_lock = threading.Lock()


class DeadlyWorkError(ClusterError):
    """Workers were lost with the same work in hand, several in a row.

    Dask also says so of a task that it passed from one to the next while many died together.
    So its verdict is believed only the second time.
    """

    def __str__(self) -> str:
        return (
            f"Workers keep getting lost while they work on {some_of(self.args[0])}. "
            "It may need more memory than a worker has, or the workers may be unable to reach "
            "each other; see their logs."
        )


class _Guarded:
    """A function as workers run it. Dask logs this object, and so none of its secrets."""

    def __init__(
        self, function: Callable[..., Any], token: str, n_threads: int, has_room: bool
    ) -> None:
        self._function = function
        self._token = token
        self._n_threads = n_threads
        self._has_room = has_room
        self._version = dboost.__version__

    def __call__(self, *inputs: Any) -> Any:
        address = get_worker().address
        require_version(self._version, address)
        # The memory budget is shared among n_threads tasks, however many threads the worker has.
        with _turnstiles_lock:
            turnstile = _turnstiles.setdefault(
                (self._token, address), threading.Semaphore(self._n_threads)
            )
        with turnstile:
            reuse_freed_memory(self, self._has_room)
            try:
                return self._function(*inputs)
            finally:
                reuse_freed_memory(self, False)


def _ignore(result: object) -> None:
    """Shows that a task has ended, without keeping its result in memory."""


class Graph:
    """Tasks to submit at once, so that what their inputs share is computed once."""

    def __init__(self, workers: Workers, n_threads: int, memory_limit: int) -> None:
        self._workers = workers
        self._n_threads = n_threads
        self._has_room = memory_limit >= _ROOM_FOR_FREED_MEMORY * n_threads
        self._token = uuid.uuid4().hex
        self._tasks: dict[Key, Task] = {}
        self._pins: dict[Key, list[str]] = {}
        self._upstream: list[Any] = []
        self._shunned = workers.shunned
        # Dask cannot be told to avoid a worker, only which ones to use.
        self._allowed = list(workers.members) if self._shunned else None

    @property
    def is_stuck(self) -> bool:
        """Whether tasks may be waiting for workers that will not run them."""
        if self._allowed is None:
            return bool(self._workers.shunned)
        allowed = set(self._allowed)
        return bool(allowed & self._workers.shunned) or allowed.isdisjoint(self._workers.members)

    def add(
        self,
        label: str,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        worker: str | None = None,
    ) -> TaskRef:
        """Only this task is tied to `worker`, not those that make its inputs."""
        guarded = _Guarded(function, self._token, self._n_threads, self._has_room)
        task = self._add(label, guarded, *map(self._argument, inputs))
        if worker is not None:
            self._pins[task.key] = [worker]
        return task

    def add_marker(self, label: str, task: TaskRef) -> TaskRef:
        return self._add(label, _ignore, task)

    def submit(self, wanted: Sequence[TaskRef]) -> list[Future[Any]]:
        name = f"dboost-{self._token}"
        pins, allowed = self._pins, self._allowed
        annotations = {"workers": lambda key: pins.get(key, allowed)} if pins else None
        layer = MaterializedLayer(self._tasks, annotations=annotations)
        keys = [task.key for task in wanted]
        graph = HighLevelGraph.from_collections(name, layer, self._upstream).cull(set(keys))
        return list(self._workers.client.get(graph, keys, workers=allowed, sync=False))

    def _add(self, label: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        words = re.findall("[a-z]+", label.lower())
        key = ("-".join(["dboost", *words, self._token]), len(self._tasks))
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def _argument(self, item: Any) -> TaskRef | DataNode:
        if isinstance(item, Delayed):
            self._upstream.append(item)
            return TaskRef(item.key)
        return item if isinstance(item, TaskRef) else DataNode(None, item)


def raise_failure(named: Mapping[Future[Any], str]) -> None:
    """Raise the error of the first of these tasks that has failed, if one has."""
    for future, name in named.items():
        if future.status == "cancelled":
            raise SourceChangedError(
                f"{name} can no longer be computed: it was cancelled, or it needs scattered "
                "data that is gone."
            )
        if future.status == "error":
            error = future.exception()
            if isinstance(error, KilledWorker):
                # Dask blames all tasks that were given to the worker, running or not.
                names = [name for other, name in named.items() if other.status == "error"]
                raise DeadlyWorkError(names)
            raise error.with_traceback(future.traceback())


def some_of(names: Sequence[str]) -> str:
    shown = 4
    more = f" or {len(names) - shown} more" if len(names) > shown else ""
    return " or ".join(names[:shown]) + more


def release(futures: Iterable[Future[Any]]) -> None:
    for future in futures:
        future.release()
