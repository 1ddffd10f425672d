"""Floats cut into integer digits, whose sums do not depend on the order of addition."""

from typing import Any

import numpy as np

from dboost.arrays import Floats
from dboost.kernels.jit import bare_kernel, bare_step

# Adding this moves a float's rounded value into its low bits; unlike a cast, that vectorises.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


@bare_step
def nearest_integer(value: float) -> Any:
    """For values below 2**51."""
    return np.float64(value + _ROUNDER).view(np.int64) - _ROUNDER_BITS


@bare_step
def _next_digit(value: float) -> Any:
    return (value - (value + _ROUNDER - _ROUNDER)) * 2.0**32


@bare_kernel
def largest_magnitude(values: Floats) -> float:
    """The largest absolute value, or NaN if there is one."""
    # Without their sign, floats sort as integers do, and an integer maximum vectorises.
    largest: Any = 0
    for row in range(len(values)):
        largest = max(largest, np.float64(abs(values[row])).view(np.int64))
    return np.int64(largest).view(np.float64)


@bare_kernel
def digit_sums(values: Floats, scale: float) -> tuple[int, int, int]:
    """Sums of the three leading base-2**32 digits of `values * scale`, each below 2**31."""
    high, middle, low = 0, 0, 0
    for row in range(len(values)):
        first = values[row] * scale
        second = _next_digit(first)
        high += nearest_integer(first)
        middle += nearest_integer(second)
        low += nearest_integer(_next_digit(second))
    return high, middle, low
