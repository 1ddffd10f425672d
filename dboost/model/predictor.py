"""Raw scores of unbinned rows."""

from collections.abc import Sequence

import numpy as np

from dboost.arrays import Array, Floats, Integers
from dboost.kernels.walk import LANES, add_leaf_scores, add_leaf_scores_of_few
from dboost.model.ensemble import Ensemble, Stage
from dboost.model.features import Feature
from dboost.model.forest import Forest
from dboost.model.routing import Routing, for_each_block

_KEYS_IN_A_BLOCK = 1 << 15
_FEW_ROWS = 3  # at most LANES
# A step costs a row about this many times as much alone as in lockstep.
_COST_OF_WALKING_ALONE = 3


class Predictor:
    """Stages laid out for scoring. It can be shared between threads."""

    def __init__(self, features: Sequence[Feature], stages: Sequence[Stage]) -> None:
        forest = Forest(stages)
        self._routing = Routing(features, forest)
        self._score = forest.score
        self._plans = _plans(forest, self._routing)
        self._n_outputs = len(stages[0].trees) if stages else 0
        self._block_rows = LANES * min(max(_KEYS_IN_A_BLOCK // self._routing.tile_size, 16), 128)

    def add_scores(self, values: Array, raw: Floats, n_threads: int = 1) -> None:
        """Add each stage's `weight * value` for values[n, F], in order, to raw[K, n]."""
        if not self._n_outputs:
            return
        if raw.shape != (self._n_outputs, len(values)):
            raise ValueError(f"Scores of shape {raw.shape} do not fit these rows and stages.")

        walk = add_leaf_scores if len(values) > _FEW_ROWS else add_leaf_scores_of_few

        def add(rows: slice) -> None:
            scores = raw[:, rows].copy()
            walk(*self._routing.routes(values[rows]), self._plans, self._score, scores)
            raw[:, rows] = scores

        for_each_block(add, len(values), self._block_rows, n_threads)


def starting_scores(ensemble: Ensemble, n_rows: int, offset: Floats | None = None) -> Floats:
    """raw[K, n] before the first stage."""
    raw = np.empty((ensemble.n_outputs, n_rows))
    raw.T[:] = ensemble.intercept
    return raw if offset is None else raw + offset


def _plans(forest: Forest, routing: Routing) -> Integers:
    """How to walk each tree, in the columns that `add_leaf_scores` lists."""
    n_trees = len(forest.roots)
    depths = np.maximum.reduceat(forest.depth, forest.roots)
    n_levels = depths.max(initial=0) + 1
    cells = forest.by_node(np.arange(n_trees) * n_levels) + forest.depth
    moving = np.bincount(cells, forest.count * ~forest.is_leaf, n_trees * n_levels)
    shares = moving.reshape(n_trees, n_levels) / forest.count[forest.roots, None]
    # Leave the lockstep where that costs least, going by the paths of the training rows.
    steps_left = np.cumsum(shares[:, ::-1], axis=1)[:, ::-1]
    costs = np.arange(n_levels) + _COST_OF_WALKING_ALONE * (steps_left + shares) + (shares > 0)
    has_sets = np.minimum.reduceat(routing.set_mask, forest.roots) != 0
    return np.column_stack([forest.roots, costs.argmin(axis=1), depths, has_sets, forest.outputs])
