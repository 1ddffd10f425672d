"""Integer sums of gradients, Hessians and rows, by bin or by node.

The listed rows are added to their slots' tables a few features at a time. Bins then stream in the
order in which they lie, the rows need no sorting by node, and the tables stay in the near caches.
"""

from typing import Any

from dboost.arrays import Array, Bins, Integers
from dboost.kernels.intrinsics import add_words, prefetch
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
from dboost.kernels.packing import CHUNK, COUNT, MASK, SHIFT, WORD, word_at
from dboost.kernels.routing import EXCLUDED, NODE_SHIFT

# The columns of a table of features. `OFFSET` is the feature's place in a plane of the reply.
FEATURE, N_BINS, OFFSET = range(3)

TOGETHER = 4  # features; with fewer, equal bins wait for each other and the list is read too often
_USUAL_BINS = 256  # a feature with more is added alone, so that `_STRIDE` can be a constant
_STRIDE = _USUAL_BINS + 8  # not a part of a page, where equal bins would share cache sets
_STRETCH = 1 << 16  # rows whose bins are counted together


def slot_cells(most_bins: int) -> int:
    """A bound on the cells that `add_features` needs for each slot and word."""
    return max(TOGETHER * _STRIDE, most_bins + _STRIDE)


@bare_step
def _fullest(values: Bins, counts: Integers) -> Any:
    for row in range(len(values)):
        counts[values[row]] += 1
    most = 0
    for cell in range(len(counts)):
        most, counts[cell] = max(most, counts[cell]), 0
    return most


