"""From a round's histograms to the best split of each node and of its sibling.

Numeric columns become running sums, which are subtracted just as plain ones are.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Integers, Words
from dboost.kernels.gains import node_score
from dboost.kernels.histograms import BUILT, IS_PACKED, PLANE, SIBLING
from dboost.kernels.jit import bare_kernel, bare_step
from dboost.kernels.packing import COUNT, MASK, SHIFT, WORD
from dboost.kernels.splits import search_column

# The features open to a tree, and one more entry that holds where the last one ends.
COLUMN = np.dtype(
    [("feature", np.int64), ("start", np.int64), ("categorical", np.int64), ("monotone", np.int64)]
)


_OWN, _OTHER, _UNPACKED = 1, 2, 3  # spare columns; `search_column` has the first


def new_workspace(n_channels: int, n_kinds: int, most_bins: int) -> tuple[Array, ...]:
    """One thread's space for `search_nodes`: spare columns, lists of bins, and scores."""
    columns = np.empty((4, n_channels, n_kinds, most_bins), np.int64)
    return columns, np.empty((3, most_bins), np.int64), np.empty((2, most_bins))


@bare_step
def _take(source: Integers, is_running: bool, target: Integers) -> None:
    if is_running:
        total = 0
        for cell in range(len(source)):
            total += source[cell]
            target[cell] = total
    else:
        for cell in range(len(source)):
            target[cell] = source[cell]


@bare_step
def _subtract(parent: Integers, child: Integers, is_in_place: bool, target: Integers) -> None:
    if is_in_place:  # a loop that cannot rule out an overlap does not vectorise
        for cell in range(len(parent)):
            parent[cell] -= child[cell]
    else:
        for cell in range(len(parent)):
            target[cell] = parent[cell] - child[cell]


@bare_step
def _unpack(words: Integers, start: int, n_bins: int, fields: Integers, sums: Integers) -> None:
    for channel in range(len(sums)):
        for kind in range(len(fields)):
            source, target = words[channel, fields[kind, WORD], start:], sums[channel, kind]
            shift, mask = fields[kind, SHIFT], fields[kind, MASK]
            for cell in range(n_bins):
                target[cell] = source[cell] >> shift & mask


@bare_kernel
def search_nodes(
    jobs: Integers,
    share: int,
    n_shares: int,
    built: Integers,
    fields: Integers,
    kept: Integers,
    columns: Array,
    allowed: Array,
    all_rules: Array,
    nodes: Array,
    sums: Integers,
    left_sums: Integers,
    sides: Words,
    space: Any,
) -> None:
    """Search the nodes of `jobs`, whose histograms are in `built`, and their siblings.

    A sibling's histogram comes from the parent's, in place in `kept`, and is packed if that was.
    `allowed` is [jobs, 2, columns], or empty for all. Work goes a column at a time, so that each
    is still in the cache when it is searched.
    """
    rules, spare, n_channels = all_rules[0], space[0], sums.shape[1]
    for place in range(share, len(jobs), n_shares):
        job = jobs[place]
        members = job[BUILT : SIBLING + (job[SIBLING] >= 0)]
        for index in members:
            node = nodes[index]
            node.number, node.own_score = index, node_score(sums[index], node, rules)
            node.score = node.own_score + rules.min_split_gain
        slot, sibling = nodes[members[0]].slot, nodes[members[-1]]
        n_planes = fields[COUNT, WORD] + 1 if job[IS_PACKED] else len(fields)
        keeps_sibling = sibling.depth + 1 < rules.max_depth
        for position in range(len(columns) - 1):
            column, start = columns[position], columns[position].start
            stop = columns[position + 1].start
            own, first = (kept[slot], start) if slot >= 0 else (spare[_OWN], 0)
            for channel in range(n_channels):
                for plane in range(n_planes):
                    source = built[job[PLANE] + channel * n_planes + plane, start:stop]
                    _take(source, not column.categorical, own[channel, plane, first:])
            histogram, origin = own, first
            for member in range(len(members)):
                index = members[member]
                if member:
                    child, at = (own, first) if sibling.is_packed else (histogram, origin)
                    for channel in range(n_channels):
                        for plane in range(n_planes if sibling.is_packed else len(fields)):
                            _subtract(
                                kept[sibling.slot, channel, plane, start:stop],
                                child[channel, plane, at:], keeps_sibling,
                                spare[_OTHER, channel, plane],
                            )  # fmt: skip
                    histogram = kept[sibling.slot] if keeps_sibling else spare[_OTHER]
                    origin = start if keeps_sibling else 0
                if nodes[index].is_packed:
                    _unpack(histogram, origin, stop - start, fields, spare[_UNPACKED])
                    histogram, origin = spare[_UNPACKED], 0
                if nodes[index].open and (len(allowed) == 0 or allowed[place, member, position]):
                    search_column(
                        histogram, origin, stop - start, column, sums[index], nodes[index], rules,
                        space, left_sums[index], sides[index],
                    )  # fmt: skip
