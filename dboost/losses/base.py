"""What every loss provides."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dboost.arrays import Array, Floats, Integers
from dboost.errors import InputError
from dboost.kernels.elementary import read_only
from dboost.losses.links import Link, apply_link
from dboost.losses.residuals import ResidualSketch

Task = Literal["regression", "classification", "ranking"]


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows with their current scores. Classes are the indices 0.0, 1.0, ..."""

    target: Floats  # [rows]
    raw: Floats  # [outputs, rows]
    weight: Floats | None = None
    group_starts: Integers | None = None  # [groups + 1]


class Loss:
    """Subclass this to train with a loss of your own.

    Define `value` and `gradient`, and if you like `hessian` and `inverse_link`, in vectorised
    NumPy. `y` and `raw` have an entry for each row of a block; row weights are applied for you.
    With `task = "classification"`, `y` holds class indices, and for more than two classes `raw`
    and the derivatives have a column for each class.

        class LogCosh(dboost.Loss):
            def value(self, y, raw):
                return np.logaddexp(raw - y, y - raw) - np.log(2)

            def gradient(self, y, raw):
                return np.tanh(raw - y)
    """

    name: str = ""
    task: Task = "regression"
    # How raw scores become predictions; None where only a user's code knows.
    link: Link | None = "identity"
    # The attribute that "name:number" sets.
    parameter: str | None = None
    # Whether `baseline` minimises the loss when there is no offset.
    baseline_is_best: bool = False
    # Whether leaves take their values from `leaf_summary` rather than from a Newton step.
    refits_leaves: bool = False
    # Whether every Hessian is exactly 1, which spares summing them.
    has_unit_hessians: bool = False

    def value(self, y: Floats, raw: Floats) -> Floats:
        """The loss of each row."""
        raise InputError(f"The loss {type(self).__name__} must define value(y, raw).")

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        """The derivative of `value` with respect to `raw`."""
        raise InputError(f"The loss {type(self).__name__} must define gradient(y, raw).")

    def hessian(self, y: Floats, raw: Floats) -> Floats | float:
        """The curvature by which a leaf's gradient is divided."""
        return 1.0

    def inverse_link(self, raw: Floats) -> Floats:
        """Raw scores [outputs, rows] as values [rows], or probabilities [rows, classes]."""
        return apply_link(self.link or "identity", np.atleast_2d(raw))

    def check_target(self, lowest: float, highest: float) -> None:
        """Raise InputError if the target's range is outside the loss's domain."""

    def baseline(self, means: Sequence[float]) -> tuple[float, ...]:
        """A constant raw score to start from, given the target's mean or the class shares."""
        return (float(means[0]),)

    @property
    def default_metrics(self) -> tuple[str, ...]:
        return (self.name,)

    def n_outputs(self, n_classes: int | None) -> int:
        return n_classes if self.task == "classification" and n_classes and n_classes > 2 else 1

    def losses(self, rows: Scored) -> Floats:
        """The unweighted loss of each row."""
        return self.value(rows.target, rows.raw[0])

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        """Fill both [outputs, rows] buffers, unweighted, and return the row losses."""
        gradients[0] = self.gradient(rows.target, rows.raw[0])
        hessians[0] = self.hessian(rows.target, rows.raw[0])
        return self.losses(rows)

    def leaf_summary(
        self, rows: Scored, leaves: Array, n_leaves: int, weight_scale: float
    ) -> ResidualSketch:
        """What `leaf_values` needs of these rows. Rows whose leaf is negative are skipped."""
        weights = np.rint(weight_scale if rows.weight is None else rows.weight * weight_scale)
        whole_weights = np.full(len(rows.target), weights, np.int64)
        return ResidualSketch.of(rows.target - rows.raw[0], whole_weights, leaves, n_leaves)

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        """The step in each leaf that minimises the loss; 0 in a leaf with no rows."""
        raise InputError(f"The loss {self.name} does not refit its leaves.")

    def describe(self) -> dict[str, Any]:
        """The JSON values from which `restore_loss` rebuilds the loss."""
        settings = {self.parameter: getattr(self, self.parameter)} if self.parameter else {}
        return {"name": self.name, **settings}

    def __repr__(self) -> str:
        setting = f"{self.parameter}={getattr(self, self.parameter)}" if self.parameter else ""
        return f"{type(self).__name__}({setting})"


class FusedLoss(Loss):
    """A loss whose `derive` shares work between its three results; the rest follows from it."""

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        raise NotImplementedError

    def losses(self, rows: Scored) -> Floats:
        return self.derive(rows, np.empty(rows.raw.shape), np.empty(rows.raw.shape))

    def value(self, y: Floats, raw: Floats) -> Floats:
        return self._derived(y, raw)[0]

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return self._derived(y, raw)[1]

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return self._derived(y, raw)[2]

    def _derived(self, y: Floats, raw: Floats) -> tuple[Floats, Floats, Floats]:
        rows = Scored(np.asarray(y, np.float64), np.atleast_2d(np.asarray(raw, np.float64).T))
        gradients, hessians = np.empty((2, *rows.raw.shape))
        losses = self.derive(rows, gradients, hessians)
        return losses, gradients.T.reshape(np.shape(raw)), hessians.T.reshape(np.shape(raw))


def derive_with(
    kernel: Callable[..., None], rows: Scored, gradients: Floats, hessians: Floats, *settings: float
) -> Floats:
    """`Loss.derive` by a kernel for a single output."""
    losses = np.empty(len(rows.target))
    target, raw = read_only(rows.target), read_only(rows.raw[0])
    kernel(target, raw, gradients[0], hessians[0], losses, *settings)
    return losses


def number_between(what: str, value: Any, low: float, high: float = math.inf) -> float:
    """A loss's parameter, checked to lie strictly inside its range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low < value < high:  # type: ignore[operator]
        limits = f"between {low} and {high}" if high < math.inf else f"above {low}"
        raise InputError(f"{what} must be a number {limits}, not {value!r}.")
    return float(value)
