"""Gradients, Hessians and row losses of the most used losses, each in one vectorised pass."""

import math

from dboost.arrays import Floats
from dboost.kernels.elementary import exp_as_ratio, exp_of, log_of, twice_atanh
from dboost.kernels.jit import bare_kernel, step, unsigned

_TILE = 512
_LARGEST_SCORE = 300.0  # keeps every power of a mean finite
_TINY = 1e-300  # stands in for a zero target under a logarithm


@bare_kernel
def derive_squared(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats
) -> None:
    for i in range(len(target)):
        error = raw[i] - target[i]
        gradients[i] = error
        hessians[i] = 1.0
        losses[i] = 0.5 * error * error


@step
def _clipped(value: float, limit: float) -> float:
    return limit if value > limit else (-limit if value < -limit else value)


@bare_kernel
def derive_pinball(
    target: Floats,
    raw: Floats,
    gradients: Floats,
    hessians: Floats,
    losses: Floats,
    slope_below: float,
    slope_above: float,
) -> None:
    """The slopes are the costs of a score that is one unit below, or above, its target."""
    for i in range(len(target)):
        error = raw[i] - target[i]
        slope = slope_above if error > 0.0 else (-slope_below if error < 0.0 else error)
        gradients[i] = slope
        hessians[i] = 1.0
        losses[i] = slope * error


@bare_kernel
def derive_huber(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats, delta: float
) -> None:
    for i in range(len(target)):
        error = raw[i] - target[i]
        slope = _clipped(error, delta)
        gradients[i] = slope
        hessians[i] = 1.0
        losses[i] = slope * (error - slope / 2)


@step
def _deviance_derivatives(expected: float, observed: float) -> tuple[float, float]:
    """From mean ** (2 - power) and target * mean ** (1 - power).

    A leaf's best step is log(observed / expected). With this curvature the Newton step is that
    logarithm's Padé approximant, which never passes 2, where the true Hessian's step has no
    bound. The two curvatures agree wherever the fit is good.
    """
    return expected - observed, (expected + observed) * 0.5


@bare_kernel
def derive_poisson(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats
) -> None:
    for i in range(len(target)):
        losses[i] = log_of(target[i] if target[i] > _TINY else _TINY)
    for i in range(len(target)):
        y, score = target[i], _clipped(raw[i], _LARGEST_SCORE)
        mean = exp_of(score)
        gradients[i], hessians[i] = _deviance_derivatives(mean, y)
        losses[i] = y * (losses[i] - score) + (mean - y)


@bare_kernel
def derive_gamma(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats
) -> None:
    for i in range(len(target)):
        losses[i] = log_of(target[i])
    for i in range(len(target)):
        score = _clipped(raw[i], _LARGEST_SCORE)
        ratio = target[i] * exp_of(-score)
        gradients[i], hessians[i] = _deviance_derivatives(1.0, ratio)
        losses[i] = (ratio - 1) + (score - losses[i])


@bare_kernel
def derive_tweedie(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats, power: float
) -> None:
    above, below = 2 - power, 1 - power
    # The buffers first receive mean ** above, mean ** below and target ** above.
    for i in range(len(target)):
        gradients[i] = exp_of(above * _clipped(raw[i], _LARGEST_SCORE))
    if power == 1.5:  # the usual choice; a square root is rounded alike by every processor
        for i in range(len(target)):
            hessians[i], losses[i] = 1.0 / gradients[i], math.sqrt(target[i])
    else:
        for i in range(len(target)):
            hessians[i] = exp_of(below * _clipped(raw[i], _LARGEST_SCORE))
        for i in range(len(target)):
            losses[i] = above * log_of(target[i])
        for i in range(len(target)):
            losses[i] = exp_of(losses[i])
    for i in range(len(target)):
        expected, observed = gradients[i], target[i] * hessians[i]
        gradients[i], hessians[i] = _deviance_derivatives(expected, observed)
        losses[i] = (losses[i] - observed * above + expected * below) / (above * below)


@bare_kernel
def derive_logistic(
    target: Floats, raw: Floats, gradients: Floats, hessians: Floats, losses: Floats
) -> None:
    # Three short loops over a tile in the cache: the processor overlaps their iterations, where
    # in one long loop it waits on each row's chain of dependent operations.
    n_rows = unsigned(len(target))
    for start in range(unsigned(0), n_rows, unsigned(_TILE)):
        end = start + unsigned(_TILE)
        tile = range(start, end if end < n_rows else n_rows)
        for i in tile:
            gradients[i], hessians[i] = exp_as_ratio(-abs(raw[i]))
        for i in tile:
            less, more = gradients[i], hessians[i]  # in proportion to the classes' probabilities
            sign = 1.0 - 2.0 * target[i]
            scale = 1.0 / (less + more)
            gradients[i] = sign * (more if sign * raw[i] > 0.0 else less) * scale
            hessians[i] = (less * scale) * (more * scale)
            losses[i] = less / (less + 2.0 * more)
        for i in tile:
            against = (1.0 - 2.0 * target[i]) * raw[i]  # the log odds of the wrong class
            losses[i] = twice_atanh(losses[i]) + (against if against > 0.0 else 0.0)


@bare_kernel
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
