"""Gradients, Hessians and row losses of the most used losses, each in one vectorised pass."""

from dboost.arrays import Floats
from dboost.kernels.elementary import exp_of_negative, log1p_of_fraction, log_of
from dboost.kernels.jit import kernel, unsigned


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
    for i in range(len(target)):
        sign = 1.0 - 2.0 * target[i]
        against = sign * raw[i]  # the log odds of the wrong class
        odds = exp_of_negative(-abs(against))
        larger = 1.0 / (1.0 + odds)
        smaller = odds * larger
        gradients[i] = sign * (larger if against > 0.0 else smaller)
        hessians[i] = smaller * larger
        losses[i] = log1p_of_fraction(odds) + (against if against > 0.0 else 0.0)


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
            power = exp_of_negative(scores[i] - losses[i])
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
