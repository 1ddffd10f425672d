"""Integer sums of gradients, Hessians and rows, by bin or by node.

A chunk of a node's rows is added to small tables of packed words, a band of features at a time,
so that the tables stay in the nearest caches. They are then emptied into the node's histogram.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.packing import CHUNK, COUNT, MASK, SHIFT, WORD

TABLE_BINS = 256
STRIDE = TABLE_BINS + 8  # not a multiple of a page, where equal bins would share cache sets
UNROLLED = 4
_AHEAD = 24  # rows between a prefetch and its use

# The columns of a table of jobs: the node whose histogram is built, its sibling or -1, its tree,
# and the first of its planes in the reply. It has a plane for each channel and kind of sum. If all
# its rows fit one chunk, it stays packed and needs only a plane for each channel and word.
BUILT, SIBLING, TREE, PLANE, IS_PACKED = range(5)
JOB_SIZE = 5

# Neighbouring columns. The first `n_swept` are added to tables `STRIDE` apart, in a loop that
# looks nothing up and is twice as fast. Entries `swept` to `picked` of the tables describe those,
# and entries `picked` to `end` are columns that are added one by one.
BAND = np.dtype(
    [(name, np.int64) for name in ("column", "last_column", "n_swept", "swept", "picked", "end")]
)
# `offset` is the feature's place in a histogram, or -1 if its sums are not wanted.
TABLE = np.dtype([(name, np.int64) for name in ("column", "start", "n_bins", "offset")])


@bare_step
def _add_rows(
    bins: Bins, words: Integers, rows: Array, n_rows: int, band: Any, tables: Array, cells: Integers
) -> None:
    width, column, last_column = bins.shape[1], band.column, band.last_column
    n_groups, picked = band.n_swept // UNROLLED, tables[band.picked : band.end]
    for index in range(n_rows):
        later = np.int64(rows[unsigned(min(index + _AHEAD, len(rows) - 1))])
        prefetch(bins, later * width + column)
        prefetch(bins, later * width + last_column)
        prefetch(words, later)
        word, values = words[rows[index]], bins[rows[index]]
        for group in range(n_groups):
            for member in range(UNROLLED):
                table = UNROLLED * group + member
                value = np.uint8(values[unsigned(column + table)])
                cells[unsigned(table * STRIDE) + value] += word
        for table in range(len(picked)):
            value = values[unsigned(picked[table].column)]
            cells[unsigned(picked[table].start) + value] += word


@bare_step
def _add_field(source: Integers, shift: int, mask: int, overwrite: bool, target: Integers) -> None:
    if overwrite:
        for cell in range(len(source)):
            target[cell] = source[cell] >> shift & mask
    else:
        for cell in range(len(source)):
            target[cell] += source[cell] >> shift & mask


@bare_step
def _empty_tables(
    tables: Array,
    cells: Integers,
    word: int,
    fields: Integers,
    is_packed: bool,
    overwrite: bool,
    planes: Integers,
) -> None:
    for index in range(len(tables)):
        table = tables[index]
        source = cells[table.start : table.start + table.n_bins]
        if table.offset >= 0 and is_packed:
            _add_field(source, 0, -1, overwrite, planes[word, table.offset :])
        for kind in range(len(fields) * (table.offset >= 0 and not is_packed)):
            if fields[kind, WORD] == word:
                target = planes[kind, table.offset :]
                _add_field(source, fields[kind, SHIFT], fields[kind, MASK], overwrite, target)
        for cell in range(len(source)):
            source[cell] = 0


@bare_step
def _add_sparse_rows(
    row_starts: Array, entries: Array, words: Integers, rows: Array, n_rows: int, cells: Integers
) -> Any:
    """Add the cells that the rows list, and return the sum of the rows' words."""
    total = 0
    for index in range(n_rows):
        prefetch(row_starts, np.int64(rows[unsigned(min(index + 2 * _AHEAD, len(rows) - 1))]))
        later = rows[unsigned(min(index + _AHEAD, len(rows) - 1))]
        prefetch(entries, np.int64(row_starts[later]))
        prefetch(entries, np.int64(row_starts[later + unsigned(1)]))
        prefetch(words, np.int64(later))
        word = words[rows[index]]
        total += word
        for entry in range(row_starts[rows[index]], row_starts[rows[index] + unsigned(1)]):
            cells[entries[entry]] += word
    return total


@bare_step
def _fill_commonest(tables: Array, commonest: Bins, total: int, cells: Integers) -> None:
    """The rows that list no cell of a feature are in its commonest bin."""
    for index in range(len(tables)):
        source, listed = cells[tables[index].start :], 0
        for cell in range(tables[index].n_bins):
            listed += source[cell]
        source[commonest[tables[index].column]] = total - listed


@bare_kernel
def build_histograms(
    bins: Bins,
    sparse: tuple[Array, Array, Bins],
    words: Integers,
    fields: Integers,
    rows: Array,
    groups: Integers,
    bands: Array,
    tables: Array,
    overwrite: bool,
    cells: Integers,
    reply: Integers,
) -> None:
    """Add `rows[start:stop]` to `reply[plane:]`, for each group (start, stop, plane, is_packed).

    `words` is [words, rows] and `reply` is [planes, bins]. `cells` is working space that holds
    zeros before and after. `sparse` is what `list_uncommon` makes, or empty arrays.
    """
    row_starts, entries, commonest = sparse
    for group in range(len(groups)):
        first, end = groups[group, 0], groups[group, 1]
        planes, is_packed = reply[groups[group, 2] :], groups[group, 3] == 1
        for start in range(first, max(end, first + overwrite), CHUNK):
            chunk, n_rows = rows[start:], min(CHUNK, end - start)
            is_new = overwrite and start == first
            for index in range(len(bands)):
                band = bands[index]
                own = tables[band.swept : band.end]
                for word in range(fields[COUNT, WORD] + 1):
                    if len(row_starts):
                        total = _add_sparse_rows(
                            row_starts, entries, words[word], chunk, n_rows, cells
                        )
                        _fill_commonest(own, commonest, total, cells)
                    else:
                        _add_rows(bins, words[word], chunk, n_rows, band, tables, cells)
                    _empty_tables(own, cells, word, fields, is_packed, is_new, planes)


@bare_kernel
def list_uncommon(
    bins: Bins, commonest: Bins, table_starts: Integers, row_starts: Array, entries: Array
) -> None:
    """List each row's cells outside the commonest bins. `entries` needs one place to spare."""
    end, row_starts[0] = 0, 0
    for row in range(len(bins)):
        values = bins[row]
        for column in range(len(values)):
            entries[unsigned(end)] = table_starts[column] + values[column]
            end += values[column] != commonest[column]
        row_starts[row + 1] = end


@bare_kernel
def sum_excluded(
    states: Array, classes: Floats, words: Integers, fields: Integers, sums: Integers
) -> None:
    """Add the rows that a tree did not learn from to `sums[node, channel]`."""
    for row in range(len(states)):
        if states[row] & 1:
            cell = sums[states[row] >> 1, int(classes[row]) if sums.shape[1] > 1 else 0]
            for kind in range(len(fields)):
                word = words[fields[kind, WORD], row]
                cell[kind] += word >> fields[kind, SHIFT] & fields[kind, MASK]
