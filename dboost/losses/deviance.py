"""Half deviances of the Tweedie family: the raw score is the log of the predicted mean."""

from collections.abc import Sequence

import numpy as np

from dboost.arrays import Floats
from dboost.errors import InputError
from dboost.kernels.derivatives import derive_gamma, derive_poisson, derive_tweedie
from dboost.kernels.elementary import log
from dboost.losses.base import FusedLoss, Scored, derive_with, number_between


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


class Poisson(_Deviance):
    """For counts. Give the log of an exposure as `offset`."""

    name = "poisson"
    power = 1.0

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        return derive_with(derive_poisson, rows, gradients, hessians)


class Gamma(_Deviance):
    """For positive amounts whose spread grows with their size."""

    name = "gamma"
    power = 2.0

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        return derive_with(derive_gamma, rows, gradients, hessians)


class Tweedie(_Deviance):
    """For amounts that are often zero. `power` lies between Poisson's 1 and gamma's 2."""

    name = "tweedie"
    parameter = "power"

    def __init__(self, power: float = 1.5) -> None:
        self.power = number_between("Tweedie's power", power, 1, 2)

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        return derive_with(derive_tweedie, rows, gradients, hessians, self.power)
