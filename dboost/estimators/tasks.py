"""An estimator for each task."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from dboost.arrays import Array
from dboost.errors import InputError
from dboost.estimators.base import Boosting
from dboost.scoring import Model
from dboost.scoring.lazy import is_lazy
from dboost.scoring.scorer import Scorer


class BoostingRegressor(RegressorMixin, Boosting):  # type: ignore[misc]
    """Boosted trees for regression, by default with the squared error.

    The parameters are the options of `dboost.train`, and `model_` is the fitted `dboost.Model`.
    Options name the columns of an array by position.
    """

    _task, _default_loss = "regression", "squared_error"


class BoostingClassifier(ClassifierMixin, Boosting):  # type: ignore[misc]
    """Boosted trees for two or more classes, by default with the log loss.

    The parameters are the options of `dboost.train`, and `model_` is the fitted `dboost.Model`.
    Options name the columns of an array by position.
    """

    _task, _default_loss = "classification", "log_loss"

    @property
    def classes_(self) -> Array:
        """The sorted labels."""
        check_is_fitted(self)
        return Scorer(self.model_.ensemble).labels

    def predict_proba(self, X: Any) -> Any:
        """Probabilities, with a column for each of `classes_`."""
        return self._answer(Model.predict_proba, X)

    def decision_function(self, X: Any) -> Any:
        """The raw score of the second class, or of each class if there are three or more."""
        return self._answer(Model.predict_raw, X)

    def _check_target(self, y: Any) -> None:
        if y.dtype.kind in "mM":
            raise InputError("Unknown label type: times. Convert y to text or integers.")
        if y.dtype.kind == "f" and not is_lazy(y) and (y != np.floor(y))[y == y].any():
            raise InputError(
                "Unknown label type: continuous. Use BoostingRegressor, or convert y to text."
            )


class BoostingRanker(Boosting):
    """Boosted trees that order the rows of each query, by LambdaRank.

    The parameters are the options of `dboost.train`, and `model_` is the fitted `dboost.Model`.
    Query ids come as the argument `group` of `fit`, or in the column that the option names.
    """

    _task, _default_loss = "ranking", "lambdarank"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        group: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        group_val: Any = None,
    ) -> Self:
        """Train on the grades y. `group` holds each row's query id, in any order."""
        if group is None and self.group is None:
            raise InputError("Ranking needs each row's query id: give group.")
        vectors = {"target": y, "weight": sample_weight, "group": group}
        vectors_val = {"target": y_val, "weight": sample_weight_val, "group": group_val}
        return self._fit(X, vectors, X_val, vectors_val)

    def score(self, X: Any, y: Any, *, group: Any = None) -> float:
        """NDCG@10, or the first of `metrics`."""
        check_is_fitted(self)
        roles = asdict(self.model_.ensemble.roles)
        names = {role: roles[role] for role in ("target", "group")}
        if self.group is not None:
            del names["group"]
        table = self._table(self._checked(X), {"target": y, "group": group}, names)
        place = {name: getattr(self, name) for name in ("client", "n_jobs", "memory_limit")}
        return next(iter(self.model_.evaluate(table, self.metrics, **place).values()))
