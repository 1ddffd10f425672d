"""Moving binned rows down a forest.

A row's state is twice its node, plus one if the tree does not learn from it. `steps[state]` holds
the feature to look at, the start of that split's bits in `sides`, and the state to the left. A set
bit sends a bin right. A leaf leads to itself through the zeros that `sides` starts with, so
numbers, categories, missing values and leaves all take the same few instructions, with no branch.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers, Words
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import bare_kernel, bare_step, kernel, unsigned

_FEATURE, _SIDES, _LEFT = 0, 1, 2
_WALKED_TOGETHER = 512  # rows that stay in the cache over several steps
_AHEAD = 48  # rows between a prefetch and its use


@kernel
def routing_tables(nodes: Array, node_sides: Words, n_bins: Integers) -> tuple[Array, Words]:
    """`steps` and `sides` for nodes with the fields `feature` and `left`, which is 0 at a leaf."""
    steps = np.empty((2 * len(nodes), 4), np.uint32)
    n_words = node_sides.shape[1]
    for node in range(len(nodes)):
        if nodes[node].left:
            n_words += (n_bins[nodes[node].feature] + 63) // 64
    sides = np.empty(n_words, np.uint64)
    end = node_sides.shape[1]
    for word in range(end):
        sides[word] = 0
    for node in range(len(nodes)):
        feature, start, left = 0, 0, node
        if nodes[node].left:
            feature, start, left = nodes[node].feature, end, nodes[node].left
            end += (n_bins[feature] + 63) // 64
            for word in range(end - start):
                sides[start + word] = node_sides[node, word]
        for excluded in range(2):
            steps[2 * node + excluded, _FEATURE] = feature
            steps[2 * node + excluded, _SIDES] = start
            steps[2 * node + excluded, _LEFT] = 2 * left + excluded
    return steps.reshape(-1), sides


@bare_step
def _next_state(bins: Bins, row: Any, state: Any, steps: Array, sides: Words) -> Any:
    entry = unsigned(4) * state
    value = unsigned(bins[row, steps[entry + unsigned(_FEATURE)]])
    word = sides[steps[entry + unsigned(_SIDES)] + (value >> unsigned(6))]
    right = (word >> (value & unsigned(63))) & unsigned(1)
    return steps[entry + unsigned(_LEFT)] + right + right


@bare_kernel
def route(bins: Bins, states: Array, steps: Array, sides: Words, n_steps: int) -> None:
    """Move every row `n_steps` down, or as far as its leaf."""
    for start in range(0, len(states), _WALKED_TOGETHER):
        for _ in range(n_steps):
            for row in range(unsigned(start), unsigned(min(start + _WALKED_TOGETHER, len(states)))):
                states[row] = _next_state(bins, row, states[row], steps, sides)


@kernel
def group_rows(
    bins: Bins,
    states: Array,
    steps: Array,
    sides: Words,
    moves: bool,
    nodes: Integers,
    classes: Floats,
    n_channels: int,
    picked: Words,
    grouped: Array,
) -> Integers:
    """Move the rows one step down if `moves`, and list those that `nodes` learn from.

    The list goes to `grouped`, sorted by node and channel. Returns where each group starts.
    `picked` is working space, one longer than the rows.
    """
    ranks = np.zeros(len(steps) // 4, np.uint64)
    for index in range(len(nodes)):
        ranks[2 * nodes[index]] = (index * n_channels + 1) << 32
    n_picked, width = 0, bins.shape[1]
    for row in range(len(states)):
        state = unsigned(states[row])
        if moves:
            later = min(row + _AHEAD, len(states) - 1)
            column = steps[unsigned(4) * states[unsigned(later)]] if width > 64 else np.uint32(0)
            prefetch(bins, later * width + column)
            states[row] = state = _next_state(bins, row, state, steps, sides)
        picked[unsigned(n_picked)] = ranks[state] | unsigned(row)
        n_picked += ranks[state] != 0

    high, low = unsigned(32), unsigned(0xFFFFFFFF)
    for index in range(n_picked * (n_channels > 1)):
        picked[index] += unsigned(classes[picked[index] & low]) << high
    starts = np.zeros(len(nodes) * n_channels + 2, np.int64)
    if len(starts) == 3:
        starts[1] = n_picked
        for index in range(n_picked):
            grouped[index] = picked[index]
        return starts
    # A counting sort. The counts sit two places up, so that scattering leaves the starts in place.
    for index in range(n_picked):
        starts[(picked[index] >> high) + unsigned(1)] += 1
    for group in range(1, len(starts)):
        starts[group] += starts[group - 1]
    for index in range(n_picked):
        place = starts[picked[index] >> high]
        starts[picked[index] >> high] = place + 1
        grouped[unsigned(place)] = picked[index]
    return starts


@bare_kernel
def add_leaf_values(states: Array, values: Floats, scores: Floats) -> None:
    for row in range(len(states)):
        scores[row] += values[unsigned(states[row] >> 1)]
