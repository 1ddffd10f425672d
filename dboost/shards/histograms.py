"""A host's answer to a request for histograms, on all of its threads."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from dboost.arrays import Array, Integers, Words
from dboost.crew import Crew
from dboost.kernels.histograms import TREE, build_histograms, sum_excluded
from dboost.kernels.packing import CHUNK
from dboost.kernels.routing import group_rows, route
from dboost.protocol import HeldOutSums, Histograms, Plan
from dboost.shards.bands import Layout, dense_layout, sparse_layout
from dboost.shards.planting import plant_shard
from dboost.shards.shard import Arrays, Shard, targets_of

# Summing a private copy of the reply costs about this many histogram updates for each entry.
_UPDATES_PER_COPY = 6
_PIECES_PER_THREAD = 4

# A block is summed while moving its rows has left them in the cache. It must also be long enough
# to bring each group about a full chunk.
_FEWEST_BLOCK_ROWS = 64_000
_BLOCK_ROWS_PER_GROUP = 3 * CHUNK

_Block = tuple[Shard, int, int]  # with the start and the stop of some of its learning rows
_JobsByTree = dict[int, Integers]


class _Space:
    """What one thread reuses from request to request. Fresh memory would cost page faults."""

    def __init__(self) -> None:
        self._cells = self._reply = np.zeros(0, np.int64)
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

    def reply(self, n_planes: int, n_bins: int) -> Integers:
        if len(self._reply) < n_planes * n_bins:
            self._reply = np.empty(n_planes * n_bins, np.int64)
        return self._reply[: n_planes * n_bins].reshape(n_planes, n_bins)


class _Grouped(NamedTuple):
    """One shard's rows, listed for the jobs of one tree."""

    tree: int
    inputs: tuple[
        Array, Any, Integers, Integers, Array
    ]  # the first arguments of `build_histograms`
    groups: Integers
    layout: Layout


