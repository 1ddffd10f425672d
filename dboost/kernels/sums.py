"""Floats cut into integer digits, whose sums do not depend on the order of addition."""

import numpy as np

from dboost.arrays import Floats
from dboost.kernels.jit import kernel, unsigned


@kernel
def largest_magnitude(values: Floats) -> float:
    """The largest absolute value, or NaN if there is one."""
    # Without their sign, floats sort as integers do, and an integer maximum vectorises.
    bits = values.view(np.int64)
    largest = 0
    for row in range(len(bits)):
        largest = max(largest, bits[unsigned(row)] & 0x7FFFFFFFFFFFFFFF)
    return np.int64(largest).view(np.float64)


@kernel
def digit_sums(values: Floats, scale: float) -> tuple[int, int, int]:
    """Sums of the three leading base-2**32 digits of `values * scale`, each below 2**31."""
    high, middle, low = 0, 0, 0
    for row in range(len(values)):
        rest = values[unsigned(row)] * scale
        digit = np.rint(rest)
        high += np.int64(digit)  # type: ignore[assignment]
        rest = (rest - digit) * 2.0**32
        digit = np.rint(rest)
        middle += np.int64(digit)  # type: ignore[assignment]
        low += np.int64(np.rint((rest - digit) * 2.0**32))  # type: ignore[assignment]
    return high, middle, low
