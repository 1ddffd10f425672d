"""The best split of a node, from its histogram.

A column is searched as running sums: entry 0 is the rest (missing values and rare categories),
and entry i adds the first i bins to it. Numeric columns are kept that way for subtraction too.

Ties go to the lowest feature, then the lowest threshold. Scores within `_TIE` of each other count
as equal, so that rounding neither breaks a tie nor splits a node that has nothing to gain.
"""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
from dboost.kernels.hashing import draw, mix
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.packing import COUNT, GRADIENT, HESSIAN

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
        ("noise", np.float64),  # the most that chance adds to the root of a cut's gain
        ("seed", np.uint64),
    ]
)
# The features open to a tree, and one more entry that holds where the last one ends.
COLUMN = np.dtype(
    [("feature", np.int64), ("start", np.int64), ("categorical", np.int64), ("monotone", np.int64)]
)


def new_workspace(n_channels: int, n_kinds: int, most_bins: int) -> tuple[Array, ...]:
    """One thread's space for `search_nodes`: three columns, three lists of bins, and scores."""
    columns = np.empty((3, n_channels, n_kinds, most_bins), np.int64)
    return columns, np.empty((3, most_bins), np.int64), np.empty((2, most_bins))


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
    gradients: Integers, hessians: Integers, less: Any, total: Any, rules: Any, scores: Floats
) -> None:
    """Score cuts whose left side holds the running sums minus `less`."""
    reg_lambda, reg_alpha, least = rules.reg_lambda, rules.reg_alpha, rules.min_child_weight
    gradient_unit, hessian_unit = rules.gradient_unit, rules.hessian_unit
    for cut in range(len(scores)):
        gradient = (gradients[cut] - less[0]) * gradient_unit
        hessian = (hessians[cut] - less[1]) * hessian_unit
        other = total[1] - hessian
        left = max(abs(gradient) - reg_alpha, 0.0)
        right = max(abs(total[0] - gradient) - reg_alpha, 0.0)
        below, above = hessian + reg_lambda, other + reg_lambda
        score = (left * left * above + right * right * below) / (below * above)
        scores[cut] = score if (min(hessian, other) >= least) & (below * above > 0) else 0.0


@bare_step
def _bound_scores(
    gradients: Integers,
    hessians: Integers,
    less: Any,
    total: Any,
    rules: Any,
    scores: Floats,
    node: Any,
    direction: int,
) -> None:
    """Score again with leaves held to the node's bounds, and strike cuts that go the wrong way."""
    lower, upper = node.lower, node.upper
    for cut in range(len(scores)):
        gradient = (gradients[cut] - less[0]) * rules.gradient_unit
        hessian = (hessians[cut] - less[1]) * rules.hessian_unit
        left = leaf_value(gradient, hessian, rules, lower, upper)
        right = leaf_value(total[0] - gradient, total[1] - hessian, rules, lower, upper)
        score = _score_at(left, gradient, hessian, rules)
        score += _score_at(right, total[0] - gradient, total[1] - hessian, rules)
        scores[cut] = score if (scores[cut] > 0) & (direction * (right - left) >= 0) else -np.inf


@bare_step
def _vote_scores(
    running: Integers,
    start: int,
    first: int,
    rest_left: bool,
    sums: Integers,
    rules: Any,
    scores: Floats,
) -> None:
    """Score the cuts from `first` on by the class weights on each side."""
    for cut in range(len(scores)):
        score = 0.0
        for side in range(2):
            total, largest, squares = 0.0, 0.0, 0.0
            for channel in range(len(sums)):
                cells = running[channel, GRADIENT, start:]
                left = cells[unsigned(first + cut)] - (0 if rest_left else cells[0])
                weight = (sums[channel, GRADIENT] - left if side else left) * rules.gradient_unit
                total, largest = total + weight, max(largest, weight)
                squares += weight * weight
            if total <= 0 or total < rules.min_child_weight:
                score = -np.inf
            score += squares / total if rules.criterion == GINI and total > 0 else largest
        scores[cut] = score


@bare_step
def _blur(scores: Floats, floor: float, noise: float, key: Any, blurred: Floats) -> None:
    """Lift some scores above `floor` by chance, so that trees spread over cuts that are alike."""
    for cut in range(len(scores)):
        chance = draw(unsigned(cut), key)
        root = np.sqrt(max(scores[cut] - floor, 0.0)) + noise * (chance * chance) ** 2
        blurred[cut] = floor + root * root if scores[cut] > floor else scores[cut]


