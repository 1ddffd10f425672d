"""Bookkeeping of a growing forest, compiled because on small data it would outweigh the sums."""

import heapq
from typing import Any

import numpy as np

from dboost.arrays import Array, Flags, Floats, Integers
from dboost.kernels.gains import NEWTON, leaf_value, node_score
from dboost.kernels.jit import bare_kernel, bare_step, kernel
from dboost.kernels.listing import BUILT, IS_PACKED, PLANE, SIBLING, TREE
from dboost.kernels.packing import CHUNK, COUNT, GRADIENT, HESSIAN

NODE = np.dtype(
    [
        ("tree", np.int64),
        ("parent", np.int64),
        ("depth", np.int64),
        ("round", np.int64),  # of splits that made it; best first, it can exceed the depth
        ("count", np.int64),
        ("hessian", np.int64),
        ("value", np.float64),  # of a voting tree, the class
        ("lower", np.float64),  # monotone constraints hold the values below within these bounds
        ("upper", np.float64),
        ("open", np.int64),  # whether the size limits let it be split
        ("slot", np.int64),  # where its histogram is kept, or -1
        ("is_packed", np.int64),  # whether that histogram holds words: all its rows fit one
        ("bins_fit", np.int64),  # whether the rows of each bin are known to fit a word
        ("has_full_bin", np.int64),  # whether the search, not knowing that, saw one that does not
        ("is_idle", np.int64),  # whether no histogram is built from its rows
        ("number", np.int64),  # its place in the forest, which seeds its split noise
        ("own_score", np.float64),  # as a leaf
        ("score", np.float64),  # these describe its best split; feature is -1 if it has none
        ("gain", np.float64),
        ("feature", np.int64),
        ("monotone", np.int64),
        ("threshold_bin", np.int64),  # 0 at a categorical split
        ("missing_left", np.int64),
        ("left", np.int64),  # 0 until the split is made
    ]
)


@bare_step
def _describe(nodes: Array, index: int, all_sums: Integers, rules: Any) -> None:
    """Fill in what follows from a new node's sums, depth and bounds."""
    node, sums = nodes[index], all_sums[index]
    node.number, node.count, node.hessian, leading = index, 0, 0, 0
    for channel in range(len(sums)):
        node.count += sums[channel, COUNT]
        node.hessian += sums[channel, HESSIAN]
        if sums[channel, GRADIENT] > sums[leading, GRADIENT]:
            leading = channel
    node.value = leading
    if rules.criterion == NEWTON:
        gradient = sums[0, GRADIENT] * rules.gradient_unit
        hessian = node.hessian * rules.hessian_unit
        node.value = leaf_value(gradient, hessian, rules, node.lower, node.upper)
    node.own_score = node_score(sums, node, rules)
    node.score = node.own_score + rules.min_split_gain
    enough = max(rules.min_samples_split, 2 * rules.min_samples_leaf)
    node.open = node.depth < rules.max_depth and node.count >= enough
    node.is_packed = node.depth > 0 and node.count <= CHUNK
    node.bins_fit = node.is_packed or (node.depth > 0 and not nodes[node.parent].has_full_bin)
    node.has_full_bin = False
    node.slot, node.feature, node.left, node.gain = -1, -1, 0, 0.0


@bare_step
def _needs_slot(node: Any, rules: Any) -> Any:
    """Whether its children may need its histogram."""
    return node.open and node.depth + 1 < rules.max_depth


@bare_kernel
def describe_roots(
    jobs: Integers,
    built: Integers,
    n_bins: int,
    n_slots: int,
    rules: Array,
    nodes: Array,
    sums: Integers,
) -> None:
    """Take the roots' sums from the first `n_bins` cells of their histograms: one feature's."""
    for job in range(len(jobs)):
        root = jobs[job, BUILT]
        for channel in range(sums.shape[1]):
            for kind in range(sums.shape[2]):
                sums[root, channel, kind] = 0
                plane = jobs[job, PLANE] + channel * sums.shape[2] + kind
                for cell in range(n_bins):
                    sums[root, channel, kind] += built[plane, cell]
        node = nodes[root]
        node.tree, node.parent, node.depth, node.lower, node.upper = root, -1, 0, -np.inf, np.inf
        _describe(nodes, root, sums, rules[0])
        if root < n_slots and _needs_slot(node, rules[0]):
            node.slot = root


@bare_step
def _list_job(nodes: Array, built: int, sibling: int, job: Integers) -> None:
    job[BUILT], job[SIBLING], nodes[built].is_idle = built, sibling, 0
    job[TREE], job[IS_PACKED] = nodes[built].tree, nodes[built].bins_fit


@bare_step
def _assign_slots(jobs: Integers, n_searched: int, rules: Any, nodes: Array, taken: Flags) -> None:
    """Give free slots to the built nodes.

    Nodes from `n_searched` on are of the new round, and hold on to their slots until it ends.
    """
    for slot in range(len(taken)):
        taken[slot] = False
    for index in range(len(nodes)):
        node = nodes[index]
        if node.slot >= 0 and (index >= n_searched or (node.feature >= 0 and not node.left)):
            taken[node.slot] = True
    slot = 0
    for job in range(len(jobs)):
        node = nodes[jobs[job, BUILT]]
        if _needs_slot(node, rules):
            while slot < len(taken) and taken[slot]:
                slot += 1
            if slot < len(taken):
                node.slot, taken[slot] = slot, True