@bare_kernel
def find_calm_rows(
    bins: Bins, n_rows: int, n_bins: Integers, counts: Integers, calm_rows: Integers
) -> None:
    """For each feature, how many neighbouring rows surely put at most a chunk in each bin.

    `counts` is working space that holds zeros.
    """
    for feature in range(len(bins)):
        column, own = bins[feature, :n_rows], counts[: n_bins[feature]]
        calm_rows[feature] = CHUNK
        # Counting is slow where one bin is common, and would be in vain.
        if n_rows <= CHUNK or _fullest(column[: _STRETCH >> 6], own) > CHUNK >> 6:
            continue
        total = most = 0
        for first in range(0, n_rows, _STRETCH):
            fullest = _fullest(column[first : first + _STRETCH], own)
            total, most = total + fullest, max(most, fullest)
        calm_rows[feature] = (
            n_rows if total <= CHUNK else max((CHUNK // most - 1) * _STRETCH, CHUNK)
        )


@bare_step
def _n_together(features: Integers) -> Any:
    """How many of the first features to add at once, so that the last pass is not left short."""
    n = 0
    while n < min(len(features), 3 * TOGETHER) and features[n, N_BINS] <= _USUAL_BINS:
        n += 1
    return n // -(-n // TOGETHER) if n else 1


@bare_step
def _add_run(
    bins: Bins,
    first_row: int,
    features: Integers,
    words: Integers,
    blank: tuple[int, ...],
    cells: Integers,
) -> None:
    """Four features of rows that follow each other and share the first slot, as at most roots."""
    n_words = len(blank)
    first, second = bins[features[0, FEATURE], first_row:], bins[features[1, FEATURE], first_row:]
    third, fourth = bins[features[2, FEATURE], first_row:], bins[features[3, FEATURE], first_row:]
    for row in range(len(words) // n_words):
        word = words[unsigned(n_words * row)], words[unsigned(n_words * (row + 1) - 1)]
        add_words(cells, n_words * first[row], word, blank)
        add_words(cells, n_words * (_STRIDE + second[row]), word, blank)
        add_words(cells, n_words * (2 * _STRIDE + third[row]), word, blank)
        add_words(cells, n_words * (3 * _STRIDE + fourth[row]), word, blank)


@bare_step
def _add_rows(
    bins: Bins,
    start: int,
    features: Integers,
    entries: Array,
    words: Integers,
    blank: tuple[int, ...],
    width: int,
    cells: Integers,
) -> None:
    n, n_words = len(features), len(blank)
    first, second = bins[features[0, FEATURE], start:], bins[features[1 % n, FEATURE], start:]
    third, fourth = bins[features[2 % n, FEATURE], start:], bins[features[3 % n, FEATURE], start:]
    for index in range(len(entries)):
        row = unsigned(entries[index] & ROW_MASK)
        table = (entries[index] >> ROW_BITS) * width
        word = words[unsigned(n_words * index)], words[unsigned(n_words * (index + 1) - 1)]
        add_words(cells, n_words * (table + first[row]), word, blank)
        if n > 1:
            add_words(cells, n_words * (table + _STRIDE + second[row]), word, blank)
        if n > 2:
            add_words(cells, n_words * (table + 2 * _STRIDE + third[row]), word, blank)
        if n > 3:
            add_words(cells, n_words * (table + 3 * _STRIDE + fourth[row]), word, blank)


@bare_step
def empty_table(
    table: Integers,
    feature: Integers,
    chunk: Integers,
    blank: tuple[int, ...],
    formats: Integers,
    overwrites: bool,
    reply: Integers,
) -> None:
    """Move a slot's sums for one feature to the reply."""
    n_words, n_bins = len(blank), feature[N_BINS]
    fields = formats[1 - chunk[IS_PACKED]]
    for plane in range(n_words if chunk[IS_PACKED] else len(fields)):
        source, target = (
            table[fields[plane, WORD] :],
            reply[chunk[PLANE] + plane, feature[OFFSET] :],
        )
        shift, mask = fields[plane, SHIFT], fields[plane, MASK]
        for cell in range(n_bins, 2 * n_bins, 8):  # the next feature's
            prefetch(target, cell)
        if overwrites:
            for cell in range(n_bins):
                target[cell] = source[unsigned(n_words * cell)] >> shift & mask
        else:
            for cell in range(n_bins):
                target[cell] += source[unsigned(n_words * cell)] >> shift & mask
    for cell in range(n_words * n_bins):
        table[cell] = 0


@bare_kernel
def add_features(
    bins: Bins,
    calm_rows: Integers,
    start: int,
    stop: int,
    features: Integers,
    entries: Array,
    words: Integers,
    chunks: Integers,
    blank: tuple[int, ...],
    formats: Integers,
    is_new: bool,
    cells: Integers,
    reply: Integers,
) -> None:
    """Add a list of rows from `start` to `stop` to `reply[planes, bins]`.

    `cells` is working space that holds zeros before and after.
    """
    n_words, n_added, has_many_slots = len(blank), 0, False
    for index in range(len(chunks)):
        has_many_slots |= chunks[index, SLOT] > 0
    while n_added < len(features):
        own = features[n_added : n_added + _n_together(features[n_added:])]
        width = -(-own[0, N_BINS] // _STRIDE) * _STRIDE * len(own)
        first, n_added = 0, n_added + len(own)
        is_calm, may_run = True, len(own) == TOGETHER and not has_many_slots
        for member in range(len(own)):
            is_calm &= stop - start <= calm_rows[own[member, FEATURE]]
        for index in range(len(chunks)):
            chunk = chunks[index]
            if is_calm and not chunk[IS_LAST]:
                continue
            listed = entries[first : chunk[END]]
            own_words = words[n_words * first : n_words * chunk[END]]
            if may_run and len(listed) and listed[-1] - listed[0] == len(listed) - 1:
                _add_run(bins, start + listed[0], own, own_words, blank, cells)
            else:
                _add_rows(bins, start, own, listed, own_words, blank, width, cells)
            first, overwrites = chunk[END], is_new and (is_calm or chunk[IS_FIRST] == 1)
            for member in range(len(own)):
                table = cells[n_words * (chunk[SLOT] * width + member * _STRIDE) :]
                empty_table(table, own[member], chunk, blank, formats, overwrites, reply)


@bare_kernel
def sum_excluded(
    states: Array, channels: Array, words: Array, fields: Integers, sums: Integers
) -> None:
    """Add the rows that a tree did not learn from to `sums[node, channel]`."""
    for row in range(len(states)):
        if states[row] & EXCLUDED:
            cell = sums[states[row] >> NODE_SHIFT, channels[row] if sums.shape[1] > 1 else 0]
            for kind in range(len(fields)):
                word = word_at(words, (fields[COUNT, WORD] + 1) * row + fields[kind, WORD])
                cell[kind] += word >> fields[kind, SHIFT] & fields[kind, MASK]
