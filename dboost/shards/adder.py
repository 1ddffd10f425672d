"""One thread's part in building histograms: adding blocks of rows to a reply."""

import math
from itertools import pairwise

import numpy as np

from dboost.arrays import Array, Integers, aligned_zeros
from dboost.kernels.histograms import FEATURE, add_features, slot_cells
from dboost.kernels.intrinsics import SIFTED
from dboost.kernels.listing import BUILT, CHUNK_SIZE, JOB_SIZE, MOST_SLOTS, TILE, TREE, list_rows
from dboost.kernels.packing import CHUNK, Packing
from dboost.kernels.sparse import SECTION, STRIDE, add_sparse_features, spread_rows
from dboost.shards.shard import Arrays

_SPARSE = "sections", "commonest", "sparse_rows", "sparse_cells"


class Adder:
    """Lists rows and sums them, in working space that it keeps: fresh memory costs page faults."""

    def __init__(
        self, packing: Packing, n_channels: int, most_bins: int, most_entries: int, table_bytes: int
    ) -> None:
        self._formats, self._n_channels = packing.formats, n_channels
        self._n_planes, self._blank = packing.n_planes(n_channels), (0,) * packing.n_words
        self._width, self._most_entries = slot_cells(most_bins), most_entries
        self._most_cells = table_bytes // (8 * packing.n_words)
        self._room = -1, -1
        self._rows = np.empty(0, np.uint16), np.empty(0, np.int64)
        self._cells = self._reply = np.empty(0, np.int64)

    def reply(self, n_planes: int, n_bins: int) -> Integers:
        if len(self._reply) < n_planes * n_bins:
            self._reply = aligned_zeros((n_planes * n_bins,), np.int64)
        return self._reply[: n_planes * n_bins].reshape(n_planes, n_bins)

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
        blank, sparse, width = self._blank, None, self._width
        most_trees = self._most_entries // (stop - start + 1) or 1
        if "sections" in arrays:
            strides = arrays["sections"][:, STRIDE]
            if (is_listed := strides[features[:, FEATURE] // SECTION] > 0).any():
                features, sparse = features[~is_listed], features[is_listed]
                width, most_trees = max(width, SECTION * int(strides.max())), 1
        calm_rows = arrays["calm_rows"]
        is_calm = sparse is None and stop - start <= calm_rows.item(-1)
        span = min(self._most_cells // width, MOST_SLOTS) // self._n_channels or 1
        for own, n_trees in batches(jobs, most_trees, span):
            n_entries, n_ends = n_trees * (stop - start), len(own) * self._n_channels
            if n_entries > self._room[0] or n_ends > self._room[1]:
                self._make_room(max(n_entries, self._room[0]), max(2 * n_ends, self._room[1]))
            entries, words, chunks, _, _ = self._lists
            n_chunks, n_slots = list_rows(
                arrays["states"], arrays["words"], arrays["channels"], start, stop, own,
                self._n_planes, self._n_channels, is_calm, blank, self._lists,
            )  # fmt: skip
            if len(self._cells) < len(blank) * n_slots * width:
                self._cells = aligned_zeros((len(blank) * n_slots * width,), np.int64)
            rest = chunks[:n_chunks], blank, self._formats, is_new, self._cells, reply
            add_features(arrays["bins"], calm_rows, start, stop, features, entries, words, *rest)
            if sparse is not None:
                spread = self._spread(stop - start, chunks[:n_chunks], n_slots)
                listed = tuple(arrays[name] for name in _SPARSE)
                add_sparse_features(listed, start, sparse, entries, spread, n_ends, *rest)

    def _make_room(self, n_entries: int, n_ends: int) -> None:
        """The space for `list_rows`. Each slot ends with a chunk, besides its full ones."""
        if n_entries > self._room[0]:
            self._entries = np.empty(n_entries + SIFTED, np.uint32)
            self._words = np.empty(len(self._blank) * n_entries, np.int64)
        chunks = np.empty((n_ends + n_entries // (CHUNK - TILE), CHUNK_SIZE), np.int64)
        scratch = np.empty(TILE, np.uint32), np.empty((MOST_SLOTS, JOB_SIZE), np.int64)
        self._room, self._lists = (
            (n_entries, n_ends),
            (self._entries, self._words, chunks, *scratch),
        )

    def _spread(self, n_rows: int, chunks: Integers, n_slots: int) -> tuple[Array, ...]:
        n_words = len(self._blank)
        if len(self._rows[0]) < n_rows:
            self._rows = np.empty(n_rows, np.uint16), np.empty(n_words * n_rows, np.int64)
        self._rows[0][:n_rows], self._rows[1][: n_words * n_rows] = 0, 0
        totals = np.zeros((n_slots, self._formats.shape[1]), np.int64)
        spread = *self._rows, totals, totals.copy()
        spread_rows(self._entries, self._words, chunks, self._blank, self._formats, spread)
        return spread


def batches(jobs: Integers, most_trees: int, span: int) -> list[tuple[Integers, int]]:
    """Jobs whose nodes lie within `span`, each batch with a bound on its number of trees."""
    first, n_trees = jobs.item(0, TREE), jobs.item(-1, TREE) - jobs.item(0, TREE) + 1
    if n_trees <= most_trees and jobs.item(-1, BUILT) - jobs.item(0, BUILT) < span:
        return [(jobs, n_trees)]
    n_trees = math.ceil(n_trees / math.ceil(n_trees / most_trees))  # so that they are even
    cuts, team, low = [0], 0, jobs.item(0, BUILT)
    for index, (node, tree) in enumerate(jobs[:, [BUILT, TREE]].tolist()):
        if (tree - first) // n_trees > team or node >= low + span:
            cuts.append(index)
            team, low = (tree - first) // n_trees, node
    return [(jobs[start:stop], n_trees) for start, stop in pairwise([*cuts, len(jobs)])]
