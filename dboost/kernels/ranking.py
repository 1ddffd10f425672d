"""Orders within query groups, their NDCG, and LambdaRank's pairwise derivatives."""

import numpy as np

from dboost.arrays import Floats, Integers
from dboost.kernels.elementary import exp_as_ratio, log_of
from dboost.kernels.jit import kernel, step

_LOG2_E = 1.4426950408889634
_MOST_COUNTED = 128  # up to here, comparing all pairs without branches beats a heap


@step
def _sift_down(keys: Floats, heap: Integers, size: int, row: int) -> None:
    """Put `row` at the top of a heap whose top ranks last, and let it sink."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _ranks_before(keys, heap[child], heap[child + 1]):
            child += 1
        if _ranks_before(keys, heap[child], row):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = row


@step
def _ranks_before(keys: Floats, first: int, second: int) -> bool:
    return bool(keys[first] > keys[second] or (keys[first] == keys[second] and first < second))


@kernel
def _rank_top(keys: Floats, top: Integers) -> None:
    """Fill `top` with the rows of the largest keys, in order; ties keep the rows' order."""
    size = len(top)
    if len(keys) <= _MOST_COUNTED:
        top[:] = 0  # NaN keys leave places open
        for row in range(len(keys)):
            key, rank = keys[row], 0
            for other in range(len(keys)):
                rank += (keys[other] > key) | ((keys[other] == key) & (other < row))
            if rank < size:
                top[rank] = row
        return
    for row in range(size):
        place = row
        while place > 0 and _ranks_before(keys, top[(place - 1) // 2], row):
            top[place] = top[(place - 1) // 2]
            place = (place - 1) // 2
        top[place] = row
    for row in range(size, len(keys)):
        if keys[row] > keys[top[0]]:
            _sift_down(keys, top, size, row)
    for end in range(size - 1, 0, -1):
        row = top[end]
        top[end] = top[0]
        _sift_down(keys, top, end, row)


@kernel
def _ideal_dcg(gains: Floats, discounts: Floats, top: Integers) -> float:
    _rank_top(gains, top)
    total = 0.0
    for rank in range(len(top)):
        total += gains[top[rank]] * discounts[rank]
    return total


@kernel
def _tied_dcg(gains: Floats, scores: Floats, discounts: Floats, top: Integers) -> float:
    """DCG averaged over all orders of tied scores. Leaves the ranking in `top`."""
    _rank_top(scores, top)
    total, rank = 0.0, 0
    while rank < len(top):
        score, first = scores[top[rank]], rank
        gain, discount = 0.0, 0.0
        while rank < len(top) and (rank == first or scores[top[rank]] == score):
            gain += gains[top[rank]]
            discount += discounts[rank]
            rank += 1
        count = rank - first
        if rank == len(top):  # the last tie may reach past the cut
            for row in range(top[rank - 1] + 1, len(scores)):
                if scores[row] == score:
                    gain += gains[row]
                    count += 1
        total += gain / count * discount
    return total


@kernel
def fill_ndcg(
    gains: Floats, scores: Floats, starts: Integers, discounts: Floats, ndcg: Floats
) -> None:
    """Each group's NDCG over as many ranks as there are discounts; 1 if nothing is relevant."""
    ranks = np.empty(len(discounts), np.int64)
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        top = ranks[: end - start]
        ideal = _ideal_dcg(gains[start:end], discounts, top)
        found = _tied_dcg(gains[start:end], scores[start:end], discounts, top)
        ndcg[group] = found / ideal if ideal > 0 else 1.0


@kernel
def _add_pairs(
    gains: Floats, scores: Floats, discounts: Floats, n_top: int, sums: Floats, pairs: Floats
) -> float:
    """Add each pair that has one of the first `n_top` rows to `sums` [2, rows].

    Returns the sum of the sizes of the pairs' pulls. `pairs` [2, rows] is scratch space.
    """
    n_rows, total = len(gains), 0.0
    tied = True
    for row in range(n_rows):
        tied &= scores[row] == scores[0]
    for first in range(n_top):
        gain, score, discount = gains[first], scores[first], discounts[first]
        other_gains, other_scores = gains[first + 1 :], scores[first + 1 :]
        other_discounts, pulls, curvatures = discounts[first + 1 :], pairs[0], pairs[1]
        for j in range(len(other_gains)):
            sign = 1.0 if gain > other_gains[j] else -1.0
            lead = sign * (score - other_scores[j])  # of the more relevant row
            stake = abs(gain - other_gains[j]) * (discount - other_discounts[j])
            stake /= 1.0 if tied else 0.01 + abs(lead)
            less, more = exp_as_ratio(-abs(lead))
            scale = 1.0 / (less + more)
            pulls[j] = sign * stake * (less if lead > 0.0 else more) * scale
            curvatures[j] = stake * (less * scale) * (more * scale)
        gradients, hessians = sums[0, first + 1 :], sums[1, first + 1 :]
        pull, curvature = 0.0, 0.0
        for j in range(len(other_gains)):
            gradients[j] += pulls[j]
            hessians[j] += curvatures[j]
            pull += pulls[j]
            curvature += curvatures[j]
            total += abs(pulls[j])
        sums[0, first] -= pull
        sums[1, first] += curvature
    return total


@kernel
def derive_lambdarank(
    gains: Floats,
    scores: Floats,
    starts: Integers,
    discounts: Floats,
    order: Integers,
    truncation: int,
    gradients: Floats,
    hessians: Floats,
) -> None:
    """`discounts` and the scratch space `order` are as long as the largest group."""
    shape = (2, len(order))
    ranked, sums, pairs = np.empty(shape), np.empty(shape), np.empty(shape)
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        size = end - start
        n_top = min(size, truncation)
        ideal = _ideal_dcg(gains[start:end], discounts, order[:n_top])
        _rank_top(scores[start:end], order[:size])
        for rank in range(size):
            ranked[0, rank] = gains[start + order[rank]] / ideal if ideal > 0 else 0.0
            ranked[1, rank] = scores[start + order[rank]]
            sums[0, rank] = sums[1, rank] = 0.0
        total = 2 * _add_pairs(ranked[0, :size], ranked[1, :size], discounts, n_top, sums, pairs)
        # Keeps groups with many misordered pairs from drowning the others.
        damping = _LOG2_E * (log_of(1.0 + total) / total if total > 1e-8 else 1.0)
        for rank in range(size):
            gradients[start + order[rank]] = sums[0, rank] * damping
            hessians[start + order[rank]] = sums[1, rank] * damping
