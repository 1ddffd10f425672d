"""Ranking within query groups."""

from collections.abc import Sequence

import numpy as np

from dboost.arrays import Floats, Integers
from dboost.errors import InputError
from dboost.kernels.elementary import LN2, log, read_only
from dboost.kernels.ranking import derive_lambdarank, fill_ndcg, scratch_for
from dboost.losses.base import Loss, Scored, number_between

MAX_RELEVANCE = 100


class LambdaRank(Loss):
    """Orders each group's rows by relevance, weighing a pair by its effect on NDCG.

    Only pairs with a row in the first `truncation` ranks count, so time is near linear in a
    group's size. A row's loss is one minus its group's NDCG over those ranks.
    """

    name = "lambdarank"
    task = "ranking"
    parameter = "truncation"
    default_metrics = ("ndcg@10",)
    baseline_is_best = True

    def __init__(self, truncation: int = 30) -> None:
        if not number_between("LambdaRank's truncation", truncation, 0, 10_001).is_integer():
            raise InputError(f"LambdaRank's truncation must be a whole number, not {truncation}.")
        self.truncation = int(truncation)

    def check_target(self, lowest: float, highest: float) -> None:
        if lowest < 0 or highest > MAX_RELEVANCE:
            raise InputError(
                f"The lambdarank loss needs relevance grades from 0 to {MAX_RELEVANCE}, "
                f"but one is {lowest if lowest < 0 else highest}."
            )

    def baseline(self, means: Sequence[float]) -> tuple[float, ...]:
        return (0.0,)

    def losses(self, rows: Scored) -> Floats:
        return np.repeat(1 - group_ndcg(rows, self.truncation), np.diff(group_starts(rows)))

    def derive(self, rows: Scored, gradients: Floats, hessians: Floats) -> Floats:
        starts = group_starts(rows)
        largest = int(np.diff(starts).max(initial=0))
        losses = np.empty(len(rows.target))
        derive_lambdarank(
            read_only(rows.target),
            read_only(rows.raw[0]),
            starts,
            _discounts(largest),
            self.truncation,
            gradients[0],
            hessians[0],
            losses,
            *scratch_for(largest),
        )
        return losses


def group_ndcg(rows: Scored, cut: int | None) -> Floats:
    """Each group's NDCG over its first `cut` ranks. Tied scores share their gains."""
    starts = group_starts(rows)
    largest = int(np.diff(starts).max(initial=0))
    discounts = _discounts(min(largest, cut or largest))
    ndcg = np.empty(len(starts) - 1)
    grades, scores = read_only(rows.target), read_only(rows.raw[0])
    fill_ndcg(grades, scores, starts, discounts, ndcg, *scratch_for(largest))
    return ndcg


def group_starts(rows: Scored) -> Integers:
    if rows.group_starts is None:
        raise InputError("Ranking needs a column of query ids: name it as group.")
    return read_only(rows.group_starts, np.int64)


def _discounts(n_ranks: int) -> Floats:
    return LN2 / log(np.arange(2.0, n_ranks + 2))
