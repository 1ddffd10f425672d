"""Moving binned rows down a forest.

A row's state is twice its node, plus one if the tree does not learn from it. `steps[state]` holds
the feature to look at, the start of that split's bits in `sides`, and the state to the left. A set
bit sends a bin right. A leaf leads to itself through the zeros that `sides` starts with, so
numbers, categories, missing values and leaves all take the same few instructions, with no branch.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers, Words
from dboost.kernels.histograms import BUILT, IS_PACKED, PLANE
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import bare_kernel, bare_step, kernel, step, unsigned

_FEATURE, _SIDES, _LEFT = 0, 1, 2
_WALKED_TOGETHER = 512  # rows that stay in the cache over several steps
_AHEAD = 64  # rows between a prefetch and its use
_BYTES_AHEAD = 2048
_CACHE_LINE = 64
_STREAMS = 4


@kernel
def routing_tables(nodes: Array, node_sides: Words, n_bins: Integers) -> tuple[Array, Words, int]:
    """`steps`, `sides` and the depth, from `feature`, `depth` and `left`, which is 0 at a leaf."""
    steps = np.empty((2 * len(nodes), 4), np.uint32)
    n_words, depth = node_sides.shape[1], 0
    for node in range(len(nodes)):
        depth = max(depth, nodes[node].depth)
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
    return steps.reshape(-1), sides, depth


@step
def _step(bins: Bins, first: Any, state: Any, steps: Array, sides: Words) -> Any:
    """The next state of the row that starts at `first` in flat `bins`."""
    entry = unsigned(4) * state
    value = unsigned(bins[first + steps[entry + unsigned(_FEATURE)]])
    word = sides[steps[entry + unsigned(_SIDES)] + (value >> unsigned(6))]
    right = (word >> (value & unsigned(63))) & unsigned(1)
    return steps[entry + unsigned(_LEFT)] + right + right


@step
def _pick(state: Any, row: int, ranks: Words, picked: Words, n_picked: Any) -> Any:
    rank = ranks[state]
    picked[n_picked] = rank + unsigned(row)
    return n_picked + unsigned(rank != 0)


@bare_step
def _move(bins: Bins, width: int, states: Array, steps: Array, sides: Words) -> None:
    first, is_wide = unsigned(0), width * bins.itemsize > _CACHE_LINE
    for row in range(len(states)):
        # In a wide row it matters which of its cache lines is needed.
        later = states[unsigned(min(row + _AHEAD, len(states) - 1))] if is_wide else 0
        column = steps[unsigned(4 * later)] if is_wide else 0
        prefetch(bins, np.int64(first) + _AHEAD * width + column)
        states[row] = _step(bins, first, states[row], steps, sides)
        first += unsigned(width)


@bare_step
def _move_and_pick(
    bins: Bins, width: int, states: Array, steps: Array, sides: Words, ranks: Words, picked: Words
) -> Any:
    first, n_picked = unsigned(0), unsigned(0)
    for row in range(len(states)):
        prefetch(bins, np.int64(first) + _BYTES_AHEAD)
        states[row] = state = _step(bins, first, states[row], steps, sides)
        n_picked = _pick(state, row, ranks, picked, n_picked)
        first += unsigned(width)
    return n_picked


@kernel
def route(bins: Bins, states: Array, steps: Array, sides: Words, n_steps: int) -> None:
    """Move every row `n_steps` down, or as far as its leaf."""
    flat, width = bins.ravel(), bins.shape[1]
    together = _WALKED_TOGETHER if n_steps > 1 else max(len(states), 1)
    for start in range(0, len(states), together):
        for _ in range(n_steps):
            _move(flat[start * width :], width, states[start : start + together], steps, sides)


@bare_step
def _sort_by_rank(picked: Words, places: Array, grouped: Array, groups: Integers) -> None:
    """A counting sort, in several streams so that one count need not wait for the last."""
    length, high = unsigned(len(picked) // _STREAMS), unsigned(32)
    for is_counted in (False, True):
        for index in range(length):
            for stream in range(_STREAMS):
                entry = picked[unsigned(stream) * length + index]
                if is_counted:
                    grouped[places[entry >> high, stream]] = entry
                places[entry >> high, stream] += 1
        for entry in picked[np.int64(length) * _STREAMS :]:
            if is_counted:
                grouped[places[entry >> high, _STREAMS - 1]] = entry
            places[entry >> high, _STREAMS - 1] += 1
        end = 0
        for group in range(len(groups) * (not is_counted)):
            groups[group, 0] = end
            for stream in range(_STREAMS):
                places[group + 1, stream], end = end, end + places[group + 1, stream]
            groups[group, 1] = end


@kernel
def group_rows(
    bins: Bins,
    states: Array,
    first_row: int,
    steps: Array,
    sides: Words,
    moves: bool,
    jobs: Integers,
    n_planes: tuple[int, int],
    classes: Floats,
    n_channels: int,
    picked: Words,
    grouped: Array,
) -> Integers:
    """Move the rows a step if `moves`, and list in `grouped` those that the jobs' nodes learn from.

    Rows are numbered from `first_row`.
    Returns the groups for `build_histograms`, one for each job and channel. A job has `n_planes`
    (unpacked, packed). `picked` is working space, one longer than the rows.
    """
    ranks = np.zeros(len(steps) // 4, np.uint64)
    groups = np.zeros((len(jobs) * n_channels, 4), np.int64)
    for index in range(len(jobs)):
        job = jobs[index]
        ranks[2 * job[BUILT]] = ((index * n_channels + 1) << 32) + first_row
        for channel in range(n_channels):
            group = groups[index * n_channels + channel]
            group[2] = job[PLANE] + channel * n_planes[job[IS_PACKED]] // n_channels
            group[3] = job[IS_PACKED]
    flat, width = bins.ravel(), bins.shape[1]
    if moves and width * bins.itemsize <= _CACHE_LINE:
        end = _move_and_pick(flat, width, states, steps, sides, ranks, picked)
    else:
        _move(flat, width, states[: len(states) * moves], steps, sides)
        end = unsigned(0)
        for row in range(len(states)):
            end = _pick(states[row], row, ranks, picked, end)
    n_picked = np.int64(end)

    high, low = unsigned(32), unsigned(0xFFFFFFFF)
    for index in range(n_picked * (n_channels > 1)):
        picked[index] += unsigned(classes[picked[index] & low]) << high
    if len(groups) == 1:
        groups[0, 1] = n_picked
        for index in range(n_picked):
            grouped[index] = picked[index]
    else:
        _sort_by_rank(
            picked[:n_picked], np.zeros((len(groups) + 1, _STREAMS), np.uint32), grouped, groups
        )
    return groups


@bare_kernel
def add_leaf_values(states: Array, values: Floats, scores: Floats) -> None:
    for row in range(len(states)):
        scores[row] += values[unsigned(states[row] >> 1)]
