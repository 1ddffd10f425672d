"""One decision tree over unbinned values."""

from dataclasses import dataclass

import numpy as np

from dboost.arrays import Flags, Floats, Integers, Words

LEAF = -1
NUMERIC = -1
# The threshold between an infinity and the finite values. It is finite in float32, for export.
NEAR_INFINITY = 2.0**127


@dataclass(frozen=True, eq=False)
class Tree:
    """Arrays with an entry for each node. Node 0 is the root, and children follow their parent.

    At a numeric split, `x <= threshold` goes left and NaN follows `missing_left`. The threshold
    is infinite where a split parts missing values from all others. At a categorical split the
    categories of a set go left, and all else goes right, missing and unseen values too.
    """

    feature: Integers  # LEAF at a leaf
    left: Integers  # the right child is left + 1; 0 at a leaf
    threshold: Floats  # 0 unless the split is numeric
    missing_left: Flags
    # A set is ceil(categories of the feature / 64) words from `set_start`, which is NUMERIC at
    # other nodes. Category c is bit c % 64 of word c // 64.
    set_start: Integers
    set_words: Words
    value: Floats  # before the stage's weight; at a split, what the node would answer as a leaf
    gain: Floats  # 0 at a leaf
    count: Integers  # training rows; at least 1, and the sum of the children's
    cover: Floats  # sum of weighted Hessians

    @property
    def n_nodes(self) -> int:
        return len(self.feature)

    def left_categories(self, node: int, n_categories: int) -> Integers:
        """Indices of the categories that go left at a categorical split."""
        words = self.set_words[self.set_start[node] :][: -(-n_categories // 64)]
        return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
