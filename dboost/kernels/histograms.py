"""Integer sums of gradients, Hessians and rows, by bin or by node.

A chunk of a node's rows is copied together once, since scattered rows miss the caches and the
page table. Its features are then taken a tile at a time, so that the sums being updated stay in
the first-level cache. Within a chunk the count rides in the spare bits of the Hessian, which
makes an update one vector add.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers
from dboost.kernels.intrinsics import copy_32_bytes, prefetch, tile_adder
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.sums import nearest_integer

GRADIENT, HESSIAN, COUNT = 0, 1, 2
GRADIENT_BITS, HESSIAN_BITS = 50, 39  # the most that one row may take
TILE = 4
CHUNK = 4095

_COUNT_SHIFT = 52  # a chunk's Hessians stay below this bit
_CHUNK_WORDS = 6 * CHUNK  # a row takes a pair, and 32 or 64 bytes of bins
_TILE_BINS = 256
_STRIDE = _TILE_BINS + 4  # not a multiple of a page, where equal bins would share cache sets
_FEW_ROWS = 128  # below this, emptying a tile costs more than it saves
_AHEAD = 24  # rows between a prefetch and its use

_add_to_tile = tile_adder(_STRIDE)


def new_scratch(bin_type: Any) -> tuple[Integers, Integers, Bins]:
    """One thread's working space: a tile of zeros, a chunk, and that chunk seen as bins."""
    space = np.zeros(2 * TILE * _STRIDE + _CHUNK_WORDS + 8, np.int64)
    tile, chunk = np.split(space[-space.ctypes.data % 64 // 8 :], [2 * TILE * _STRIDE])
    return tile, chunk, chunk.view(bin_type)


@bare_step
def packed_pair(pairs: Floats, row: int, scales: tuple[float, float]) -> tuple[int, int]:
    hessian = nearest_integer(pairs[row, 1] * scales[1])
    return nearest_integer(pairs[row, 0] * scales[0]), hessian + (1 << _COUNT_SHIFT)


@bare_step
def add_packed(sums: Array, cell: Any, gradient: int, packed: int) -> None:
    sums[GRADIENT, cell] += gradient
    sums[HESSIAN, cell] += packed & ((1 << _COUNT_SHIFT) - 1)
    sums[COUNT, cell] += np.int64(unsigned(packed) >> unsigned(_COUNT_SHIFT))


@bare_step
def _empty_table(table: Integers, sums: Array, start: int, stop: int) -> None:
    for cell in range(stop - start):
        add_packed(sums, unsigned(start + cell), table[2 * cell], table[2 * cell + 1])
    for cell in range(2 * (stop - start)):
        table[cell] = 0


@bare_step
def _gather_pairs(
    pairs: Floats, scales: Any, rows: Array, n_rows: int, entry_size: int, chunk: Integers
) -> None:
    for index in range(n_rows):
        prefetch(pairs, 2 * np.int64(rows[unsigned(min(index + 2 * _AHEAD, len(rows) - 1))]))
        entry = index * entry_size
        chunk[unsigned(entry)], chunk[unsigned(entry + 1)] = packed_pair(pairs, rows[index], scales)


@bare_step
def _gather_bins(
    bins: Bins, rows: Array, n_rows: int, column: int, entry_size: int, chunk: Integers
) -> None:
    width, half = bins.shape[1], 32 // bins.itemsize
    last_column = min(column + (half if entry_size == 6 else 2 * half), width) - 1
    for index in range(n_rows):
        later = np.int64(rows[unsigned(min(index + _AHEAD, len(rows) - 1))]) * width
        prefetch(bins, later + column)
        prefetch(bins, later + last_column)
        start = np.int64(rows[index]) * width + column
        copy_32_bytes(bins, start, chunk, index * entry_size + 2)
        if entry_size > 6:
            copy_32_bytes(bins, start + half, chunk, index * entry_size + 6)


@bare_step
def _add_tile(
    columns: Any, offsets: Integers, n_rows: int, entry_size: int, scratch: Any, sums: Array
) -> None:
    """Add the chunk to the features that `offsets` bounds. Spare `columns` repeat the last."""
    tile, chunk, chunk_bins = scratch
    n_features, widest = len(offsets) - 1, 0
    for table in range(n_features):
        widest = max(widest, offsets[table + 1] - offsets[table])
    if widest <= _TILE_BINS and n_rows * _TILE_BINS >= _FEW_ROWS * widest:
        _add_to_tile(tile, chunk, n_rows, entry_size, columns, chunk_bins)
        for table in range(n_features):
            _empty_table(tile[2 * table * _STRIDE :], sums, offsets[table], offsets[table + 1])
        for cell in range(2 * n_features * _STRIDE, 2 * TILE * _STRIDE):
            tile[unsigned(cell)] = 0
        return
    per_word = 8 // chunk_bins.itemsize
    for table in range(n_features):
        start, column = offsets[table], 2 * per_word + columns[table]
        for entry in range(0, n_rows * entry_size, entry_size):
            cell = unsigned(start + chunk_bins[unsigned(entry * per_word + column)])
            add_packed(sums, cell, chunk[unsigned(entry)], chunk[unsigned(entry + 1)])


@bare_step
def clear(sums: Array, start: int, stop: int) -> None:
    for kind in range(3):
        for cell in range(stop - start):
            sums[kind, unsigned(start + cell)] = 0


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
    scratch: Any,
    histograms: Integers,
) -> None:
    """Add `rows[starts[i] : starts[i + 1]]` to `histograms[slots[i]]`, for each i.

    `pairs` is [rows, (gradient, Hessian)] and `histograms` is [slots, 3, bins]. `features` rise,
    and the bins of `features[j]` lie from `offsets[j]` to `offsets[j + 1]`. Bins are copied 32
    bytes at a time, so 64 bytes past their end must be readable.
    """
    entry_size = 6 if (features[-1] - features[0]) * bins.itemsize < 32 else 10
    band_width, chunk_rows = (entry_size - 2) * 8 // bins.itemsize, _CHUNK_WORDS // entry_size
    for group in range(len(slots)):
        sums, end = histograms[slots[group]], starts[group + 1]
        if overwrite and starts[group] == end:
            clear(sums, offsets[0], offsets[-1])
        for start in range(starts[group], end, chunk_rows):
            n_rows, first, band = min(chunk_rows, end - start), 0, -band_width
            _gather_pairs(pairs, scales, rows[start:], n_rows, entry_size, scratch[1])
            while first < len(features):
                last = min(first + TILE, len(features)) - 1
                while features[last] - features[first] >= band_width:
                    last -= 1
                if features[last] >= band + band_width:
                    band = features[first]
                    _gather_bins(bins, rows[start:], n_rows, band, entry_size, scratch[1])
                if overwrite and start == starts[group]:
                    clear(sums, offsets[first], offsets[last + 1])
                columns = (
                    features[first] - band,
                    features[min(first + 1, last)] - band,
                    features[min(first + 2, last)] - band,
                    features[last] - band,
                )
                _add_tile(columns, offsets[first : last + 2], n_rows, entry_size, scratch, sums)
                first = last + 1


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
