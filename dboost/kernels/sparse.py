"""Histograms of features that are mostly one value, from lists of their other values.

Neighbouring features form a section, whose values are listed row by row: the row, and a cell of
the section's tables. The commonest bin of a feature is what its other bins leave of the total.
"""

from typing import Any

from dboost.arrays import Array, Bins, Integers
from dboost.kernels.histograms import FEATURE, N_BINS, OFFSET, empty_table
from dboost.kernels.intrinsics import add_words
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.listing import (
    END,
    IS_FIRST,
    IS_LAST,
    IS_PACKED,
    PLANE,
    ROW_BITS,
    ROW_MASK,
    SLOT,
)
from dboost.kernels.packing import CHUNK, MASK, SHIFT, WORD

SECTION = 8  # features
# The columns of a table of sections: where its values start and stop, its cells for a feature, and
# the most values in one cell. If those fit a chunk, a slot need only be emptied at the end.
FIRST, LAST, STRIDE, FULLEST = range(4)
SECTION_SIZE = 4


@bare_kernel
def list_uncommon(
    bins: Bins, n_rows: int, commonest: Bins, stride: int, rows: Array, cells: Array
) -> None:
    """List one section's values. `rows` and `cells` need one place to spare."""
    end = unsigned(0)
    for row in range(n_rows):
        for member in range(len(bins)):
            rows[end], cells[end] = row, member * stride + bins[member, row]
            end += unsigned(bins[member, row] != commonest[member])


@bare_kernel
def spread_rows(
    entries: Array,
    words: Integers,
    chunks: Integers,
    blank: tuple[int, ...],
    formats: Integers,
    spread: Any,
) -> None:
    """Put one tree's list back in row order, and sum each slot's rows.

    `spread` holds zeros: each row's slot and words, each slot's totals by plane, and its scratch.
    """
    row_slots, row_words, totals, running = spread
    n_words, first = len(blank), 0
    for number in range(len(chunks)):
        for index in range(first, chunks[number, END]):
            row, slot = entries[unsigned(index)] & ROW_MASK, entries[unsigned(index)] >> ROW_BITS
            row_slots[unsigned(row)] = slot
            for lane in range(n_words):
                word = words[unsigned(n_words * index + lane)]
                row_words[unsigned(n_words * row + lane)] = word
                running[unsigned(slot), lane] += word
        first, slot = chunks[number, END], chunks[number, SLOT]
        fields = formats[1 - chunks[number, IS_PACKED]]
        for plane in range(len(fields)):
            word = running[slot, fields[plane, WORD]]
            totals[slot, plane] += word >> fields[plane, SHIFT] & fields[plane, MASK]
        for lane in range(n_words):
            running[slot, lane] = 0


@bare_step
def _first_from(rows: Array, low: int, high: int, row: int) -> Any:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@bare_step
def _add_values(
    rows: Array,
    places: Array,
    start: int,
    spread: Any,
    blank: tuple[int, ...],
    width: int,
    cells: Integers,
) -> None:
    """Rows that are not listed add zero to the first slot."""
    row_slots, row_words, n_words = spread[0], spread[1], len(blank)
    for index in range(len(rows)):
        row = rows[index] - start
        word = row_words[unsigned(n_words * row)], row_words[unsigned(n_words * (row + 1) - 1)]
        add_words(cells, n_words * (row_slots[unsigned(row)] * width + places[index]), word, blank)


@bare_step
def _sum_field(table: Integers, n_bins: int, field: Integers, blank: tuple[int, ...]) -> Any:
    source, shift, mask, total = table[field[WORD] :], field[SHIFT], field[MASK], 0
    for cell in range(n_bins):
        total += source[unsigned(len(blank) * cell)] >> shift & mask
    return total


@bare_kernel
def add_sparse_features(
    listed: Any,
    start: int,
    features: Integers,
    entries: Array,
    spread: Any,
    n_ends: int,
    chunks: Integers,
    blank: tuple[int, ...],
    formats: Integers,
    is_new: bool,
    cells: Integers,
    reply: Integers,
) -> None:
    """As `add_features`, for one tree. `listed` is the sections, commonest bins, rows and cells.

    The last `n_ends` chunks are those that end each slot.
    """
    sections, commonest, rows, places = listed
    n_words, first_feature, totals, rest = len(blank), 0, spread[2], spread[3][0]
    while first_feature < len(features):
        section, end_feature = features[first_feature, FEATURE] // SECTION, first_feature
        while end_feature < len(features) and features[end_feature, FEATURE] // SECTION == section:
            end_feature += 1
        stride, last = sections[section, STRIDE], sections[section, LAST]
        first, width = _first_from(rows, sections[section, FIRST], last, start), SECTION * stride
        waits = sections[section, FULLEST] <= CHUNK
        for index in range(len(chunks) - n_ends if waits else 0, len(chunks)):
            chunk, is_last = chunks[index], chunks[index, IS_LAST] == 1
            if chunk[END]:
                stop = start + (entries[chunk[END] - 1] & ROW_MASK) + 1
                end = _first_from(rows, first, last, stop)
                _add_values(rows[first:end], places[first:], start, spread, blank, width, cells)
                first, last = end, end if is_last else last
            tables, fields = cells[n_words * width * chunk[SLOT] :], formats[1 - chunk[IS_PACKED]]
            n_planes = n_words if chunk[IS_PACKED] else len(fields)
            overwrites = is_new and (waits or chunk[IS_FIRST] == 1)
            for place in range(first_feature, end_feature):
                feature = features[place]
                table = tables[n_words * stride * (feature[FEATURE] % SECTION) :]
                for plane in range(n_planes):
                    listed_sum = _sum_field(table, feature[N_BINS], fields[plane], blank)
                    rest[plane] = totals[chunk[SLOT], plane] * is_last - listed_sum
                empty_table(table, feature, chunk, blank, formats, overwrites, reply)
                cell = feature[OFFSET] + commonest[feature[FEATURE]]
                for plane in range(n_planes):
                    reply[chunk[PLANE] + plane, cell] += rest[plane]
            for cell in range(n_words * width * (end_feature - first_feature < SECTION)):
                tables[cell] = 0  # of the features that are not wanted
        first_feature = end_feature
