"""Losses of the residual: the raw score is the prediction."""

from dboost.arrays import Floats
from dboost.kernels.derivatives import derive_huber, derive_pinball, derive_squared
from dboost.losses.base import FusedLoss, Scored, derive_with, number_between
from dboost.losses.residuals import ResidualSketch


class SquaredError(FusedLoss):
    """Half the squared residual. Predicts the mean."""

    name = "squared_error"
    default_metrics = ("rmse",)
    baseline_is_best = True
    has_unit_hessians = True

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        return derive_with(derive_squared, rows, gradients, hessians)


class AbsoluteError(FusedLoss):
    """The size of the residual. Predicts the median."""

    name = "absolute_error"
    default_metrics = ("mae",)
    refits_leaves = True
    has_unit_hessians = True

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        return derive_with(derive_pinball, rows, gradients, hessians, 1.0, 1.0)

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        return summary.quantiles(0.5)


class Quantile(FusedLoss):
    """The pinball loss. Predicts the value that a share `alpha` of targets lie below."""

    name = "quantile"
    parameter = "alpha"
    default_metrics = ("pinball",)
    refits_leaves = True
    has_unit_hessians = True

    def __init__(self, alpha: float = 0.5) -> None:
        self.alpha = number_between("The quantile's alpha", alpha, 0, 1)

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        return derive_with(derive_pinball, rows, gradients, hessians, self.alpha, 1 - self.alpha)

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        return summary.quantiles(self.alpha)


class Huber(FusedLoss):
    """Squared for residuals up to `delta`, in the target's units, and linear beyond."""

    name = "huber"
    parameter = "delta"
    refits_leaves = True
    has_unit_hessians = True

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = number_between("Huber's delta", delta, 0)

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        return derive_with(derive_huber, rows, gradients, hessians, self.delta)

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        return summary.huber_centres(self.delta)
