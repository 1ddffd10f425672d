"""One thread's part in building histograms: adding blocks of rows to a reply."""

import math
from typing import Any

import numpy as np

from dboost.arrays import Array, Integers, aligned_zeros
from dboost.kernels.histograms import FEATURE, add_features, slot_cells
from dboost.kernels.intrinsics import SIFTED
from dboost.kernels.listing import JOB_SIZE, MOST_SLOTS, TILE, TREE, list_rows
from dboost.kernels.packing import CHUNK, Packing
from dboost.kernels.sparse import SECTION, STRIDE, add_sparse_features, spread_rows
from dboost.shards.shard import Arrays, targets_of

_SPARSE = "sections", "commonest", "sparse_rows", "sparse_cells"


class Adder:
    """It keeps its working space from request to request. Fresh memory would cost page faults."""

    def __init__(
        self, packing: Packing, n_channels: int, most_bins: int, most_entries: int
    ) -> None:
        self._formats, self._n_channels = packing.formats, n_channels
        self._n_planes, self._blank = packing.n_planes(n_channels), (0,) * packing.n_words
        self._most_bins, self._most_entries = most_bins, most_entries
        self._scratch = np.empty(TILE, np.uint32), np.empty((MOST_SLOTS, JOB_SIZE), np.int64)
        self._spaces: dict[str, Array] = {}

    def reply(self, n_planes: int, n_bins: int) -> Integers:
        return self._space("reply", n_planes * n_bins)[: n_planes * n_bins].reshape(-1, n_bins)

    def add(
        self,
        arrays: Arrays,
        start: int,
        stop: int,
        jobs: Integers,
        features: Integers,
        is_new: bool,
        reply: Integers,
    ) -> None:
        """Add some rows' sums for these jobs and features; or write them, if the reply `is_new`."""
        blank, sparse, width = self._blank, features[:0], slot_cells(self._most_bins)
        if "sections" in arrays:
            width = max(width, SECTION * int(arrays["sections"][:, STRIDE].max()))
            is_listed = arrays["sections"][features[:, FEATURE] // SECTION, STRIDE] > 0
            features, sparse = features[~is_listed], features[is_listed]
        most_trees = 1 if len(sparse) else max(self._most_entries // max(stop - start, 1), 1)
        for own, n_trees in by_trees(jobs, most_trees):
            n_entries = n_trees * (stop - start) + SIFTED
            n_chunks = len(own) * self._n_channels + n_entries // CHUNK
            entries = self._space("entries", n_entries, np.uint32)
            words = self._space("words", len(blank) * n_entries)
            chunks = self._space("chunks", n_chunks, row=(JOB_SIZE,))
            n_chunks, n_slots = list_rows(
                arrays["states"], arrays["pairs"], targets_of(arrays), start, stop, own,
                self._n_planes, self._n_channels, blank, (entries, words, chunks, *self._scratch),
            )  # fmt: skip
            cells, chunks = self._space("cells", len(blank) * n_slots * width), chunks[:n_chunks]
            rest = chunks, blank, self._formats, is_new, cells, reply
            add_features(arrays["bins"], start, features, entries, words, *rest)
            if len(sparse):
                spread = self._spread(stop - start, entries, words, chunks, n_slots)
                listed = tuple(arrays[name] for name in _SPARSE)
                add_sparse_features(listed, start, sparse, entries, spread, *rest)

    def _spread(
        self, n_rows: int, entries: Array, words: Integers, chunks: Integers, n_slots: int
    ) -> tuple[Array, ...]:
        n_words = len(self._blank)
        spread = (
            self._space("row slots", n_rows, np.uint16)[:n_rows],
            self._space("row words", n_words * n_rows)[: n_words * n_rows],
            np.empty((len(chunks), n_words), np.int64),
            np.zeros((n_slots, n_words), np.int64),
        )
        spread[0][:], spread[1][:] = 0, 0
        spread_rows(entries, words, chunks, self._blank, spread)
        return spread

    def _space(
        self, name: str, length: int, dtype: Any = np.int64, row: tuple[int, ...] = ()
    ) -> Array:
        """An array of at least this length, which holds zeros when it is new."""
        space = self._spaces.get(name)
        if space is None or len(space) < length:
            space = self._spaces[name] = aligned_zeros((length, *row), dtype)
        return space


def by_trees(jobs: Integers, most_trees: int) -> list[tuple[Integers, int]]:
    """Even batches of jobs, each with a bound on its number of trees."""
    first, last = jobs.item(0, TREE), jobs.item(-1, TREE)
    if last - first < most_trees:
        return [(jobs, last - first + 1)]
    n_trees = math.ceil((last - first + 1) / math.ceil((last - first + 1) / most_trees))
    ends = jobs[:, TREE].searchsorted(np.arange(first + n_trees, last + 1, n_trees))
    return [(batch, n_trees) for batch in np.split(jobs, ends) if len(batch)]
