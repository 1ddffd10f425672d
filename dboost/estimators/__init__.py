"""scikit-learn estimators over `dboost.train`."""

from dboost.estimators.tasks import BoostingClassifier, BoostingRanker, BoostingRegressor

__all__ = ["BoostingClassifier", "BoostingRanker", "BoostingRegressor"]
