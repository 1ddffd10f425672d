"""SHAP values: each feature's part in a row's raw score."""

import numpy as np

from dboost.arrays import Array, Floats
from dboost.kernels.shap import add_shap_values
from dboost.kernels.walk import LANES
from dboost.model.ensemble import Ensemble
from dboost.model.forest import Forest
from dboost.model.routing import Routing, for_each_block

_BLOCK_ROWS = 256


class Explainer:
    """Exact TreeSHAP. An absent feature follows both branches, as the training rows did."""

    def __init__(self, ensemble: Ensemble) -> None:
        forest = Forest(ensemble.stages)
        self._routing = Routing(ensemble.features, forest)
        self._nodes = (forest.feature, forest.count.astype(np.float64), forest.score)
        self._shape = (ensemble.n_outputs, len(ensemble.features))

        depths = np.maximum.reduceat(forest.depth, forest.roots)
        self._n_levels = int(depths.max(initial=0)) + 1
        # Q points are exact for a path with up to 2Q distinct features.
        n_points = (np.minimum(depths, len(ensemble.features)) + 1) // 2
        self._plans = np.column_stack([forest.roots, n_points, forest.outputs])
        self._rules = _gauss_legendre_rules(int(n_points.max(initial=1)))

        reach = forest.is_leaf * forest.count / forest.by_node(forest.count[forest.roots])
        means = np.bincount(forest.by_node(forest.outputs), reach * forest.score, self._shape[0])
        self._base_values = np.array(ensemble.intercept) + means

    def explain(self, values: Array, n_threads: int = 1) -> Floats:
        """[n, K, F + 1] for values[n, F]: the SHAP values, then the base value."""
        n_outputs, n_features = self._shape
        explained = np.empty((len(values), n_outputs, n_features + 1))
        explained[:, :, -1] = self._base_values

        def explain_block(rows: slice) -> None:
            block = values[rows]
            shap = np.zeros((n_outputs, n_features, -(-len(block) // LANES) * LANES))
            routes = self._routing.routes(block)
            add_shap_values(*routes, self._plans, *self._nodes, *self._rules, self._n_levels, shap)
            explained[rows, :, :-1] = shap[:, :, : len(block)].transpose(2, 0, 1)

        for_each_block(explain_block, len(values), _BLOCK_ROWS, n_threads)
        return explained


def _gauss_legendre_rules(most_points: int) -> tuple[Floats, Floats]:
    """Points and weights on [0, 1]. Row Q holds the rule with Q points."""
    points, weights = np.zeros((2, most_points + 1, most_points))
    for size in range(1, most_points + 1):
        roots, root_weights = np.polynomial.legendre.leggauss(size)
        points[size, :size], weights[size, :size] = (roots + 1) / 2, root_weights / 2
    return points, weights
