"""The best split of one column of a node.

A column is searched as running sums: entry 0 is the rest (missing values and rare categories),
and entry i adds the first i bins to it.

Ties go to the lowest feature, then the lowest threshold. Scores within `_TIE` of each other count
as equal, so that rounding neither breaks a tie nor splits a node that has nothing to gain.
"""

from typing import Any

import numpy as np

from dboost.arrays import Floats, Integers, Words
from dboost.kernels.gains import NEWTON, blur, bound_scores, newton_scores, vote_scores
from dboost.kernels.hashing import mix
from dboost.kernels.jit import bare_step, unsigned
from dboost.kernels.packing import COUNT, GRADIENT, HESSIAN

_TIE = 2.0**-48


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
    histogram: Integers, sums: Integers, node: Any, rules: Any, order: Any, spare: Any
) -> None:
    """Sort categories by their mean gradient, or by their share of the node's leading class."""
    lead = 0 if rules.criterion == NEWTON else int(node.value)
    mean = sums[lead, GRADIENT] / max(node.hessian, 1)
    lent = rules.category_smoothing * node.hessian / node.count
    for index in range(len(order)):
        cell = order[index]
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
    histogram: Integers, n_bins: int, sums: Integers, node: Any, rules: Any, space: Any
) -> Any:
    """Put the sorted categories' running sums in the first spare column; return their length."""
    running, order, n = space[0][0], space[1][0], 0
    for cell in range(1, n_bins):
        count = 0
        for channel in range(len(sums)):
            count += histogram[channel, COUNT, cell]
        order[unsigned(n)] = cell
        n += count >= rules.min_category_rows
    _order_categories(histogram, sums, node, rules, order[:n], space[1][1])
    for channel in range(len(sums)):
        for kind in range(sums.shape[1]):
            cells, total = histogram[channel, kind], sums[channel, kind]
            for index in range(n, 0, -1):
                running[channel, kind, unsigned(index)] = total
                total -= cells[unsigned(order[unsigned(index - 1)])]
            running[channel, kind, 0] = total
    return n + 1


@bare_step
def _best_cut(
    running: Integers,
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
    counts = running[0, COUNT, :n]
    if len(sums) > 1:
        counts = space[1][2, :n]
        for cut in range(n):
            counts[cut] = 0
            for channel in range(len(sums)):
                counts[cut] += running[channel, COUNT, cut]
    gradients, hessians = running[0, GRADIENT], running[0, HESSIAN]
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
            newton_scores(*from_first)
            if column.monotone or node.lower > -np.inf or node.upper < np.inf:
                bound_scores(*from_first, node, column.monotone)
        else:
            vote_scores(running, first, side == 1, sums, rules, scores)
        ranked = scores
        if rules.noise > 0:
            ranked = space[2][1, : len(scores)]
            floor = node.own_score + abs(node.own_score) * _TIE + rules.min_split_gain + cost
            key = mix(rules.seed + unsigned(node.number << 24 | column.feature))
            blur(scores, floor, rules.noise, key, ranked)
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
            weight += running[channel, HESSIAN, best]
        goes_left = weight > node.hessian - weight
    elif best and not column.categorical and counts[best] == node.count:
        best = n - 1
    return best, goes_left


@bare_step
def search_column(
    histogram: Integers,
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
        n = _line_up_categories(histogram, n_bins, sums, node, rules, space)
        running = space[0][0]
    cut, rest_left = _best_cut(running, n, column, sums, node, rules, space)
    if cut == 0:
        return
    # The rest always goes right of a categorical split, so that its left side is a plain set.
    is_mirrored = rest_left and column.categorical == 1
    for channel in range(len(sums)):
        for kind in range(sums.shape[1]):
            cells = running[channel, kind]
            left = cells[cut] - (0 if rest_left else cells[0])
            left_sums[channel, kind] = sums[channel, kind] - left if is_mirrored else left
    node.feature, node.monotone = column.feature, column.monotone
    node.threshold_bin = 0 if column.categorical else cut
    node.missing_left = rest_left and not is_mirrored
    for word in range((n_bins + 63) // 64):
        n_low = 0 if column.categorical else min(max(cut + 1 - 64 * word, 0), 64)
        sides[word] = -1 << n_low if n_low < 64 else 0
    sides[0] = sides[0] >> unsigned(1) << unsigned(1) | unsigned(not node.missing_left)
    chosen = space[1][0, cut : n - 1] if is_mirrored else space[1][0, :cut]
    for index in range(len(chosen) * column.categorical):
        sides[chosen[index] >> 6] ^= unsigned(1) << unsigned(chosen[index] & 63)
