"""The splits of a forest, and blocks of rows, in the form that the kernels read.

`dboost.kernels.walk` describes keys and tiles.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dboost.arrays import Array, Integers, Words
from dboost.kernels.walk import HIGHEST_KEY, LANES, keys_of, write_keys
from dboost.model.features import Feature
from dboost.model.forest import Forest
from dboost.model.tree import NUMERIC

# The first arguments of the kernels: keys, tile_size, column, limit, left, set_mask and sets.
Routes = tuple[Words, int, Array, Words, Array, Array, Words]


def category_counts(features: Sequence[Feature]) -> Integers:
    """How many categories each feature has, or -1 if it is not categorical."""
    return np.array([len(f.categories) if f.kind == "category" else -1 for f in features], np.int64)


class Routing:
    """Which way each node sends a row."""

    def __init__(self, features: Sequence[Feature], forest: Forest) -> None:
        self._n_features = len(features)
        is_split = ~forest.is_leaf
        is_used = np.bincount(forest.feature[is_split], minlength=len(features)) > 0
        self._used = np.flatnonzero(is_used)
        sizes = category_counts(features)
        self._n_categories = sizes[self._used]
        # Leaves read column 0, so there must be one.
        self._tile_shape = (2, max(len(self._used), 1), LANES)
        self.tile_size = 2 * self._tile_shape[1] * LANES

        has_set = forest.set_start != NUMERIC
        column = np.where(is_split, np.cumsum(is_used)[forest.feature] - 1, 0) * LANES
        second_copy = forest.joined("missing_left", np.bool_) & is_split & ~has_set
        self._column = column.astype(np.uint32)
        self._column_with_missing = (column + second_copy * (self.tile_size // 2)).astype(np.uint32)
        left = forest.left.astype(np.uint32)
        self.set_mask = -has_set.astype(np.int8)
        limit = keys_of(forest.joined("threshold", np.float64))
        limit[forest.is_leaf] = HIGHEST_KEY
        sets, limit[has_set] = _right_sets(
            forest.set_words, forest.set_start[has_set], sizes[forest.feature[has_set]]
        )
        self._splits = (limit, left, self.set_mask, sets)

    def routes(self, values: Array) -> Routes:
        """The keys of values[n, F], with the splits that read them."""
        if values.shape[1] != self._n_features:
            raise ValueError(f"Expected {self._n_features} columns, not {values.shape[1]}.")
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        # Always read-only, so that the kernel is not compiled again for input that is.
        values = np.ascontiguousarray(values, dtype).view()
        values.flags.writeable = False
        keys = np.empty((-(-len(values) // LANES), *self._tile_shape), np.uint64)
        any_missing = write_keys(values, self._used, self._n_categories, keys)
        column = self._column_with_missing if any_missing else self._column
        return keys.ravel(), self.tile_size, column, *self._splits


def _right_sets(words: Words, starts: Integers, n_categories: Integers) -> tuple[Words, Integers]:
    """Bits for the keys that go right, and the bit at which each split's begin."""
    lengths = -(-n_categories // 64)
    # Zeros come first, to lift every start above every key. A word of ones follows each set,
    # for the key of a missing value when the categories fill their words.
    n_zeros = lengths.max(initial=0) + 1
    placed = n_zeros + np.cumsum(lengths + 1) - (lengths + 1)
    sets = np.zeros(n_zeros + (lengths + 1).sum(), np.uint64)
    sets[spans(placed, lengths)] = words[spans(starts, lengths)]
    np.invert(sets[n_zeros:], out=sets[n_zeros:])
    return sets, placed * 64


def spans(starts: Integers, lengths: Integers) -> Integers:
    """The ranges from each start, of each length, end to end."""
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    places: Integers = shifts + np.arange(len(shifts))
    return places


def for_each_block(
    work: Callable[[slice], None], n_rows: int, block_rows: int, n_threads: int
) -> None:
    """Call `work` on consecutive blocks of rows, in threads if there are enough to share."""

    def run(starts: range) -> None:
        for start in starts:
            work(slice(start, start + block_rows))

    starts = range(0, n_rows, block_rows)
    if n_threads == 1 or len(starts) < 2:
        return run(starts)
    # Short runs keep the threads evenly busy, and let an interrupt through.
    run_length = min(-(-len(starts) // (4 * n_threads)), 32)
    runs = (starts[first : first + run_length] for first in range(0, len(starts), run_length))
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(run, runs))
