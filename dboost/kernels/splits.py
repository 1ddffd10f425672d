"""The best split of a node, from its histogram.

Ties go to the lowest feature, then the lowest threshold. Scores within `_TIE` of each other count
as equal, so that rounding neither breaks a tie nor splits a node that has nothing to gain.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
from dboost.kernels.histograms import COUNT, GRADIENT, HESSIAN
from dboost.kernels.jit import bare_kernel, bare_step, unsigned

NEWTON, LEAST_ERROR, GINI = 0, 1, 2
_TIE = 2.0**-48

# What a whole tree is grown under, as one record.
RULES = np.dtype(
    [
        ("criterion", np.int64),
        ("max_depth", np.int64),
        ("min_samples_leaf", np.int64),
        ("min_samples_split", np.int64),
        ("min_child_weight", np.float64),
        ("min_split_gain", np.float64),
        ("reg_lambda", np.float64),
        ("reg_alpha", np.float64),
        ("gradient_unit", np.float64),
        ("hessian_unit", np.float64),
        ("min_category_rows", np.int64),  # a category with fewer in a node goes with the missing
        ("category_smoothing", np.float64),  # rows at the node's mean that each category is lent
        ("category_cost", np.float64),  # gain that a category must earn beyond the first two
    ]
)
# The features open to a tree, and one more entry that holds where the last one ends.
COLUMN = np.dtype(
    [("feature", np.int64), ("start", np.int64), ("categorical", np.int64), ("monotone", np.int64)]
)


def new_workspace(n_channels: int, most_bins: int) -> tuple[Integers, Floats]:
    """One thread's space for `search_nodes`."""
    return np.empty((3, most_bins), np.int64), np.empty((2 * n_channels + 1, most_bins))


@bare_step
def _shrunk(gradient: float, rules: Any) -> Any:
    return max(abs(gradient) - rules.reg_alpha, 0.0)


@bare_step
def leaf_value(gradient: float, hessian: float, rules: Any, lower: float, upper: float) -> Any:
    """The Newton step, regularised and held within bounds."""
    curvature = hessian + rules.reg_lambda
    size = _shrunk(gradient, rules) / curvature if curvature > 0 else 0.0
    return min(max(-size if gradient > 0 else size, lower), upper)


@bare_step
def _score_at(value: float, gradient: float, hessian: float, rules: Any) -> Any:
    """Twice the fall in the regularised loss that a leaf of this value brings."""
    penalty = (hessian + rules.reg_lambda) * value * value + 2 * rules.reg_alpha * abs(value)
    return -2 * gradient * value - penalty


@bare_step
def _node_score(sums: Integers, node: Any, rules: Any) -> Any:
    if rules.criterion == NEWTON:
        gradient = sums[0, GRADIENT] * rules.gradient_unit
        return _score_at(node.value, gradient, sums[0, HESSIAN] * rules.hessian_unit, rules)
    total, largest, squares = 0.0, 0.0, 0.0
    for channel in range(len(sums)):
        weight = sums[channel, GRADIENT] * rules.gradient_unit
        total, largest, squares = total + weight, max(largest, weight), squares + weight * weight
    return squares / total if rules.criterion == GINI else largest


@bare_step
def _newton_scores(
    gradients: Floats, hessians: Floats, head: Any, total: Any, rules: Any, scores: Floats
) -> None:
    """Score cuts whose left side holds `head` and the running sums."""
    reg_lambda, reg_alpha, least = rules.reg_lambda, rules.reg_alpha, rules.min_child_weight
    for cut in range(len(scores)):
        gradient, hessian = gradients[cut] + head[0], hessians[cut] + head[1]
        other = total[1] - hessian
        left = max(abs(gradient) - reg_alpha, 0.0)
        right = max(abs(total[0] - gradient) - reg_alpha, 0.0)
        below, above = hessian + reg_lambda, other + reg_lambda
        score = (left * left * above + right * right * below) / (below * above)
        scores[cut] = score if (min(hessian, other) >= least) & (below * above > 0) else 0.0


@bare_step
def _bound_scores(
    gradients: Floats,
    hessians: Floats,
    head: Any,
    total: Any,
    rules: Any,
    scores: Floats,
    node: Any,
    direction: int,
) -> None:
    """Score again with leaves held to the node's bounds, and strike cuts that go the wrong way."""
    lower, upper = node.lower, node.upper
    for cut in range(len(scores)):
        gradient, hessian = gradients[cut] + head[0], hessians[cut] + head[1]
        left = leaf_value(gradient, hessian, rules, lower, upper)
        right = leaf_value(total[0] - gradient, total[1] - hessian, rules, lower, upper)
        score = _score_at(left, gradient, hessian, rules)
        score += _score_at(right, total[0] - gradient, total[1] - hessian, rules)
        scores[cut] = score if (scores[cut] > 0) & (direction * (right - left) >= 0) else -np.inf


