"""Areas under the ROC and precision-recall curves, from bounded histograms of the scores."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from dboost.arrays import Flags, Floats, Integers, run_starts
from dboost.losses import Loss, Scored
from dboost.losses.residuals import ordered_bits
from dboost.metrics.base import Metric, Totals

_BUCKETS = 1 << 15  # shared among the outputs
_FEWEST_BUCKETS = 1 << 11
_DIGIT_BITS = 28  # leaves room for 2**35 rows in a bucket
_LOWEST_PLACE = -35
_CROWDED = 16  # times a bucket's even share of the weight
_TOLERANCE = 2e-5  # of an area, for the unknown order within crowded buckets


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """Each side's weight by score, in the finest buckets of which at most `limit` are occupied.

    A bucket is a score's bits without the last `shift`. The shift depends only on the set of
    scores, and a weight's digits only on its size, so sums come out the same in any order.
    With `edges`, which an earlier pass chose, the buckets start at those bits instead.
    """

    limit: int
    shift: int
    place: int  # of the weights' first digit
    lowest: Floats
    highest: Floats
    sums: Integers  # [5, buckets]: rows, then two digits of the positives' and negatives' weights
    edges: Integers | None

    @staticmethod
    def of(
        scores: Floats, positive: Flags, weight: Floats | None, limit: int, edges: Integers | None
    ) -> "ScoreHistogram":
        order = np.argsort(scores)
        scores, positive = scores[order] + 0.0, positive[order]
        weight = np.ones(len(scores)) if weight is None else weight[order]
        largest = weight.max(initial=0)
        place = math.frexp(largest)[1] // _DIGIT_BITS if largest else _LOWEST_PLACE
        whole = np.ldexp(weight, _DIGIT_BITS * (1 - place)).astype(np.int64)
        digits = (whole >> _DIGIT_BITS, whole & 2**_DIGIT_BITS - 1)
        sided = [digit * side for side in (positive, ~positive) for digit in digits]
        sums = np.stack([np.ones_like(whole), *sided])
        return ScoreHistogram(limit, 0, place, scores, scores, sums, edges)._pooled()

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        place = max(self.place, other.place)
        lowest = np.concatenate([self.lowest, other.lowest])
        order = np.argsort(lowest, kind="stable")
        return ScoreHistogram(
            self.limit,
            max(self.shift, other.shift),
            place,
            lowest[order],
            np.concatenate([self.highest, other.highest])[order],
            np.hstack([self._sums_at(place), other._sums_at(place)]).take(order, axis=1),
            self.edges,
        )._pooled()

    def weights(self) -> Floats:
        """[2, buckets]: of the positives and the negatives, in units of the first digit."""
        return np.asarray(self.sums[1::2] + self.sums[2::2] / 2**_DIGIT_BITS)

    def ties(self) -> Flags:
        """Buckets that hold one score, or so outnumber their neighbours that most rows must tie."""
        rows = np.pad(self.sums[0], 1)
        crowded = rows[1:-1] > 2 * (rows[:-2] + rows[2:]) + 10
        return np.asarray((self.lowest == self.highest) | crowded)

    def crowded(self) -> Flags:
        """Buckets that hold several scores, and far more than their share of the weight."""
        weight = self.weights().sum(axis=0)
        is_heavy = weight * self.limit > _CROWDED * np.cumsum(weight)[-1]
        return np.asarray(is_heavy & (self.lowest < self.highest))

    def finer_edges(self) -> Integers:
        """The same buckets, with each crowded one cut into as many as its weight deserves."""
        weight = self.weights().sum(axis=0)
        n_pieces = np.ceil(weight * self.limit / np.cumsum(weight)[-1]).astype(np.int64)
        first, last = ordered_bits(self.lowest), ordered_bits(self.highest)
        cuts = []
        for at in np.flatnonzero(self.crowded()):
            width = last[at] - first[at]
            step = width // n_pieces[at] + 1
            cuts.append(first[at] + step * np.arange(width // step + 1))
        return np.unique(np.concatenate([first, *cuts]))

    def _sums_at(self, place: int) -> Integers:
        if place == self.place:
            return self.sums
        sums = np.zeros_like(self.sums)
        sums[0] = self.sums[0]
        if place == self.place + 1:
            sums[2::2] = self.sums[1::2]
        return sums

    def _pooled(self) -> "ScoreHistogram":
        keys, shift = ordered_bits(self.lowest), self.shift
        if self.edges is not None:
            keys = self.edges.searchsorted(keys, side="right")
        elif len(keys) > self.limit:
            # Neighbours share a bucket once the highest bit in which they differ is dropped.
            differences = (keys[1:] ^ keys[:-1]).view(np.uint64)
            largest_merged = np.partition(differences, -self.limit)[-self.limit]
            shift = max(shift, int(largest_merged).bit_length())
        starts = run_starts(keys >> shift)
        return ScoreHistogram(
            self.limit,
            shift,
            self.place,
            self.lowest[starts],
            np.maximum.reduceat(self.highest, starts),
            np.add.reduceat(self.sums, starts, axis=1),
            self.edges,
        )


@dataclass(frozen=True)
class CurveArea(Metric):
    """AUC or average precision. With more than two classes, the mean of each against the rest."""

    name: str
    loss: Loss
    edges: tuple[Integers, ...] = field(default=(), compare=False, repr=False)  # for each curve
    higher_is_better = True

    def summarise(self, rows: Scored) -> Totals:
        if len(rows.raw) > 1:
            by_class = dict(enumerate(self.loss.inverse_link(rows.raw).T))
        else:
            by_class = {
                1: rows.raw[0] if self.loss.link else self.loss.inverse_link(rows.raw)[:, 1]
            }
        limit = max(_BUCKETS // len(by_class), _FEWEST_BUCKETS)
        curves = zip(by_class.items(), self.edges or [None] * len(by_class), strict=True)
        return Totals(
            tuple(
                ScoreHistogram.of(scores, rows.target == label, rows.weight, limit, edges)
                for (label, scores), edges in curves
            )
        )

    def finish(self, summary: Totals) -> float:
        areas = list(map(self._area, _with_both_sides(summary)))
        return math.fsum(areas) / len(areas) if areas else math.nan

    def refined(self, summary: Totals) -> Metric | None:
        # No bounded summary that adds up exactly can resolve a tight bunch among scattered scores
        # in one pass: the rows that hold the scattered ones do not know where the bunch is.
        if all(self._doubt(part) <= _TOLERANCE for part in _with_both_sides(summary)):
            return None
        return replace(self, edges=tuple(part.finer_edges() for part in summary.parts))

    def _doubt(self, histogram: ScoreHistogram) -> float:
        """The most by which the order within crowded buckets could change the area."""
        positive, negative = histogram.weights()[:, ::-1]
        true, false = np.cumsum(positive), np.cumsum(negative)
        at = histogram.crowded()[::-1]
        if self.name == "auc":
            spans = negative[at] / false[-1]
        else:
            spans = (positive + negative)[at] / (true + false)[at] * (false[at] > 0)
        return math.fsum(positive[at] * spans) / float(true[-1])

    def _area(self, histogram: ScoreHistogram) -> float:
        # Buckets from the highest score down, with the weight at or above each.
        positive, negative = histogram.weights()[:, ::-1]
        true, false = np.cumsum(positive), np.cumsum(negative)
        if self.name == "auc":
            heights = 1 - (false - negative / 2) / false[-1]
        else:
            # Unless its bucket is a tie, a positive row ranks above half of the others in it.
            own = np.minimum((positive + negative) / histogram.sums[0, ::-1], positive)
            below = np.where(histogram.ties()[::-1], 0, 0.5)
            hits = true - below * (positive - own)
            called = hits + false - below * negative
            heights = hits / np.where(called > 0, called, 1)
        # A running sum has one order of addition on every processor.
        return float(np.cumsum(positive * heights)[-1] / true[-1])


def _with_both_sides(summary: Totals) -> list[ScoreHistogram]:
    return [part for part in summary.parts if part.weights().any(axis=1).all()]
