"""Exact path-dependent TreeSHAP, for a block of rows at once.

Take a leaf of value v. For each feature j on its path, let z_j be the share of the training rows
that its splits let through, and o_j be 1 if they let this row through, else 0. Then feature i gets

    v (o_i - z_i) * integral over t in [0, 1] of the product, for j != i, of z_j (1 - t) + o_j t.

The integrand is a polynomial, so a few Gauss-Legendre points give it exactly. At each point the
product over all j is carried down the tree, and its sum over the leaves is carried back up, where
each edge divides out its own factor. Every row visits every node, so the row loops vectorise.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
from dboost.kernels.jit import kernel, step, unsigned
from dboost.kernels.walk import LANES, goes_right


@step
def _coefficients(t: float, weight: float, before: float, after: float) -> Any:
    """What an edge that lowers a feature's z does for a row that passes it, or is stopped by it.

    It swaps the feature's factor in the product, and its multiplier of the sum. For a row that an
    earlier split on the feature has stopped, the factor just shrinks with z.
    """
    old, new = before * (1 - t) + t, after * (1 - t) + t
    paid = (1 - before) / old
    return (
        new / old,
        after * (1 - t) / old,
        weight * ((1 - after) / new - paid),
        weight * (-1 / (1 - t) - paid),
    )


@step
def _by_fate(passes: Any, passed: Any, if_passes: float, if_stopped: float, other: float) -> float:
    return if_passes if passes else (if_stopped if passed else other)


@kernel
def add_shap_values(
    keys: Words,
    tile_size: int,
    column: Array,
    limit: Words,
    left: Array,
    set_mask: Array,
    sets: Words,
    plans: Integers,
    feature: Integers,
    count: Floats,
    score: Floats,
    points: Floats,
    weights: Floats,
    n_levels: int,
    shap: Floats,
) -> None:
    """Add to shap[output, feature, row], whose rows fill the tiles of `keys`.

    A row of `plans` is a tree's root, its number of points, and its output. Row Q of `points`
    and `weights` is the rule with Q points.
    """
    n_rows = shap.shape[2]
    # Each level describes a node on the current path, and the edge into it.
    path = np.empty(n_levels, np.int64)
    children_done = np.empty(n_levels, np.int64)
    earlier = np.zeros(n_levels, np.int64)  # the last level above with that feature, or 0
    shares = np.ones(n_levels)  # z
    passes = np.ones((n_levels, n_rows), np.int64)  # o
    right = np.empty((n_levels, n_rows), np.int64)
    products = np.ones((n_levels, points.shape[1], n_rows))
    sums = np.zeros((n_levels, points.shape[1], n_rows))
    for tree in range(len(plans)):
        n_points, output = plans[tree, 1], unsigned(plans[tree, 2])
        level = 0
        path[0], children_done[0] = plans[tree, 0], 0
        while n_points and (level or children_done[0] < 2):
            returning = children_done[level] == 2
            if returning:
                level -= 1
            above, below = unsigned(level), unsigned(level + 1)
            node, side = path[above], children_done[above]
            split_feature = unsigned(feature[node])
            if not returning:
                if side == 0:
                    place, bound, mask = np.int64(column[node]), limit[node], set_mask[node]
                    for tile in range(n_rows // LANES):
                        for lane in range(LANES):
                            key = keys[unsigned(tile * tile_size + place + lane)]
                            way = goes_right(key, bound, mask, sets, mask != 0)
                            right[above, unsigned(tile * LANES + lane)] = way
                    last = level
                    while last and feature[path[last - 1]] != feature[node]:
                        last -= 1
                    earlier[below] = last
                path[below], children_done[below] = left[node] + side, 0
                children_done[above] += 1
            child, prior = path[below], unsigned(earlier[below])
            share = count[child] / count[node]
            if not returning:
                shares[below] = shares[prior] * share
                for row in range(n_rows):
                    passes[below, row] = passes[prior, row] & (right[above, row] == side)
            is_leaf, value = left[child] == child, score[child]
            for q in range(n_points):
                grow, cut, gain, loss = _coefficients(
                    points[n_points, q], weights[n_points, q], shares[prior], shares[below]
                )
                if is_leaf:
                    for row in range(n_rows):
                        now, then = passes[below, row], passes[prior, row]
                        factor = _by_fate(now, then, grow, cut, share)
                        total = value * products[above, q, row] * factor
                        sums[above, q, row] += total
                        shap[output, split_feature, row] += total * _by_fate(
                            now, then, gain, loss, 0.0
                        )
                elif returning:
                    for row in range(n_rows):
                        now, then = passes[below, row], passes[prior, row]
                        total = sums[below, q, row]
                        sums[above, q, row] += total
                        shap[output, split_feature, row] += total * _by_fate(
                            now, then, gain, loss, 0.0
                        )
                else:
                    for row in range(n_rows):
                        now, then = passes[below, row], passes[prior, row]
                        factor = _by_fate(now, then, grow, cut, share)
                        products[below, q, row] = products[above, q, row] * factor
                        sums[below, q, row] = 0.0
            if not (is_leaf or returning):
                level += 1