@bare_step
def _vote_scores(
    running: Floats, first: int, with_rest: bool, sums: Integers, rules: Any, scores: Floats
) -> None:
    """Score cuts by the class weights on each side. The rest's are in the last column."""
    for cut in range(len(scores)):
        score = 0.0
        for side in range(2):
            total, largest, squares = 0.0, 0.0, 0.0
            for channel in range(len(sums)):
                weight = running[2 * channel, first + cut] + with_rest * running[2 * channel, -1]
                if side:
                    weight = sums[channel, GRADIENT] * rules.gradient_unit - weight
                total, largest = total + weight, max(largest, weight)
                squares += weight * weight
            if total <= 0 or total < rules.min_child_weight:
                score = -np.inf
            score += squares / total if rules.criterion == GINI and total > 0 else largest
        scores[cut] = score


@bare_step
def _sort(keys: Integers, spare: Integers) -> None:
    """A merge sort without branches on the keys, which are as good as random."""
    n, width, source, target = len(keys), 1, keys, spare
    in_spare = False
    while width < n:
        for start in range(0, n, 2 * width):
            a, middle, end = start, min(start + width, n), min(start + 2 * width, n)
            b = middle
            for place in range(start, end):
                first = source[unsigned(a)] if a < middle else 0x7FFFFFFFFFFFFFFF
                second = source[unsigned(b)] if b < end else 0x7FFFFFFFFFFFFFFF
                target[unsigned(place)] = min(first, second)
                a, b = a + (first <= second), b + (first > second)
        source, target, width, in_spare = target, source, 2 * width, not in_spare
    for place in range(n * in_spare):
        keys[place] = spare[place]


@bare_step
def _order_categories(
    histogram: Integers, start: int, sums: Integers, node: Any, rules: Any, order: Any, spare: Any
) -> None:
    """Sort categories by their mean gradient, or by their share of the node's leading class."""
    lead = 0 if rules.criterion == NEWTON else int(node.value)
    mean = sums[lead, GRADIENT] / max(node.hessian, 1)
    lent = rules.category_smoothing * node.hessian / node.count
    for index in range(len(order)):
        cell = start + order[index]
        hessian = 0
        for channel in range(len(sums)):
            hessian += histogram[channel, HESSIAN, cell]
        excess = (histogram[lead, GRADIENT, cell] - mean * hessian) / max(hessian + lent, 1.0)
        bits = np.float64(excess).view(np.int64)
        ordered = bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)
        order[index] = (ordered >> 16 << 16) | order[index]
    _sort(order, spare)
    for index in range(len(order)):
        order[index] &= 0xFFFF


