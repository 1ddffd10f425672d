"""The first pass over a source: its features, bins, labels and parts."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.data import groups
from dboost.data.batches import HASH_MODULUS, Selection, role_names
from dboost.data.binning import Binning, Gaps, sample_gaps, thresholds_in
from dboost.data.blocks import Recipe
from dboost.data.columns import EXACT_INTEGERS, as_floats, value_type, widened
from dboost.data.encoding import misfit
from dboost.data.parts import Extent, KeptRows, Part
from dboost.data.schema import Column
from dboost.data.selection import choose_features, match_features, role_columns
from dboost.data.sketches import (
    MAX_CATEGORIES,
    Questions,
    Sketch,
    merge_sketches,
    sketcher,
    too_many_classes,
)
from dboost.data.sources import Source, open_source, reading_memory
from dboost.data.spans import TIGHT_MEMORY
from dboost.data.tasks import Runner, Task
from dboost.data.threads import ThreadRunner
from dboost.errors import InputError
from dboost.model.features import Feature, Roles
from dboost.options import Options

_SAMPLE_ROWS = 200_000
_SAMPLE_VALUES = 8_000_000
_LEAST_SAMPLE_ROWS = 1_000
_BYTE_CATEGORIES = 255  # more than these make every bin two bytes
_COMMON = 3  # times that a category is seen, to be worth that
# Of the memory limit, for raw rows between the survey and binning.
_KEPT_SHARE, _KEPT_REMOTE_SHARE = 1 / 32, 1 / 8


@dataclass(frozen=True)
class TargetSummary:
    numeric: bool  # whether a block holds the values themselves, or else indices into `labels`
    is_categorical: bool  # text, boolean, or of a dictionary type
    is_integer: bool  # by its type
    labels: tuple[Any, ...] | None  # sorted; None if too many, or too large to tell apart
    counts: tuple[int, ...] | None
    lowest: float
    highest: float

    def require_labels(self, name: str) -> tuple[Any, ...]:
        """The labels, or an error that says why the values cannot be classes."""
        if self.labels is not None:
            return self.labels
        if self.is_integer and max(-self.lowest, self.highest) >= EXACT_INTEGERS:
            raise InputError(
                f"{name!r} has integers of size 2**53 or more, which are too large to be told "
                "apart as classes. Convert it to text."
            )
        raise InputError(f"{name!r} has too many distinct values to be classes.")


@dataclass(frozen=True, eq=False)
class Survey:
    recipe: Recipe
    target: TargetSummary
    parts: tuple[Part, ...]
    n_rows: int
    n_skipped: int  # rows with no target, or with weight 0
    largest_weight: float
    fingerprint: str  # of the values used, in order, whatever their layout and storage
    # For each feature, the rows in bin 0; an estimate, but never 0, past the limit on categories.
    missing: tuple[int, ...]


@dataclass(frozen=True)
class _Findings:
    """The little of a sketch that travels to the client."""

    extents: list[Extent]
    bucket_rows: Any  # None unless groups are scattered
    labels: dict[Any, int] | None
    lowest: float
    highest: float
    largest_weight: float
    binning: Binning
    missing: tuple[int, ...]

    @property
    def n_rows(self) -> int:
        return sum(extent.n_rows for extent in self.extents)

    @property
    def digest(self) -> int:
        return sum(extent.digest for extent in self.extents) % HASH_MODULUS


def survey(
    data: Any,
    roles: Roles,
    options: Options,
    runner: Runner,
    known: tuple[Feature, ...] | None = None,
) -> Survey:
    """`known` fixes the features and keeps their categories' indices; new ones are appended."""
    named = options.features if known is None else [feature.name for feature in known]
    only = None if named is None else [*named, *role_names(roles)]
    without = set(options.exclude or ()) - set(role_names(roles)) if known is None else ()
    source = _open(data, options, runner, known or (), only=only, without=without)
    target = role_columns(source, roles)
    chosen = (
        choose_features(source, roles, options) if known is None else match_features(source, known)
    )
    features = tuple(feature for feature, _ in chosen)
    names, kinds = tuple(f.name for f in features), tuple(kind for _, kind in chosen)
    n_sample = min(max(_SAMPLE_VALUES // len(features), _LEAST_SAMPLE_ROWS), _SAMPLE_ROWS)
    questions = Questions(
        Selection(roles, names, kinds, target.kind),
        numeric=tuple(i for i, feature in enumerate(features) if feature.kind != "category"),
        categorical=tuple(i for i, feature in enumerate(features) if feature.kind == "category"),
        max_bins=options.max_bins,
        sample_share=n_sample / source.n_rows,
    )
    found = _look(source, questions, features, runner)
    if questions.sample_share < 1 and found.n_rows < source.n_rows / 4:
        # So many rows are left out that the sample is thin.
        questions = replace(questions, sample_share=n_sample / found.n_rows)
        found = _look(source, questions, features, runner)
    summary = _summarise_target(target, found)
    labels = None if summary.numeric else summary.labels
    recipe = Recipe(questions.selection, found.binning, labels, options.cache_dir)
    return _assemble(source, recipe, summary, found, runner, first_id=0)


def survey_validation(data: Any, training: Survey, options: Options, runner: Runner) -> Survey:
    """Other rows under the training recipe. `missing` counts only values that are absent."""
    recipe, selection = training.recipe, training.recipe.selection
    source = _open(data, options, runner, recipe.binning.features, only=selection.names)
    target = role_columns(source, recipe.roles)
    if target.kind != "empty" and widened(target.kind) != widened(selection.target_kind):
        raise misfit(target.name, target.kind, selection.target_kind)
    source.require(selection.names)
    found = _look(source, Questions(selection), recipe.binning.features, runner)
    summary = _summarise_target(target, found)
    if recipe.labels is not None:
        counts = found.labels or {}
        if unseen := sorted(counts.keys() - set(recipe.labels)):
            raise InputError(
                f"The label {unseen[0]!r} of {target.name!r} is in the validation data "
                f"({source.name}), but not in the training data."
            )
        summary = replace(training.target, counts=tuple(counts.get(x, 0) for x in recipe.labels))
    return _assemble(source, recipe, summary, found, runner, first_id=len(training.parts))


def _open(
    data: Any, options: Options, runner: Runner, features: Sequence[Feature], **columns: Any
) -> Source:
    text = [f.name for f in features if f.categories and isinstance(f.categories[0], str)]
    source = open_source(
        data, options.storage_options, runner, text=text, cache_dir=options.cache_dir, **columns
    )
    if not source.n_rows:
        raise InputError(f"There are no rows in {source.name}.")
    return source


def _look(
    source: Source, questions: Questions, features: Sequence[Feature], runner: Runner
) -> _Findings:
    selection, capacity = questions.selection, runner.capacity
    share = _KEPT_REMOTE_SHARE if source.is_remote else _KEPT_SHARE
    room = capacity.memory_limit * share / source.n_rows  # for each row
    in_process = isinstance(runner, ThreadRunner)
    if not in_process or selection.roles.group is not None:
        room = 0
    if (memory := reading_memory(capacity)) >= TIGHT_MEMORY:
        memory *= 2  # no shards are held yet
    tasks = [
        Task(span.name, sketcher(span, questions, memory, room), span.inputs)
        for span in source.cut(len(selection.names))
    ]
    found = runner.reduce("survey", tasks, merge_sketches, partial(_conclude, tuple(features)))
    if not found.n_rows:
        weighted = "" if selection.roles.weight is None else " and a weight above zero"
        raise InputError(
            f"No row of {source.name} has a value for {selection.roles.target!r}{weighted}."
        )
    return found


def _conclude(features: tuple[Feature, ...], sketch: Sketch) -> _Findings:
    n_rows = sum(extent.n_rows for extent in sketch.extents)
    concluded, missing = list(features), sketch.missing.tolist()
    thresholds = [np.empty(0)] * len(features)
    if n_rows:
        numeric = thresholds_in(_gaps(sketch))
        for index, found in zip(sketch.questions.numeric, numeric, strict=True):
            thresholds[index] = found
        for index in sketch.categories:
            concluded[index], missing[index] = _with_categories(
                features[index], index, sketch, n_rows
            )
    return _Findings(
        sketch.extents,
        None if sketch.groups.is_contiguous() else sketch.groups.bucket_rows,
        sketch.labels.counts(),
        sketch.lowest,
        sketch.highest,
        sketch.largest_weight,
        Binning(tuple(concluded), tuple(thresholds)),
        tuple(missing),
    )


def _gaps(sketch: Sketch) -> Iterator[Gaps]:
    for place, index in enumerate(sketch.questions.numeric):
        if (distinct := sketch.distinct.get(index)) is not None:
            yield distinct[:-1], distinct[1:]
        else:
            sample = np.concatenate([chunk[place] for chunk in sketch.samples])
            yield sample_gaps(as_floats(sample), sketch.questions.max_bins)


def _with_categories(
    feature: Feature, index: int, sketch: Sketch, n_rows: int
) -> tuple[Feature, int]:
    """The feature with its vocabulary, and the count of rows outside it."""
    exact = sketch.categories[index].counts()
    counts = sketch.sampled_categories[index].counts(_COMMON) or {} if exact is None else exact
    if any(not isinstance(value, str) and abs(value) >= EXACT_INTEGERS for value in counts):
        raise InputError(
            f"Column {feature.name!r} has numbers too large to be told apart as categories. "
            "Convert it to text."
        )
    known = set(feature.categories)
    new = [value for value in counts if value not in known]
    if len(known) + len(new) > _BYTE_CATEGORIES:
        common = sorted((v for v in new if counts[v] >= _COMMON), key=lambda v: -counts[v])
        new = sorted(common[: max(MAX_CATEGORIES - len(known), 0)])
    categories = (*feature.categories, *map(_plain, new))
    n_covered = sum(counts.get(value, 0) for value in categories)
    if exact is None:
        n_covered = min(n_covered * n_rows // max(sketch.n_sampled, 1), n_rows - 1)
    return replace(feature, categories=categories), n_rows - n_covered


def _plain(value: Any) -> Any:
    """A whole number is an int however it was stored, so that storage leaves no mark on a model."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _summarise_target(column: Column, found: _Findings) -> TargetSummary:
    kind, counts = column.kind, found.labels
    is_integer = pa.types.is_integer(value_type(column.type))
    lowest, highest = found.lowest, found.highest
    if kind == "text":
        if counts is None:
            raise too_many_classes(column.name)
        lowest, highest = 0.0, len(counts) - 1.0
    elif is_integer and max(-lowest, highest) >= EXACT_INTEGERS:
        counts = None  # float64 cannot tell such labels apart
    label: Any = {"text": str, "boolean": bool}.get(kind, int if is_integer else float)
    return TargetSummary(
        numeric=kind != "text",
        is_categorical=(
            kind in ("text", "boolean") or column.categorical or pa.types.is_dictionary(column.type)
        ),
        is_integer=is_integer,
        labels=None if counts is None else tuple(map(label, counts)),
        counts=None if counts is None else tuple(counts.values()),
        lowest=lowest,
        highest=highest,
    )


def _assemble(
    source: Source,
    recipe: Recipe,
    target: TargetSummary,
    found: _Findings,
    runner: Runner,
    first_id: int,
) -> Survey:
    plans: list[tuple[Extent, range | None]]
    if found.bucket_rows is None:
        plans = [(extent, None) for extent in groups.mend_extents(found.extents)]
    else:
        # Each of these parts reads the whole source, so there are no more than can run at once.
        n_parts = min(len(found.extents), runner.capacity.n_hosts * runner.capacity.n_threads)
        plans = [
            (Extent(0, source.n_rows, n_rows, found.digest), buckets)
            for buckets, n_rows in groups.share_buckets(found.bucket_rows, n_parts)
        ]
    parts = []
    for number, (extent, buckets) in enumerate(plans, start=first_id):
        span = source.span(extent.start, extent.stop)
        inputs = (KeptRows(extent.batches, span.inputs),) if extent.batches else span.inputs
        name = f"{span.name} (part {number})"
        parts.append(
            Part(
                number,
                name,
                extent.n_rows,
                first_id > 0,
                span.detached(),
                extent.digest,
                inputs,
                buckets,
            )
        )
    facts = repr((recipe.selection.names, found.n_rows, found.digest)).encode()
    return Survey(
        recipe,
        target,
        tuple(parts),
        found.n_rows,
        source.n_rows - found.n_rows,
        found.largest_weight,
        hashlib.blake2b(facts, digest_size=16).hexdigest(),
        found.missing,
    )
