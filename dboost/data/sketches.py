"""What one pass over some rows learns. Sketches of neighbouring rows merge exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa

from dboost.arrays import Array, Floats, frozen
from dboost.data.batches import HASH_MODULUS, Batch, Selection, read_batches
from dboost.data.columns import Text, as_floats
from dboost.data.groups import GroupCensus
from dboost.data.parts import Extent
from dboost.data.spans import Span
from dboost.data.tally import Tally
from dboost.errors import InputError
from dboost.kernels.hashing import salt, uniform
from dboost.kernels.survey import find_distinct

MAX_CLASSES = 2_000
MAX_CATEGORIES = 16_384
_LONGEST_SAMPLED_WORD = 256
_SAMPLE_SALT = salt("survey")


@dataclass(frozen=True)
class Questions:
    """What a pass is to find out, besides counts, labels and hashes."""

    selection: Selection
    numeric: tuple[int, ...] = ()  # features that need thresholds
    categorical: tuple[int, ...] = ()  # features that need a vocabulary
    max_bins: int = 0
    sample_share: float = 1.0


class Sketch:
    def __init__(self, questions: Questions) -> None:
        self.questions = questions
        self.extents: list[Extent] = []
        self.missing = np.zeros(len(questions.selection.features), np.int64)
        self.labels = Tally(MAX_CLASSES)
        self.lowest, self.highest, self.largest_weight = np.inf, -np.inf, 0.0
        self.groups = GroupCensus()
        self.n_sampled = 0
        self.samples: list[Array] = []  # each [numeric features, some rows]
        # Every distinct value of the numeric features that still have at most max_bins of them.
        # A sample of all rows tells the same.
        tracked = questions.numeric if questions.sample_share < 1 else ()
        self.distinct: dict[int, Floats] = {index: np.empty(0) for index in tracked}
        self.categories = {index: Tally(MAX_CATEGORIES) for index in questions.categorical}
        self.sampled_categories = {
            index: Tally(None, _LONGEST_SAMPLED_WORD) for index in questions.categorical
        }

    def add(self, batch: Batch) -> None:
        digest, missing = batch.digest()
        extent = self.extents[-1]
        if batch.groups is not None:
            self.groups.add(batch, extent)
        extent.n_rows += len(batch)
        extent.digest = (extent.digest + digest) % HASH_MODULUS
        self.missing += missing
        self._add_target(batch)
        self._add_distinct(batch)
        self._add_sample(batch)
        for index, tally in self.categories.items():
            tally.add(batch.columns[index])

    def _add_target(self, batch: Batch) -> None:
        self.labels.add(batch.target)
        if not isinstance(batch.target, Text):
            self.lowest = min(self.lowest, float(batch.target.min()) + 0.0)
            self.highest = max(self.highest, float(batch.target.max()) + 0.0)
        elif self.labels.overflowed:
            raise too_many_classes(self.questions.selection.roles.target)
        weight = 1.0 if batch.weight is None else float(batch.weight.max())
        self.largest_weight = max(self.largest_weight, weight)

    def _add_distinct(self, batch: Batch) -> None:
        found = np.empty(min(self.questions.max_bins + 1, len(batch)))
        slots = np.empty(8 << len(found).bit_length(), np.uint64)
        for index in list(self.distinct):
            column = frozen(as_floats(cast(Array, batch.columns[index])))
            n_found = find_distinct(column, slots, found)
            self._unite(index, found[:n_found])

    def _unite(self, index: int, values: Floats | None) -> None:
        if values is not None and len(values) <= self.questions.max_bins:
            both = np.sort(np.concatenate([self.distinct[index], values]))
            self.distinct[index] = np.concatenate([both[:1], both[1:][both[1:] > both[:-1]]])
            if len(self.distinct[index]) <= self.questions.max_bins:
                return
        del self.distinct[index]

    def _add_sample(self, batch: Batch) -> None:
        chosen: Array | slice = slice(None)
        if self.questions.sample_share < 1:
            chosen = np.flatnonzero(uniform(batch.rows, _SAMPLE_SALT) < self.questions.sample_share)
        self.n_sampled += len(batch.rows[chosen])
        if self.questions.numeric:
            self.samples.append(
                np.array([batch.columns[i][chosen] for i in self.questions.numeric])
            )
        for index, tally in self.sampled_categories.items():
            tally.add(batch.columns[index][chosen])

    def absorb(self, following: "Sketch") -> None:
        self.extents += following.extents
        self.missing = self.missing + following.missing
        self.labels.absorb(following.labels)
        self.lowest = min(self.lowest, following.lowest)
        self.highest = max(self.highest, following.highest)
        self.largest_weight = max(self.largest_weight, following.largest_weight)
        self.groups.absorb(following.groups)
        self.n_sampled += following.n_sampled
        self.samples += following.samples
        for index in list(self.distinct):
            self._unite(index, following.distinct.get(index))
        for index in self.categories:
            self.categories[index].absorb(following.categories[index])
            self.sampled_categories[index].absorb(following.sampled_categories[index])


def too_many_classes(target: str) -> InputError:
    return InputError(
        f"The target {target!r} has more than {MAX_CLASSES:,} distinct labels, the most that are "
        "supported. If it holds numbers as text, convert it."
    )


def _sketch_span(
    span: Span, questions: Questions, memory: int, room: float, *inputs: Any
) -> Sketch:
    sketch = Sketch(questions)
    extent = Extent(span.start, span.start + span.n_rows, batches=[] if room else None)
    sketch.extents.append(extent)
    n_bytes = 0
    for batch in read_batches(span, inputs, questions.selection, memory):
        sketch.add(batch)
        if extent.batches is not None:
            extent.batches.append(batch.compacted(questions.numeric))
            n_bytes += extent.batches[-1].nbytes
            # Judged by the rows so far, so that memory is not filled only to be given up.
            if n_bytes > room * (int(batch.rows[-1]) + 1 - span.start):
                extent.batches = None
    pa.default_memory_pool().release_unused()
    return sketch


def sketcher(span: Span, questions: Questions, memory: int, room: float) -> partial[Sketch]:
    """The function of a task. Rows that fit in `room` bytes each are kept, to be read once."""
    return partial(_sketch_span, span.detached(), questions, memory, room)


def merge_sketches(sketches: Sequence[Sketch]) -> Sketch:
    """A new sketch: Dask may merge the same ones again after a loss."""
    merged = Sketch(sketches[0].questions)
    for sketch in sketches:
        merged.absorb(sketch)
    return merged
