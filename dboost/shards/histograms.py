"""A host's answer to a request for histograms, on all of its threads."""

import threading
from collections.abc import Sequence

import numpy as np

from dboost.arrays import Array, Integers, Words
from dboost.crew import Crew
from dboost.kernels.histograms import build_histograms, sum_excluded
from dboost.kernels.routing import group_rows, route
from dboost.protocol import HeldOutSums, Histograms, Plan
from dboost.shards.bands import Layout, dense_layout, sparse_layout
from dboost.shards.planting import plant_shard
from dboost.shards.shard import Arrays, Shard, targets_of


class _Scratch(threading.local):
    def __init__(self) -> None:
        self._cells = np.zeros(0, np.int64)
        self._lists = np.empty(0, np.uint64), np.empty(0, np.uint32)

    def cells(self, n_cells: int) -> Integers:
        if len(self._cells) < n_cells:
            space = np.zeros(n_cells + 8, np.int64)
            self._cells = space[-space.ctypes.data % 64 // 8 :]  # from the start of a cache line
        return self._cells

    def lists(self, n_rows: int) -> tuple[Words, Array]:
        if len(self._lists[0]) <= n_rows:
            self._lists = np.empty(n_rows + 1, np.uint64), np.empty(n_rows, np.uint32)
        return self._lists


class HistogramBuilder:
    """Threads take whole shards, each adding to its own copy of the histograms.

    Where those copies would cost more than the rows, as on wide or small data, threads work on
    the same shard instead and divide its trees or its nodes.
    """

    def __init__(self, plan: Plan, crew: Crew, reply_budget: int) -> None:
        self._plan, self._crew, self._reply_budget = plan, crew, reply_budget
        self._scratch = _Scratch()
        self._features: Integers = np.empty(0, np.int64)
        self._n_bins = 0
        self._layouts: dict[bool, Layout] = {}
        no_rows = np.empty(0, np.uint32)
        self._not_sparse = no_rows, no_rows, np.empty(0, plan.binning.dtype)

    def build(self, request: Histograms, shards: Sequence[Shard]) -> Integers:
        if request.planting is not None or len(self._features) == 0:
            self._lay_out(request.features)
        crew, n_rows = self._crew, sum(shard.n_rows for shard in shards)
        shape = len(request.nodes), *self._plan.cell_shape, self._n_bins
        n_cells = shape[0] * shape[1] * shape[3]
        n_trees = self._plan.n_trees * (request.planting.n_folds if request.planting else 1)
        work = n_rows * n_trees * len(self._features) // 3 + n_cells
        n_threads = crew.shares_for(work, crew.n_threads)
        n_spare_copies = 2 * self._reply_budget // (8 * shape[2] * n_cells)
        n_lanes = min(n_threads, len(shards), 1 + n_spare_copies)
        if n_cells > n_rows * n_trees:
            n_lanes = 1
        waiting = iter(shards)

        def lane(_: int) -> Integers | None:
            histograms = None
            for shard in waiting:
                is_first = histograms is None
                histograms = np.empty(shape, np.int64) if histograms is None else histograms
                self._add_shard(shard, request, histograms, is_first, n_threads // n_lanes)
            return histograms

        total, *others = (copy for copy in crew.run(n_lanes, lane) if copy is not None)
        if others:
            n_shares = crew.shares_for(2 * n_cells, shape[0])

            def add(share: int) -> None:
                for other in others:
                    total[share::n_shares] += other[share::n_shares]

            crew.run(n_shares, add)
        return total

    def _lay_out(self, features: Integers) -> None:
        if features.tobytes() != self._features.tobytes():
            n_bins = self._plan.binning.n_bins
            self._features, self._n_bins = np.array(features), int(n_bins[features].sum())
            self._layouts = {
                False: dense_layout(n_bins, features),
                True: sparse_layout(n_bins, features),
            }

    def _add_shard(
        self, shard: Shard, request: Histograms, total: Integers, overwrite: bool, n_shares: int
    ) -> None:
        if request.planting is not None:
            plant_shard(shard, request.planting, self._plan)
            shard.n_growing = request.planting.n_folds * self._plan.n_trees
        if shard.n_growing == 1:
            self._add_tree(shard, 0, request, total, overwrite, n_shares)
            return
        waiting = iter(range(shard.n_growing))

        def take_trees(_: int) -> None:
            for tree in waiting:
                self._add_tree(shard, tree, request, total, overwrite, 1)

        self._crew.run(min(n_shares, shard.n_growing), take_trees)

    def _add_tree(
        self,
        shard: Shard,
        tree: int,
        request: Histograms,
        total: Integers,
        overwrite: bool,
        n_shares: int,
    ) -> None:
        arrays, routing, n_channels = shard.open_learning_rows(), request.routing, total.shape[1]
        bins, states = arrays["bins"], arrays["states"][tree]
        slots = (request.trees == tree).nonzero()[0]
        if len(slots) == 0 and not request.moves:
            return
        picked, rows = self._scratch.lists(len(states))
        starts = group_rows(
            bins, states, routing.steps, routing.sides, request.moves,
            request.nodes[slots], targets_of(arrays), n_channels, picked, rows,
        )  # fmt: skip
        if n_channels > 1:
            slots = (slots[:, None] * n_channels + np.arange(n_channels)).ravel()
        sparse = self._not_sparse
        if shard.is_sparse:
            sparse = arrays["row_starts"], arrays["entries"], arrays["commonest"]
        bands, tables, n_cells = self._layouts[shard.is_sparse]
        words, histograms = _words_of(arrays, tree), total.reshape(-1, *total.shape[2:])
        # Threads take turns at nodes, or where nodes are too few to share evenly, at bands.
        pieces = [(slice(None), bands)]
        if n_shares > 1 and len(slots) < len(bands):
            pieces = [(slice(None), bands[index : index + 1]) for index in range(len(bands))]
        elif n_shares > 1:
            step = -(-len(slots) // (4 * n_shares))
            pieces = [(slice(at, at + step), bands) for at in range(0, len(slots), step or 1)]
        waiting = iter(pieces)

        def add_pieces(_: int) -> None:
            for groups, some_bands in waiting:
                build_histograms(
                    bins, sparse, words, self._plan.packing.fields, rows[: starts[-2]],
                    starts[groups.start :], slots[groups], some_bands, tables, overwrite,
                    self._scratch.cells(n_cells), histograms,
                )  # fmt: skip

        self._crew.run(min(n_shares, len(pieces)), add_pieces)


def held_out_sums(shard: Shard, request: HeldOutSums, plan: Plan) -> Integers:
    routing = request.routing
    sums = np.zeros((routing.n_nodes, *plan.cell_shape), np.int64)
    for tree in range(shard.n_growing):
        arrays = shard.open_learning_rows()
        states, words = arrays["states"][tree], _words_of(arrays, tree)
        route(arrays["bins"], states, routing.steps, routing.sides, 1)
        sum_excluded(states, targets_of(arrays), words, plan.packing.fields, sums)
    return sums


def _words_of(arrays: Arrays, tree: int) -> Integers:
    """The trees of every fold share the gradients of their output."""
    words: Integers = arrays["pairs"][tree % len(arrays["pairs"])].view(np.int64)
    return words
