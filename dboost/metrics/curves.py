"""Areas under the ROC and precision-recall curves, from bounded histograms of the scores."""

import math
from dataclasses import dataclass

import numpy as np

from dboost.arrays import Floats, Integers
from dboost.losses import Loss, Scored
from dboost.losses.residuals import ordered_bits, run_starts
from dboost.metrics.base import Metric, Totals

_BUCKETS = 1 << 15  # shared among the outputs
_FEWEST_BUCKETS = 1 << 11
_DIGIT_BITS = 28  # leaves room for 2**35 rows in a bucket
_LOWEST_PLACE = -35


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """Weight by score, in the finest buckets of which at most `limit` are occupied.

    A bucket is a score's bits without the last `shift`. The shift depends only on the set of
    scores, and a weight's digits only on its size, so sums come out the same in any order.
    """

    limit: int
    shift: int
    place: int  # of the weights' first digit
    lowest: Floats
    highest: Floats
    sums: Integers  # [3, buckets]: rows, and the weights' two leading digits

    @staticmethod
    def of(scores: Floats, weight: Floats | None, limit: int) -> "ScoreHistogram":
        if weight is None:
            scores, weight = np.sort(scores), np.ones(len(scores))
        else:
            order = np.argsort(scores)
            scores, weight = scores[order], weight[order]
        largest = weight.max(initial=0)
        place = math.frexp(largest)[1] // _DIGIT_BITS if largest else _LOWEST_PLACE
        whole = np.ldexp(weight, _DIGIT_BITS * (1 - place)).astype(np.int64)
        sums = np.stack([np.ones_like(whole), whole >> _DIGIT_BITS, whole & 2**_DIGIT_BITS - 1])
        scores = scores + 0.0
        return ScoreHistogram(limit, 0, place, scores, scores, sums)._pooled()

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
        )._pooled()

    def weight_up_to(self, points: Floats) -> Floats:
        """[points, 2]: the weight below each point, and the weight up to and including it.

        A bucket has a row at each end; its other rows are taken as evenly spread between them.
        """
        rows, first, second = self.sums
        weights = np.ldexp(first + second / 2**_DIGIT_BITS, _DIGIT_BITS * self.place)
        before = np.concatenate([[0.0], np.cumsum(weights)])
        bucket = np.maximum(np.searchsorted(self.lowest, points, side="right") - 1, 0)
        low, high, rows = self.lowest[bucket], self.highest[bucket], rows[bucket]
        spread = (points > low) & (points <= high)
        along = np.divide(points - low, high - low, out=np.zeros(len(points)), where=spread)
        inside = (1 + (rows - 2) * along) / rows
        below = np.where(points <= low, 0, np.where(points > high, 1, inside))
        through = np.where(points < low, 0, np.where(points >= high, 1, inside))
        return np.asarray((before[bucket] + weights[bucket] * np.stack([below, through])).T)

    def _sums_at(self, place: int) -> Integers:
        if place == self.place:
            return self.sums
        sums = np.zeros_like(self.sums)
        sums[0] = self.sums[0]
        if place == self.place + 1:
            sums[2] = self.sums[1]
        return sums

    def _pooled(self) -> "ScoreHistogram":
        keys, shift = ordered_bits(self.lowest), self.shift
        if len(keys) > self.limit:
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
        )


@dataclass(frozen=True)
class CurveArea(Metric):
    """AUC or average precision. With more than two classes, the mean of each against the rest."""

    name: str
    loss: Loss
    higher_is_better = True

    def summarise(self, rows: Scored) -> Totals:
        if len(rows.raw) > 1:
            by_class = dict(enumerate(self.loss.inverse_link(rows.raw).T))
        else:
            by_class = {
                1: rows.raw[0] if self.loss.link else self.loss.inverse_link(rows.raw)[:, 1]
            }
        limit = max(_BUCKETS // len(by_class), _FEWEST_BUCKETS)
        return Totals(
            tuple(
                ScoreHistogram.of(
                    scores[side], None if rows.weight is None else rows.weight[side], limit
                )
                for label, scores in by_class.items()
                for side in (rows.target == label, rows.target != label)
            )
        )

    def finish(self, summary: Totals) -> float:
        areas = [
            self._area(positives, negatives)
            for positives, negatives in zip(summary.parts[::2], summary.parts[1::2], strict=True)
            if positives.sums[1:].any() and negatives.sums[1:].any()
        ]
        return math.fsum(areas) / len(areas) if areas else math.nan

    def _area(self, positives: ScoreHistogram, negatives: ScoreHistogram) -> float:
        ends = [positives.lowest, positives.highest, negatives.lowest, negatives.highest]
        points = np.unique(np.concatenate(ends))
        # Down from the top score, steps alternate: a tie at a point, then the gap to the next.
        true, false = (side.weight_up_to(points).ravel()[::-1] for side in (positives, negatives))
        true, false = true[0] - true, false[0] - false
        recall_steps = np.diff(true) / true[-1]
        true_midway, false_midway = (true[1:] + true[:-1]) / 2, (false[1:] + false[:-1]) / 2
        if self.name == "auc":
            heights = 1 - false_midway / false[-1]
        else:
            true_midway[::2], false_midway[::2] = true[1::2], false[1::2]
            called = true_midway + false_midway
            heights = true_midway / np.where(called > 0, called, 1)
        # A running sum has one order of addition on every processor.
        return min(float(np.cumsum(recall_steps * heights)[-1]), 1.0)
