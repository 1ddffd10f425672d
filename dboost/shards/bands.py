"""Dividing the features into the bands that the histogram kernel takes one at a time."""

from typing import NamedTuple

import numpy as np

from dboost.arrays import Array, Integers
from dboost.kernels.histograms import BAND, STRIDE, TABLE, TABLE_BINS, UNROLLED

_WIDEST_BAND = 32  # its tables are then about the size of the first-level cache


class Layout(NamedTuple):
    bands: Array
    tables: Array
    n_cells: int  # of working space


def _offsets(n_bins: Integers, features: Integers) -> Integers:
    offsets = np.full(len(n_bins), -1)
    offsets[features] = np.cumsum(n_bins[features]) - n_bins[features]
    return offsets


def table_starts(n_bins: Integers) -> Integers:
    """Where each feature's table starts when all lie end to end, as they do for sparse rows."""
    return _offsets(n_bins, np.arange(len(n_bins)))


def sparse_layout(n_bins: Integers, features: Integers) -> Layout:
    n = len(n_bins)
    columns = np.arange(n), table_starts(n_bins), n_bins, _offsets(n_bins, features)
    tables = np.column_stack(columns).view(TABLE).ravel()
    return Layout(np.array([(0, n - 1, 0, 0, 0, n)], BAND), tables, int(n_bins.sum()))


def dense_layout(n_bins: Integers, features: Integers) -> Layout:
    sizes, offsets = n_bins.tolist(), _offsets(n_bins, features).tolist()
    n_bands = -(-len(sizes) // _WIDEST_BAND)
    width = -(-len(sizes) // (n_bands * UNROLLED)) * UNROLLED
    bands: list[tuple[int, ...]] = []
    tables: list[tuple[int, ...]] = []
    n_cells = 0
    for first in range(0, len(sizes), width):
        columns = range(first, min(first + width, len(sizes)))
        if not (wanted := [column for column in columns if offsets[column] >= 0]):
            continue
        run = columns[: len(columns) // UNROLLED * UNROLLED]
        fitting = {column for column in wanted if column in run and sizes[column] <= TABLE_BINS}
        if 2 * len(fitting) <= len(run):
            run, fitting = run[:0], set()
        swept = len(tables)
        for column in run:
            offset = offsets[column] if column in fitting else -1
            size = min(sizes[column], TABLE_BINS)
            tables.append((column, (column - first) * STRIDE, size, offset))
        end = len(run) * STRIDE
        for column in wanted:
            if column not in fitting:
                tables.append((column, end, sizes[column], offsets[column]))
                end += sizes[column]
        bands.append((first, columns[-1], len(run), swept, swept + len(run), len(tables)))
        n_cells = max(n_cells, end)
    return Layout(np.array(bands, BAND), np.array(tables, TABLE), n_cells)
