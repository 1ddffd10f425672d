"""Which features a split may use: column sampling and interaction constraints."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dboost.arrays import Array, Flags, Integers
from dboost.kernels.hashing import salt, uniform
from dboost.kernels.histograms import FEATURE, N_BINS, OFFSET
from dboost.kernels.listing import BUILT, SIBLING
from dboost.kernels.search import COLUMN
from dboost.kernels.sparse import SECTION
from dboost.protocol import Plan

_ALL = np.empty((0, 2, 0), np.bool_)


class Band(NamedTuple):
    """Neighbours among a stage's features, whose histograms are asked for together."""

    positions: slice
    features: Integers  # for the hosts
    columns: Array  # for `search_nodes`


class Columns:
    """The features open to a stage."""

    def __init__(self, table: Array, n_bins: Integers, features: Integers) -> None:
        self.features, self._n_bins = features, n_bins[features]
        self._columns = table[np.append(features, 0)]
        self._starts = self._columns["start"] = np.append(0, np.cumsum(self._n_bins))
        self._whole = [self._band(0, len(features))]

    def bands(self, most_bins: int) -> list[Band]:
        """Even bands of whole sections, within `most_bins` as far as a section allows."""
        n_bins = self._starts.item(-1)
        if n_bins <= most_bins:
            return self._whole
        starts, aim = self._starts.tolist(), n_bins / -(-n_bins // max(most_bins, 1))
        cuts = [0]
        for first in range(SECTION, len(self.features), SECTION):
            held, end = starts[cuts[-1]], starts[min(first + SECTION, len(self.features))]
            if starts[first] - held >= aim or end - held > most_bins:
                cuts.append(first)
        return [self._band(*cut) for cut in pairwise([*cuts, len(self.features)])]

    def _band(self, first: int, end: int) -> Band:
        own, features = slice(first, end), np.empty((end - first, 3), np.int64)
        features[:, FEATURE], features[:, N_BINS] = self.features[own], self._n_bins[own]
        features[:, OFFSET] = self._starts[own] - self._starts[first]
        return Band(own, features, self._columns[first : end + 1])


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
        self._all = Columns(self._table, self._n_bins, np.arange(len(features)))

    def for_stage(self, stage: int) -> Columns:
        share, n_features = self._settings.colsample_bytree, len(self._table)
        if share == 1:
            return self._all
        seed = salt(self._settings.random_state, "stage columns", stage)
        draws = uniform(np.arange(n_features, dtype=np.uint64), seed)
        chosen = np.sort(np.argsort(draws)[: _count(share, n_features)])
        return Columns(self._table, self._n_bins, chosen)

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
