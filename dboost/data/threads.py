"""Running tasks on the threads of this process."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from dboost.budget import default_limit
from dboost.data.tasks import Capacity, OnProgress, Partial, Result, Runner, Task

_CONTROL_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def local_capacity(n_jobs: int | None, memory_limit: int | None) -> Capacity:
    """By default, every core and about half of the memory that this process may use."""
    from dask.system import CPU_COUNT

    return Capacity(1, n_jobs or CPU_COUNT, memory_limit or default_limit(_usable_memory()))


def _usable_memory() -> int:
    import psutil

    limits = [int(psutil.virtual_memory().total)]
    groups = []
    with suppress(OSError):  # not Linux
        groups = [Path(line.split(":/", 1)[1]) for line in _OWN_GROUPS.read_text().splitlines()]
    # A container's limit is at the root. Slurm and systemd set theirs further down.
    for group in {folder for own in groups for folder in (own, *own.parents)}:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the other version of control groups, or "max"
                limits.append(int((_CONTROL_GROUPS / file).read_text()))
    return min(limits)


def computed(inputs: Sequence[Any]) -> Sequence[Any]:
    """The inputs of a task or a part, with the Dask partitions among them computed here."""
    delayed = sys.modules.get("dask.delayed")
    if delayed is None or not any(isinstance(item, delayed.Delayed) for item in inputs):
        return inputs
    from dask.base import compute

    return tuple(compute(*inputs, scheduler="synchronous", traverse=False))


def run_ahead(
    function: Callable[[Any], Result], items: Iterable[Any], n_threads: int
) -> Generator[Result, None, None]:
    """`map` on threads, which work only a little ahead, so that few results pile up."""
    pool = ThreadPoolExecutor(n_threads, thread_name_prefix="dboost-read")
    try:
        submitted = (pool.submit(function, item) for item in items)
        started: deque[Future[Result]] = deque(islice(submitted, 2 * n_threads))
        while started:
            yield started.popleft().result()
            started.extend(islice(submitted, 1))
    finally:
        pool.shutdown(cancel_futures=True)


def _run(task: Task[Partial]) -> Partial:
    return task.function(*computed(task.inputs))


class ThreadRunner(Runner):
    """A `Runner` in this process."""

    def __init__(self, capacity: Capacity, on_progress: OnProgress | None = None) -> None:
        self._capacity = capacity
        self._on_progress = on_progress or (lambda phase, done, total: None)

    @property
    def capacity(self) -> Capacity:
        return self._capacity

    def reduce(
        self,
        phase: str,
        tasks: Sequence[Task[Partial]],
        merge: Callable[[list[Partial]], Partial],
        finish: Callable[[Partial], Result],
    ) -> Result:
        self._on_progress(phase, 0, len(tasks))
        waiting: list[Partial] = []
        n_threads = min(self._capacity.n_threads, len(tasks))
        results = run_ahead(_run, tasks, n_threads) if n_threads > 1 else (_run(t) for t in tasks)
        with closing(results):
            for done, result in enumerate(results, start=1):
                waiting.append(result)
                if len(waiting) > 8:
                    waiting = [merge(waiting)]
                self._on_progress(phase, done, len(tasks))
        return finish(waiting[0] if len(waiting) == 1 else merge(waiting))
