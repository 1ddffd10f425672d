"""Metrics that follow from weighted sums over rows or groups."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dboost.arrays import Floats, Integers
from dboost.kernels.elementary import log
from dboost.losses import LogLoss, Loss, Scored
from dboost.losses.links import class_scores
from dboost.losses.ranking import group_ndcg, group_starts
from dboost.metrics.base import Metric, Totals
from dboost.sums import ExactSum

_SMALLEST_PROBABILITY = 1e-300
_SPLITTER = 2.0**27 + 1


def _weighted(values: Floats, weight: Floats | None) -> Totals:
    if weight is None:
        return Totals((ExactSum.of(values), len(values)))
    return Totals((ExactSum.of(values * weight), ExactSum.of(weight)))


def _mean(summary: Totals) -> float:
    total, weight = map(float, summary.parts)
    return total / weight if weight else math.nan


def _predictions(loss: Loss, rows: Scored) -> Floats:
    return rows.raw[0] if loss.link == "identity" else loss.inverse_link(rows.raw)


def likeliest_classes(loss: Loss, raw: Floats) -> Integers:
    """The index of each row's predicted class. A tie goes to the first."""
    scores = loss.inverse_link(raw).T if loss.link is None else raw
    indices: Integers = (scores[0] > 0).astype(np.int64) if len(scores) == 1 else scores.argmax(0)
    return indices


@dataclass(frozen=True)
class MeanLoss(Metric):
    """The mean of `measure`'s row losses, for a model trained with `loss`."""

    name: str
    loss: Loss
    measure: Loss
    factor: float = 1.0
    root: bool = False
    higher_is_better = False

    def summarise(self, rows: Scored) -> Totals:
        if len(rows.target):
            self.measure.check_target(float(rows.target.min()), float(rows.target.max()))
        return _weighted(self.measure.losses(self._on_own_scale(rows)), rows.weight)

    def finish(self, summary: Totals) -> float:
        mean = self.factor * _mean(summary)
        return math.sqrt(mean) if self.root else mean

    def _on_own_scale(self, rows: Scored) -> Scored:
        """The rows with the raw scores from which `measure` would make the model's predictions."""
        if self.measure.link == self.loss.link:
            return rows
        if self.loss.task == "regression":
            values = _predictions(self.loss, rows)
            if self.measure.link == "log":
                values = log(np.maximum(values, 0))
            return Scored(rows.target, values[np.newaxis])
        if self.loss.link is None:
            scores = log(np.maximum(self.loss.inverse_link(rows.raw).T, _SMALLEST_PROBABILITY))
        else:
            scores = class_scores(self.loss.link, rows.raw)
        if len(scores) == 2:
            scores = (scores[1:] - scores[:1]) * (1 if isinstance(self.measure, LogLoss) else 0.5)
        return Scored(rows.target, scores)


@dataclass(frozen=True)
class Accuracy(Metric):
    loss: Loss
    name = "accuracy"
    higher_is_better = True

    def summarise(self, rows: Scored) -> Totals:
        chosen = likeliest_classes(self.loss, rows.raw)
        return _weighted((chosen == rows.target).astype(np.float64), rows.weight)

    def finish(self, summary: Totals) -> float:
        return _mean(summary)


@dataclass(frozen=True)
class Ndcg(Metric):
    """The mean over groups, each weighing as much as its rows do on average."""

    name: str
    cut: int | None
    higher_is_better = True

    def summarise(self, rows: Scored) -> Totals:
        weight = rows.weight
        if weight is not None:
            sizes = np.diff(group_starts(rows))
            weight = np.bincount(np.repeat(np.arange(len(sizes)), sizes), weight) / sizes
        return _weighted(group_ndcg(rows, self.cut), weight)

    def finish(self, summary: Totals) -> float:
        return _mean(summary)


@dataclass(frozen=True)
class RSquared(Metric):
    """The target's variance is a small difference of large sums, so products keep all bits."""

    loss: Loss
    name = "r2"
    higher_is_better = True

    def summarise(self, rows: Scored) -> Totals:
        y = rows.target
        weight = np.ones(len(y)) if rows.weight is None else rows.weight
        with np.errstate(over="ignore", invalid="ignore"):
            first, first_rest = _exact_product(weight, y)
            second, second_rest = _exact_product(first, y)
            errors = weight * np.square(y - _predictions(self.loss, rows))
            terms = (errors, weight, first, first_rest, second, second_rest + first_rest * y)
        return Totals(tuple(map(ExactSum.of, terms)))

    def finish(self, summary: Totals) -> float:
        if not all(math.isfinite(float(part)) for part in summary.parts):
            return math.nan
        errors, weight, first, first_rest, second, second_rest = map(_fraction, summary.parts)
        if not weight:
            return math.nan
        spread = second + second_rest - (first + first_rest) ** 2 / weight
        if spread <= second / 2**100:  # a constant target, to within the sums' precision
            return 0.0 if errors else 1.0
        return 1 - float(errors) / float(spread)


def _exact_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Dekker's product: the rounded result, and what rounding dropped."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(values: Floats) -> tuple[Floats, Floats]:
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high


def _fraction(total: ExactSum) -> Fraction:
    """The sum to twice the precision of a float."""
    rounded = float(total)
    return Fraction(rounded) + Fraction(float(total + ExactSum.of(np.array([-rounded]))))
