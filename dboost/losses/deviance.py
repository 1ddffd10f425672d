"""Half deviances of the Tweedie family: the raw score is the log of the predicted mean."""

from collections.abc import Sequence

import numpy as np

from dboost.arrays import Floats
from dboost.errors import InputError
from dboost.kernels.elementary import exp, log
from dboost.losses.base import FusedLoss, Scored, number_between

_LARGEST_SCORE = 300.0  # keeps every power of the mean finite
_TINY = 1e-300  # stands in for a zero target under a logarithm


class _Deviance(FusedLoss):
    link = "log"
    baseline_is_best = True
    power: float

    @property
    def default_metrics(self) -> tuple[str, ...]:
        return (f"{self.name}_deviance",)

    def check_target(self, lowest: float, highest: float) -> None:
        if lowest < 0 or (lowest == 0 and self.power == 2):
            allowed = "above 0" if self.power == 2 else "of 0 or more"
            raise InputError(f"The {self.name} loss needs targets {allowed}, but one is {lowest}.")

    def baseline(self, means: Sequence[float]) -> tuple[float, ...]:
        if means[0] <= 0:
            raise InputError(f"The {self.name} loss needs a target above 0, but all are 0.")
        return (float(log(np.array(means[0]))),)

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        raw = np.clip(rows.raw[0], -_LARGEST_SCORE, _LARGEST_SCORE)
        expected, observed, losses = self._terms(rows.target, raw)
        np.subtract(expected, observed, out=gradients[0])
        # A leaf's best step is log(observed / expected). With this curvature the Newton step is
        # that logarithm's Padé approximant, which never passes 2, where the true Hessian's step
        # has no bound. The two curvatures agree wherever the fit is good.
        np.multiply(expected + observed, 0.5, out=hessians[0])
        return losses

    def _terms(self, y: Floats, raw: Floats) -> tuple[Floats, Floats, Floats]:
        """mean ** (2 - power), y * mean ** (1 - power), and the half deviance."""
        raise NotImplementedError


class Poisson(_Deviance):
    """For counts. Give the log of an exposure as `offset`."""

    name = "poisson"
    power = 1.0

    def _terms(self, y: Floats, raw: Floats) -> tuple[Floats, Floats, Floats]:
        mean = exp(raw)
        return mean, y, y * (log(np.maximum(y, _TINY)) - raw) + (mean - y)


class Gamma(_Deviance):
    """For positive amounts whose spread grows with their size."""

    name = "gamma"
    power = 2.0

    def _terms(self, y: Floats, raw: Floats) -> tuple[Floats, Floats, Floats]:
        ratio = y * exp(-raw)
        return np.ones(len(y)), ratio, (ratio - 1) + (raw - log(y))


class Tweedie(_Deviance):
    """For amounts that are often zero. `power` lies between Poisson's 1 and gamma's 2."""

    name = "tweedie"
    parameter = "power"

    def __init__(self, power: float = 1.5) -> None:
        self.power = number_between("Tweedie's power", power, 1, 2)

    def _terms(self, y: Floats, raw: Floats) -> tuple[Floats, Floats, Floats]:
        above, below = 2 - self.power, 1 - self.power
        expected, observed = exp(above * raw), y * exp(below * raw)
        saturated = exp(above * log(y)) / (above * below)
        return expected, observed, saturated - observed / below + expected / above
