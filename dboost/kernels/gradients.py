"""Weighing gradients, and drawing the rows that a stage learns from."""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
from dboost.kernels.hashing import draw
from dboost.kernels.jit import bare_kernel, bare_step, kernel, unsigned

# A gradient size falls in the bucket named by its exponent and its next three bits.
SIZE_SHIFT = 49
N_SIZE_BUCKETS = 1 << 14
# MVS draws every row with at least this share of the mean probability, which bounds its weight.
LEAST_CHANCE = 0.25
_DRAWN_TOGETHER = 1024


@bare_step
def _shortened(value: float, dropped_bits: int) -> Any:
    bits = np.float64(value).view(np.int64) + (1 << (dropped_bits - 1))
    return np.int64(bits >> dropped_bits << dropped_bits).view(np.float64)


@bare_kernel
def weigh(pairs: Floats, weights: Floats) -> tuple[float, float]:
    """Weigh `pairs[(gradients, Hessians), outputs, rows]`, and return the largest of each.

    No `weights` means ones. Low bits are dropped first, so that multiplying by a small whole
    weight is exact and gives the sums that repeating the row gives.
    """
    largest_gradient: Any = 0
    largest_hessian: Any = 0
    for output in range(pairs.shape[1]):
        gradients, hessians = pairs[0, output], pairs[1, output]
        for row in range(len(gradients)):
            weight = weights[row] if len(weights) else 1.0
            gradient = _shortened(gradients[row], 14) * weight
            hessian = _shortened(max(hessians[row], 0.0), 21) * weight
            gradients[row], hessians[row] = gradient, hessian
            # Compared as integers, because that vectorises and lets NaN win.
            largest_gradient = max(largest_gradient, np.float64(abs(gradient)).view(np.int64))
            largest_hessian = max(largest_hessian, np.float64(abs(hessian)).view(np.int64))
    return np.int64(largest_gradient).view(np.float64), np.int64(largest_hessian).view(np.float64)


@bare_step
def _fill_sizes(pairs: Floats, start: int, sizes: Floats) -> None:
    for output in range(pairs.shape[1]):
        gradients = pairs[0, output, start:]
        for row in range(len(sizes)):
            sizes[row] = (sizes[row] if output else 0.0) + abs(gradients[row])


@kernel
def count_sizes(pairs: Floats, roles: Array, counts: Integers) -> None:
    """Count the training rows by the size of their gradients."""
    sizes = np.empty(len(roles))
    _fill_sizes(pairs, 0, sizes)
    for row in range(len(sizes)):
        counts[unsigned(np.float64(sizes[row]).view(np.int64) >> SIZE_SHIFT)] += roles[row] == 0


@kernel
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
    n_drawn, space = 0, np.full(_DRAWN_TOGETHER, share)
    for start in range(0, len(keys), _DRAWN_TOGETHER):
        chances = space[: len(keys) - start]
        if threshold > 0:
            _fill_sizes(pairs, start, chances)
            for row in range(len(chances)):
                chances[row] = min(max(chances[row] / threshold, LEAST_CHANCE * share), 1.0)
            for output in range(pairs.shape[1]):
                gradients, hessians = pairs[0, output, start:], pairs[1, output, start:]
                for row in range(len(chances)):
                    boost = 1.0 / chances[row]
                    gradients[row] *= boost
                    hessians[row] *= boost
        own_keys, own_roles, marks = keys[start:], roles[start:], excluded[start:]
        for row in range(len(chances)):
            is_out = (draw(own_keys[row], seed) >= chances[row]) | (own_roles[row] != 0)
            marks[row] = is_out
            n_drawn += not is_out
    return n_drawn


@kernel
def list_drawn(excluded: Array, n_drawn: int) -> Integers:
    drawn, end = np.empty(n_drawn + 1, np.int64), 0
    for row in range(len(excluded)):
        drawn[unsigned(end)] = row
        end += excluded[row] == 0
    return drawn[:n_drawn]


@bare_kernel
def take_columns(source: Array, drawn: Integers, width: int, target: Array) -> None:
    """Copy the drawn rows, each of which has `width` elements in every line."""
    for line in range(len(source)):
        for lane in range(width):
            values, taken = source[line, lane:], target[line, lane:]
            for index in range(len(drawn)):
                taken[unsigned(width * index)] = values[unsigned(width * drawn[index])]
