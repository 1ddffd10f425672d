"""Reading a part as blocks of bins, checked against what the survey saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from dboost.arrays import Array, Bins, Floats, Integers, Words
from dboost.data import groups
from dboost.data.batches import HASH_MODULUS, Batch, Selection, read_batches
from dboost.data.binning import Binner, Binning
from dboost.data.encoding import Encoder, Vocabulary, to_matrix
from dboost.data.parts import KeptRows, Part
from dboost.data.sparse import Sparse, dense
from dboost.data.threads import computed
from dboost.errors import InputError, SourceChangedError
from dboost.model.features import Roles


@dataclass(frozen=True, eq=False)
class Recipe:
    """How rows become bins. It is the same for training and validation parts."""

    selection: Selection
    binning: Binning
    labels: tuple[str, ...] | None  # of a text target
    cache_dir: str | None

    @property
    def roles(self) -> Roles:
        return self.selection.roles


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a part. Its arrays are contiguous, writable, and not shared with the source."""

    bins: Bins  # [features, rows]
    target: Floats  # values, or indices into the labels of a text target
    weight: Floats | None
    offset: Floats | None
    keys: Words  # row numbers in the source; with groups, hashes of the group ids
    group_starts: Integers | None  # whole groups, the rows of each in source order; then the end
    columns: Sequence[Array | Sparse] = field(repr=False)

    def values(self) -> Floats:
        """The rows as `Encoder.encode` gives them."""
        return to_matrix([dense(column) for column in self.columns])


def read_blocks(part: Part, inputs: Sequence[Any], recipe: Recipe, memory: int) -> Iterator[Block]:
    """Works within about `memory` bytes. Raises SourceChangedError at the latest before it ends."""
    batches = _encoded(part, _batches(part, inputs, recipe, memory), recipe)
    if part.buckets is not None:
        n_bytes = 8 * (len(recipe.binning.features) + 5) * part.n_rows
        batches = groups.gathered(batches, 1 + 3 * n_bytes // memory, recipe.cache_dir)
    elif recipe.roles.group is not None:
        batches = groups.whole_runs(batches)
    binner = Binner(recipe.binning)
    for batch in batches:
        columns = cast(Sequence[Array | Sparse], batch.columns)
        yield Block(
            binner.bins(columns),
            cast(Array, batch.target).astype(np.float64),
            batch.weight,
            batch.offset,
            batch.rows if batch.groups is None else batch.groups,
            None if batch.groups is None else groups.edges(batch.groups),
            columns,
        )
    pa.default_memory_pool().release_unused()


def _changed(part: Part, detail: str = "") -> SourceChangedError:
    return SourceChangedError(
        f"The rows of {part.span.name} changed after they were first read.{detail} "
        "Keep the source as it is while training runs; persist a Dask DataFrame that is random."
    )


def _batches(part: Part, inputs: Sequence[Any], recipe: Recipe, memory: int) -> Iterator[Batch]:
    if inputs and isinstance(kept := inputs[0], KeptRows):
        batches, kept.batches = kept.batches, None
        if batches is not None:
            while batches:
                yield batches.pop(0)
            return
        inputs = computed(kept.inputs)
    digest = 0
    try:
        for batch in read_batches(part.span, inputs, recipe.selection, memory):
            digest += batch.digest()[0]
            yield batch
    except InputError as error:
        raise _changed(part, f" {error}") from None
    if digest % HASH_MODULUS != part.digest:
        raise _changed(part)


def _encoded(part: Part, batches: Iterator[Batch], recipe: Recipe) -> Iterator[Batch]:
    """The part's own rows, with categories and labels as indices."""
    encoder = Encoder(recipe.binning.features)
    labels = None if recipe.labels is None else Vocabulary(recipe.labels)
    n_rows = 0
    for batch in batches:
        if part.buckets is not None and not len(batch := groups.in_buckets(batch, part.buckets)):
            continue
        target = cast(Array, batch.target) if labels is None else labels.find(batch.target)
        # A reader may count on both before the digest is complete.
        if (n_rows := n_rows + len(batch)) > part.n_rows or np.isnan(target).any():
            raise _changed(part)
        yield replace(batch, columns=encoder.index_categories(batch.columns), target=target)
