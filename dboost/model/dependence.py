"""How the raw score moves with one feature, when the others are averaged out."""

import numpy as np

from dboost.arrays import Array, Floats
from dboost.kernels.dependence import add_expected_scores
from dboost.model.ensemble import Ensemble
from dboost.model.forest import Forest
from dboost.model.predictor import starting_scores
from dboost.model.routing import Routing


def expected_scores(ensemble: Ensemble, feature: int, grid: Floats) -> Floats:
    """raw[K, len(grid)], with the other features weighted by each node's training rows."""
    forest = Forest(ensemble.stages)
    values = np.zeros((len(grid), len(ensemble.features)))
    values[:, feature] = grid
    raw = starting_scores(ensemble, len(grid))
    add_expected_scores(
        *Routing(ensemble.features, forest).routes(values),
        np.column_stack([forest.roots, forest.sizes, forest.outputs]),
        forest.feature == feature,
        forest.count,
        forest.score,
        raw,
    )
    return raw


def default_grid(ensemble: Ensemble, feature: int, seen: Array | None, n_points: int) -> Floats:
    """Up to `n_points` encoded values: typical of those `seen`, or else of the model's splits."""
    described = ensemble.features[feature]
    if described.kind == "boolean":
        return np.array([0.0, 1.0])
    if described.kind == "category":
        known = np.empty(0) if seen is None else seen[~np.isnan(seen)]
        counts = np.bincount(known.astype(np.int64), minlength=len(described.categories))
        commonest = np.argsort(-counts, kind="stable")[: None if seen is None else n_points]
        return np.sort(commonest).astype(np.float64)
    if seen is None:
        forest = Forest(ensemble.stages)
        cuts = np.unique(forest.joined("threshold", np.float64)[forest.feature == feature])
        seen = _around(cuts[np.isfinite(cuts)])
    seen = seen[np.isfinite(seen)].astype(np.float64)
    if len(distinct := np.unique(seen)) <= n_points:
        return distinct
    return np.unique(np.quantile(seen, np.linspace(0, 1, n_points), method="nearest"))


def _around(cuts: Floats) -> Floats:
    """A value in each interval that the sorted thresholds make."""
    if not len(cuts):
        return np.zeros(1)
    gaps = np.diff(cuts / 2) if len(cuts) > 1 else np.array([max(1.0, np.spacing(abs(cuts[0])))])
    return np.concatenate(
        [[cuts[0] - gaps[0]], cuts[:-1] / 2 + cuts[1:] / 2, [cuts[-1] + gaps[-1]]]
    )
