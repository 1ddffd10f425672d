"""A host's answer to a request for histograms, on all of its threads."""

from collections.abc import Sequence
from itertools import chain, pairwise, product
from math import gcd
from typing import NamedTuple

import numpy as np

from dboost.arrays import CACHE_LINE, Integers
from dboost.budget import Budget
from dboost.crew import Crew
from dboost.kernels.histograms import N_BINS, OFFSET, TOGETHER, sum_excluded
from dboost.kernels.listing import MOST_BLOCK_ROWS, TREE
from dboost.kernels.packing import CHUNK
from dboost.protocol import HeldOutSums, Histograms, Plan, Routing
from dboost.shards.adder import Adder, by_trees
from dboost.shards.loading import BYTES_PER_ROW
from dboost.shards.planting import plant_shard
from dboost.shards.shard import Arrays, Shard, targets_of

# A private copy of the reply costs about this many histogram updates for each entry.
_UPDATES_PER_COPY = 4

# A block is summed while moving its rows has left them in the cache. It must also be long enough
# to bring each slot about a full chunk.
_FEWEST_BLOCK_ROWS = 256_000
_BLOCK_ROWS_PER_SLOT = 6 * CHUNK


class Block(NamedTuple):
    """Some of a shard's learning rows."""

    shard: Shard
    start: int
    stop: int


class HistogramBuilder:
    """Threads take blocks of rows, each adding to its own copy of the reply.

    Where those copies would cost more than they spare, as on wide data or deep in a tree, threads
    share out the trees and the features, and each goes through all the blocks.
    """

    def __init__(self, plan: Plan, crew: Crew, budget: Budget) -> None:
        self._plan, self._crew, self._reply_budget = plan, crew, budget.reply
        most_entries = min(budget.shard // BYTES_PER_ROW, MOST_BLOCK_ROWS)
        self._adders = [
            Adder(plan.packing, plan.n_channels, int(plan.binning.n_bins.max()), most_entries)
            for _ in range(crew.n_threads)
        ]

    def build(self, request: Histograms, shards: Sequence[Shard]) -> Integers:
        crew, jobs, features = self._crew, request.jobs, request.features
        n_trees = jobs.item(-1, TREE) - jobs.item(0, TREE) + 1
        n_bins = features.item(-1, OFFSET) + features.item(-1, N_BINS)
        n_entries, n_rows = request.n_planes * n_bins, sum([shard.n_rows for shard in shards])
        n_updates = n_rows * n_trees * len(features) // (3 if request.routing.depth else 1)
        n_threads = crew.shares_for(n_updates + n_entries, crew.n_threads)
        if planting := request.planting:
            crew.each(n_threads, shards, lambda _, shard: plant_shard(shard, planting, self._plan))

        n_slots = len(jobs) * self._plan.n_channels // n_trees
        most_rows = min(max(_FEWEST_BLOCK_ROWS, n_slots * _BLOCK_ROWS_PER_SLOT), MOST_BLOCK_ROWS)
        blocks = _blocks(shards, most_rows)
        if n_threads == 1 or (
            len(blocks) >= n_threads
            and n_entries * n_threads * _UPDATES_PER_COPY < n_updates
            and 8 * n_entries * (n_threads - 1) <= self._reply_budget
        ):
            return self._by_block(request, blocks, n_bins, n_threads)
        if request.moves:
            pieces = _blocks(shards, max(n_rows // n_threads + CACHE_LINE, _FEWEST_BLOCK_ROWS // 4))
            crew.each(n_threads, pieces, lambda _, block: _moved(block, request.routing))
        return self._by_piece(request, blocks, n_bins, n_trees, n_threads)

    def _by_block(
        self, request: Histograms, blocks: Sequence[Block], n_bins: int, n_threads: int
    ) -> Integers:
        waiting, routing = iter(blocks[n_threads:]), request.routing if request.moves else None

        def take_blocks(thread: int) -> Integers:
            adder, first = self._adders[thread], blocks[thread]
            reply = adder.reply(request.n_planes, n_bins)
            for block in chain([first], waiting):
                adder.add(
                    _moved(block, routing), block.start, block.stop, request.jobs,
                    request.features, block is first, reply,
                )  # fmt: skip
            return reply

        total, *others = self._crew.run(n_threads, take_blocks)
        for other in others:
            total += other
        return total

    def _by_piece(
        self,
        request: Histograms,
        blocks: Sequence[Block],
        n_bins: int,
        n_trees: int,
        n_threads: int,
    ) -> Integers:
        reply, features = self._adders[0].reply(request.n_planes, n_bins), request.features
        # Pieces of one tree each list its rows, so the features are cut only as far as needed.
        batches = by_trees(request.jobs, max(n_trees // (4 * n_threads), 1))
        n_cuts = 1 if len(batches) >= 2 * n_threads else n_threads // gcd(len(batches), n_threads)
        cuts = _cuts(len(features), min(n_cuts, -(-len(features) // TOGETHER)), 1)

        def add_piece(thread: int, piece: tuple[tuple[Integers, int], tuple[int, int]]) -> None:
            (jobs, _), (first, end) = piece
            for block in blocks:
                self._adders[thread].add(
                    block.shard.open_learning_rows(), block.start, block.stop, jobs,
                    features[first:end], block is blocks[0], reply,
                )  # fmt: skip

        self._crew.each(n_threads, list(product(batches, cuts)), add_piece)
        return reply


def _moved(block: Block, routing: Routing | None) -> Arrays:
    """The block's arrays, with its rows taken through the last round of `routing`."""
    arrays = block.shard.open_learning_rows()
    if routing is not None:
        routing.move(arrays["bins"], arrays["states"], block.start, block.stop, from_roots=False)
    return arrays


def _blocks(shards: Sequence[Shard], most_rows: int) -> list[Block]:
    return [
        Block(shard, start, stop)
        for shard in shards
        for n_rows in [shard.n_learning_rows]
        for start, stop in _cuts(n_rows, -(-n_rows // most_rows), CACHE_LINE)
    ]


def _cuts(n_items: int, n_pieces: int, unit: int) -> list[tuple[int, int]]:
    """Even pieces that start at multiples of `unit`."""
    if n_pieces <= 1:
        return [(0, n_items)]
    n_units = -(-n_items // unit)
    starts = [n_units * piece // n_pieces * unit for piece in range(n_pieces)]
    return list(pairwise([*starts, n_items]))


def held_out_sums(shard: Shard, request: HeldOutSums, plan: Plan) -> Integers:
    routing, n_rows = request.routing, shard.n_learning_rows
    sums = np.zeros((routing.n_nodes, *plan.cell_shape), np.int64)
    arrays = _moved(Block(shard, 0, n_rows), routing)
    for tree in range(routing.n_trees):
        words = arrays["pairs"][tree % plan.n_trees].view(np.int64)
        states = arrays["states"][tree, :n_rows]
        sum_excluded(states, targets_of(arrays), words, plan.packing.fields, sums)
    return sums
