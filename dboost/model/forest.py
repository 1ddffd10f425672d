"""Many trees end to end, so that work on all their nodes is one array operation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dboost.arrays import Array, Flags, Floats, Integers, Words
from dboost.kernels.walk import node_depths
from dboost.model.ensemble import Stage
from dboost.model.tree import LEAF, NUMERIC


class Forest:
    """The trees of some stages, in order. Nodes are numbered through all of them."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._trees = [tree for stage in stages for tree in stage.trees]
        self.sizes: Integers = np.array([tree.n_nodes for tree in self._trees], np.int64)
        self.roots: Integers = np.cumsum(self.sizes) - self.sizes
        n_outputs = len(stages[0].trees) if stages else 1
        self.stages, self.outputs = np.divmod(np.arange(len(self._trees)), n_outputs)
        self._weights = np.array([stage.weight for stage in stages], np.float64)[self.stages]
        self.feature: Integers = self.joined("feature", np.int64)
        self.is_leaf: Flags = self.feature == LEAF

    def joined(self, field: str, dtype: type) -> Array:
        """One of the arrays of `Tree`, for all trees."""
        parts = [getattr(tree, field) for tree in self._trees]
        return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)

    def by_node(self, by_tree: Array) -> Array:
        return np.repeat(by_tree, self.sizes)

    @cached_property
    def left(self) -> Integers:
        """Each node's left child. A leaf points at itself."""
        children = self.joined("left", np.int64) + self.by_node(self.roots)
        return np.where(self.is_leaf, np.arange(len(children)), children)

    @cached_property
    def depth(self) -> Integers:
        depths = np.zeros(len(self.left), np.int64)
        node_depths(self.left, depths)
        return depths

    @cached_property
    def score(self) -> Floats:
        """What each node adds to the raw score: its value times its stage's weight."""
        score: Floats = self.by_node(self._weights) * self.joined("value", np.float64)
        return score

    @cached_property
    def count(self) -> Integers:
        return self.joined("count", np.int64)

    @cached_property
    def set_words(self) -> Words:
        return self.joined("set_words", np.uint64)

    @cached_property
    def set_start(self) -> Integers:
        """As in `Tree`, but into the joined `set_words`."""
        lengths = np.array([len(tree.set_words) for tree in self._trees], np.int64)
        starts = self.joined("set_start", np.int64)
        shifts = self.by_node(np.cumsum(lengths) - lengths)
        return np.where(starts == NUMERIC, NUMERIC, starts + shifts)
