"""The buckets of a sketch of residuals: their keys, their pooling, and Huber's centres."""

from typing import Any, TypeAlias

import numpy as np

from dboost.arrays import Array, Floats, Integers
from dboost.kernels.jit import bare_kernel, step, unsigned

# A bucket is a float's sign, exponent and first four mantissa bits: at most 1/16 of its value wide.
BUCKET_BITS = 16
_MOST_STEPS, _TOLERANCE = 60, 2.0**-40

Buckets: TypeAlias = tuple[Integers, Integers, Floats, Floats]  # keys, weights, lowest, highest


@step
def _lower(first: Any, second: Any) -> Any:
    return first if first < second else second


@step
def _higher(first: Any, second: Any) -> Any:
    return first if first > second else second


@bare_kernel
def pack_keys(
    residuals: Floats, weights: Integers, leaves: Array, row_bits: int, packed: Integers
) -> None:
    """The bits of each row's leaf, bucket and number; negative if the row does not count."""
    for row in range(len(residuals)):
        bits = np.float64(residuals[row] + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
        bucket = ((bits ^ ((bits >> 63) | -(2**63))) >> 64 - BUCKET_BITS) & (1 << BUCKET_BITS) - 1
        key = np.int64(leaves[row]) << BUCKET_BITS | bucket
        packed[row] = key << row_bits | row if weights[row] > 0 else -1


@bare_kernel
def pool_rows(
    packed: Integers, row_bits: int, residuals: Floats, weights: Integers, pooled: Buckets
) -> int:
    """Pool rows by their sorted, packed keys, and count the buckets. Overwrites `packed`."""
    keys, totals, lowest, highest = pooled
    n_buckets, previous = 0, -1
    # Separate passes have no branches on the lengths of the runs, which cannot be predicted.
    for place in range(len(packed)):
        key, row = packed[place] >> row_bits, packed[place] & (1 << row_bits) - 1
        n_buckets, previous = n_buckets + (key != previous), key
        keys[unsigned(n_buckets - 1)] = key
        packed[place] = n_buckets - 1 << row_bits | row
    for bucket in range(unsigned(n_buckets)):
        totals[bucket], lowest[bucket], highest[bucket] = 0, np.inf, -np.inf
    for place in range(len(packed)):
        bucket = unsigned(packed[place] >> row_bits)
        row = unsigned(packed[place] & (1 << row_bits) - 1)
        totals[bucket] += weights[row]
        lowest[bucket] = _lower(lowest[bucket], residuals[row] + 0.0)
        highest[bucket] = _higher(highest[bucket], residuals[row] + 0.0)
    return n_buckets


@bare_kernel
def merge_buckets(first: Buckets, second: Buckets, pooled: Buckets) -> int:
    """Pool two lists of buckets whose keys rise, and count the result."""
    keys, totals, lowest, highest = pooled
    i = j = n_buckets = unsigned(0)
    while i < len(first[0]) or j < len(second[0]):
        one = first[0][i] if i < len(first[0]) else 2**62
        other = second[0][j] if j < len(second[0]) else 2**62
        total, low, high = 0, np.inf, -np.inf
        if one <= other:
            total, low, high = first[1][i], first[2][i], first[3][i]
            i += unsigned(1)
        if other <= one:
            total += second[1][j]
            low, high = _lower(low, second[2][j]), _higher(high, second[3][j])
            j += unsigned(1)
        keys[n_buckets], totals[n_buckets] = _lower(one, other), total
        lowest[n_buckets], highest[n_buckets] = low, high
        n_buckets += unsigned(1)
    return n_buckets  # type: ignore[no-any-return]


@bare_kernel
def move_to_huber_centres(
    buckets: Buckets, starts: Integers, ends: Integers, delta: float, centres: Floats
) -> None:
    """`centres` arrives holding the median of each leaf, which is within delta of the result."""
    _, weights, lowest, highest = buckets
    for leaf in range(len(centres)):
        median, start, end = centres[leaf], starts[leaf], ends[leaf]
        low = _higher(lowest[start] - median, -delta)
        high = _lower(highest[end - 1] - median, delta)
        # Newton's method on a falling, piecewise linear function, with bisection as its guard.
        shift, tolerance = 0.0, high * _TOLERANCE - low * _TOLERANCE
        for _ in range(_MOST_STEPS):
            pull, slope = 0.0, 0.0
            for bucket in range(unsigned(start), unsigned(end)):
                least, width = lowest[bucket] - median, highest[bucket] - lowest[bucket]
                for share in (0.25, 0.75):  # two points stand in for each bucket
                    error = least + share * width - shift
                    pull += weights[bucket] * _lower(_higher(error, -delta), delta)
                    slope += weights[bucket] * np.float64(abs(error) < delta)
            if abs(pull) <= tolerance * slope:
                break
            low, high = (shift, high) if pull > 0 else (low, shift)
            shift = shift + pull / slope if low < shift + pull / slope < high else (low + high) / 2
        centres[leaf] = median + shift
