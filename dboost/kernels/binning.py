"""Writing one column's bins into a row-major matrix.

A binary search costs eight dependent loads a value. Instead a rising function maps the value to
a cell of a grid so fine that few cells hold more than one threshold. The function is linear near
the middle threshold and logarithmic far from it, which suits skewed columns and outliers too.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats
from dboost.kernels.jit import kernel, step, unsigned

_TILE = 256
_CELLS_PER_THRESHOLD = 16  # on each side of the middle, at most


@step
def _bits(value: Any) -> Any:
    return np.float64(value).view(np.int64)


@step
def _positive(value: Any) -> Any:
    return value if value > 0 else 0.0


@step
def _offset(value: Any, middle: Any, knee: Any, reach: Any, shift: Any) -> Any:
    """Cells from the middle one. The bits of a positive float rise about as its logarithm does."""
    distance = _positive(abs(value - middle))
    cells = (_bits((distance if distance < reach else reach) + knee) - _bits(knee)) >> shift
    return -cells if value < middle else cells


@kernel
def place_numbers(values: Array, thresholds: Floats, bins: Array, stride: int) -> None:
    """`bins[row * stride]` becomes 1 + the count of thresholds below the value, or 0 for NaN.

    `thresholds` rise, and end with an added infinity.
    """
    n = len(thresholds) - 1
    middle = thresholds[n // 2]
    knee = _positive(thresholds[3 * n // 4] - thresholds[n // 4]) / 4
    reach = _positive(max(thresholds[max(n - 1, 0)] - middle, middle - thresholds[0]))
    shift, half = 0, _bits(reach + knee) - _bits(knee)
    while half > min(_CELLS_PER_THRESHOLD * n, len(values)):
        shift, half = shift + 1, half >> 1
    # Thresholds in the cells before each cell.
    before = np.empty(2 * half + 2, np.uint32)
    cell = 0
    for index in range(n + 1):
        last = half + (
            _offset(thresholds[index], middle, knee, reach, shift) if index < n else half + 1
        )
        while cell <= last:
            before[cell] = index
            cell += 1
    depth = 0
    while n >> depth:
        depth += 1
    cells = np.empty(_TILE, np.uint32)
    one = unsigned(1)
    for start in range(0, len(values), _TILE):
        n_tile = min(_TILE, len(values) - start)
        for row in range(n_tile):
            value = np.float64(values[unsigned(start + row)])
            cells[unsigned(row)] = half + _offset(value, middle, knee, reach, shift)
        for row in range(n_tile):
            value = np.float64(values[unsigned(start + row)])
            below = unsigned(before[cells[unsigned(row)]])
            below += unsigned(thresholds[below] < value)
            if thresholds[below] < value:
                # A crowded cell. A shift, unlike a product, is not compiled into a branch.
                for level in range(depth - 1, -1, -1):
                    probe = min(below + (one << unsigned(level)) - one, unsigned(n))
                    below += unsigned(thresholds[probe] < value) << unsigned(level)
            bins[unsigned((start + row) * stride)] = (below + one) * unsigned(value == value)
