"""Rows walk down trees eight at a time, with no branch that depends on the data.

Values become unsigned *keys* that sort as the values do. A *tile* holds the keys of eight
rows, a column after a column, so one cache line serves all eight. Missing values need no test:
a column is written twice, with missing as the highest key and as the lowest, and each split reads
the copy that sends them its way. A leaf leads to itself, so a row that arrives early just waits.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
from dboost.kernels.jit import kernel, step, unsigned

LANES = 8
HIGHEST_KEY = np.uint64(2**64 - 1)
_SIGN_BIT = np.iinfo(np.int64).min
_STEPS_BETWEEN_CULLS = 3


@kernel
def node_depths(left: Integers, depths: Integers) -> None:
    """Fill zeroed `depths`. Children follow their parent, and a leaf points at or before itself."""
    for node in range(len(left)):
        if left[node] > node:
            depths[left[node]] = depths[left[node] + 1] = depths[node] + 1


def keys_of(thresholds: Floats) -> Words:
    """The keys that `write_keys` gives to these numbers."""
    bits = (thresholds + 0.0).view(np.int64)
    return (bits ^ ((bits >> 63) | _SIGN_BIT)).view(np.uint64)


@kernel
def write_keys(values: Array, used: Integers, n_categories: Integers, keys: Words) -> bool:
    """Fill keys[tile, copy, column, lane] from values[row, used[column]].

    `n_categories` is -1 for a number. The key of a category is its index, or `n_categories` if it
    is missing or unknown. Returns whether a number is missing; only then is copy 1 written.
    """
    any_missing = False
    for tile in range(len(keys)):
        for lane in range(LANES):
            # Spare lanes repeat the last row.
            row = unsigned(min(tile * LANES + lane, len(values) - 1))
            for column in range(len(used)):
                # Adding zero turns -0.0 into 0.0.
                value = np.float64(values[row, unsigned(used[column])]) + 0.0
                if n_categories[column] < 0:
                    bits = np.float64(value).view(np.int64)
                    key = unsigned(bits ^ ((bits >> 63) | _SIGN_BIT))
                    any_missing |= value != value
                    key = HIGHEST_KEY if value != value else key
                else:
                    known = (value >= 0) & (value < n_categories[column])
                    key = unsigned(np.int64(value if known else n_categories[column]))
                keys[tile, 0, column, lane] = key
    if any_missing:
        for tile in range(len(keys)):
            for column in range(len(used)):
                for lane in range(LANES):
                    key = keys[tile, 0, column, lane]
                    keys[tile, 1, column, lane] = unsigned(0) if key == HIGHEST_KEY else key
    return any_missing


@step
def goes_right(key: Any, limit: Any, set_mask: Any, sets: Words, with_sets: bool) -> Any:
    """1 or 0. At a categorical split `limit` is where its bits start, which is above any key.

    At other nodes `set_mask` is zero, which selects bit 0 of `sets`, and that is never set.
    """
    right = unsigned(key > limit)
    if with_sets:
        bit = (key + limit) & unsigned(np.int64(set_mask))
        right += (sets[bit >> unsigned(6)] >> (bit & unsigned(63))) & unsigned(1)
    return right


@step
def _child(node: Any, keys: Words, place: Any, nodes: Any, with_sets: bool) -> Any:
    column, limit, left, set_mask, sets = nodes
    key = keys[unsigned(place) + column[node]]
    return left[node] + goes_right(key, limit[node], set_mask[node], sets, with_sets)


@step
def _children(lanes: Any, keys: Words, place: Any, nodes: Any, with_sets: bool) -> Any:
    # A tuple rather than an array, so that the lanes stay in registers.
    return (
        _child(lanes[0], keys, place, nodes, with_sets),
        _child(lanes[1], keys, place + 1, nodes, with_sets),
        _child(lanes[2], keys, place + 2, nodes, with_sets),
        _child(lanes[3], keys, place + 3, nodes, with_sets),
        _child(lanes[4], keys, place + 4, nodes, with_sets),
        _child(lanes[5], keys, place + 5, nodes, with_sets),
        _child(lanes[6], keys, place + 6, nodes, with_sets),
        _child(lanes[7], keys, place + 7, nodes, with_sets),
    )


@step
def _walk_tree(
    plan: Any, keys: Words, tile_size: Any, nodes: Any, at: Array, rows: Array, with_sets: bool
) -> None:
    """Leave each row's leaf in `at`."""
    root, n_steps, depth = plan
    roots = (root, root, root, root, root, root, root, root)
    for tile in range(len(at) // LANES):
        # Apart from the loop, the first step reads its one node only once.
        reached = _children(roots, keys, tile * tile_size, nodes, with_sets)
        for _ in range(n_steps - 1):
            reached = _children(reached, keys, tile * tile_size, nodes, with_sets)
        for lane in range(LANES):
            at[unsigned(tile * LANES + lane)] = reached[lane]
    if n_steps == depth:
        return
    # The few rows that go deeper carry on in a list, from which those that arrive are culled.
    left = nodes[2]
    n_walking = unsigned(0)
    for row in range(len(at)):
        rows[n_walking] = row
        n_walking += unsigned(left[at[row]] != at[row])
    while n_walking:
        n_kept = unsigned(0)
        for index in range(n_walking):
            walker = rows[index]
            place = (walker // LANES) * tile_size + walker % LANES
            node = unsigned(at[walker])
            for _ in range(_STEPS_BETWEEN_CULLS):
                node = _child(node, keys, place, nodes, with_sets)
            at[walker] = node
            rows[n_kept] = walker
            n_kept += unsigned(left[node] != node)
        n_walking = n_kept


@kernel
def add_leaf_scores(
    keys: Words,
    tile_size: int,
    column: Array,
    limit: Words,
    left: Array,
    set_mask: Array,
    sets: Words,
    plans: Integers,
    score: Floats,
    raw: Floats,
) -> None:
    """Add every tree's score, in order, to raw[output, row].

    `keys` is flat. A row of `plans` is a tree's root, the steps that all rows take together, its
    depth, whether it has categorical splits, and its output.
    """
    nodes = (column, limit, left, set_mask, sets)
    n_rows = raw.shape[1]
    at = np.empty((n_rows + LANES - 1) // LANES * LANES, np.uint32)
    rows = np.empty(len(at), np.uint32)
    for tree in range(len(plans)):
        plan = (unsigned(plans[tree, 0]), plans[tree, 1], plans[tree, 2])
        if plans[tree, 3]:
            _walk_tree(plan, keys, tile_size, nodes, at, rows, True)
        else:
            _walk_tree(plan, keys, tile_size, nodes, at, rows, False)
        output = unsigned(plans[tree, 4])
        for row in range(n_rows):
            raw[output, row] += score[at[row]]


@kernel
def add_leaf_scores_of_few(
    keys: Words,
    tile_size: int,
    column: Array,
    limit: Words,
    left: Array,
    set_mask: Array,
    sets: Words,
    plans: Integers,
    score: Floats,
    raw: Floats,
) -> None:
    """The same for too few rows to fill a tile: each row goes down all trees in lockstep."""
    nodes = (column, limit, left, set_mask, sets)
    at, walking = np.empty(len(plans), np.uint32), np.empty(len(plans), np.uint32)
    for row in range(raw.shape[1]):
        for tree in range(len(plans)):
            at[tree], walking[tree] = plans[tree, 0], tree
        n_walking = len(plans)
        while n_walking:
            n_kept = 0
            for index in range(n_walking):
                walker = walking[index]
                node = _child(at[walker], keys, row, nodes, True)
                at[walker], walking[unsigned(n_kept)] = node, walker
                n_kept += left[node] != node
            n_walking = n_kept
        for tree in range(len(plans)):
            raw[unsigned(plans[tree, 4]), row] += score[at[tree]]
