"""Gradients, Hessians and row losses of the most used losses, each in one vectorised pass."""

from dboost.arrays import Floats
from dboost.kernels.elementary import exp_as_ratio, log_of, twice_atanh
from dboost.kernels.jit import kernel, unsigned

_TILE = 512


@kernel
def derive_squared(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats
) -> None:
    for i in range(len(target)):
        error = raw[i] - target[i]
        gradients[i] = error
        hessians[i] = 1.0
        losses[i] = 0.5 * error * error


@kernel
def derive_logistic(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats
) -> None:
    # Three short loops over a tile in the cache: the processor overlaps their iterations, where
    # in one long loop it waits on each row's chain of dependent operations.
    for start in range(0, len(target), _TILE):
        end = min(start + _TILE, len(target))
        y, scores = target[start:end], raw[start:end]
        first, second, third = gradients[start:end], hessians[start:end], losses[start:end]
        for i in range(len(y)):
            first[i], second[i] = exp_as_ratio(-abs(scores[i]))
        for i in range(len(y)):
            less, more = first[i], second[i]  # in proportion to the two classes' probabilities
            sign = 1.0 - 2.0 * y[i]
            scale = 1.0 / (less + more)
            first[i] = sign * (more if sign * scores[i] > 0.0 else less) * scale
            second[i] = (less * scale) * (more * scale)
            third[i] = less / (less + 2.0 * more)
        for i in range(len(y)):
            against = (1.0 - 2.0 * y[i]) * scores[i]  # the log odds of the wrong class
            third[i] = twice_atanh(third[i]) + (against if against > 0.0 else 0.0)


@kernel
def derive_softmax(
    target: Floats, gradients: Floats, hessians: Floats, losses: Floats, totals: Floats
) -> None:
    """`gradients` [classes, rows] arrives holding the raw scores; `totals` is scratch space."""
    n_classes, n_rows = gradients.shape
    factor = n_classes / (n_classes - 1)
    for i in range(n_rows):
        losses[i] = gradients[0, i]
        totals[i] = 0.0
    for k in range(1, n_classes):
        scores = gradients[k]
        for i in range(n_rows):
            losses[i] = scores[i] if scores[i] > losses[i] else losses[i]
    for k in range(n_classes):
        scores, powers = gradients[k], hessians[k]
        for i in range(n_rows):
            numerator, denominator = exp_as_ratio(scores[i] - losses[i])
            power = numerator / denominator
            powers[i] = power
            totals[i] += power
    for i in range(n_rows):
        losses[i] -= gradients[unsigned(int(target[i])), i]
    for i in range(n_rows):
        losses[i] += log_of(totals[i])
        totals[i] = 1.0 / totals[i]
    for k in range(n_classes):
        scores, powers = gradients[k], hessians[k]
        for i in range(n_rows):
            probability = powers[i] * totals[i]
            scores[i] = probability - (1.0 if target[i] == k else 0.0)
            powers[i] = factor * probability * (1.0 - probability)
