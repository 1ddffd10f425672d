"""Moving binned rows down a forest, a round of splits at a time.

A row's state is its node times four, plus two flags: `EXCLUDED` if the tree does not learn from
it, and `IDLE` if the node's histogram comes from subtraction or is not needed.

A round of a few numeric splits sweeps each one's column with vector instructions. Otherwise each
row looks its node up in `steps`, which holds a feature, the start of that split's bits in `sides`,
and what to add to the state for either side. A set bit sends a bin right, and a leaf adds nothing,
so numbers, categories, missing values and leaves all take the same few instructions.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers, Words
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.sweep import (
    FEATURE,
    LEFT,
    LOW,
    MOST_SPLITS,
    NODES_APART,
    PARENT,
    RIGHT,
    ROWS,
    SPAN,
    sweep,
)

EXCLUDED, IDLE, NODE_SHIFT = 1, 2, 2

STEP_SIZE = 1 << NODE_SHIFT
_FEATURE, _SIDES, _TO_LEFT, _TO_RIGHT = range(STEP_SIZE)
ROUND_SIZE = 3  # a tree's first sweep, the end of its sweeps, and its number of categorical splits

_MOST_SWEEPS = 128
_TILE = 1024  # rows that stay in the nearest cache over all their moves


@bare_step
def _state(nodes: Array, node: int) -> Any:
    return node << NODE_SHIFT | IDLE * nodes[node].is_idle


@bare_kernel
def fill_tables(
    nodes: Array,
    node_sides: Words,
    n_bins: Integers,
    first_child: int,
    n_words: int,
    steps: Array,
    sides: Words,
    sweeps: Array,
    rounds: Array,
) -> int:
    """Add the splits that made the nodes from `first_child` on to tables that began as zeros.

    `n_words` of `sides` were in use, and their new count is returned.

    Children follow the roots in pairs, by round and then by tree. `rounds` is [rounds, trees, 3].
    """
    n_trees, end = rounds.shape[1], max(n_words, node_sides.shape[1])
    for left in range(first_child, len(nodes), 2):
        split = (left - n_trees) // 2
        index = nodes[left].parent
        parent, state, step = nodes[index], _state(nodes, index), STEP_SIZE * index
        steps[step + _FEATURE], steps[step + _SIDES] = parent.feature, end
        steps[step + _TO_LEFT] = _state(nodes, left) - state
        steps[step + _TO_RIGHT] = _state(nodes, left + 1) - state
        for word in range((n_bins[parent.feature] + 63) // 64):
            sides[end] = node_sides[index, word]
            end += 1
        rule = sweeps[split]
        rule[FEATURE], rule[PARENT], rule[LOW] = parent.feature, state, 1 - parent.missing_left
        rule[LEFT], rule[RIGHT] = _state(nodes, left), _state(nodes, left + 1)
        rule[SPAN] = parent.threshold_bin - rule[LOW]
        number, tree = nodes[left].round - 1, parent.tree
        if rounds[number, tree, 1] == 0:
            rounds[number, tree, 0] = split
        rounds[number, tree, 1] = split + 1
        rounds[number, tree, 2] += parent.threshold_bin == 0
    return int(end)


@bare_step
def _sweep(bins: Bins, first: int, states: Array, rules: Array) -> None:
    while len(rules):
        n = min(len(rules), MOST_SPLITS)
        while (rules[n - 1, PARENT] >> NODE_SHIFT) - (rules[0, PARENT] >> NODE_SHIFT) > NODES_APART:
            n -= 1
        for row in range(0, len(states), ROWS):
            sweep(states, row, bins, first + row, rules[:n])
        rules = rules[n:]


@bare_step
def _look_up(bins: Bins, first: int, states: Array, steps: Array, sides: Words) -> None:
    flat, width, six = bins.flat, unsigned(bins.shape[1]), unsigned(6)
    for row in range(len(states)):
        state = states[row]
        step = unsigned(state) & ~unsigned(STEP_SIZE - 1)
        place = steps[step] * width + unsigned(first + row)
        prefetch(bins, np.int64(place) + _TILE)
        value = unsigned(flat[place])
        word = sides[steps[step + unsigned(_SIDES)] + (value >> six)]
        is_right = (word >> (value & unsigned(63))) & unsigned(1)
        states[row] = state + steps[step + unsigned(_TO_LEFT) + is_right]


@bare_kernel
def route(
    bins: Bins,
    states: Array,
    start: int,
    stop: int,
    steps: Array,
    sides: Words,
    sweeps: Array,
    rounds: Array,
) -> None:
    """Take rows `start` to `stop` of `states[trees, rows]` through `rounds`."""
    for first in range(start, stop, _TILE):
        for tree in range(rounds.shape[1]):
            tile = states[tree, first : min(first + _TILE, stop)]
            for number in range(len(rounds)):
                low, high = rounds[number, tree, 0], rounds[number, tree, 1]
                n_swept = 0
                if high - low <= _MOST_SWEEPS and rounds[number, tree, 2] == 0:
                    n_swept = len(tile) // ROWS * ROWS
                    _sweep(bins, first, tile[:n_swept], sweeps[low:high])
                if low < high:
                    _look_up(bins, first + n_swept, tile[n_swept:], steps, sides)


@bare_kernel
def plant(excluded: Array, root: int, states: Array) -> None:
    for row in range(len(states)):
        states[row] = root << NODE_SHIFT | (excluded[row] != 0)


@bare_kernel
def add_leaf_values(states: Array, values: Floats, scores: Floats) -> None:
    for row in range(len(states)):
        scores[row] += values[unsigned(states[row] >> NODE_SHIFT)]
