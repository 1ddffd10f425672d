"""Reading any amount of data for a model, a batch at a time, on threads or on a cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from dboost import cluster
from dboost.data.columns import widened
from dboost.data.encoding import misfit, stored_kind
from dboost.data.sources import open_source, reading_memory
from dboost.data.spans import Span
from dboost.data.tasks import OnProgress, Runner, Task, chained
from dboost.data.threads import ThreadRunner, local_capacity
from dboost.errors import InputError
from dboost.options import Options
from dboost.scoring.rows import Rows, native
from dboost.scoring.scorer import Answer, Scorer

Result = TypeVar("Result")


def is_path(data: Any) -> bool:
    """Whether the data is one or more Parquet paths."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def thread_runner(options: Options, on_progress: OnProgress | None = None) -> Runner:
    return ThreadRunner(local_capacity(options.n_jobs, options.memory_limit), on_progress)


def runner_for(options: Options, on_progress: OnProgress | None = None) -> Runner:
    """The given or current Dask client's workers, else threads in this process."""
    if (client := cluster.current_client(options.client)) is None:
        return thread_runner(options, on_progress)
    return cluster.ClusterRunner(client, options.n_jobs, options.memory_limit, on_progress)


@dataclass(frozen=True)
class Share:
    """The rows of one task."""

    span: Span
    inputs: Sequence[Any]
    names: Sequence[str]
    memory: int

    def tables(self) -> Iterator[pa.Table]:
        return self.span.tables(self.inputs, self.names, self.memory)


def _run(work: Callable[..., Result], share: Share, scorer: Scorer, *inputs: Any) -> Result:
    return work(scorer, replace(share, inputs=inputs))


class Stream:
    """A source that has the columns a model reads, and perhaps the `others`.

    `answer` is the costliest that will be asked for.
    """

    def __init__(
        self,
        scorer: Scorer,
        data: Any,
        options: Options,
        runner: Runner,
        others: Sequence[str] = (),
        answer: Answer = "raw",
    ) -> None:
        self._scorer, self._work = scorer, scorer.work(answer)
        self.runner = runner
        ensemble = scorer.ensemble
        text = [feature.name for feature in ensemble.features if stored_kind(feature) == "text"]
        if ensemble.classes and isinstance(ensemble.classes[0], str):
            text.append(ensemble.roles.target)
        only = [*scorer.reader.columns, *others]
        self.source = open_source(
            native(data), options.storage_options, runner, only=only, text=text
        )
        if not self.source.n_rows:
            raise InputError(f"There are no rows in {self.source.name}.")
        for column in self.source.require(scorer.reader.columns):
            if column.name == ensemble.roles.offset and widened(column.kind) != "number":
                raise misfit(column.name, column.kind, "number")

    def reduce(
        self,
        phase: str,
        work: Callable[[Scorer, Share], Result],
        merge: Callable[[list[Result]], Result],
        others: Sequence[str] = (),
        n_made: int = 0,
        finish: Callable[[Result], Any] = lambda merged: merged,
    ) -> Any:
        """Run `work` on each share of the rows. It makes about `n_made` numbers a row."""
        names = list(dict.fromkeys([*self._scorer.reader.columns, *others]))
        memory = reading_memory(self.runner.capacity) * len(names) // (len(names) + n_made)
        spans = self.source.cut(len(names), self._work)
        is_local = isinstance(self.runner, ThreadRunner)
        scorer = self._scorer if is_local else self._scorer.for_tasks(len(spans))
        tasks = [
            Task(
                span.name,
                partial(_run, work, Share(span.detached(), (), names, memory)),
                (scorer, *span.inputs),
            )
            for span in spans
        ]
        return self.runner.reduce(phase, tasks, merge, finish)

    def collect(self, work: Callable[[Rows], Result]) -> list[Result]:
        """The result of `work` for every batch, in order."""
        results: list[Result] = self.reduce("predict", partial(_each, work), chained)
        return results


def _each(work: Callable[[Rows], Result], scorer: Scorer, share: Share) -> list[Result]:
    return [work(scorer.reader.read_table(table)) for table in share.tables()]
