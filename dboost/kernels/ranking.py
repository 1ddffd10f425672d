"""Orders within query groups, their NDCG, and LambdaRank's pairwise derivatives."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dboost.arrays import Floats, Integers
from dboost.kernels.elementary import LN2, exp_as_ratio, exp_of, log_of, power_of_two
from dboost.kernels.intrinsics import intrinsic
from dboost.kernels.jit import bare_kernel, bare_step, step, unsigned

_LOG2_E = 1.4426950408889634
# Up to so many rows, in all and for each rank wanted, comparing all pairs beats a heap.
_MOST_COUNTED, _MOST_COUNTED_PER_RANK = 1024, 16
_COUNTED_GRADES = 32
_LANES = 8  # loops over whole multiples of this have no scalar remainder
_WIDEST_LEAD = 100.0  # products of two exponentials of this much stay normal numbers
# The rows of the scratch floats. The first is in the group's order, and the others in rank order.
_OWN_GAINS, _GAINS, _SCORES, _DISCOUNTS, _POWERS = range(5)
_GRADIENTS, _HESSIANS, _PULLS, _CURVATURES, _SIZES, _N_COLUMNS = range(5, 11)


def scratch_for(n_rows: int) -> tuple[Integers, Floats]:
    """For groups of up to so many rows."""
    length = _LANES * (n_rows // _LANES + 1)
    floats = np.empty(_N_COLUMNS * length + _LANES)
    # Vectors that lie within a cache line are quicker to load and store.
    floats = floats[-floats.ctypes.data // 8 % _LANES :][: _N_COLUMNS * length]
    return np.empty((2, 2 * length + _COUNTED_GRADES), np.int64), floats.reshape(-1, length)


@intrinsic
def _sum_in_lanes(_context: Any, values: Any, _begin: Any, _end: Any) -> Any:
    """A sum over whole multiples of `_LANES`, grouped alike on every processor."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, begin, end = arguments
        data = context.make_array(values)(context, builder, array).data
        vector = ir.VectorType(ir.DoubleType(), _LANES)
        held = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range_slice(builder, begin, end, begin.type(_LANES)) as (place, _):
            address = builder.bitcast(builder.gep(data, [place]), vector.as_pointer())
            builder.store(builder.fadd(builder.load(held), builder.load(address, align=8)), held)
        sums = [builder.extract_element(builder.load(held), begin.type(i)) for i in range(_LANES)]
        while half := len(sums) // 2:
            sums = list(map(builder.fadd, sums[:half], sums[half:]))
        return sums[0]

    return types.float64(values, types.uint64, types.uint64), emit


@step
def _padded(size: int) -> int:
    return (size + _LANES - 1) & -_LANES


@bare_step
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


@bare_step
def _ranks_before(keys: Floats, first: int, second: int) -> bool:
    return bool(keys[first] > keys[second] or (keys[first] == keys[second] and first < second))


@bare_step
def _rank_top(keys: Floats, top: Integers, counts: Integers, copy: Floats) -> None:
    """Fill `top` with the rows of the largest keys, in order; ties keep the rows' order."""
    size = len(top)
    if len(keys) <= min(_MOST_COUNTED, _MOST_COUNTED_PER_RANK * size):
        n_padded = unsigned(_padded(len(keys)))
        n_higher, n_tied = counts[:n_padded], counts[n_padded:]
        for row in range(n_padded):
            copy[row] = keys[row] if row < len(keys) else -np.inf
            n_higher[row] = n_tied[row] = 0
        for start in range(unsigned(0), n_padded, unsigned(_LANES)):
            for row in range(n_padded):
                count = 0
                for lane in range(unsigned(_LANES)):
                    count += copy[start + lane] > copy[row]
                n_higher[row] += count
        for row in range(unsigned(size)):
            top[row] = 0  # NaN keys leave places open
        for row in range(unsigned(len(keys))):
            tie = unsigned(n_higher[row])
            rank = n_higher[row] + n_tied[tie]
            n_tied[tie] += 1
            if rank < size:
                top[unsigned(rank)] = row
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


@step
def _gain(grade: float) -> float:
    """2 ** grade - 1, exact for whole grades."""
    whole = np.floor(-1000.0 if grade < -1000.0 else (1000.0 if grade > 1000.0 else grade))
    return exp_of((grade - whole) * LN2) * power_of_two(int(whole)) - 1.0


@bare_step
def _fill_gains(
    grades: Floats, gains: Floats, discounts: Floats, top: Integers, counts: Integers, copy: Floats
) -> float:
    """Returns the best DCG over as many ranks as the scratch space `top` has."""
    for grade in range(_COUNTED_GRADES):
        counts[grade] = 0
    are_counted, total = True, 0.0
    for row in range(len(grades)):
        whole = int(grades[row]) if 0.0 <= grades[row] < _COUNTED_GRADES else 0
        are_counted &= whole == grades[row]
        counts[unsigned(whole)] += 1
        gains[row] = power_of_two(whole) - 1.0
    if are_counted:
        rank = 0
        for grade in range(_COUNTED_GRADES - 1, 0, -1):
            end = min(rank + counts[grade], len(top))
            while rank < end:
                total += (power_of_two(grade) - 1.0) * discounts[unsigned(rank)]
                rank += 1
        return total
    for row in range(len(grades)):
        gains[row] = _gain(grades[row])
    _rank_top(gains, top, counts, copy)
    for rank in range(len(top)):
        total += gains[top[rank]] * discounts[rank]
    return total


