"""A user's loss behind the interface that training relies on, and its stand-in in a saved model."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from dboost.arrays import Floats
from dboost.errors import InputError
from dboost.losses.base import Loss, Scored, Task
from dboost.losses.classification import log_odds
from dboost.losses.links import Link
from dboost.losses.residuals import ResidualSketch


class _Described(Loss):
    """What a model file records of a user's loss."""

    def __init__(self, name: str, task: Task, link: Link | None) -> None:
        self.name, self.task, self.link = name, task, link

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "custom": True, "task": self.task, "link": self.link}

    def __repr__(self) -> str:
        return f"<custom loss {self.name}>"


class AbsentLoss(_Described):
    """A user's loss in a loaded model, which holds its name but not its code."""

    def losses(self, rows: Scored) -> Floats:
        self._refuse("measure it")

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        self._refuse("train with it. Pass it again as loss=")

    def inverse_link(self, raw: Floats) -> Floats:
        if self.link is None:
            self._refuse("apply its inverse_link. Use predict_raw and apply that yourself")
        return super().inverse_link(raw)

    def _refuse(self, action: str) -> NoReturn:
        raise InputError(
            f"A saved model does not hold the code of the custom loss {self.name!r}, "
            f"so it cannot {action}."
        )


class CustomLoss(_Described):
    """Hands the user's methods copies of the rows, and checks what they return."""

    def __init__(self, code: Loss) -> None:
        self.code = code
        kind = type(code).__name__
        for method in ("value", "gradient"):
            if not self._defines(method):
                raise InputError(f"The loss {kind} must define {method}(self, y, raw).")
        if code.task not in ("regression", "classification"):
            raise InputError(
                f"The task of the loss {kind} must be 'regression' or 'classification', "
                f"not {code.task!r}."
            )
        link = "logit" if (code.task, code.link) == ("classification", "identity") else code.link
        # A name inherited from a built-in loss would pass this one off as that.
        name = vars(code).get("name") or vars(type(code)).get("name") or kind
        super().__init__(str(name), code.task, None if self._defines("inverse_link") else link)
        self.refits_leaves = code.refits_leaves

    def check_target(self, lowest: float, highest: float) -> None:
        self.code.check_target(lowest, highest)

    def baseline(self, means: Sequence[float]) -> tuple[float, ...]:
        if self._defines("baseline"):
            n_outputs = self.n_outputs(len(means))
            start = self._checked("baseline", np.ravel(self.code.baseline(means)), (n_outputs,))
            return tuple(start.tolist())
        if self.link is None:
            return (0.0,) * self.n_outputs(len(means))
        return log_odds(means) if self.task == "classification" else super().baseline(means)

    def losses(self, rows: Scored) -> Floats:
        values = self.code.value(rows.target.copy(), _by_row(rows.raw))
        # A line search may try scores whose loss overflows; it only needs to see them as bad.
        return np.array(self._shaped("value", values, rows.target.shape))

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        shape = rows.raw.shape[::-1] if len(rows.raw) > 1 else rows.target.shape
        gradient = self.code.gradient(rows.target.copy(), _by_row(rows.raw))
        gradients[:] = self._checked("gradient", gradient, shape).T
        hessian = self.code.hessian(rows.target.copy(), _by_row(rows.raw))
        if np.ndim(hessian) == 0:
            hessian = np.broadcast_to(hessian, shape)
        # Where a loss is not convex, a negative curvature would send the step uphill.
        hessians[:] = np.abs(self._checked("hessian", hessian, shape)).T
        return self.losses(rows)

    def leaf_values(self, summary: ResidualSketch) -> Floats:
        return self.code.leaf_values(summary)

    def inverse_link(self, raw: Floats) -> Floats:
        if self.link is not None:
            return super().inverse_link(raw)
        n_outputs, n_rows = raw.shape
        result = self.code.inverse_link(_by_row(raw))
        if self.task == "regression":
            return self._shaped("inverse_link", result, (n_rows,))
        if n_outputs > 1 or np.ndim(result) == 2:
            return self._shaped("inverse_link", result, (n_rows, max(n_outputs, 2)))
        second = self._shaped("inverse_link", result, (n_rows,))
        return np.column_stack([1 - second, second])

    def _defines(self, method: str) -> bool:
        return getattr(getattr(self.code, method), "__func__", None) is not getattr(Loss, method)

    def _shaped(self, method: str, result: Any, shape: tuple[int, ...]) -> Floats:
        values = np.asarray(result)
        if values.dtype.kind not in "biuf":
            found = type(result).__name__ if values.ndim == 0 else f"an array of {values.dtype}"
        elif values.shape != shape:
            found = f"shape {values.shape}"
        else:
            return values.astype(np.float64, copy=False)
        raise InputError(
            f"{self.name}.{method} must return numbers in an array of shape {shape}, not {found}."
        )

    def _checked(self, method: str, result: Any, shape: tuple[int, ...]) -> Floats:
        values = self._shaped(method, result, shape)
        if not np.isfinite(values).all():
            raise InputError(f"{self.name}.{method} returned {values[~np.isfinite(values)][0]}.")
        return values


def _by_row(raw: Floats) -> Floats:
    """A copy of the scores as users see them: [rows], or [rows, classes]."""
    return np.array(raw[0] if len(raw) == 1 else raw.T, order="C")
