"""Moving binned rows down a forest.

A row's state is twice its node, plus one if the tree does not learn from it. `steps[state]` holds
the feature to look at, the start of that split's bits in `sides`, and the state to the left. A set
bit sends a bin right. A leaf leads to itself through the zeros that `sides` starts with, so
numbers, categories, missing values and leaves all take the same few instructions, with no branch.
"""

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers, Words
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import bare_kernel, bare_step, kernel, unsigned

_FEATURE, _SIDES, _LEFT = 0, 1, 2
_WALKED_TOGETHER = 512  # rows that stay in the cache over several steps
_AHEAD = 64  # rows between a prefetch and its use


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
def _step(bins: Bins, start: int, stop: int, states: Array, steps: Array, sides: Words) -> None:
    width = bins.shape[1]
    is_wide = width * bins.itemsize > 64  # then it matters which of a row's cache lines is needed
    for row in range(start, stop):
        if is_wide:
            later = min(row + _AHEAD, len(states) - 1)
            prefetch(bins, later * width + steps[unsigned(4) * states[unsigned(later)]])
        else:
            prefetch(bins, (row + _AHEAD) * width)
        entry = unsigned(4) * states[unsigned(row)]
        value = unsigned(bins[unsigned(row), steps[entry + unsigned(_FEATURE)]])
        word = sides[steps[entry + unsigned(_SIDES)] + (value >> unsigned(6))]
        right = (word >> (value & unsigned(63))) & unsigned(1)
        states[unsigned(row)] = steps[entry + unsigned(_LEFT)] + right + right


@bare_kernel
def route(bins: Bins, states: Array, steps: Array, sides: Words, n_steps: int) -> None:
    """Move every row `n_steps` down, or as far as its leaf."""
    for start in range(0, len(states), _WALKED_TOGETHER):
        for _ in range(n_steps):
            _step(bins, start, min(start + _WALKED_TOGETHER, len(states)), states, steps, sides)


@kernel
def group_rows(
    states: Array,
    n_nodes: int,
    nodes: Integers,
    classes: Floats,
    n_channels: int,
    picked: Words,
    grouped: Array,
) -> Integers:
    """List the rows that `nodes` learn from in `grouped`, sorted by node and channel.

    Returns where each group starts. `picked` is working space, one longer than the rows.
    """
    ranks = np.zeros(2 * n_nodes, np.uint64)
    for index in range(len(nodes)):
        ranks[2 * nodes[index]] = (index * n_channels + 1) << 32
    n_picked = 0
    for row in range(len(states)):
        rank = ranks[states[row]]
        picked[unsigned(n_picked)] = rank | unsigned(row)
        n_picked += rank != 0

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
