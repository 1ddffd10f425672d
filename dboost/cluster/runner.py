"""Running the data layer's tasks on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from distributed import Client, Future

from dboost.budget import default_limit
from dboost.cluster.graphs import DeadlyWorkError, Graph, raise_failure, release
from dboost.cluster.workers import Workers
from dboost.data.tasks import Capacity, OnProgress, Partial, Result, Runner, Task

_MERGED_AT_ONCE = 4


class ClusterRunner(Runner):
    """A `Runner` on Dask workers."""

    def __init__(
        self,
        client: Client,
        n_jobs: int | None,
        memory_limit: int | None,
        on_progress: OnProgress | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> None:
        self._workers = Workers(client, on_notice)
        self._n_jobs = n_jobs
        self._memory_limit = memory_limit
        self._on_progress = on_progress or (lambda phase, done, total: None)

    @property
    def capacity(self) -> Capacity:
        self._workers.muster()
        members = self._workers.members.values()
        return Capacity(
            len(members),
            self._n_jobs or min(member.n_threads for member in members),
            self._memory_limit or default_limit(min(member.memory for member in members)),
        )

    def reduce(
        self,
        phase: str,
        tasks: Sequence[Task[Partial]],
        merge: Callable[[list[Partial]], Partial],
        finish: Callable[[Partial], Result],
    ) -> Result:
        # Dask itself runs again what a dead worker had. This loop is for what it does not mend.
        was_blamed = False
        while True:
            capacity = self.capacity
            graph = Graph(self._workers, capacity.n_threads, capacity.memory_limit)
            level = [graph.add(phase, task.function, task.inputs) for task in tasks]
            markers = [graph.add_marker(f"{phase} done", task) for task in level]
            while len(level) > 1:
                runs = (
                    level[start : start + _MERGED_AT_ONCE]
                    for start in range(0, len(level), _MERGED_AT_ONCE)
                )
                level = [graph.add(f"{phase} merge", partial(_merged, merge), run) for run in runs]
            *futures, last = graph.submit([*markers, graph.add(f"{phase} finish", finish, level)])
            pending = {future: task.name for future, task in zip(futures, tasks, strict=True)}
            try:
                outcome: list[Result] = self._follow(phase, graph, pending, last)
                if outcome:
                    return outcome[0]
            except DeadlyWorkError:
                if was_blamed:
                    raise
                was_blamed = True
            finally:
                release([*futures, last])

    def _follow(
        self, phase: str, graph: Graph, pending: dict[Future[Any], str], last: Future[Any]
    ) -> list[Any]:
        """The result in a list, which is empty if the graph got stuck."""
        total = len(pending)
        self._on_progress(phase, 0, total)
        gathering = self._workers.start(self._gather(last))
        try:
            while not gathering.done():
                self._workers.tick([gathering])
                self._workers.muster()
                if graph.is_stuck:
                    return []
                raise_failure(pending)
                finished = [marker for marker in pending if marker.status == "finished"]
                for marker in finished:
                    del pending[marker]
                    marker.release()
                if finished:
                    self._on_progress(phase, total - len(pending), total)
            if last.status != "finished":
                # The markers name the task at fault, and may be told a moment later.
                self._workers.tick()
                raise_failure({**pending, last: f"The result of {phase}"})
            if pending:
                self._on_progress(phase, total, total)
            return gathering.result()
        finally:
            gathering.cancel()

    async def _gather(self, future: Future[Any]) -> list[Any]:
        return list(await self._workers.client.gather([future], errors="skip"))


def _merged(merge: Callable[[list[Partial]], Partial], *run: Partial) -> Partial:
    return merge(list(run)) if len(run) > 1 else run[0]