@bare_step
def _ndcg(gains: Floats, scores: Floats, discounts: Floats, top: Integers, ideal: float) -> float:
    """Of the ranking `top`, averaged over all orders of tied scores; 1 if nothing is relevant."""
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
    return total / ideal if ideal > 0 else 1.0


@bare_kernel
def fill_ndcg(
    grades: Floats,
    scores: Floats,
    starts: Integers,
    discounts: Floats,
    ndcg: Floats,
    integers: Integers,
    floats: Floats,
) -> None:
    """Each group's NDCG over as many ranks as there are discounts."""
    counts, copy = integers[1], floats[_PULLS]
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        top, gains = (
            integers[0, : min(end - start, len(discounts))],
            floats[_OWN_GAINS, : end - start],
        )
        ideal = _fill_gains(grades[start:end], gains, discounts, top, counts, copy)
        _rank_top(scores[start:end], top, counts, copy)
        ndcg[group] = _ndcg(gains, scores[start:end], discounts, top, ideal)


@bare_step
def _add_pairs(floats: Floats, size: int, n_top: int) -> float:
    """Add up each pair that has one of the first `n_top` ranks, and return the pulls' sizes."""
    gains, scores, discounts = floats[_GAINS], floats[_SCORES], floats[_DISCOUNTS]
    gradients, hessians, sizes = floats[_GRADIENTS], floats[_HESSIANS], floats[_SIZES]
    powers, pulls, curvatures = floats[_POWERS], floats[_PULLS], floats[_CURVATURES]
    margin = 1.0 if scores[0] == scores[size - 1] else 0.01
    base, end = np.inf, unsigned(_padded(size))
    # Ranks share a range of partners, so that the compiler's tests for overlap run seldom.
    for begin in range(unsigned(0), unsigned(n_top), unsigned(_LANES)):
        for first in range(begin, min(begin + unsigned(_LANES), unsigned(n_top))):
            score = scores[first]
            if not base - score < _WIDEST_LEAD:
                # A pair's odds are a ratio of these, which spares an exponential for each pair.
                base = score
                for j in range(begin, end):
                    less, more = exp_as_ratio(-abs(scores[j] - base))
                    powers[j] = less / more
            gain, discount, power = gains[first], discounts[first], powers[first]
            for j in range(begin, end):
                # The gap is 0 for the ranks up to `first`, and for the padding.
                gap = discount - discounts[j] if discount > discounts[j] else 0.0
                stake, both = (gain - gains[j]) * gap, power + powers[j]
                scale = stake / ((margin + abs(score - scores[j])) * both * both)
                pull = scale * both * (powers[j] if stake > 0.0 else power)
                curvature = abs(scale) * power * powers[j]
                pulls[j], curvatures[j] = pull, curvature
                gradients[j] += pull
                hessians[j] += curvature
                sizes[j] += abs(pull)
            gradients[first] -= _sum_in_lanes(pulls, begin, end)
            hessians[first] += _sum_in_lanes(curvatures, begin, end)
    return _sum_in_lanes(sizes, 0, end)  # type: ignore[no-any-return]


@bare_kernel
def derive_lambdarank(
    grades: Floats,
    scores: Floats,
    starts: Integers,
    discounts: Floats,
    truncation: int,
    gradients: Floats,
    hessians: Floats,
    losses: Floats,
    integers: Integers,
    floats: Floats,
) -> None:
    """`discounts` is as long as the largest group. A row's loss is 1 minus its group's NDCG."""
    counts, copy = integers[1], floats[_PULLS]
    for group in range(len(starts) - 1):
        start, end = starts[group], starts[group + 1]
        size, own_scores = end - start, scores[start:end]
        if not size:
            continue
        order, gains = integers[0, :size], floats[_OWN_GAINS, :size]
        top = order[:truncation]
        ideal = _fill_gains(grades[start:end], gains, discounts, top, counts, copy)
        _rank_top(own_scores, order, counts, copy)
        loss = 1.0 - _ndcg(gains, own_scores, discounts, top, ideal)
        for rank in range(_padded(size)):
            row = unsigned(order[unsigned(min(rank, size - 1))])
            floats[_GAINS, rank] = gains[row] / ideal if ideal > 0 else 0.0
            floats[_SCORES, rank] = own_scores[row]
            floats[_DISCOUNTS, rank] = discounts[rank] if rank < size else np.inf
            floats[_GRADIENTS, rank] = floats[_HESSIANS, rank] = floats[_SIZES, rank] = 0.0
        total = 2 * _add_pairs(floats, size, len(top))
        # Keeps groups with many misordered pairs from drowning the others.
        damping = _LOG2_E * (log_of(1.0 + total) / total if total > 1e-8 else 1.0)
        for rank in range(size):
            row = unsigned(start + order[rank])
            gradients[row], hessians[row] = (
                floats[_GRADIENTS, rank] * damping,
                floats[_HESSIANS, rank] * damping,
            )
            losses[unsigned(start + rank)] = loss
