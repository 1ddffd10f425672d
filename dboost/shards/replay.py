"""Adding a finished tree to binned rows, for a host that missed the end of a stage."""

import numpy as np

from dboost.data.binning import Binning
from dboost.kernels.forest import NODE
from dboost.kernels.routing import add_leaf_values
from dboost.model.ensemble import Stage
from dboost.model.tree import LEAF, NUMERIC, Tree
from dboost.protocol import Routing
from dboost.shards.shard import Shard


def replay_stage(stage: Stage, shards: list[Shard], binning: Binning) -> None:
    """The stage must have been grown on these bins, so that its thresholds are theirs."""
    for output, tree in enumerate(stage.trees):
        routing, values = _routing_of(tree, binning), stage.weight * tree.value
        for shard in shards:
            arrays, states = shard.open(), np.zeros((1, shard.n_rows), np.uint32)
            routing.move(arrays["bins"], states, 0, shard.n_rows, from_roots=True)
            add_leaf_values(states[0], values, arrays["scores"][output])


def _routing_of(tree: Tree, binning: Binning) -> Routing:
    nodes = np.zeros(tree.n_nodes, NODE)
    nodes["feature"] = tree.feature
    n_words = -(-int(binning.n_bins.max()) // 64)
    sides, depths = np.zeros((tree.n_nodes, n_words), np.uint64), nodes["round"]
    for node in np.flatnonzero(tree.feature != LEAF).tolist():
        feature, goes_right = tree.feature[node], np.ones(64 * n_words, bool)
        if tree.set_start[node] == NUMERIC:
            last_left = np.searchsorted(binning.thresholds[feature], tree.threshold[node]) + 1
            goes_right[: last_left + 1] = False
            goes_right[0] = not tree.missing_left[node]
        else:
            n_categories = len(binning.features[feature].categories)
            goes_right[tree.left_categories(node, n_categories) + 1] = False
        sides[node] = np.packbits(goes_right, bitorder="little").view(np.uint64)
        children = slice(tree.left[node], tree.left[node] + 2)
        nodes["parent"][children], depths[children] = node, depths[node] + 1
    n_rounds = int(depths[-1])
    return Routing.room(len(nodes), n_words, 1, n_rounds).filled(
        nodes, sides, binning.n_bins, n_rounds
    )
