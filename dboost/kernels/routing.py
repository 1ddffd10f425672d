"""Moving binned rows down a forest.

A row's state is twice its node, plus one if the tree does not learn from it. `steps[state]` holds
the feature to look at, the start of that split's bits in `sides`, and the state to the left. A set
bit sends a bin right. A leaf leads to itself through the zeros that `sides` starts with, so
numbers, categories, missing values and leaves all take the same few instructions, with no branch.
"""

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers, Words
from dboost.kernels.jit import bare_kernel, kernel, unsigned

_FEATURE, _SIDES, _LEFT = 0, 1, 2
_WALKED_TOGETHER = 512  # rows that stay in the cache over several steps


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


@bare_kernel
def route(bins: Bins, states: Array, steps: Array, sides: Words, n_steps: int) -> None:
    """Move every row `n_steps` down, or as far as its leaf."""
    for start in range(0, len(states), _WALKED_TOGETHER):
        for _ in range(n_steps):
            for row in range(unsigned(start), unsigned(min(start + _WALKED_TOGETHER, len(states)))):
                entry = unsigned(4) * states[row]
                value = unsigned(bins[row, steps[entry + unsigned(_FEATURE)]])
                word = sides[steps[entry + unsigned(_SIDES)] + (value >> unsigned(6))]
                right = (word >> (value & unsigned(63))) & unsigned(1)
                states[row] = steps[entry + unsigned(_LEFT)] + right + right


@kernel
def group_rows(
    states: Array,
    classes: Floats,
    n_channels: int,
    n_states: int,
    nodes: Integers,
    scratch: Array,
) -> tuple[Array, Integers]:
    """The learning rows of `nodes`, sorted by node and channel, and where each group starts.

    `scratch` is uint32[2, rows + 1].
    """
    ranks = np.zeros(n_states, np.uint32)
    for index in range(len(nodes)):
        ranks[2 * nodes[index]] = index + 1
    picked, grouped = scratch[0], scratch[1]
    n_picked = 0
    for row in range(len(states)):
        picked[unsigned(n_picked)] = row
        n_picked += ranks[states[row]] != 0

    starts = np.zeros(len(nodes) * n_channels + 2, np.int64)
    if len(starts) == 3:
        starts[1] = n_picked
        return picked[:n_picked], starts
    # A counting sort. The counts sit two places up, so that scattering leaves the starts in place.
    for counting in (True, False):
        for index in range(n_picked):
            row = picked[index]
            group = np.int64(ranks[states[row]])
            if n_channels > 1:
                group = (group - 1) * n_channels + int(classes[row]) + 1
            if counting:
                starts[unsigned(group + 1)] += 1
            else:
                grouped[unsigned(starts[unsigned(group)])] = row
                starts[unsigned(group)] += 1
        if counting:
            for group in range(1, len(starts)):
                starts[group] += starts[group - 1]
    return grouped[:n_picked], starts


@bare_kernel
def add_leaf_values(states: Array, values: Floats, scores: Floats) -> None:
    for row in range(len(states)):
        scores[row] += values[unsigned(states[row] >> 1)]
