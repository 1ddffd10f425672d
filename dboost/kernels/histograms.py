"""Integer sums of gradients, Hessians and rows, by bin or by node.

Rows are taken in chunks and features in tiles, so that the sums being updated stay in the
first-level cache. Within a chunk the count rides in the spare bits of the Hessian, which makes
an update one vector add.
"""

from typing import Any

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from dboost.arrays import Array, Bins, Floats, Integers
from dboost.kernels.intrinsics import tile_adder, prefetch
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.sums import nearest_integer

GRADIENT, HESSIAN, COUNT = 0, 1, 2
GRADIENT_BITS, HESSIAN_BITS = 50, 40  # the most that one row may take
TILE = 4

_CHUNK = 2048
_RUN = 32  # rows between two bursts of prefetches
_COUNT_SHIFT = 52  # a chunk's Hessians stay below this bit
_TILE_BINS = 256
_STRIDE = _TILE_BINS + 4  # not a multiple of a page, where equal bins would share cache sets
_BAND = 64  # features whose bins are prefetched together
_FEW_ROWS = 160  # below this, emptying a tile costs more than it saves

_add_to_tile = tile_adder(_STRIDE)


def new_scratch() -> tuple[Integers, Integers]:
    """One thread's working space for `build_histograms`: a tile of zeros, and a chunk."""
    tile = np.zeros(2 * TILE * _STRIDE + 8, np.int64)
    return tile[-tile.ctypes.data % 64 // 8 :], np.empty((_CHUNK, 3), np.int64)


@bare_step
def _add_directly(bins: Bins, rows: Array, chunk: Integers, column: int, sums: Array) -> None:
    for index in range(len(rows)):
        cell = bins[rows[index], unsigned(column)]
        sums[GRADIENT, cell] += chunk[index, 0]
        sums[HESSIAN, cell] += chunk[index, 1] - (1 << _COUNT_SHIFT)
        sums[COUNT, cell] += 1


@bare_step
def _empty_table(table: Integers, gradients: Array, hessians: Array, counts: Array) -> None:
    for cell in range(len(counts)):
        packed = unsigned(table[2 * cell + 1])
        gradients[cell] += table[2 * cell]
        hessians[cell] += np.int64(packed & unsigned((1 << _COUNT_SHIFT) - 1))
        counts[cell] += np.int64(packed >> unsigned(_COUNT_SHIFT))
    for cell in range(2 * len(counts)):
        table[cell] = 0


@bare_step
def _fill_tile(
    bins: Bins,
    pairs: Floats,
    chunk: Integers,
    columns: Any,
    tile: Integers,
    upcoming: Array,
    upcoming_columns: tuple[int, int],
) -> None:
    """Add a chunk to a tile, and meanwhile prefetch the upcoming rows, a few at a time."""
    width, n_runs = bins.shape[1], (len(chunk) + _RUN - 1) // _RUN
    burst = (len(upcoming) + n_runs - 1) // n_runs
    for run in range(n_runs):
        for place in range(run * burst, min((run + 1) * burst, len(upcoming))):
            row = np.int64(upcoming[unsigned(place)])
            prefetch(bins, row * width + upcoming_columns[0])
            prefetch(bins, row * width + upcoming_columns[1])
            prefetch(pairs, 2 * row)
        _add_to_tile(tile, bins, columns, chunk[run * _RUN : (run + 1) * _RUN])


@bare_step
def _add_chunk(
    bins: Bins,
    pairs: Floats,
    rows: Array,
    next_rows: Array,
    features: Integers,
    offsets: Integers,
    tile: Integers,
    chunk: Integers,
    sums: Array,
) -> None:
    n_features = len(offsets) - 1
    for first in range(0, n_features, TILE):
        last = min(first + TILE, n_features)
        widest = 0
        for feature in range(first, last):
            widest = max(widest, offsets[feature + 1] - offsets[feature])
        if widest > _TILE_BINS or len(rows) * _TILE_BINS < _FEW_ROWS * widest:
            for feature in range(first, last):
                _add_directly(bins, rows, chunk, features[feature], sums[:, offsets[feature] :])
            continue

        # The tiles of a band share out the prefetching of the next band, or of the next chunk.
        band = first - first % _BAND
        n_tiles = (min(_BAND, n_features - band) + TILE - 1) // TILE
        upcoming, next_band = (rows, band + _BAND) if band + _BAND < n_features else (next_rows, 0)
        share = (min(len(upcoming), _CHUNK) + n_tiles - 1) // n_tiles
        upcoming = upcoming[(first - band) // TILE * share :][: min(share, len(rows))]
        ends = features[next_band], features[min(next_band + _BAND, n_features) - 1]
        columns = to_fixed_tuple(features[first:], TILE)
        _fill_tile(bins, pairs, chunk, columns, tile, upcoming, ends)

        for table in range(TILE):
            feature = min(first + table, last - 1)
            low, high = offsets[feature], offsets[feature + 1]
            cells = tile[2 * table * _STRIDE :]
            if first + table < last:
                _empty_table(cells, sums[0, low:high], sums[1, low:high], sums[2, low:high])
            else:
                for cell in range(2 * (high - low)):
                    cells[cell] = 0


@bare_kernel
def build_histograms(
    bins: Bins,
    pairs: Floats,
    scales: tuple[float, float],
    rows: Array,
    starts: Integers,
    slots: Integers,
    features: Integers,
    offsets: Integers,
    overwrite: bool,
    scratch: tuple[Integers, Integers],
    histograms: Integers,
) -> None:
    """Add `rows[starts[i] : starts[i + 1]]` to `histograms[slots[i]]`, for each i.

    `pairs` is [rows, (gradient, Hessian)] and `histograms` is [slots, 3, bins]. The bins of
    `features[j]` lie from `offsets[j]` to `offsets[j + 1]`. If the last tile is not full,
    `features` fills it with copies of its last entry.
    """
    tile, chunk = scratch
    for group in range(len(slots)):
        sums = histograms[slots[group]]
        if overwrite:
            for kind in range(3):
                cells = sums[kind, offsets[0] : offsets[-1]]
                for cell in range(len(cells)):
                    cells[cell] = 0
        for start in range(starts[group], starts[group + 1], _CHUNK):
            stop = min(start + _CHUNK, starts[group + 1])
            these = rows[start:stop]
            for index in range(len(these)):
                gradient = nearest_integer(pairs[these[index], 0] * scales[0])
                hessian = nearest_integer(pairs[these[index], 1] * scales[1])
                chunk[index, 0] = gradient
                chunk[index, 1] = hessian + (1 << _COUNT_SHIFT)
                chunk[index, 2] = np.int64(these[index]) * bins.shape[1]
            entries = chunk[: len(these)]
            _add_chunk(bins, pairs, these, rows[stop:], features, offsets, tile, entries, sums)


@bare_kernel
def sum_excluded(
    states: Array, classes: Floats, pairs: Floats, scales: tuple[float, float], sums: Integers
) -> None:
    """Add the rows that a tree did not learn from to `sums[node, channel]`."""
    for row in range(len(states)):
        if states[row] & 1:
            cell = sums[states[row] >> 1, int(classes[row]) if sums.shape[1] > 1 else 0]
            cell[GRADIENT] += nearest_integer(pairs[row, 0] * scales[0])
            cell[HESSIAN] += nearest_integer(pairs[row, 1] * scales[1])
            cell[COUNT] += 1