@bare_step
def _flip_negative(bits: Any) -> Any:
    """Makes the bits of floats sort as integers do, and undoes that."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@bare_step
def _highest(scores: Floats) -> Any:
    highest = _flip_negative(np.float64(-np.inf).view(np.int64))
    for cut in range(len(scores)):  # an integer maximum vectorises
        highest = max(highest, _flip_negative(np.float64(scores[cut]).view(np.int64)))
    return np.int64(_flip_negative(highest)).view(np.float64)


@bare_step
def _n_below(counts: Integers, bound: int) -> Any:
    n = 0
    for cut in range(len(counts)):
        n += counts[cut] < bound
    return n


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
        ordered = _flip_negative(np.float64(excess).view(np.int64))
        order[index] = (ordered >> 16 << 16) | order[index]
    _sort(order, spare)
    for index in range(len(order)):
        order[index] &= 0xFFFF


@bare_step
def _line_up_categories(
    histogram: Integers, start: int, n_bins: int, sums: Integers, node: Any, rules: Any, space: Any
) -> Any:
    """Put the running sums of the sorted categories in the third column; return their length."""
    running, order, n = space[0][2], space[1][0], 0
    for cell in range(1, n_bins):
        count = 0
        for channel in range(len(sums)):
            count += histogram[channel, COUNT, unsigned(start + cell)]
        order[unsigned(n)] = cell
        n += count >= rules.min_category_rows
    _order_categories(histogram, start, sums, node, rules, order[:n], space[1][1])
    for channel in range(len(sums)):
        for kind in range(sums.shape[1]):
            cells, total = histogram[channel, kind, start:], sums[channel, kind]
            for index in range(n, 0, -1):
                running[channel, kind, unsigned(index)] = total
                total -= cells[unsigned(order[unsigned(index - 1)])]
            running[channel, kind, 0] = total
    return n + 1


@bare_step
def _best_cut(
    running: Integers,
    start: int,
    n: int,
    column: Any,
    sums: Integers,
    node: Any,
    rules: Any,
    space: Any,
) -> Any:
    """(last entry on the left, whether the rest goes left), or entry 0 if the node has better.

    The rest is tried on both sides.
    """
    counts = running[0, COUNT, start : start + n]
    if len(sums) > 1:
        counts = space[1][2, :n]
        for cut in range(n):
            counts[cut] = 0
            for channel in range(len(sums)):
                counts[cut] += running[channel, COUNT, start + cut]
    gradients, hessians = running[0, GRADIENT, start:], running[0, HESSIAN, start:]
    total = sums[0, GRADIENT] * rules.gradient_unit, node.hessian * rules.hessian_unit
    cost = rules.category_cost * max(n - 3, 0) * column.categorical
    n_rest, best, goes_left = counts[0], 0, False
    for side in range(1 + (n_rest > 0)):
        n_less = 0 if side else n_rest
        first = _n_below(counts, max(rules.min_samples_leaf + n_less, n_rest + 1))
        last = _n_below(counts, node.count - rules.min_samples_leaf + n_less + 1)
        scores = space[2][0, : max(last - first, 0)]
        if rules.criterion == NEWTON:
            less = (0, 0) if side else (gradients[0], hessians[0])
            from_first = gradients[first:], hessians[first:], less, total, rules, scores
            _newton_scores(*from_first)
            if column.monotone or node.lower > -np.inf or node.upper < np.inf:
                _bound_scores(*from_first, node, column.monotone)
        else:
            _vote_scores(running, start, first, side == 1, sums, rules, scores)
        ranked = scores
        if rules.noise > 0:
            ranked = space[2][1, : len(scores)]
            floor = node.own_score + abs(node.own_score) * _TIE + rules.min_split_gain + cost
            key = mix(rules.seed + unsigned(node.number << 24 | column.feature))
            _blur(scores, floor, rules.noise, key, ranked)
        highest = _highest(ranked)
        if highest > node.score + abs(node.score) * _TIE + cost:
            best, least = 0, highest - abs(highest) * _TIE
            while ranked[unsigned(best)] < least:
                best += 1
            node.score, node.gain = ranked[best] - cost, scores[best] - cost - node.own_score
            goes_left = side == 1
            best += first
    if best and n_rest == 0:
        # Nothing was seen to learn from, so missing values will follow the greater weight.
        weight = 0
        for channel in range(len(sums)):
            weight += running[channel, HESSIAN, start + best]
        goes_left = weight > node.hessian - weight
    elif best and not column.categorical and counts[best] == node.count:
        best = n - 1
    return best, goes_left


@bare_step
def _search_column(
    histogram: Integers,
    start: int,
    n_bins: int,
    column: Any,
    sums: Integers,
    node: Any,
    rules: Any,
    space: Any,
    left_sums: Integers,
    sides: Words,
) -> None:
    """Keep this column's best split, with its sums and bits, if it beats the node's best so far."""
    running, n = histogram, n_bins
    if column.categorical:
        n = _line_up_categories(histogram, start, n_bins, sums, node, rules, space)
        running, start = space[0][2], 0
    cut, rest_left = _best_cut(running, start, n, column, sums, node, rules, space)
    if cut == 0:
        return
    # The rest always goes right of a categorical split, so that its left side is a plain set.
    is_mirrored = rest_left and column.categorical == 1
    for channel in range(len(sums)):
        for kind in range(sums.shape[1]):
            cells = running[channel, kind, start:]
            left = cells[cut] - (0 if rest_left else cells[0])
            left_sums[channel, kind] = sums[channel, kind] - left if is_mirrored else left
    node.feature, node.monotone, node.threshold_bin = column.feature, column.monotone, cut
    node.missing_left = rest_left and not is_mirrored
    for word in range((n_bins + 63) // 64):
        n_low = 0 if column.categorical else min(max(cut + 1 - 64 * word, 0), 64)
        sides[word] = -1 << n_low if n_low < 64 else 0
    sides[0] = sides[0] >> unsigned(1) << unsigned(1) | unsigned(not node.missing_left)
    chosen = space[1][0, cut : n - 1] if is_mirrored else space[1][0, :cut]
    for index in range(len(chosen) * column.categorical):
        sides[chosen[index] >> 6] ^= unsigned(1) << unsigned(chosen[index] & 63)


@bare_step
def _accumulate(source: Integers, target: Integers) -> None:
    total = 0
    for cell in range(len(source)):
        total += source[cell]
        target[cell] = total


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
    space: Any,
) -> None:
    """Find the best splits of nodes whose histograms were built, and of their siblings.

    `jobs[i]` is (node, sibling or -1) and `built[i]` is the node's histogram. The sibling's comes
    from the parent's, in place in `kept`. `allowed` is [jobs, 2, columns], or empty for all.
    Work goes a column at a time, so that each is still in the cache when it is searched.
    """
    rules = all_rules[0]
    for job in range(share, len(jobs), n_shares):
        members = jobs[job, : 1 + (jobs[job, 1] >= 0)]
        for index in members:
            node = nodes[index]
            node.number, node.own_score = index, _node_score(sums[index], node, rules)
            node.score = node.own_score + rules.min_split_gain
        slot, parent_slot = nodes[members[0]].slot, nodes[members[-1]].slot
        keeps_sibling = nodes[members[0]].depth + 1 < rules.max_depth
        for place in range(len(columns) - 1):
            column, start = columns[place], columns[place].start
            n_bins = columns[place + 1].start - start
            own, own_start = (kept[slot], start) if slot >= 0 else (space[0][0], 0)
            other, other_start = (kept[parent_slot], start) if keeps_sibling else (space[0][1], 0)
            for channel in range(sums.shape[1]):
                for kind in range(sums.shape[2]):
                    source = built[job, channel, kind, start : start + n_bins]
                    target = own[channel, kind, own_start:]
                    if column.categorical:
                        for cell in range(len(source)):
                            target[cell] = source[cell]
                    else:
                        _accumulate(source, target)
                    if len(members) > 1:
                        parent = kept[parent_slot, channel, kind, start:]
                        if keeps_sibling:
                            for cell in range(len(source)):
                                parent[cell] -= target[cell]
                        else:
                            for cell in range(len(source)):
                                other[channel, kind, cell] = parent[cell] - target[cell]
            for member in range(len(members)):
                index = members[member]
                if nodes[index].open and (len(allowed) == 0 or allowed[job, member, place]):
                    _search_column(
                        other if member else own, other_start if member else own_start, n_bins,
                        column, sums[index], nodes[index], rules, space,
                        left_sums[index], sides[index],
                    )  # fmt: skip
