from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dboost
from dboost.errors import InputError
from dboost.model.features import Feature
from tests.model.random_models import FEATURES, expectation, random_ensemble, random_values
from tests.scoring.frames import frame_of

MODEL = dboost.Model(random_ensemble(classes=("x", "y", "z"), n_leaves=20))
FRAME = frame_of(random_values(80))


@pytest.mark.parametrize("feature", ["a", "colour", "shop"])
def test_with_data_it_is_the_mean_score_with_the_column_replaced(feature):
    table = MODEL.partial_dependence(feature, FRAME, n_points=7)
    assert list(table.columns) == ["raw_x", "raw_y", "raw_z"]
    assert 3 <= len(table) <= 7
    assert set(table.index) <= set(FRAME[feature])
    for value, means in table.iterrows():
        assert_allclose(means, MODEL.predict_raw(FRAME.assign(**{feature: value})).mean(axis=0))


@pytest.mark.parametrize(
    ("place", "grid", "encoded"),
    [(0, [*range(-5, 5), None], [*range(-5, 5), np.nan]), (1, ["red", "teal"], [2, np.nan])],
)
def test_without_data_it_follows_the_training_counts(place, grid, encoded):
    expected = np.tile(MODEL.ensemble.intercept, (len(grid), 1))
    for stage in MODEL.ensemble.stages:
        for means, value in zip(expected, encoded, strict=True):
            by_tree = [expectation(tree, {place: value}, {place}, FEATURES) for tree in stage.trees]
            means += stage.weight * np.array(by_tree)
    assert_allclose(MODEL.partial_dependence(FEATURES[place].name, grid=grid), expected)


def test_the_default_grid_shows_both_sides_of_a_split_in_the_columns_own_terms():
    ensemble = random_ensemble(features=(Feature("when", "timestamp"),), n_stages=1, n_leaves=2)
    moment = pd.Timestamp("2020-05-01")
    [stage] = ensemble.stages
    tree = replace(stage.trees[0], threshold=np.array([moment.value / 1000, 0, 0]))
    model = dboost.Model(replace(ensemble, stages=(replace(stage, trees=(tree,)),)))
    table = model.partial_dependence("when")
    assert table.index[0] <= moment < table.index[1]
    assert_allclose(table["raw"], model.predict(table.index.to_frame()))


def test_a_mistyped_feature_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'colour'"):
        MODEL.partial_dependence("color")
