"""Partial dependence from the trees alone."""

import numpy as np

from dboost.arrays import Array, Flags, Floats, Integers, Words
from dboost.kernels.jit import kernel
from dboost.kernels.walk import LANES, goes_right


@kernel
def add_expected_scores(
    keys: Words,
    tile_size: int,
    column: Array,
    limit: Words,
    left: Array,
    set_mask: Array,
    sets: Words,
    plans: Integers,
    is_known: Flags,
    count: Integers,
    score: Floats,
    raw: Floats,
) -> None:
    """Add each tree's mean score to raw[output, row].

    A row follows the splits that `is_known` marks, and divides at others as the training rows did.
    A row of `plans` is a tree's root, its number of nodes, and its output.
    """
    for tree in range(len(plans)):
        root, n_nodes, output = plans[tree, 0], plans[tree, 1], plans[tree, 2]
        reach = np.ones(n_nodes)
        for row in range(raw.shape[1]):
            place = row // LANES * tile_size + row % LANES
            for node in range(root, root + n_nodes):
                here, child = reach[node - root], np.int64(left[node])
                if child == node:
                    raw[output, row] += here * score[node]
                    continue
                share = count[child + 1] / count[node]
                if is_known[node]:
                    key = keys[place + column[node]]
                    share = np.float64(goes_right(key, limit[node], set_mask[node], sets, True))
                reach[child - root], reach[child + 1 - root] = here * (1 - share), here * share
