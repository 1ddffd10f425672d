"""From a round's histograms to the best split of each node and of its sibling.

Numeric columns become running sums, which are subtracted just as plain ones are.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Integers, Words, aligned_zeros
from dboost.kernels.gains import NEWTON, may_improve
from dboost.kernels.intrinsics import ACCUMULATED, accumulate
from dboost.kernels.jit import bare_kernel, bare_step
from dboost.kernels.listing import BUILT, IS_PACKED, PLANE, SIBLING
from dboost.kernels.packing import CHUNK, COUNT, GRADIENT, HESSIAN, MASK, SHIFT, WORD
from dboost.kernels.splits import search_column

# The features open to a tree, and one more entry that holds where the last one ends.
COLUMN = np.dtype(
    [("feature", np.int64), ("start", np.int64), ("categorical", np.int64), ("monotone", np.int64)]
)

_OWN, _OTHER = 0, 1  # slots for the columns of histograms that are not kept


def new_workspace(n_channels: int, n_kinds: int, most_bins: int) -> tuple[Array, ...]:
    """One thread's space for `search_nodes`.

    Two unpacked columns, lists of bins, scores, and two slots that are laid out as the kept ones.
    """
    n = -(-most_bins // ACCUMULATED) * ACCUMULATED
    shapes = (2, n_channels, n_kinds, n), (3, n), (2, n), (n_channels * n_kinds, 2, n)
    return tuple(map(aligned_zeros, shapes, (np.int64, np.int64, np.float64, np.int64)))


@bare_step
def _take(source: Integers, is_running: bool, target: Integers) -> None:
    n_whole, total = len(source) // ACCUMULATED * ACCUMULATED * is_running, 0
    for cell in range(0, n_whole, ACCUMULATED):
        total = accumulate(source, target, cell, total)
    source, target = source[n_whole:], target[n_whole:]
    for cell in range(len(source)):
        total = source[cell] + (total if is_running else 0)
        target[cell] = total


@bare_step
def _subtract(
    parent: Integers, child: Integers, field: Integers, is_in_place: bool, target: Integers
) -> None:
    shift, mask = field[SHIFT], field[MASK]
    if is_in_place:  # a loop that cannot rule out an overlap does not vectorise
        for cell in range(len(parent)):
            parent[cell] -= child[cell] >> shift & mask
    else:
        for cell in range(len(parent)):
            target[cell] = parent[cell] - (child[cell] >> shift & mask)


@bare_step
def _extract(source: Integers, field: Integers, target: Integers) -> None:
    shift, mask = field[SHIFT], field[MASK]
    for cell in range(len(source)):
        target[cell] = source[cell] >> shift & mask


@bare_step
def _fullest(counts: Integers, is_running: bool) -> Any:
    most, later = counts[0], counts[1:]
    for cell in range(len(later)):
        most = max(most, later[cell] - (counts[cell] if is_running else 0))
    return most


@bare_step
def _unpack(slots: Integers, slot: int, start: int, n_bins: int, fields: Any, sums: Any) -> None:
    for channel in range(len(sums)):
        for kind in range(len(fields)):
            source = slots[channel * len(fields) + fields[kind, WORD], slot, start : start + n_bins]
            _extract(source, fields[kind], sums[channel, kind])


@bare_kernel
def search_nodes(
    jobs: Integers,
    built: Integers,
    formats: Integers,
    kept: Integers,
    columns: Array,
    allowed: Array,
    all_rules: Array,
    nodes: Array,
    sums: Integers,
    left_sums: Integers,
    sides: Words,
    space: Any,
    share: int,
    n_shares: int,
) -> None:
    """Search some columns of the nodes of `jobs`, whose histograms are `built`, and their siblings.

    A sibling's histogram comes from the parent's, in place in `kept[planes, slots, bins]`, and is
    packed if that was. `allowed` is [jobs, 2, columns], or empty for all. Work goes a column at a
    time, so that each is still in the cache when it is searched.
    """
    rules, spare, unpacked = all_rules[0], space[3], space[0][1]
    n_channels, n_kinds, n_words = sums.shape[1], sums.shape[2], formats[1, COUNT, WORD] + 1
    for place in range(share, len(jobs), n_shares):
        job = jobs[place]
        members = job[BUILT : SIBLING + (job[SIBLING] >= 0)]
        own, sibling = nodes[members[0]], nodes[members[-1]]
        n_planes = n_words if job[IS_PACKED] else n_kinds
        keeps_sibling = sibling.depth + 1 < rules.max_depth
        for position in range(len(columns) - 1):
            column, start = columns[position], columns[position].start
            n_bins, offset = columns[position + 1].start - start, start - columns[0].start
            slots, slot, first = (kept, own.slot, start) if own.slot >= 0 else (spare, _OWN, 0)
            for channel in range(n_channels):
                for plane in range(n_words if own.is_packed else n_kinds):
                    field = formats[job[IS_PACKED] - own.is_packed, plane]
                    row = job[PLANE] + channel * n_planes + field[WORD]
                    source = built[row, offset : offset + n_bins]
                    target = slots[channel * n_kinds + plane, slot, first : first + n_bins]
                    if job[IS_PACKED] > own.is_packed:  # its running sums would overflow a word
                        _extract(source, field, target)
                        source = target
                    _take(source, not column.categorical, target)
            for member in range(len(members)):
                index = members[member]
                node = nodes[index]
                if member:
                    fields = formats[own.is_packed - node.is_packed]
                    for channel in range(0, n_channels * n_kinds, n_kinds):
                        for plane in range(n_words if node.is_packed else n_kinds):
                            _subtract(
                                kept[channel + plane, node.slot, start : start + n_bins],
                                slots[channel + fields[plane, WORD], slot, first:],
                                fields[plane], keeps_sibling, spare[channel + plane, _OTHER],
                            )  # fmt: skip
                    slots, slot, first = (
                        (kept, node.slot, start) if keeps_sibling else (spare, _OTHER, 0)
                    )
                for channel in range(n_channels * (1 - node.bins_fit)):
                    counts = slots[(channel + 1) * n_kinds - 1, slot, first : first + n_bins]
                    node.has_full_bin |= _fullest(counts, not column.categorical) > CHUNK
                if not node.open or (len(allowed) and not allowed[place, member, position]):
                    continue
                fields = formats[node.is_packed]
                if rules.criterion == NEWTON and not column.categorical:
                    gradients = slots[fields[GRADIENT, WORD], slot, first : first + n_bins]
                    hessians = slots[fields[HESSIAN, WORD], slot, first:]
                    counts = slots[fields[COUNT, WORD], slot, first:]
                    total = sums[index, 0, GRADIENT]
                    if not may_improve(gradients, hessians, counts, fields, total, node, rules):
                        continue
                _unpack(slots, slot, first, n_bins, fields, unpacked)
                search_column(
                    unpacked, n_bins, column, sums[index], node, rules, space, left_sums[index],
                    sides[index],
                )  # fmt: skip
