"""A host's answer to a request for histograms, on all of its threads."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from dboost.arrays import Array, Integers, Words
from dboost.crew import Crew
from dboost.kernels.histograms import TILE, build_histograms, new_scratch, sum_excluded
from dboost.kernels.routing import group_rows, route
from dboost.protocol import HeldOutSums, Histograms, Plan
from dboost.shards.planting import plant_shard
from dboost.shards.shard import Arrays, Shard, targets_of


class _Scratch(threading.local):
    def __init__(self, bin_type: Any) -> None:
        self.tile = new_scratch(bin_type)
        self._lists = np.empty(0, np.uint64), np.empty(0, np.uint32)

    def lists(self, n_rows: int) -> tuple[Words, Array]:
        if len(self._lists[0]) <= n_rows:
            self._lists = np.empty(n_rows + 1, np.uint64), np.empty(n_rows, np.uint32)
        return self._lists


class HistogramBuilder:
    """Threads take whole shards, each adding to its own copy of the histograms.

    Where those copies would cost more than the rows, as on wide or small data, threads work on
    the same shard instead and divide its trees or its features.
    """

    def __init__(self, plan: Plan, crew: Crew, reply_budget: int) -> None:
        self._plan, self._crew, self._reply_budget = plan, crew, reply_budget
        self._scratch = _Scratch(plan.binning.dtype)
        self._features: Integers = np.empty(0, np.int64)
        self._offsets = self._features

    def build(self, request: Histograms, shards: Sequence[Shard]) -> Integers:
        if request.planting is not None or len(self._features) == 0:
            self._lay_out(request.features)
        crew, n_rows = self._crew, sum(shard.n_rows for shard in shards)
        shape = len(request.nodes), self._plan.n_channels, 3, int(self._offsets[-1])
        n_cells = shape[0] * shape[1] * shape[3]
        n_trees = self._plan.n_trees * (request.planting.n_folds if request.planting else 1)
        work = n_rows * n_trees * len(self._features) // 3 + n_cells
        n_threads = crew.shares_for(work, crew.n_threads)
        n_lanes = min(n_threads, len(shards), 1 + 2 * self._reply_budget // (24 * n_cells))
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
        self._features = np.array(features)
        self._offsets = np.concatenate([[0], np.cumsum(self._plan.binning.n_bins[features])])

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
        if request.moves:
            route(bins, states, routing.steps, routing.sides, 1)
        slots = (request.trees == tree).nonzero()[0]
        if len(slots) == 0:
            return
        picked, rows = self._scratch.lists(len(states))
        nodes, classes = request.nodes[slots], targets_of(arrays)
        starts = group_rows(states, routing.n_nodes, nodes, classes, n_channels, picked, rows)
        if n_channels > 1:
            slots = (slots[:, None] * n_channels + np.arange(n_channels)).ravel()
        pairs = _pairs_of(arrays, tree)
        n_tiles = -(-len(self._features) // TILE)
        n_shares = min(n_shares, n_tiles)

        def add_features(share: int) -> None:
            first, last = (n_tiles * end // n_shares * TILE for end in (share, share + 1))
            build_histograms(
                bins, pairs, request.scales, rows[: starts[-2]], starts, slots,
                self._features[first:last], self._offsets[first : last + 1], overwrite,
                self._scratch.tile, total.reshape(-1, *total.shape[2:]),
            )  # fmt: skip

        self._crew.run(n_shares, add_features)


def held_out_sums(shard: Shard, request: HeldOutSums, plan: Plan) -> Integers:
    routing = request.routing
    sums = np.zeros((routing.n_nodes, plan.n_channels, 3), np.int64)
    for tree in range(shard.n_growing):
        arrays = shard.open_learning_rows()
        states = arrays["states"][tree]
        route(arrays["bins"], states, routing.steps, routing.sides, 1)
        sum_excluded(states, targets_of(arrays), _pairs_of(arrays, tree), request.scales, sums)
    return sums


def _pairs_of(arrays: Arrays, tree: int) -> Array:
    """The trees of every fold share the gradients of their output."""
    pairs: Array = arrays["pairs"][tree % len(arrays["pairs"])]
    return pairs