@bare_kernel
def split_nodes(
    chosen: Integers,
    n_nodes: int,
    rules: Array,
    nodes: Array,
    sums: Integers,
    left_sums: Integers,
    taken: Flags,
    jobs: Integers,
) -> tuple[int, int]:
    """Split the leaves that can be: those `chosen`, or all if that is empty.

    The children are appended, and the histograms to build are listed in `jobs`. Where the parent's
    was kept, that is only the child with fewer rows. Returns the counts of nodes and of jobs.
    """
    end, n_jobs = n_nodes, 0
    for place in range(len(chosen) or n_nodes):
        index = chosen[place] if len(chosen) else place
        parent = nodes[index]
        if parent.feature < 0 or parent.left:
            continue
        left, end = end, end + 2
        parent.left = left
        for channel in range(sums.shape[1]):
            for kind in range(sums.shape[2]):
                sums[left, channel, kind] = left_sums[index, channel, kind]
                sums[left + 1, channel, kind] = (
                    sums[index, channel, kind] - sums[left, channel, kind]
                )
        for child in range(left, left + 2):
            node = nodes[child]
            node.tree, node.parent, node.depth = parent.tree, index, parent.depth + 1
            node.lower, node.upper = parent.lower, parent.upper
            node.round, node.is_idle = nodes[n_nodes - 1].round + 1, 1
            _describe(nodes, child, sums, rules[0])
        if parent.monotone:
            low, high = (left, left + 1) if parent.monotone > 0 else (left + 1, left)
            nodes[low].upper = nodes[high].lower = (nodes[low].value + nodes[high].value) / 2

        small = left + (nodes[left + 1].count < nodes[left].count)
        large = 2 * left + 1 - small
        if parent.slot >= 0 and nodes[large].open:
            nodes[large].slot, nodes[large].is_packed = parent.slot, parent.is_packed
            _list_job(nodes, small, large, jobs[n_jobs])
            n_jobs += 1
            continue
        for child in range(left, left + 2):
            if nodes[child].open:
                _list_job(nodes, child, -1, jobs[n_jobs])
                n_jobs += 1
    _assign_slots(jobs[:n_jobs], n_nodes, rules[0], nodes[:end], taken)
    return end, n_jobs


@bare_kernel
def fill_reply(jobs: Integers, n_planes: tuple[int, int], room: int) -> tuple[int, int]:
    """Give planes to the first jobs, and count both. `n_planes` is (unpacked, packed)."""
    end = 0
    for job in range(len(jobs)):
        if job and end + n_planes[jobs[job, IS_PACKED]] > room:
            return job, end
        jobs[job, PLANE] = end
        end += n_planes[jobs[job, IS_PACKED]]
    return len(jobs), end


@kernel
def choose_best_first(nodes: Array, n_trees: int, n_splits: int) -> Flags:
    """The nodes that best-first growth splits, going by the gains known so far."""
    chosen = np.zeros(len(nodes), np.bool_)
    for root in range(n_trees):
        queue: Any = [(-nodes[root].gain, np.int64(root))]
        for _ in range(n_splits):
            if len(queue) == 0 or nodes[queue[0][1]].feature < 0:
                break
            index = heapq.heappop(queue)[1]
            chosen[index] = True
            for child in range(nodes[index].left, nodes[index].left + 2 * (nodes[index].left > 0)):
                heapq.heappush(queue, (-nodes[child].gain, child))
    return chosen


@kernel
def arrange(nodes: Array, is_split: Flags, n_trees: int) -> tuple[Integers, Integers, Integers]:
    """Lay out the trees that remain when only `is_split` nodes keep their children.

    Returns the remaining nodes tree by tree, each breadth first; where each tree starts; and for
    every node, the place in that order of itself or of the leaf that swallowed it.
    """
    order, places = np.empty(len(nodes), np.int64), np.full(len(nodes), -1)
    starts = np.zeros(n_trees + 1, np.int64)
    end = 0
    for root in range(n_trees):
        place, order[end] = end, root
        end += 1
        while place < end:
            index = order[place]
            places[index] = place
            if is_split[index]:
                order[end], order[end + 1] = nodes[index].left, nodes[index].left + 1
                end += 2
            place += 1
        starts[root + 1] = end
    for index in range(len(nodes)):
        if places[index] < 0:
            places[index] = places[nodes[index].parent]
    return order[:end], starts, places


@bare_kernel
def describe_trees(
    nodes: Array,
    is_split: Flags,
    order: Integers,
    starts: Integers,
    edges: Floats,
    edge_starts: Integers,
    hessian_scale: float,
    whole: Integers,
    real: Floats,
    missing_left: Flags,
) -> int:
    """Fill the arrays of `dboost.model.tree.Tree` in the order of `arrange`, and count the sets.

    `whole` is the features, left children, starts of sets (0 for each) and counts. `real` is the
    thresholds, gains and covers. `edges[edge_starts[feature] + bin]` is the threshold after a bin.
    """
    n_sets = 0
    for tree in range(len(starts) - 1):
        left = 1
        for place in range(starts[tree], starts[tree + 1]):
            node, splits = nodes[order[place]], is_split[order[place]]
            is_numeric = splits and node.threshold_bin > 0
            is_set = splits and not is_numeric
            whole[0, place], whole[1, place] = node.feature if splits else -1, left * splits
            whole[2, place], whole[3, place] = is_set - 1, max(node.count, 1)
            real[0, place] = 0.0
            if is_numeric:
                real[0, place] = edges[edge_starts[node.feature] + node.threshold_bin]
            real[1, place], real[2, place] = node.gain * splits, node.hessian / hessian_scale
            missing_left[place] = is_numeric and node.missing_left
            left, n_sets = left + 2 * splits, n_sets + is_set
    return n_sets
