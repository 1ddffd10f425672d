"""What the coordinator knows of a stage's gradients: enough to agree on how they are summed."""

import math
from dataclasses import dataclass

import numpy as np

from dboost.arrays import Integers
from dboost.errors import InputError
from dboost.kernels.gradients import LEAST_CHANCE, SIZE_SHIFT
from dboost.protocol import Plan, Reading
from dboost.sums import integer_scale

# Split scores multiply three such sums, which must stay within float64.
_LARGEST_DERIVATIVE = 1e80


@dataclass(frozen=True)
class Targets:
    stage: int
    scales: tuple[float, float]  # of gradients and of Hessians
    sampling_threshold: float = 0.0
    spread: float = 0.0  # the gain that a split on noise is expected to show


def scales_for(gradient: float, hessian: float, plan: Plan) -> tuple[float, float]:
    """The finest scales at which values up to these can be summed over all rows."""
    return (
        integer_scale(gradient, plan.n_rows, plan.packing.gradient_bits),
        integer_scale(hessian, plan.n_rows, plan.packing.hessian_bits),
    )


def gradient_targets(stage: int, reading: Reading, plan: Plan) -> Targets:
    gradient, hessian = reading["gradient"].value, reading["hessian"].value
    if not (gradient < _LARGEST_DERIVATIVE and hessian < _LARGEST_DERIVATIVE):
        raise InputError(
            f"At stage {stage + 1}, the loss {plan.loss.name} has a gradient or Hessian that is "
            f"NaN or beyond {_LARGEST_DERIVATIVE:g}. Rescale the target and the weights, "
            "lower learning_rate, or check the loss."
        )
    threshold, share = 0.0, plan.settings.subsample
    if plan.settings.samples_by_gradient and gradient > 0:
        threshold = _sampling_threshold(reading["sizes"], share)
        gradient, hessian = max(gradient, threshold), hessian / (LEAST_CHANCE * share)
    squares, hessians = map(float, reading.get("spread", (0, 0)))
    spread = squares / hessians if hessians > 0 else 0.0
    return Targets(stage, scales_for(gradient, hessian, plan), threshold, spread)


def _sampling_threshold(counts: Integers, share: float) -> float:
    """The gradient size at which MVS's chances add up to the share of the rows."""
    buckets = np.flatnonzero(counts)
    sizes = ((2 * buckets + 1) << (SIZE_SHIFT - 1)).view(np.float64)
    counts = counts[buckets]
    low, high = float(sizes[-1]) * 2.0**-40, float(sizes[-1]) / (LEAST_CHANCE * share)
    for _ in range(12):
        middle = math.sqrt(low) * math.sqrt(high)
        drawn = math.fsum(counts * np.clip(sizes / middle, LEAST_CHANCE * share, 1))
        low, high = (middle, high) if drawn > share * counts.sum() else (low, middle)
    return high
