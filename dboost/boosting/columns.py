"""Which features a split may use: column sampling and interaction constraints."""

import numpy as np

from dboost.arrays import Array, Flags, Integers
from dboost.kernels.hashing import salt, uniform
from dboost.kernels.histograms import BUILT, SIBLING
from dboost.kernels.search import COLUMN
from dboost.protocol import Plan

_ALL = np.empty((0, 2, 0), np.bool_)


class ColumnChooser:
    def __init__(self, plan: Plan) -> None:
        self._settings, self._n_bins = plan.settings, plan.binning.n_bins
        features = plan.binning.features
        directions = plan.settings.monotone_constraints or {}
        self._table = np.zeros(len(features), COLUMN)
        self._table["feature"] = np.arange(len(features))
        self._table["categorical"] = [feature.kind == "category" for feature in features]
        self._table["monotone"] = [directions.get(feature.name, 0) for feature in features]
        self._groups: Flags | None = None
        if (groups := plan.settings.interaction_constraints) is not None:
            listed = np.array([[f.name in group for f in features] for group in [*groups, ()]])
            listed[-1] = ~listed.any(axis=0)
            self._groups = listed
        self._all = self._laid_out(np.arange(len(features)))

    def for_stage(self, stage: int) -> tuple[Integers, Array]:
        """The features open to a stage, and their table for `search_nodes`."""
        share, n_features = self._settings.colsample_bytree, len(self._table)
        if share == 1:
            return self._all
        seed = salt(self._settings.random_state, "stage columns", stage)
        draws = uniform(np.arange(n_features, dtype=np.uint64), seed)
        return self._laid_out(np.sort(np.argsort(draws)[: _count(share, n_features)]))

    def allowed(self, stage: int, features: Integers, jobs: Integers, nodes: Array) -> Flags:
        """[jobs, 2, features], or an empty array when every node may use them all."""
        share = self._settings.colsample_bynode
        if share == 1 and self._groups is None:
            return _ALL
        members = jobs[:, [BUILT, SIBLING]].ravel()
        allowed = np.ones((len(members), len(features)), bool)
        if self._groups is not None:
            allowed = self._open_groups(members, nodes, self._groups) @ self._groups[:, features]
        if share < 1:
            keys = (members[:, None] * len(self._table) + features).ravel().view(np.uint64)
            seed = salt(self._settings.random_state, "node columns", stage)
            draws = uniform(keys, seed).reshape(allowed.shape) + ~allowed
            last = _count(share, len(features)) - 1
            allowed &= draws <= np.partition(draws, last, axis=1)[:, last, None]
        return np.ascontiguousarray(allowed).reshape(len(jobs), 2, -1)

    def _laid_out(self, features: Integers) -> tuple[Integers, Array]:
        columns = self._table[np.append(features, 0)]
        columns["start"] = np.append(0, np.cumsum(self._n_bins[features]))
        return features, columns

    @staticmethod
    def _open_groups(members: Integers, nodes: Array, groups: Flags) -> Flags:
        """For each node, the groups that hold every feature on the way down to it."""
        still_open = np.ones((len(members), len(groups)), bool)
        ancestors = np.where(members < 0, -1, nodes["parent"][members])
        while (below_root := ancestors >= 0).any():
            still_open[below_root] &= groups.T[nodes["feature"][ancestors[below_root]]]
            ancestors[below_root] = nodes["parent"][ancestors[below_root]]
        return still_open


def _count(share: float, n_features: int) -> int:
    return max(round(share * n_features), 1)
