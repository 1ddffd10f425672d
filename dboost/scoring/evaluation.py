"""Metrics over any amount of data."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dboost.arrays import Floats, Words
from dboost.data import columns
from dboost.data.encoding import Vocabulary, read_column
from dboost.errors import InputError
from dboost.losses import Scored
from dboost.metrics import Metric, reported_metrics, resolve_metrics
from dboost.metrics.base import Totals
from dboost.model.features import Roles
from dboost.options import Options
from dboost.scoring.rows import numeric_column
from dboost.scoring.scorer import Scorer
from dboost.scoring.streaming import Stream, chained, runner_for

# While rows are gathered into groups: their few numbers, copied to be joined and sorted.
_GROUPED_ROW_BYTES = 200


def evaluate(scorer: Scorer, data: Any, options: Options) -> dict[str, float]:
    loss, roles = scorer.ensemble.loss, scorer.ensemble.roles
    metrics = resolve_metrics(options.metrics, loss) if options.metrics else reported_metrics(loss)
    runner = runner_for(options)
    stream = Stream(scorer, data, options, runner, _columns(roles))
    roles = replace(
        roles,
        weight=roles.weight if roles.weight and roles.weight in stream.source.schema else None,
        group=roles.group if loss.task == "ranking" else None,
    )
    names = _columns(roles)
    stream.source.require(names)
    n_made = 4 * scorer.ensemble.n_outputs + 16  # scores, and the metrics' scratch arrays
    measure = _Measure(metrics, roles)
    if roles.group is None:
        totals = stream.reduce("evaluate", measure.rows, _added, names, n_made)
    else:
        # A group may lie anywhere, so each pass gathers as many whole groups as fit.
        n_passes = -(-stream.source.n_rows * _GROUPED_ROW_BYTES // runner.capacity.memory_limit)
        shares = [_Measure(metrics, roles, index, n_passes) for index in range(n_passes)]
        totals = _added(
            stream.reduce("evaluate", share.gather, chained, names, n_made, share.groups)
            for share in shares
        )
    if totals is None:
        raise InputError(f"No row has a value of {roles.target!r} and a weight above zero.")
    return {m.name: m.finish(part) for m, part in zip(metrics, totals.parts, strict=True)}


def _columns(roles: Roles) -> list[str]:
    return [name for name in (roles.target, roles.weight, roles.group) if name is not None]


def _added(summaries: Iterable[Totals | None]) -> Totals | None:
    """None stands for no rows."""
    present = (summary for summary in summaries if summary is not None)
    first = next(present, None)
    return None if first is None else reduce(operator.add, present, first)


@dataclass(frozen=True)
class _Measure:
    metrics: Sequence[Metric]
    roles: Roles
    share: int = 0
    n_shares: int = 1

    def rows(self, scorer: Scorer, tables: Iterator[pa.Table]) -> Totals | None:
        return _added(self._summarise(self._scored(scorer, table)[0]) for table in tables)

    def gather(self, scorer: Scorer, tables: Iterator[pa.Table]) -> list[tuple[Scored, Words]]:
        return [self._scored(scorer, table) for table in tables]

    def groups(self, gathered: list[tuple[Scored, Words]]) -> Totals | None:
        keys = np.concatenate([batch_keys for _, batch_keys in gathered])
        order = np.argsort(keys, kind="stable")
        starts = np.append(np.unique(keys[order], return_index=True)[1], len(keys))

        def joined(field: str) -> Floats:
            return np.hstack([getattr(rows, field) for rows, _ in gathered]).take(order, axis=-1)

        weight = None if self.roles.weight is None else joined("weight")
        return self._summarise(Scored(joined("target"), joined("raw"), weight, starts))

    def _summarise(self, rows: Scored) -> Totals | None:
        if not len(rows.target):
            return None
        return Totals(tuple(metric.summarise(rows) for metric in self.metrics))

    def _scored(self, scorer: Scorer, table: pa.Table) -> tuple[Scored, Words]:
        """The rows that count, with a key for each one's group."""
        target = read_target(table, self.roles.target, scorer.ensemble.classes)
        counts = ~np.isnan(target)
        weight, keys = None, np.empty(0, np.uint64)
        if self.roles.weight is not None:
            weight = numeric_column(table, self.roles.weight)
            if not (np.isfinite(weight) & (weight >= 0))[counts].all():
                raise InputError(f"A weight in {self.roles.weight!r} is negative or not finite.")
            counts &= weight > 0
        if self.roles.group is not None:
            keys = _group_keys(table[self.roles.group].filter(counts), self.roles.group)
            is_ours = keys % np.uint64(self.n_shares) == self.share
            counts[counts], keys = is_ours, keys[is_ours]
        rows = scorer.reader.read_table(table, slice(None) if counts.all() else counts)
        weight = None if weight is None else weight[counts]
        return Scored(target[counts], scorer.raw(rows), weight), keys


def read_target(table: pa.Table, name: str, classes: Sequence[Any] | None) -> Floats:
    """Values, or indices into the classes; NaN where the target is missing."""
    if classes is None:
        values = numeric_column(table, name)
        if np.isinf(values).any():
            raise InputError(f"The target {name!r} has an infinite value.")
        return values
    known, column = pa.array(classes), table[name]
    if pa.types.is_integer(column.type) and isinstance(classes[0], int) and classes[0] is not False:
        # Floats cannot tell large integers apart.
        known, column = known.cast(pa.string()), column.cast(pa.string())
    kind = columns.kind_of(known.type)
    read = read_column(name, column, kind)
    if isinstance(read, columns.Text):
        present = read.codes < len(read.words)
        indices = Vocabulary(known.to_pylist()).find(read)
    else:
        present = ~np.isnan(read)
        indices = Vocabulary(columns.numbers(known).tolist()).find(read)
    if len(unknown := np.flatnonzero(present & np.isnan(indices))):
        label = table[name][int(unknown[0])].as_py()
        raise InputError(f"The target {name!r} has the label {label!r}, which the model never saw.")
    return indices.astype(np.float64)


def _group_keys(column: pa.ChunkedArray, name: str) -> Words:
    """A hash of each group id, whatever type each file stores it in."""
    ids = columns.whole(column.cast(columns.value_type(column.type)))
    if ids.is_null(nan_is_null=True).true_count:
        raise InputError(f"The group {name!r} has a missing value.")
    if columns.kind_of(ids.type) == "text":
        text = columns.text(ids)
        return pd.util.hash_array(text.words.to_numpy(zero_copy_only=False))[text.codes]
    if pa.types.is_integer(ids.type):
        return pd.util.hash_array(columns.stored_values(ids).astype(np.int64))
    numbers = columns.numbers(ids).astype(np.float64)
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    bits = numbers.view(np.int64).copy()
    bits[is_whole] = numbers[is_whole]
    return pd.util.hash_array(bits)
