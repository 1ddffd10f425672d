"""Losses over classes. Two classes share one score; more have a score each."""

from collections.abc import Sequence

import numpy as np

from dboost.arrays import Floats
from dboost.kernels.derivatives import derive_logistic, derive_softmax
from dboost.kernels.elementary import exp, log, read_only
from dboost.losses.base import FusedLoss, Scored, derive_with
from dboost.losses.links import sum_over_outputs

_SMALLEST_SHARE = 1e-15  # a fold may lack a class altogether
_LARGEST_EXPONENT = 300.0  # keeps the squares of sums finite


def log_odds(shares: Sequence[float]) -> tuple[float, ...]:
    """The raw scores whose logistic function, or softmax, gives these class shares."""
    logs = log(np.maximum(shares, _SMALLEST_SHARE))
    return (float(logs[1] - logs[0]),) if len(logs) == 2 else tuple(logs.tolist())


class LogLoss(FusedLoss):
    """Cross-entropy of the logistic function, or of softmax for more than two classes."""

    name = "log_loss"
    task = "classification"
    link = "logit"
    baseline_is_best = True

    def baseline(self, means: Sequence[float]) -> tuple[float, ...]:
        return log_odds(means)

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        if len(rows.raw) == 1:
            return derive_with(derive_logistic, rows, gradients, hessians)
        target, losses = read_only(rows.target), np.empty(len(rows.target))
        gradients[:] = rows.raw
        derive_softmax(target, gradients, hessians, losses, np.empty(len(target)))
        return losses


class Exponential(FusedLoss):
    """AdaBoost's loss: exp(-y f) for y of -1 or +1, and SAMME's for more than two classes."""

    name = "exponential"
    task = "classification"
    link = "half_logit"
    baseline_is_best = True

    def baseline(self, means: Sequence[float]) -> tuple[float, ...]:
        scores = log_odds(means)
        return (scores[0] / 2,) if len(scores) == 1 else scores

    def exponents(self, rows: Scored) -> Floats:
        """The log of each row's loss."""
        if len(rows.raw) == 1:
            return np.asarray((1 - 2 * rows.target) * rows.raw[0])
        own = rows.raw[rows.target.astype(np.intp), np.arange(len(rows.target))]
        return np.asarray(sum_over_outputs(rows.raw) / len(rows.raw) - own)

    def losses(self, rows: Scored) -> Floats:
        return exp(np.minimum(self.exponents(rows), _LARGEST_EXPONENT))

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        losses = Exponential.losses(self, rows)
        n_classes = len(rows.raw)
        if n_classes == 1:
            np.multiply(1 - 2 * rows.target, losses, out=gradients[0])
            hessians[0] = losses
            return losses
        for k in range(n_classes):
            np.multiply(1 / n_classes - (rows.target == k), losses, out=gradients[k])
        # The Hessian's absolute row sums: its diagonal alone overshoots when all trees move.
        np.multiply(np.abs(gradients), 2 * (n_classes - 1) / n_classes, out=hessians)
        return losses
