"""Finding the bins of a column of numbers.

A binary search costs eight dependent loads a value. Instead a rising function maps the value to
a cell of a grid so fine that few cells hold a threshold, and only values in those are compared.
The function is linear near the middle threshold and logarithmic far from it, which suits skewed
columns and outliers too.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats
from dboost.kernels.jit import bare_kernel, step, unsigned

_TILE = 1024
_CELLS_PER_THRESHOLD = 16  # on each side of the middle, at most


def scratch_for(n_thresholds: int) -> Array:
    return np.empty(2 * _TILE + 2 * _CELLS_PER_THRESHOLD * n_thresholds + 2, np.uint32)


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


@bare_kernel
def place_numbers(values: Array, thresholds: Floats, bins: Array, scratch: Array) -> None:
    """`bins[row]` becomes 1 + the count of thresholds below the value, or 0 for NaN.

    `thresholds` rise, and end with an added infinity.
    """
    n = len(thresholds) - 1
    middle = thresholds[n // 2]
    knee = _positive(thresholds[3 * n // 4] - thresholds[n // 4]) / 4
    up, down = thresholds[n - (n > 0)] - middle, middle - thresholds[0]
    # Past the outer thresholds, so that the values beyond them have cells to themselves.
    reach = 1.25 * (up if up > down else down) if n > 1 else np.inf
    shift, half = 0, _bits(reach + knee) - _bits(knee)
    while (half > _CELLS_PER_THRESHOLD * n) | (2 * half > len(values)):
        shift, half = shift + 1, half >> 1
    # Twice each cell's first bin, plus 1 if the cell holds a threshold. Cell 0 is for NaN.
    cells, unsure, grid = scratch[:_TILE], scratch[_TILE:], scratch[2 * _TILE :]
    for cell in range(unsigned(2 * half + 2)):
        grid[cell] = 0
    for index in range(unsigned(n)):
        grid[unsigned(half + 1 + _offset(thresholds[index], middle, knee, reach, shift))] += 2
    one, first = unsigned(1), unsigned(2)
    for cell in range(one, unsigned(2 * half + 2)):
        first, grid[cell] = first + grid[cell], first + unsigned(grid[cell] > 0)
    depth = 0
    while n >> depth:
        depth += 1
    for start in range(0, len(values), _TILE):
        tile, placed = values[start : start + _TILE], bins[start:]
        for row in range(unsigned(len(tile))):
            value = np.float64(tile[row])
            cell = half + 1 + _offset(value, middle, knee, reach, shift)
            cells[row] = cell if value == value else 0
        n_unsure = unsigned(0)
        for row in range(unsigned(len(tile))):
            entry = unsigned(grid[cells[row]])
            placed[row] = entry >> one
            unsure[n_unsure] = row
            n_unsure += entry & one
        for index in range(n_unsure):
            row = unsure[index]
            value = np.float64(tile[row])
            below = unsigned(grid[cells[row]]) // unsigned(2) - one
            below += unsigned(thresholds[below] < value)
            if thresholds[below] < value:
                # A crowded cell. A shift, unlike a product, is not compiled into a branch.
                level = depth
                while level:
                    level -= 1
                    probe = below + (one << unsigned(level)) - one
                    probe = probe if probe < unsigned(n) else unsigned(n)
                    below += unsigned(thresholds[probe] < value) << unsigned(level)
            placed[row] = below + one
