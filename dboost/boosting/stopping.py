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
            if score < self._best_score or self._n_stages == self._plan.first_compared_stage + 1:
                self._best_length = self._n_stages
                self._best_score = min(self._best_score, score)

    @property
    def is_over(self) -> bool:
        settings = self._plan.settings
        patience = settings.early_stopping_rounds or math.inf
        return (
            self._n_stages >= settings.n_estimators
            or self._n_stages - self._best_length >= patience
            or self._is_perfect
        )

    @property
    def n_kept(self) -> int:
        return self._best_length if self._plan.settings.early_stopping_rounds else self._n_stages
