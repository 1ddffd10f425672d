"""Losses of the residual: the raw score is the prediction."""

import numpy as np

from dboost.arrays import Floats
from dboost.kernels.derivatives import derive_squared
from dboost.kernels.elementary import read_only
from dboost.losses.base import FusedLoss, Loss, Scored, number_between
from dboost.losses.residuals import ResidualSketch


class SquaredError(FusedLoss):
    """Half the squared residual. Predicts the mean."""

    name = "squared_error"
    default_metrics = ("rmse",)
    baseline_is_best = True
    has_unit_hessians = True

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        losses = np.empty(len(rows.target))
        target, raw = read_only(rows.target), read_only(rows.raw[0])
        derive_squared(target, raw, gradients[0], hessians[0], losses)
        return losses


class AbsoluteError(Loss):
    """The size of the residual. Predicts the median."""

    name = "absolute_error"
    default_metrics = ("mae",)
    refits_leaves = True
    has_unit_hessians = True

    def value(self, y: Floats, raw: Floats) -> Floats:
        return np.abs(raw - y)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return np.sign(raw - y)

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        return summary.quantiles(0.5)


class Quantile(Loss):
    """The pinball loss. Predicts the value that a share `alpha` of targets lie below."""

    name = "quantile"
    parameter = "alpha"
    default_metrics = ("pinball",)
    refits_leaves = True
    has_unit_hessians = True

    def __init__(self, alpha: float = 0.5) -> None:
        self.alpha = number_between("The quantile's alpha", alpha, 0, 1)

    def value(self, y: Floats, raw: Floats) -> Floats:
        residual = y - raw
        return np.maximum(self.alpha * residual, (self.alpha - 1) * residual)

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return (raw > y) * (1 - self.alpha) - (raw < y) * self.alpha

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        return summary.quantiles(self.alpha)


class Huber(Loss):
    """Squared for residuals up to `delta`, in the target's units, and linear beyond."""

    name = "huber"
    parameter = "delta"
    refits_leaves = True
    has_unit_hessians = True

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = number_between("Huber's delta", delta, 0)

    def value(self, y: Floats, raw: Floats) -> Floats:
        size = np.abs(raw - y)
        clipped = np.minimum(size, self.delta)
        return np.asarray(clipped * (size - clipped / 2))

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return np.clip(raw - y, -self.delta, self.delta)

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        return summary.huber_centres(self.delta)
