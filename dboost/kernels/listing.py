"""Listing the rows of a block that a round's histograms sum, with their words.

Each node and channel has a slot: a small table of packed words for every feature. An entry of the
list is a slot and a row of the block. Packed fields have room for `CHUNK` rows, so the list is cut
into chunks, after each of which one slot is emptied into the reply. That is not needed in a calm
block, where no bin has so many rows.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Integers
from dboost.kernels.intrinsics import SIFTED, prefetch, sift
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.packing import CHUNK, word_at
from dboost.kernels.routing import EXCLUDED, IDLE, NODE_SHIFT

# The columns of a table of jobs: the node whose histogram is built, its sibling or -1, its tree,
# and the first of its planes in the reply. It has a plane for each channel and kind of sum. If no
# bin can have more rows than a chunk, it stays packed: a plane for each channel and word.
BUILT, SIBLING, TREE, PLANE, IS_PACKED = range(5)
JOB_SIZE = 5

# The columns of a table of chunks. `PLANE` and `IS_PACKED` are as in a job.
END, SLOT, IS_FIRST, IS_LAST = 0, 1, 2, JOB_SIZE
CHUNK_SIZE = JOB_SIZE + 1

ROW_BITS = 20
MOST_BLOCK_ROWS = (1 << ROW_BITS) - 64  # so that no entry is all ones
MOST_SLOTS = 1 << (32 - ROW_BITS)  # enough for one node of the most classes allowed
ROW_MASK = (1 << ROW_BITS) - 1
TILE = 992  # rows; four fit a chunk
_FEW_SLOTS = 16  # up to these, a vector pass for each counts a tile sooner than one scalar pass


def root_job(tree: int) -> tuple[int, ...]:
    return tree, -1, tree, 0, False


@bare_step
def _mark(
    states: Array, first: int, low: int, high: int, channels: Array, n_channels: int, tile: Array
) -> None:
    """The entry of each row that is in a built node from `low` to `high`, and else all ones."""
    narrow = np.uint32
    base, span = narrow(low << NODE_SHIFT), narrow((high - low) << NODE_SHIFT)
    for row in range(len(states)):
        place = narrow(states[row] - base)
        slot = narrow(place >> NODE_SHIFT)
        if n_channels > 1:
            slot = narrow(slot * n_channels + channels[row])
        is_listed = (place <= span) & (narrow(place & (EXCLUDED | IDLE)) == 0)
        entry = narrow(narrow(slot << ROW_BITS) + narrow(first + row))
        tile[row] = entry if is_listed else narrow(0xFFFFFFFF)
    for row in range(len(states), -(-len(states) // SIFTED) * SIFTED):
        tile[row] = 0xFFFFFFFF


@bare_step
def _take_words(
    stored: Array,
    start: int,
    first: int,
    n_rows: int,
    entries: Array,
    blank: tuple[int, ...],
    words: Integers,
) -> None:
    """Those of the entries of a tile, which has `n_rows` from `first` on."""
    n_words = len(blank)
    tile, block = stored[n_words * first :], stored[n_words * start :]
    if len(entries) == n_rows:
        for index in range(n_words * n_rows):
            words[index] = word_at(tile, index)
        return
    for index in range(len(entries)):
        row = entries[index] & ROW_MASK
        prefetch(block, n_words * (row + 2 * TILE))
        for lane in range(n_words):
            words[unsigned(n_words * index + lane)] = word_at(block, n_words * row + lane)


@bare_step
def _count(entries: Array, slot: int) -> Any:
    narrow = np.uint32
    n, wanted = narrow(0), narrow(slot)
    for index in range(len(entries)):
        n = narrow(n + (narrow(entries[index] >> ROW_BITS) == wanted))
    return np.int64(n)


@bare_step
def _end_chunk(slot: Integers, end: int, is_last: Any, chunk: Integers) -> None:
    for column in range(JOB_SIZE):
        chunk[column] = slot[column]
    chunk[END], chunk[IS_LAST] = end, is_last
    slot[END] = slot[IS_FIRST] = 0


@bare_kernel
def list_rows(
    states: Array,
    stored: Array,
    channels: Array,
    start: int,
    stop: int,
    jobs: Integers,
    n_planes: tuple[int, int],
    n_channels: int,
    is_calm: bool,
    blank: tuple[int, ...],
    space: Any,
) -> tuple[int, int]:
    """List rows `start` to `stop` for the jobs, tree by tree, and count the chunks and the slots.

    `stored` holds the rows' words, of which each has `len(blank)`. `space` is the entries, their
    words, the chunks, and scratch: `TILE` entries, and each slot's open chunk, whose `END` counts
    its rows meanwhile.
    """
    entries, words, chunks, tile, slots = space
    end = n_chunks = n_slots = first_job = 0
    while first_job < len(jobs):
        tree, low, end_job = jobs[first_job, TREE], jobs[first_job, BUILT], first_job
        may_fill = False
        while end_job < len(jobs) and jobs[end_job, TREE] == tree:
            job = jobs[end_job]
            may_fill |= not (is_calm or job[IS_PACKED])
            for channel in range(n_channels):
                slot = (job[BUILT] - low) * n_channels + channel
                slots[slot, END] = -MOST_BLOCK_ROWS * job[IS_PACKED]  # which then never fills
                slots[slot, SLOT], slots[slot, IS_FIRST] = slot, 1
                slots[slot, PLANE] = job[PLANE] + channel * n_planes[job[IS_PACKED]] // n_channels
                slots[slot, IS_PACKED] = job[IS_PACKED]
            end_job += 1
        high = jobs[end_job - 1, BUILT]
        n_slots = max(n_slots, (high - low + 1) * n_channels)

        # The trees of every fold share the gradients of their output.
        own_words = stored[tree % len(stored)]
        for first in range(start, stop, TILE):
            own = states[tree, first : min(first + TILE, stop)]
            _mark(own, first - start, low, high, channels[first:], n_channels, tile)
            listed = end
            for row in range(0, len(own), SIFTED):
                end = sift(tile, row, entries, end)
            _take_words(
                own_words,
                start,
                first,
                len(own),
                entries[listed:end],
                blank,
                words[len(blank) * listed :],
            )
            if may_fill and (end_job - first_job) * n_channels > _FEW_SLOTS:
                for index in range(listed, end):
                    slot = entries[unsigned(index)] >> ROW_BITS
                    slots[slot, END] += 1
                    if slots[slot, END] == CHUNK:
                        _end_chunk(slots[slot], index + 1, np.int64(0), chunks[n_chunks])
                        n_chunks += 1
                continue
            for number in range(first_job, end_job if may_fill else first_job):
                for channel in range(n_channels):
                    slot = (jobs[number, BUILT] - low) * n_channels + channel
                    n_rows = _count(entries[listed:end], slot)
                    if slots[slot, END] + n_rows > CHUNK:
                        _end_chunk(slots[slot], listed, np.int64(0), chunks[n_chunks])
                        n_chunks += 1
                    slots[slot, END] += n_rows

        for number in range(first_job, end_job):
            for channel in range(n_channels):
                slot = (jobs[number, BUILT] - low) * n_channels + channel
                _end_chunk(slots[slot], end, np.int64(1), chunks[n_chunks])
                n_chunks += 1
        first_job = end_job
    return n_chunks, n_slots