class HistogramBuilder:
    """Threads take blocks of rows, each adding to its own copy of the reply.

    Where those copies would cost more than they spare, as on wide data or deep in a tree, threads
    list a shard each, and then share out the nodes or the bands of all those shards.
    """

    def __init__(self, plan: Plan, crew: Crew, reply_budget: int) -> None:
        self._plan, self._crew, self._reply_budget = plan, crew, reply_budget
        self._spaces = [_Space() for _ in range(crew.n_threads)]
        self._features: Integers = np.empty(0, np.int64)
        self._n_bins = 0
        self._layouts: dict[bool, Layout] = {}
        no_rows = np.empty(0, np.uint32)
        self._not_sparse = no_rows, no_rows, np.empty(0, plan.binning.dtype)

    def build(self, request: Histograms, shards: Sequence[Shard]) -> Integers:
        n_trees = shards[0].n_growing
        if request.planting is not None:
            self._lay_out(request.features)
            n_trees = request.planting.n_folds * self._plan.n_trees
        jobs = {0: request.jobs}
        if n_trees > 1:
            ends = request.jobs[:, TREE].searchsorted(np.arange(n_trees + 1)).tolist()
            jobs = {
                tree: request.jobs[start:stop]
                for tree, (start, stop) in enumerate(pairwise(ends))
                if start < stop or request.moves
            }
        n_entries = request.n_planes * self._n_bins
        n_values = sum([shard.n_rows for shard in shards]) * len(jobs) * len(self._features)
        n_updates = n_values if request.planting else n_values // 3
        n_threads = self._crew.shares_for(n_updates + 2 * n_entries, self._crew.n_threads)
        if planting := request.planting:
            self._crew.each(n_threads, shards, lambda _, s: plant_shard(s, planting, self._plan))
        n_groups = len(request.jobs) * self._plan.n_channels // len(jobs)
        blocks = _blocks(shards, max(_FEWEST_BLOCK_ROWS, n_groups * _BLOCK_ROWS_PER_GROUP))
        if n_threads == 1 or (
            len(blocks) >= n_threads
            and n_entries * n_threads * _UPDATES_PER_COPY < n_updates
            and 8 * n_entries * (n_threads - 1) <= self._reply_budget
        ):
            return self._by_block(request, blocks, jobs, n_threads)
        return self._by_piece(request, shards, jobs, n_threads)

    def _lay_out(self, features: Integers) -> None:
        if features.tobytes() != self._features.tobytes():
            n_bins = self._plan.binning.n_bins
            self._features, self._n_bins = np.array(features), int(n_bins[features].sum())
            self._layouts = {
                False: dense_layout(n_bins, features),
                True: sparse_layout(n_bins, features),
            }

    def _by_block(
        self, request: Histograms, blocks: Sequence[_Block], jobs: _JobsByTree, n_threads: int
    ) -> Integers:
        waiting = iter(blocks[n_threads:])

        def take_blocks(thread: int) -> Integers:
            space = self._spaces[thread]
            reply = space.reply(request.n_planes, self._n_bins)
            for block in chain([blocks[thread]], waiting):
                for tree in jobs:
                    _, inputs, groups, layout = self._group(block, tree, request, jobs, space)
                    bands, tables, n_cells = layout
                    is_first, cells = block is blocks[thread], space.cells(n_cells)
                    build_histograms(*inputs, groups, bands, tables, is_first, cells, reply)
                    del inputs  # which may hold mapped pages
            return reply

        total, *others = self._crew.run(n_threads, take_blocks)
        for other in others:
            total += other
        return total

    def _by_piece(
        self, request: Histograms, shards: Sequence[Shard], jobs: _JobsByTree, n_threads: int
    ) -> Integers:
        reply = self._spaces[0].reply(request.n_planes, self._n_bins)
        blocks = [(shard, 0, shard.n_learning_rows) for shard in shards]
        waiting = [(block, tree) for tree in jobs for block in blocks]
        for first in range(0, len(waiting), n_threads):
            wave = waiting[first : first + n_threads]
            self._add_wave(wave, blocks[0], request, jobs, n_threads, reply)
        return reply

    def _add_wave(
        self,
        wave: Sequence[tuple[_Block, int]],
        first_block: _Block,
        request: Histograms,
        jobs: _JobsByTree,
        n_threads: int,
        reply: Integers,
    ) -> None:
        listed = self._crew.run(
            len(wave), lambda at: self._group(*wave[at], request, jobs, self._spaces[at])
        )

        def add_piece(thread: int, piece: tuple[int, slice, slice]) -> None:
            tree, some_groups, some_bands = piece
            for (block, _), (own_tree, inputs, groups, layout) in zip(wave, listed, strict=True):
                if own_tree == tree:
                    build_histograms(
                        *inputs, groups[some_groups], layout.bands[some_bands], layout.tables,
                        block is first_block, self._spaces[thread].cells(layout.n_cells), reply,
                    )  # fmt: skip

        # Sparse and dense shards have different bands, which two threads cannot share out.
        n_bands = (
            1 if any(block[0].is_sparse for block, _ in wave) else len(self._layouts[False].bands)
        )
        n_pieces, pieces = _PIECES_PER_THREAD * n_threads, []
        for tree, n_groups in {item.tree: len(item.groups) for item in listed}.items():
            if 0 < n_groups < min(n_bands, n_pieces):
                pieces += [(tree, slice(None), some) for some in _slices(n_bands, n_pieces)]
            else:
                pieces += [(tree, some, slice(None)) for some in _slices(n_groups, n_pieces)]
        self._crew.each(n_threads, pieces, add_piece)

    def _group(
        self, block: _Block, tree: int, request: Histograms, jobs: _JobsByTree, space: _Space
    ) -> _Grouped:
        shard, start, stop = block
        arrays, routing, plan = shard.open_learning_rows(), request.routing, self._plan
        bins, states = arrays["bins"], arrays["states"][tree, start:stop]
        picked, rows = space.lists(len(states))
        groups = group_rows(
            bins[start:stop], states, start, routing.steps, routing.sides, request.moves,
            jobs[tree], plan.n_planes, targets_of(arrays), plan.n_channels, picked, rows,
        )  # fmt: skip
        sparse, is_sparse = self._not_sparse, shard.is_sparse
        if is_sparse:
            sparse = arrays["row_starts"], arrays["entries"], arrays["commonest"]
        rows = rows[: groups[-1, 1] if len(groups) else 0]
        inputs = bins, sparse, _words_of(arrays, tree), plan.packing.fields, rows
        return _Grouped(tree, inputs, groups, self._layouts[is_sparse])


def _blocks(shards: Sequence[Shard], most_rows: int) -> list[_Block]:
    return [
        (shard, rows.start, rows.stop)
        for shard in shards
        for n in [shard.n_learning_rows]
        for rows in _slices(n, -(-n // most_rows)) or [slice(0, 0)]
    ]


def _slices(n_items: int, most: int) -> list[slice]:
    n = min(n_items, most)
    return [slice(n_items * index // n, n_items * (index + 1) // n) for index in range(n)]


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
