"""One tree in a model file. A tree that passes `read_tree` is safe to give to any kernel."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from dboost.arrays import Array, Flags, Integers
from dboost.kernels.walk import node_depths
from dboost.model.labels import spelled
from dboost.model.routing import spans
from dboost.model.tree import LEAF, NUMERIC, Tree
from dboost.options import MAX_DEPTH, MAX_LEAVES

_MAX_COUNT = 1 << 62


class StoredTree(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    # For each node:
    left: list[int]
    value: list[float]
    count: list[int]
    cover: list[float]
    # For each split:
    feature: list[int]
    threshold: list[float | Literal["inf", "-inf"]]
    missing_left: list[Literal[0, 1]]
    gain: list[float]
    # The category sets of all categorical splits, end to end:
    sets: bytes = b""


def write_tree(tree: Tree, n_categories: Integers) -> StoredTree:
    splits = np.flatnonzero(tree.feature != LEAF)
    # The encoder would write null, and the file could not be read again.
    if not all(np.isfinite(numbers).all() for numbers in (tree.value, tree.gain, tree.cover)):
        raise ValueError("a tree holds a number that is not finite")
    thresholds = tree.threshold[splits].tolist()
    if not math.isfinite(sum(thresholds)):
        thresholds = list(map(spelled, thresholds))
    sets = b""
    if len(tree.set_words):
        with_set = tree.set_start != NUMERIC
        lengths = -(-n_categories[tree.feature[with_set]] // 64)
        sets = tree.set_words[spans(tree.set_start[with_set], lengths)].astype("<u8").tobytes()
    return StoredTree(
        left=tree.left.tolist(),
        value=tree.value.tolist(),
        count=tree.count.tolist(),
        cover=tree.cover.tolist(),
        feature=tree.feature[splits].tolist(),
        threshold=thresholds,
        missing_left=tree.missing_left[splits].astype(np.uint8).tolist(),
        gain=tree.gain[splits].tolist(),
        sets=sets,
    )


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def read_tree(stored: StoredTree, n_categories: Integers) -> Tree:
    """Raises ValueError or OverflowError, with the fault, unless the tree is sound."""
    n_nodes = len(stored.left)
    require(0 < n_nodes < 2 * MAX_LEAVES, f"a tree must have 1 to {MAX_LEAVES:,} leaves")
    left = np.array(stored.left, np.int64)
    is_split = left != 0
    n_splits = np.count_nonzero(is_split)
    require(
        {len(stored.value), len(stored.count), len(stored.cover)} == {n_nodes}
        and {len(stored.feature), len(stored.threshold)} == {n_splits}
        and {len(stored.missing_left), len(stored.gain)} == {n_splits},
        "the lists of a tree do not match in length",
    )
    count = np.array(stored.count, np.int64)
    _check_shape(left, is_split, count)

    def by_node(by_split: Sequence[object] | Array, dtype: type, at_leaves: int = 0) -> Array:
        spread: Array = np.full(n_nodes, at_leaves, dtype)
        spread[is_split] = by_split
        return spread

    features = np.array(stored.feature, np.int64)
    require(
        ((features >= 0) & (features < len(n_categories))).all(),
        "a split reads a feature that the model lacks",
    )
    sizes = n_categories[features]
    lengths = -(-sizes // 64)  # 0 at a numeric split
    require(len(stored.sets) == 8 * lengths.sum(), "a tree's category sets have the wrong size")
    words = np.frombuffer(stored.sets, "<u8").astype(np.uint64)
    ends = np.cumsum(lengths)
    tree = Tree(
        feature=by_node(features, np.int64, LEAF),
        left=left,
        threshold=by_node(stored.threshold, np.float64),
        missing_left=by_node(stored.missing_left, np.bool_),
        set_start=by_node(np.where(sizes < 0, NUMERIC, ends - lengths), np.int64, NUMERIC),
        set_words=words,
        value=np.array(stored.value, np.float64),
        gain=by_node(stored.gain, np.float64),
        count=count,
        cover=np.array(stored.cover, np.float64),
    )
    if (sizes >= 0).any():
        require(sizes.all(), "a split reads a feature that has no categories")
        last_bits = ((sizes[sizes > 0] - 1) % 64).astype(np.uint64)
        require(
            (words[ends[sizes > 0] - 1] >> last_bits <= 1).all(),
            "a split lists a category that its feature lacks",
        )
        require(
            not tree.missing_left[tree.set_start != NUMERIC].any(),
            "a categorical split sends missing values left",
        )
    return tree


def _check_shape(left: Integers, is_split: Flags, count: Integers) -> None:
    children = left[is_split]
    require(
        (children > np.flatnonzero(is_split)).all()
        and np.array_equal(np.sort(children), np.arange(1, len(left), 2))
        and len(left) % 2,
        "the nodes of a tree do not form a tree",
    )
    require(
        count.min() >= 1
        and count.max() < _MAX_COUNT
        and (count[is_split] == count[children] + count[children + 1]).all(),
        "the row counts of a tree do not add up",
    )
    depths = np.zeros(len(left), np.int64)
    node_depths(left, depths)
    require(depths.max() <= MAX_DEPTH, f"a tree is deeper than {MAX_DEPTH}")
