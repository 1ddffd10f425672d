"""A forest as it is grown over bins, and its translation into the model's trees."""

from itertools import pairwise

import numpy as np

from dboost.arrays import Array, Flags, Floats, Integers, Words
from dboost.data.binning import Binning
from dboost.kernels.forest import NODE, arrange
from dboost.model.tree import LEAF, NUMERIC, Tree
from dboost.protocol import Plan, Routing

_NO_WORDS = np.empty(0, np.uint64)


class Forest:
    """The nodes of some trees in one table. Tree t has its root at node t."""

    def __init__(self, n_trees: int, plan: Plan, scales: tuple[float, float]) -> None:
        n_bins = plan.binning.n_bins
        self.n_trees, self.scales, self._n_bins = n_trees, scales, n_bins
        self.n_rounds = 0
        room = 128 * n_trees
        self._room = np.zeros(room, NODE)
        self.nodes = self._room[:n_trees]
        self.nodes["tree"], self.nodes["slot"], self.nodes["parent"] = np.arange(n_trees), -1, -1
        self.sums, self.left_sums = np.empty((2, room, *plan.cell_shape), np.int64)
        self.sides = np.empty((room, -(-int(n_bins.max()) // 64)), np.uint64)
        # Once grown: the splits that stand. Rows may have gone on past the others.
        self.is_split: Flags = np.zeros(n_trees, np.bool_)

    def extend(self, n_more: int) -> None:
        """Make room for the nodes of another round."""
        self.n_rounds += n_more > 0
        n_nodes = len(self.nodes) + n_more
        if n_nodes > len(self._room):
            self._room, self.sums, self.left_sums, self.sides = (
                _enlarged(table, 4 * n_nodes)
                for table in (self._room, self.sums, self.left_sums, self.sides)
            )
        self.nodes = self._room[:n_nodes]

    def routing(self) -> Routing:
        return Routing.of(self.nodes, self.sides, self._n_bins, self.n_trees, self.n_rounds)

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
        nodes, is_split = forest.nodes.take(order), forest.is_split[order]
        feature = np.where(is_split, nodes["feature"], LEAF)
        is_set = is_split & (self._n_categories[feature] > 0)
        is_numeric = is_split & ~is_set
        edge = (self._edge_starts[feature] + nodes["threshold_bin"]) * is_numeric
        threshold, missing_left = self._edges[edge], is_numeric & (nodes["missing_left"] != 0)
        gain, count = nodes["gain"] * is_split, np.maximum(nodes["count"], 1)
        cover = nodes["hessian"] / forest.scales[1]
        trees = []
        for start, stop in pairwise(starts.tolist()):
            own = slice(start, stop)
            # Breadth first, the children of the i-th split are nodes 2i - 1 and 2i.
            left = (2 * is_split[own].cumsum() - 1) * is_split[own]
            sets = self._sets(is_set[own], feature[own], order[own], forest.sides)
            trees.append(
                Tree(
                    feature[own], left, threshold[own], missing_left[own], *sets,
                    values[own], gain[own], count[own], cover[own],
                )
            )  # fmt: skip
        return trees

    def _sets(
        self, is_set: Flags, feature: Integers, order: Integers, sides: Words
    ) -> tuple[Integers, Words]:
        set_start = np.full(len(is_set), NUMERIC)
        if not is_set.any():
            return set_start, _NO_WORDS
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
        return set_start, words[np.arange(words.shape[1]) < n_words[:, None]]
