"""A host's answer to a request for histograms, on all of its threads."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise, product
from math import gcd

import numpy as np

from dboost.arrays import CACHE_LINE, Integers
from dboost.budget import Budget
from dboost.crew import Crew
from dboost.kernels.histograms import N_BINS, OFFSET, TOGETHER, sum_excluded
from dboost.kernels.listing import MOST_BLOCK_ROWS, TREE
from dboost.kernels.packing import CHUNK
from dboost.protocol import HeldOutSums, Histograms, Plan, Routing
from dboost.shards.adder import Adder, batches
from dboost.shards.loading import BYTES_PER_ROW
from dboost.shards.passes import over
from dboost.shards.planting import plant_shard
from dboost.shards.shard import Shard

# A private copy of the reply costs about this many histogram updates for each entry.
_UPDATES_PER_COPY = 4

# A block is summed while moving its rows has left them in the cache. It must also be long enough
# to repay emptying every slot at its end.
_USUAL_BLOCK_ROWS = 256_000
_MANY_ROWS = 2_000_000  # for a thread, whose blocks can then be longer and still even out
_BLOCK_ROWS_PER_SLOT = 2 * CHUNK


Block = tuple[Shard, int, int]  # with the start and the stop of some of its learning rows


class HistogramBuilder:
    """Threads take blocks of rows, each adding to its own copy of the reply.

    Where those copies would cost more than they spare, as on wide data or deep in a tree, threads
    share out the trees and the features, and each goes through all the blocks.
    """

    def __init__(self, plan: Plan, crew: Crew, budget: Budget) -> None:
        self._plan, self._crew, self._reply_budget = plan, crew, budget.reply
        most_entries = min(budget.shard // BYTES_PER_ROW, MOST_BLOCK_ROWS)
        self._adders = [
            Adder(plan.packing, plan.n_channels, plan.most_bins, most_entries, budget.tables)
            for _ in range(crew.n_threads)
        ]

    def build(self, request: Histograms, shards: Sequence[Shard]) -> Integers:
        planting, routing, moves, jobs, n_planes, features = request
        crew, n_trees = self._crew, jobs.item(-1, TREE) - jobs.item(0, TREE) + 1
        n_bins = features.item(-1, OFFSET) + features.item(-1, N_BINS)
        if planting:
            over(crew, shards, self._plan, lambda shard: plant_shard(shard, planting, self._plan))
        whole = [(shard, 0, shard.n_learning_rows) for shard in shards]
        n_rows, n_entries = sum([stop for _, _, stop in whole]), n_planes * n_bins
        n_updates = n_rows * n_trees * len(features) // (3 if routing.n_rounds else 1)
        n_threads = crew.shares_for(n_updates + n_entries, crew.n_threads)
        if n_threads == 1 and n_rows <= _USUAL_BLOCK_ROWS:
            return self._add_blocks(0, whole, request, n_bins)

        n_slots = len(jobs) * self._plan.n_channels // n_trees
        usual_rows = _USUAL_BLOCK_ROWS * (2 if n_rows >= _MANY_ROWS * n_threads else 1)
        most_rows = min(max(usual_rows, n_slots * _BLOCK_ROWS_PER_SLOT), MOST_BLOCK_ROWS)
        thread_rows = min(n_rows // n_threads + CACHE_LINE * len(shards), most_rows)
        # Pieces that are whole trees repeat no work, so copies must then be nearly free.
        copy_cost = _UPDATES_PER_COPY * (10 if n_trees >= 2 * n_threads else 1)
        if n_threads == 1 or (
            n_entries * n_threads * copy_cost < n_updates
            and 8 * n_entries * (n_threads - 1) <= self._reply_budget
        ):
            return self._by_block(request, _blocks(shards, thread_rows), n_bins, n_threads)
        if moves:
            crew.each(n_threads, _blocks(shards, thread_rows), lambda _, b: _move(*b, routing))
        return self._by_piece(request, _blocks(shards, most_rows), n_bins, n_trees, n_threads)

    def _add_blocks(
        self, thread: int, blocks: Iterable[Block], request: Histograms, n_bins: int
    ) -> Integers:
        _, routing, moves, jobs, n_planes, features = request
        adder, is_new = self._adders[thread], True
        reply = adder.reply(n_planes, n_bins)
        for shard, start, stop in blocks:
            arrays = shard.open_learning_rows()
            if moves:
                routing.move(arrays["bins"], arrays["states"], start, stop, from_roots=False)
            adder.add(arrays, start, stop, jobs, features, is_new, reply)
            is_new = False
            del arrays  # which may hold mapped pages
        return reply

    def _by_block(
        self, request: Histograms, blocks: Sequence[Block], n_bins: int, n_threads: int
    ) -> Integers:
        n_threads = min(n_threads, len(blocks))
        waiting = iter(blocks[n_threads:])
        total, *others = self._crew.run(
            n_threads, lambda t: self._add_blocks(t, chain([blocks[t]], waiting), request, n_bins)
        )

        def add_copies(_: int, planes: tuple[int, int]) -> None:
            for other in others:
                total[slice(*planes)] += other[slice(*planes)]

        n_threads = self._crew.shares_for(total.size * len(others), len(total))
        self._crew.each(n_threads, _cuts(len(total), n_threads, 1), add_copies)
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
        teams = batches(request.jobs, max(n_trees // (4 * n_threads), 1), request.routing.n_nodes)
        n_cuts = 1 if len(teams) >= 2 * n_threads else n_threads // gcd(len(teams), n_threads)
        cuts = _cuts(len(features), min(n_cuts, -(-len(features) // TOGETHER)), 1)

        def add_piece(thread: int, piece: tuple[tuple[Integers, int], tuple[int, int]]) -> None:
            (jobs, _), (first, end) = piece
            for index, (shard, start, stop) in enumerate(blocks):
                self._adders[thread].add(
                    shard.open_learning_rows(), start, stop, jobs, features[first:end], index == 0,
                    reply,
                )  # fmt: skip

        self._crew.each(n_threads, list(product(teams, cuts)), add_piece)
        return reply


def _move(shard: Shard, start: int, stop: int, routing: Routing) -> None:
    arrays = shard.open_learning_rows()
    routing.move(arrays["bins"], arrays["states"], start, stop, from_roots=False)


def _blocks(shards: Sequence[Shard], most_rows: int) -> list[Block]:
    return [
        (shard, start, stop)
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
    _move(shard, 0, n_rows, routing)
    for tree in range(routing.n_trees):
        arrays = shard.open_learning_rows()
        words = arrays["words"][tree % plan.n_trees]
        states = arrays["states"][tree, :n_rows]
        sum_excluded(states, arrays["channels"], words, plan.packing.fields, sums)
    return sums
