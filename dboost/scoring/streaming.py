"""Reading any amount of data for a model, a batch at a time, on threads or on a cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from dboost import cluster
from dboost.data.encoding import stored_kind
from dboost.data.sources import open_source, reading_memory
from dboost.data.spans import Span, batch_rows
from dboost.data.tasks import Runner, Task
from dboost.data.threads import ThreadRunner, local_capacity
from dboost.errors import InputError
from dboost.options import Options
from dboost.scoring.rows import Rows
from dboost.scoring.scorer import Scorer

Result = TypeVar("Result")


def is_path(data: Any) -> bool:
    """Whether the data is one or more Parquet paths."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def thread_runner(options: Options) -> Runner:
    return ThreadRunner(local_capacity(options.n_jobs, options.memory_limit))


def runner_for(options: Options) -> Runner:
    """The given or current Dask client's workers, else threads in this process."""
    if (client := cluster.current_client(options.client)) is None:
        return thread_runner(options)
    return cluster.ClusterRunner(client, options.n_jobs, options.memory_limit)


@dataclass(frozen=True)
class _Batches:
    span: Span
    names: list[str]
    memory: int
    most_rows: int

    def feed(self, work: Callable[..., Result], scorer: Scorer, *inputs: Any) -> Result:
        return work(scorer, self._tables(inputs))

    def _tables(self, inputs: Sequence[Any]) -> Iterator[pa.Table]:
        for table in self.span.tables(inputs, self.names, self.memory):
            for start in range(0, table.num_rows, self.most_rows):
                yield table.slice(start, self.most_rows)


class Stream:
    """A source that has the columns a model reads, and perhaps the `others`."""

    def __init__(
        self,
        scorer: Scorer,
        data: Any,
        options: Options,
        runner: Runner,
        others: Sequence[str] = (),
    ) -> None:
        self._scorer = scorer
        self._runner = runner
        ensemble = scorer.ensemble
        text = [feature.name for feature in ensemble.features if stored_kind(feature) == "text"]
        if ensemble.classes and isinstance(ensemble.classes[0], str):
            text.append(ensemble.roles.target)
        only = [*scorer.reader.columns, *others]
        self.source = open_source(data, options.storage_options, runner, only=only, text=text)
        if not self.source.n_rows:
            raise InputError(f"There are no rows in {self.source.name}.")
        self.source.require(scorer.reader.columns)

    def reduce(
        self,
        phase: str,
        work: Callable[[Scorer, Iterator[pa.Table]], Result],
        merge: Callable[[list[Result]], Result],
        others: Sequence[str] = (),
        n_made: int = 0,
        finish: Callable[[Result], Any] = lambda merged: merged,
    ) -> Any:
        """Run `work` on the batches of each span. It makes about `n_made` numbers a row."""
        names = list(dict.fromkeys([*self._scorer.reader.columns, *others]))
        memory = reading_memory(self._runner.capacity)
        most_rows = batch_rows(len(names) + n_made, memory)
        is_local = isinstance(self._runner, ThreadRunner)
        scorer = self._scorer if is_local else self._scorer.delayed
        tasks = [
            Task(
                span.name,
                partial(_Batches(span.detached(), names, memory, most_rows).feed, work),
                (scorer, *span.inputs),
            )
            for span in self.source.cut(len(names))
        ]
        return self._runner.reduce(phase, tasks, merge, finish)

    def collect(self, work: Callable[[Rows], Result]) -> list[Result]:
        """The result of `work` for every batch, in order."""
        results: list[Result] = self.reduce("predict", partial(_each, work), chained)
        return results


def _each(
    work: Callable[[Rows], Result], scorer: Scorer, tables: Iterator[pa.Table]
) -> list[Result]:
    return [work(scorer.reader.read_table(table)) for table in tables]


def chained(runs: list[list[Result]]) -> list[Result]:
    return [item for run in runs for item in run]
