from itertools import combinations
from math import comb

import numpy as np
import pytest

from dboost.model.features import Feature
from dboost.model.shap import Explainer
from tests.model.random_models import expectation, plain_raw, random_ensemble, random_values


def shapley_by_definition(ensemble, row, output):
    n = len(row)
    worth = {
        frozenset(known): sum(
            stage.weight * expectation(stage.trees[output], row, known, ensemble.features)
            for stage in ensemble.stages
        )
        for size in range(n + 1)
        for known in combinations(range(n), size)
    }
    values = [
        sum((worth[s | {i}] - worth[s]) / (n * comb(n - 1, len(s))) for s in worth if i not in s)
        for i in range(n)
    ]
    return [*values, ensemble.intercept[output] + worth[frozenset()]]


@pytest.mark.parametrize(
    "shape",
    [
        {"n_leaves": 1},
        {"n_leaves": 2},
        {"n_leaves": 30},
        {"n_leaves": 30, "max_depth": 64, "lopsided": True},
        {"classes": ("a", "b", "c")},
        {"n_stages": 0},
    ],
    ids=str,
)
def test_values_are_the_shapley_values(shape):
    ensemble = random_ensemble(**{"n_stages": 2, **shape})
    values = random_values(9)
    expected = [
        [shapley_by_definition(ensemble, row, output) for output in range(ensemble.n_outputs)]
        for row in values
    ]
    np.testing.assert_allclose(Explainer(ensemble).explain(values), expected, atol=1e-12)


def test_values_add_up_in_the_deepest_trees():
    features = tuple(Feature(f"x{number}", "number") for number in range(200))
    ensemble = random_ensemble(features=features, n_leaves=65, max_depth=64, lopsided=True)
    values = random_values(100, features)
    explained = Explainer(ensemble).explain(values)
    np.testing.assert_allclose(explained.sum(axis=2).T, plain_raw(ensemble, values), atol=1e-11)


def test_a_row_has_the_same_values_in_any_batch():
    explainer = Explainer(random_ensemble(n_leaves=30))
    values = random_values(1000)
    together = explainer.explain(values, n_threads=2)
    np.testing.assert_array_equal(explainer.explain(values[777:778]), together[777:778])
    assert explainer.explain(values[:0]).shape == (0, 1, 7)
