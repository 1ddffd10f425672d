"""The rows that plots are drawn from: a random few, however large the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.arrays import Array, Floats, Integers
from dboost.data.sources import Source, reading_memory
from dboost.data.spans import Span
from dboost.data.tasks import Runner, Task, chained
from dboost.model.ensemble import Ensemble
from dboost.model.shap import Explainer

_MOST_ROWS = 100_000
_MOST_EXPLAINED_ROWS = 1_000
_MOST_CELLS = 8_000_000


@dataclass(frozen=True)
class Sample:
    """Rows in the order of their source."""

    n_source_rows: int
    values: Array  # [rows, features], encoded
    offset: Floats | None = None
    target: Floats | None = None  # values or class indices; NaN where it is missing
    weight: Floats | None = None


def _chosen_rows(n_rows: int, most: int, row_cells: int) -> Integers:
    size = min(n_rows, most, max(1, _MOST_CELLS // row_cells))
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def draw_tables(source: Source, runner: Runner, names: Sequence[str]) -> list[pa.Table]:
    """The named columns of the same random rows, for any layout of the same data."""
    chosen = _chosen_rows(source.n_rows, _MOST_ROWS, len(names))
    memory = reading_memory(runner.capacity)
    tasks = []
    for span in source.cut(len(names)):
        first, last = np.searchsorted(chosen, [span.start, span.start + span.n_rows])
        if first < last:
            take = partial(_take, span.detached(), chosen[first:last] - span.start, names, memory)
            tasks.append(Task(span.name, take, span.inputs))
    return runner.reduce("sample", tasks, chained, list)


def _take(
    span: Span, rows: Integers, names: Sequence[str], memory: int, *inputs: Any
) -> list[pa.Table]:
    taken, start = [], 0
    for table in span.tables(inputs, names, memory):
        first, last = np.searchsorted(rows, [start, start + len(table)])
        if first < last:
            part = table.take(rows[first:last] - start)
            taken.append(pa.table(list(map(_without_dictionary, part.columns)), part.column_names))
        start += len(table)
    return taken


def _without_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A few rows must not keep a large dictionary alive."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def explained(ensemble: Ensemble, sample: Sample) -> tuple[Array, Floats]:
    """values[n, F] and SHAP values[n, K, F], for as many rows as a plot can show."""
    row_cells = ensemble.n_outputs * len(ensemble.features)
    values = sample.values[_chosen_rows(len(sample.values), _MOST_EXPLAINED_ROWS, row_cells)]
    return values, Explainer(ensemble).explain(values)[:, :, :-1]
