"""When a run is over, and which stages it keeps. Both follow from the history alone."""

import math
from collections.abc import Iterable

from dboost.model.ensemble import Stage
from dboost.protocol import Plan


class Stopper:
    def __init__(self, plan: Plan, stages: Iterable[Stage]) -> None:
        self._plan = plan
        self._n_stages = 0
        self._best_length, self._best_score = plan.first_compared_stage, math.inf
        # The last stage that counted as progress, and the score that the next one must beat.
        self._renewed_at, self._to_beat, self._margin = self._best_length, math.inf, 0.0
        self._is_perfect = False
        for stage in stages:
            self.see(stage)

    def see(self, stage: Stage) -> None:
        self._n_stages += 1
        if self._n_stages <= self._plan.first_compared_stage:
            return
        self._is_perfect = stage.record.get("error") == 0
        if self._plan.settings.early_stopping_rounds:
            metric = self._plan.metrics[0]
            score = stage.record[f"validation_{metric.name}"] * (-1) ** metric.higher_is_better
            is_first = self._n_stages == self._plan.first_compared_stage + 1
            if is_first and math.isfinite(score):
                self._margin = self._plan.least_progress * abs(score)
            if score < self._best_score or is_first:
                self._best_length = self._n_stages
                self._best_score = min(self._best_score, score)
            if score < self._to_beat or is_first:
                self._renewed_at = self._n_stages
                self._to_beat = min(self._to_beat, score - self._margin)

    @property
    def is_over(self) -> bool:
        settings = self._plan.settings
        patience = settings.early_stopping_rounds or math.inf
        return (
            self._n_stages >= settings.n_estimators
            or self._n_stages - self._renewed_at >= patience
            or self._is_perfect
        )

    @property
    def n_kept(self) -> int:
        return self._best_length if self._plan.settings.early_stopping_rounds else self._n_stages
