"""A forest as it is grown over bins, and its translation into the model's trees."""

from itertools import pairwise

import numpy as np

from dboost.arrays import Array, Flags, Floats, Integers, Words
from dboost.data.binning import Binning
from dboost.kernels.forest import NODE, arrange, choose_best_first, describe_trees, split_nodes
from dboost.kernels.listing import JOB_SIZE
from dboost.model.tree import NUMERIC, Tree
from dboost.protocol import Plan, Routing

_NO_WORDS = np.empty(0, np.uint64)
_MORE_ROUNDS = 16


class Forest:
    """The nodes of some trees in one table. Tree t has its root at node t.

    `routing` is that of the splits so far. It and a round's jobs hold until more splits are made.
    """

    def __init__(self, n_trees: int, plan: Plan, scales: tuple[float, float], room: int) -> None:
        self.n_trees, self.scales, self._n_bins = n_trees, scales, plan.binning.n_bins
        self._n_rounds = 0
        self._room = np.zeros(room, NODE)
        self.nodes = self._room[:n_trees]
        self.nodes["parent"] = -1
        self.sums = np.empty((room, *plan.cell_shape), np.int64)
        self.left_sums = np.empty_like(self.sums)
        self.sides = np.empty((room, -(-plan.most_bins // 64)), np.uint64)
        self._renew_tables()

    def split(self, chosen: Integers, rules: Array, taken: Flags) -> Integers:
        """Make a round of splits, and return its jobs. See `dboost.kernels.forest.split_nodes`."""
        n_before = len(self.nodes)
        n_most = 2 * n_before + self.n_trees
        if n_most > len(self._room) or self._n_rounds == len(self._tables.rounds):
            self._enlarge(n_most)
        n_nodes, n_jobs = split_nodes(
            chosen, n_before, rules, self._room, self.sums, self.left_sums, taken, self._jobs
        )
        if n_nodes > n_before:
            self.nodes, self._n_rounds = self._room[:n_nodes], self._n_rounds + 1
            self.routing: Routing = self._tables.filled(
                self.nodes, self.sides, self._n_bins, self._n_rounds, self.routing
            )
        return self._jobs[:n_jobs]

    def _enlarge(self, n_nodes: int) -> None:
        if n_nodes > len(self._room):
            self._room, self.sums, self.left_sums, self.sides = (
                _enlarged(table, 2 * n_nodes)
                for table in (self._room, self.sums, self.left_sums, self.sides)
            )
            self.nodes = self._room[: len(self.nodes)]
        self._renew_tables()

    def _renew_tables(self) -> None:
        self._jobs = np.empty((len(self._room), JOB_SIZE), np.int64)
        n_rounds = self._n_rounds + _MORE_ROUNDS
        self._tables = Routing.room(len(self._room), self.sides.shape[1], self.n_trees, n_rounds)
        self.routing = self._tables.filled(self.nodes, self.sides, self._n_bins, self._n_rounds)

    def settle(self, max_leaves: int | None) -> None:
        """Find the splits that stand. Rows may have gone on past the others."""
        self.is_split: Flags = self.nodes["left"] > 0
        if max_leaves is not None:
            self.is_split &= choose_best_first(self.nodes, self.n_trees, max_leaves - 1)

    def arranged(self) -> tuple[Integers, Integers, Integers]:
        """See `dboost.kernels.forest.arrange`."""
        return arrange(self.nodes, self.is_split, self.n_trees)


def _enlarged(table: Array, n_rows: int) -> Array:
    larger = np.empty((n_rows, *table.shape[1:]), table.dtype)
    larger[: len(table)].view(np.uint8)[:] = table.view(np.uint8)  # records copy field by field
    return larger


class TreeMaker:
    """Turns bins back into thresholds and categories."""

    def __init__(self, binning: Binning) -> None:
        # Entry b of a feature is the threshold after bin b. Nothing lies above the last bin.
        edges = [np.concatenate([[0.0], edge, [np.inf]]) for edge in binning.thresholds]
        self._edges = np.concatenate(edges)
        self._edge_starts = np.cumsum([0, *map(len, edges)])
        self._n_categories = np.array([len(feature.categories) for feature in binning.features])

    def make(self, forest: Forest, order: Integers, starts: Integers, values: Floats) -> list[Tree]:
        """The trees of `forest.arranged()`, where `values` follows `order`."""
        n = len(order)
        whole, real, flags = np.empty((4, n), np.int64), np.empty((3, n)), np.empty(n, np.bool_)
        n_sets = describe_trees(
            forest.nodes, forest.is_split, order, starts, self._edges, self._edge_starts,
            forest.scales[1], whole, real, flags,
        )  # fmt: skip
        trees = []
        for start, stop in pairwise(starts.tolist()):
            own = slice(start, stop)
            feature, set_start, words = whole[0, own], whole[2, own], _NO_WORDS
            if n_sets:
                words = self._sets(set_start, feature, order[own], forest.sides)
            trees.append(
                Tree(
                    feature, whole[1, own], real[0, own], flags[own], set_start, words,
                    values[own], real[1, own], whole[3, own], real[2, own],
                )
            )  # fmt: skip
        return trees

    def _sets(self, set_start: Integers, feature: Integers, order: Integers, sides: Words) -> Words:
        """The words of a tree's sets. Their starts are written to `set_start`."""
        is_set = set_start != NUMERIC
        n_categories = self._n_categories[feature[is_set]]
        n_words = -(-n_categories // 64)
        set_start[is_set] = n_words.cumsum() - n_words
        # Category c is bin c + 1, and the bits of `sides` are set for the right.
        bins = ~sides[order[is_set]]
        words = bins >> np.uint64(1)
        words[:, :-1] |= bins[:, 1:] << np.uint64(63)
        words[np.arange(len(words)), n_words - 1] &= ~np.uint64(0) >> (-n_categories % 64).view(
            np.uint64
        )
        used: Words = words[np.arange(words.shape[1]) < n_words[:, None]]
        return used
