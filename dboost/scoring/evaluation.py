"""Metrics over any amount of data."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np
import pyarrow as pa

from dboost.arrays import Array, Floats, Words
from dboost.data.batches import Batch, Selection, read_batches, role_names
from dboost.data.columns import Kind, Text, kind_of, numbers, widened
from dboost.data.encoding import Vocabulary, misfit, stored_kind, to_matrix
from dboost.data.tasks import chained
from dboost.errors import InputError
from dboost.losses import Scored
from dboost.metrics import Metric, figures, reported_metrics, resolve_metrics
from dboost.metrics.base import Totals
from dboost.model.features import Roles
from dboost.options import Options
from dboost.scoring.rows import Rows
from dboost.scoring.scorer import Scorer
from dboost.scoring.streaming import Share, Stream, runner_for

# While rows are gathered into groups: their few numbers, copied to be joined and sorted.
_GROUPED_ROW_BYTES = 200


def open_labelled(scorer: Scorer, data: Any, options: Options) -> tuple[Stream, Roles]:
    """Data that has the target, and the roles that count in it."""
    roles = scorer.ensemble.roles
    stream = Stream(scorer, data, options, runner_for(options), role_names(roles))
    roles = replace(
        roles,
        weight=roles.weight if roles.weight and roles.weight in stream.source.schema else None,
        group=roles.group if scorer.ensemble.loss.task == "ranking" else None,
    )
    for column in stream.source.require(role_names(roles)):
        if column.name == roles.weight and widened(column.kind) != "number":
            raise misfit(column.name, column.kind, "number")
    return stream, roles


def evaluate(
    scorer: Scorer, stream: Stream, roles: Roles, names: Sequence[str] | None = None
) -> dict[str, float]:
    ensemble = scorer.ensemble
    metrics = resolve_metrics(names, ensemble.loss) if names else reported_metrics(ensemble.loss)
    summarise = partial(_summaries, scorer, stream, roles)
    return figures(metrics, summarise(metrics), summarise)


def _summaries(
    scorer: Scorer, stream: Stream, roles: Roles, metrics: Sequence[Metric]
) -> Sequence[Totals]:
    ensemble = scorer.ensemble
    features = tuple(feature.name for feature in ensemble.features)
    kinds = tuple(map(stored_kind, ensemble.features))
    measure = _Measure(metrics, Selection(roles, features, kinds, target_kind(scorer)))
    others = role_names(roles)
    n_made = 4 * ensemble.n_outputs + 16  # scores, and the metrics' scratch arrays
    if roles.group is None:
        totals = stream.reduce("evaluate", measure.rows, _added, others, n_made)
    else:
        # A group may lie anywhere, so each pass gathers as many whole groups as fit.
        n_bytes = stream.source.n_rows * _GROUPED_ROW_BYTES
        n_passes = -(-n_bytes // stream.runner.capacity.memory_limit)
        passes = (replace(measure, this_pass=i, n_passes=n_passes) for i in range(n_passes))
        totals = _added(
            stream.reduce("evaluate", one.gather, chained, others, n_made, one.groups)
            for one in passes
        )
    if totals is None:
        raise InputError(f"No row has a value of {roles.target!r} and a weight above zero.")
    summaries: Sequence[Totals] = totals.parts
    return summaries


def _added(summaries: Iterable[Totals | None]) -> Totals | None:
    """None stands for no rows."""
    present = (summary for summary in summaries if summary is not None)
    first = next(present, None)
    return None if first is None else reduce(operator.add, present, first)


@dataclass(frozen=True)
class _Measure:
    """Summaries of the metrics. With groups, of those that fall to one of several passes."""

    metrics: Sequence[Metric]
    selection: Selection
    this_pass: int = 0
    n_passes: int = 1

    def rows(self, scorer: Scorer, share: Share) -> Totals | None:
        return _added(self._summarise(_scored(scorer, batch)) for batch in self._batches(share))

    def gather(self, scorer: Scorer, share: Share) -> list[tuple[Scored, Words]]:
        gathered = []
        for batch in self._batches(share):
            groups = cast(Words, batch.groups)
            if len(ours := np.flatnonzero(groups % self.n_passes == self.this_pass)):
                gathered.append((_scored(scorer, batch[ours]), groups[ours]))
        return gathered

    def groups(self, gathered: list[tuple[Scored, Words]]) -> Totals | None:
        if not gathered:
            return None
        groups = np.concatenate([hashes for _, hashes in gathered])
        order = np.argsort(groups, kind="stable")
        starts = np.append(np.unique(groups[order], return_index=True)[1], len(groups))

        def joined(field: str) -> Floats:
            return np.hstack([getattr(rows, field) for rows, _ in gathered]).take(order, axis=-1)

        weight = None if self.selection.roles.weight is None else joined("weight")
        return self._summarise(Scored(joined("target"), joined("raw"), weight, starts))

    def _batches(self, share: Share) -> Iterator[Batch]:
        return read_batches(share.span, share.inputs, self.selection, share.memory)

    def _summarise(self, rows: Scored) -> Totals:
        return Totals(tuple(metric.summarise(rows) for metric in self.metrics))


def _scored(scorer: Scorer, batch: Batch) -> Scored:
    values = to_matrix(scorer.reader.encoder.index_categories(batch.columns))
    raw = scorer.raw(Rows(values, batch.offset))
    return Scored(encode_target(scorer, batch.target), raw, batch.weight)


def target_kind(scorer: Scorer) -> Kind:
    return "number" if scorer.ensemble.classes is None else kind_of(pa.array(scorer.labels).type)


def encode_target(scorer: Scorer, target: Array | Text) -> Floats:
    """Values, or indices into the classes; NaN where the target is missing."""
    classes = scorer.ensemble.classes
    if classes is None:
        return cast(Array, target).astype(np.float64)
    if isinstance(target, Text):
        indices, is_present = Vocabulary(classes).find(target), target.codes < len(target.words)
    else:
        known = numbers(pa.array(scorer.labels)).tolist()
        indices, is_present = Vocabulary(known).find(target), ~np.isnan(target)
    if (is_unknown := is_present & np.isnan(indices)).any():
        row = is_unknown.argmax()
        label = (
            target.words[target.codes[row]].as_py()
            if isinstance(target, Text)
            else target[row].item()
        )
        raise InputError(
            f"The target {scorer.ensemble.roles.target!r} has the label {label!r}, "
            "which the model never saw."
        )
    return indices.astype(np.float64)
