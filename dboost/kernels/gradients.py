"""Storing weighted gradients, and drawing the rows that a stage learns from."""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
from dboost.kernels.hashing import draw
from dboost.kernels.jit import bare_kernel, bare_step, unsigned

# A gradient size falls in the bucket named by its exponent and its next three bits.
SIZE_SHIFT = 49
N_SIZE_BUCKETS = 1 << 14
# MVS draws every row with at least this share of the mean probability, which bounds its weight.
LEAST_CHANCE = 0.25


@bare_step
def _shortened(value: float, dropped_bits: int) -> Any:
    bits = np.float64(value).view(np.int64) + (1 << (dropped_bits - 1))
    return np.int64(bits >> dropped_bits << dropped_bits).view(np.float64)


@bare_kernel
def store_pairs(
    gradients: Floats, hessians: Floats, weights: Floats, pairs: Floats, start: int
) -> tuple[float, float]:
    """Write weighted derivatives to `pairs[:, start:]`, and return the largest of each.

    No `weights` means ones. Low bits are dropped first, so that multiplying by a small whole
    weight is exact and gives the sums that repeating the row gives.
    """
    largest_gradient: Any = 0
    largest_hessian: Any = 0
    first, second = pairs[0, start:], pairs[1, start:]
    for row in range(len(gradients)):
        weight = weights[row] if len(weights) else 1.0
        gradient = _shortened(gradients[row], 14) * weight
        hessian = _shortened(max(hessians[row], 0.0), 21) * weight
        first[row], second[row] = gradient, hessian
        # Compared as integers, because that vectorises and lets NaN win.
        largest_gradient = max(largest_gradient, np.float64(abs(gradient)).view(np.int64))
        largest_hessian = max(largest_hessian, np.float64(abs(hessian)).view(np.int64))
    return np.int64(largest_gradient).view(np.float64), np.int64(largest_hessian).view(np.float64)


@bare_step
def _size(pairs: Floats, row: int) -> Any:
    size = 0.0
    for output in range(len(pairs)):
        size += abs(pairs[output, 0, row])
    return size


@bare_kernel
def count_sizes(pairs: Floats, roles: Array, start: int, stop: int, counts: Integers) -> None:
    """Count the training rows by the size of their gradients. `pairs` is [outputs, 2, rows]."""
    for row in range(start, stop):
        bucket = np.float64(_size(pairs, row)).view(np.int64) >> SIZE_SHIFT
        counts[unsigned(bucket)] += roles[row] == 0


@bare_kernel
def draw_rows(
    keys: Words,
    seed: np.uint64,
    roles: Array,
    share: float,
    threshold: float,
    pairs: Floats,
    excluded: Array,
) -> int:
    """Mark the rows that are held out or not drawn, and count the others.

    With a `threshold` above 0, a row's chance follows the size of its gradient, and its pair is
    divided by that chance so that sums stay unbiased.
    """
    n_drawn = 0
    for row in range(len(keys)):
        chance = share
        if threshold > 0:
            chance = min(max(_size(pairs, row) / threshold, LEAST_CHANCE * share), 1.0)
            boost = 1.0 / chance
            for output in range(len(pairs)):
                pairs[output, 0, row] *= boost
                pairs[output, 1, row] *= boost
        excluded[row] = (draw(keys[row], seed) >= chance) | (roles[row] != 0)
        n_drawn += excluded[row] == 0
    return n_drawn


@bare_kernel
def plant(excluded: Array, root: int, states: Array) -> None:
    for row in range(len(states)):
        states[row] = 2 * root + (excluded[row] != 0)