@bare_step
def _record_split(
    histogram: Integers,
    column: Any,
    n_bins: int,
    order: Integers,
    n_left: int,
    rest_left: bool,
    sums: Integers,
    node: Any,
    left_sums: Integers,
    sides: Words,
) -> None:
    """Note the sums and bits of a split after `n_left` bins of `order`."""
    # The rest always goes right of a categorical split, so that its left side is a plain set.
    chosen = order[n_left:] if rest_left else order[:n_left]
    for channel in range(len(sums)):
        for kind in range(3):
            cells, total = histogram[channel, kind, column.start :], 0
            for index in range(len(chosen)):
                total += cells[unsigned(chosen[index])]
            left_sums[channel, kind] = total
            if rest_left and not column.categorical:
                left_sums[channel, kind] = sums[channel, kind] - total
    node.feature, node.monotone = column.feature, column.monotone
    node.missing_left = rest_left and not column.categorical
    node.threshold_bin = n_bins - 1 if n_left == len(order) and not rest_left else order[n_left - 1]
    for word in range((n_bins + 63) // 64):
        n_low = 0 if column.categorical else min(max(node.threshold_bin + 1 - 64 * word, 0), 64)
        sides[word] = -1 << n_low if n_low < 64 else 0
    sides[0] = sides[0] >> unsigned(1) << unsigned(1) | unsigned(not node.missing_left)
    for index in range(len(chosen) * column.categorical):
        sides[chosen[index] >> 6] ^= unsigned(1) << unsigned(chosen[index] & 63)


@bare_step
def _search_column(
    histogram: Integers,
    column: Any,
    n_bins: int,
    sums: Integers,
    node: Any,
    rules: Any,
    integers: Integers,
    floats: Floats,
    left_sums: Integers,
    sides: Words,
) -> None:
    """Keep this column's best split if it beats the node's best so far.

    Bins with rows are lined up and cut in two. The rest, which are the missing values and any
    rare categories, are tried on both sides.
    """
    order, counts, start, n_channels = integers[0], integers[1], column.start, len(sums)
    bin_counts = histogram[0, COUNT, start : start + n_bins]
    if n_channels > 1:
        for cell in range(n_bins):
            integers[2, cell] = 0
            for channel in range(n_channels):
                integers[2, cell] += histogram[channel, COUNT, start + cell]
        bin_counts = integers[2]
    fewest = rules.min_category_rows if column.categorical else 1
    n = 0
    for cell in range(1, n_bins):
        order[unsigned(n)] = cell
        n += bin_counts[unsigned(cell)] >= fewest
    if n == 0:
        return
    cost = 0.0
    if column.categorical:
        _order_categories(histogram, start, sums, node, rules, order[:n], counts)
        cost = rules.category_cost * max(n - 2, 0)

    gradient_unit, hessian_unit = rules.gradient_unit, rules.hessian_unit
    for channel in range(n_channels):
        gradients, hessians = histogram[channel, 0, start:], histogram[channel, 1, start:]
        running_gradients, running_hessians = floats[2 * channel], floats[2 * channel + 1]
        gradient, hessian, count = 0, 0, 0
        for index in range(n):
            cell = unsigned(order[index])
            gradient, hessian = gradient + gradients[cell], hessian + hessians[cell]
            count += bin_counts[cell]
            running_gradients[index] = gradient * gradient_unit
            running_hessians[index] = hessian * hessian_unit
            counts[index] = count
        running_gradients[-1] = (sums[channel, GRADIENT] - gradient) * gradient_unit
        running_hessians[-1] = (sums[channel, HESSIAN] - hessian) * hessian_unit

    n_rest = node.count - counts[n - 1]
    total = sums[0, GRADIENT] * gradient_unit, node.hessian * hessian_unit
    for rest_left in range(1 + (n_rest > 0)):
        first, last = 0, n
        while first < n and counts[first] + rest_left * n_rest < rules.min_samples_leaf:
            first += 1
        most = node.count - rest_left * n_rest - rules.min_samples_leaf
        while last > 0 and counts[last - 1] > most:
            last -= 1
        scores = floats[-1, : max(last - first, 0)]
        if rules.criterion == NEWTON:
            head = rest_left * floats[0, -1], rest_left * floats[1, -1]
            gradients_on, hessians_on = floats[0, first:], floats[1, first:]
            _newton_scores(gradients_on, hessians_on, head, total, rules, scores)
            if column.monotone or node.lower > -np.inf or node.upper < np.inf:
                _bound_scores(
                    gradients_on, hessians_on, head, total, rules, scores, node, column.monotone
                )
        else:
            _vote_scores(floats, first, rest_left == 1, sums, rules, scores)

        needed = node.score + abs(node.score) * _TIE + cost
        n_better = 0
        for cut in range(len(scores)):
            n_better += scores[cut] > needed
        if n_better == 0:
            continue
        best = 0
        for cut in range(len(scores)):
            if scores[cut] > needed:
                best, needed = cut, scores[cut] + abs(scores[cut]) * _TIE
        node.score = scores[best] - cost
        best += first
        goes_left = rest_left == 1
        if n_rest == 0:
            # Nothing was seen to learn from, so missing values will follow the greater weight.
            weight = 0.0
            for channel in range(n_channels):
                weight += floats[2 * channel + 1, best]
            goes_left = 2 * weight > total[1]
        _record_split(
            histogram, column, n_bins, order[:n], best + 1, goes_left, sums, node, left_sums, sides
        )


@bare_kernel
def search_nodes(
    jobs: Integers,
    share: int,
    n_shares: int,
    built: Integers,
    kept: Integers,
    columns: Array,
    allowed: Array,
    all_rules: Array,
    nodes: Array,
    sums: Integers,
    left_sums: Integers,
    sides: Words,
    integers: Integers,
    floats: Floats,
) -> None:
    """Find the best splits of nodes whose histograms were built, and of their siblings.

    `jobs[i]` is (node, sibling or -1) and `built[i]` is the node's histogram. The sibling's comes
    from the parent's, in place in `kept`. `allowed` is [jobs, 2, columns], or empty for all.
    """
    rules = all_rules[0]
    for job in range(share, len(jobs), n_shares):
        for member in range(1 + (jobs[job, 1] >= 0)):
            index = jobs[job, member]
            node = nodes[index]
            if not node.open:
                continue
            own_score = _node_score(sums[index], node, rules)
            node.score = own_score + rules.min_split_gain
            histogram = kept[node.slot] if member else built[job]
            for place in range(len(columns) - 1):
                start, stop = columns[place].start, columns[place + 1].start
                # A column at a time, so that it is still in the cache when it is searched.
                for channel in range(sums.shape[1] * (node.slot >= 0)):
                    for kind in range(3):
                        source = built[job, channel, kind, start:stop]
                        target = kept[node.slot, channel, kind, start:stop]
                        for cell in range(len(source)):
                            target[cell] = target[cell] - source[cell] if member else source[cell]
                if len(allowed) == 0 or allowed[job, member, place]:
                    _search_column(
                        histogram, columns[place], stop - start, sums[index], node, rules,
                        integers, floats, left_sums[index], sides[index],
                    )  # fmt: skip
            node.gain = node.score - own_score if node.feature >= 0 else 0.0
