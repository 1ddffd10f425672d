"""Sweeps and look-ups take every row to the leaf that plain NumPy finds."""

import numpy as np
import pytest

from dboost.kernels.forest import NODE
from dboost.kernels.routing import EXCLUDED, IDLE, NODE_SHIFT
from dboost.protocol import Routing

N_ROWS, N_FEATURES, N_TREES, N_ROUNDS = 3_000, 5, 2, 10


def add_split(rng, nodes, sides, parent, left, n_bins, is_categorical):
    goes_right = rng.random(sides.shape[1]) < 0.5
    nodes["feature"][parent], nodes["left"][parent] = rng.integers(N_FEATURES), left
    if not is_categorical:
        cut, missing_left = rng.integers(1, n_bins), rng.integers(2)
        nodes["threshold_bin"][parent], nodes["missing_left"][parent] = cut, missing_left
        goes_right = np.arange(len(goes_right)) > cut
        goes_right[0] = not missing_left
    sides[parent], children = goes_right, nodes[left : left + 2]
    children["parent"], children["tree"] = parent, nodes["tree"][parent]
    children["is_idle"] = rng.integers(2, size=2)


@pytest.mark.parametrize("split_share", [1, 0.6, 0.1])
@pytest.mark.parametrize("categorical_share", [0, 0.02])
@pytest.mark.parametrize(("bin_type", "state_type"), [("u1", "u2"), ("u2", "u4")])
def test_rows_reach_their_leaves(split_share, categorical_share, bin_type, state_type):
    rng, n_bins = np.random.default_rng(3), 256 if bin_type == "u1" else 640
    bins = rng.integers(0, n_bins, (N_FEATURES, N_ROWS)).astype(bin_type)
    bins[rng.random(bins.shape) < 0.1] = 0
    nodes, n_nodes = np.zeros(N_TREES << N_ROUNDS + 1, NODE), N_TREES
    nodes["tree"][:N_TREES], sides = range(N_TREES), np.zeros((len(nodes), n_bins), bool)
    at = np.repeat(np.c_[:N_TREES], N_ROWS, axis=1)
    excluded = EXCLUDED * rng.integers(2, size=at.shape)
    roots = (at << NODE_SHIFT | excluded).astype(state_type)
    stepwise = roots.copy()

    for number in range(1, N_ROUNDS + 1):
        # A small share leaves old nodes to be split late, and far apart, as best-first growth does.
        leaves = np.flatnonzero(nodes["left"][:n_nodes] == 0)
        leaves = leaves[rng.random(len(leaves)) < (split_share if number > 8 else split_share**0.1)]
        for parent in leaves[np.argsort(nodes["tree"][leaves], kind="stable")]:
            add_split(rng, nodes, sides, parent, n_nodes, n_bins, rng.random() < categorical_share)
            nodes["round"][n_nodes : n_nodes + 2], n_nodes = number, n_nodes + 2
        words = np.packbits(sides, axis=1, bitorder="little").view(np.uint64)
        room = Routing.room(n_nodes, words.shape[1], N_TREES, number)
        routing = room.filled(nodes[:n_nodes], words, np.full(N_FEATURES, n_bins), number)
        for start, stop in (0, 1_301), (1_301, N_ROWS):
            routing.move(bins, stepwise, start, stop, from_roots=False)

        goes_right = sides[at, bins[nodes["feature"][at], np.arange(N_ROWS)]]
        at = np.where(nodes["left"][at] > 0, nodes["left"][at] + goes_right, at)
        expected = at << NODE_SHIFT | IDLE * nodes["is_idle"][at] | excluded
        np.testing.assert_array_equal(stepwise, expected)

    routing.move(bins, roots, 0, N_ROWS, from_roots=True)
    np.testing.assert_array_equal(roots, stepwise)
