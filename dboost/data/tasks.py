"""How the data layer hands work to threads or to a cluster, without knowing which."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

Partial = TypeVar("Partial")
Result = TypeVar("Result")
OnProgress = Callable[[str, int, int], None]  # gets the phase, the tasks done, and their total


@dataclass(frozen=True)
class Capacity:
    """What a run can count on. It shapes the layout of the work, and never its result."""

    n_hosts: int
    n_threads: int  # on each host
    memory_limit: int  # bytes on each host


@dataclass(frozen=True)
class Task(Generic[Partial]):
    """`function(*inputs)`, after the Dask `Delayed` objects among the inputs are computed."""

    name: str  # for messages; holds no secret
    function: Callable[..., Partial]
    inputs: tuple[Any, ...] = ()


class Runner(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    def reduce(
        self,
        phase: str,
        tasks: Sequence[Task[Partial]],
        merge: Callable[[list[Partial]], Partial],
        finish: Callable[[Partial], Result],
    ) -> Result:
        """Run one or more tasks, and return `finish` of their merged results.

        `merge` gets runs of neighbouring results in task order, grouped in any way. Only the
        finished result travels to the client.
        """

    def map(self, phase: str, tasks: Sequence[Task[Partial]]) -> list[Partial]:
        """The result of each task, in order."""
        if not tasks:
            return []
        listing = [Task(task.name, partial(_listed, task.function), task.inputs) for task in tasks]
        return self.reduce(phase, listing, chained, list)


def chained(runs: Iterable[Iterable[Partial]]) -> list[Partial]:
    """The `merge` of tasks whose results are lists."""
    return [item for run in runs for item in run]


def _listed(function: Callable[..., Partial], *inputs: Any) -> list[Partial]:
    return [function(*inputs)]
