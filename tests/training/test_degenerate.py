"""Data at the edges trains to a sound model, under automatic and fixed schedules alike."""

import numpy as np
import pandas as pd
import pytest

import dboost

SCHEDULES = [{}, {"n_estimators": 30, "learning_rate": 0.5}]


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(size=600)


@pytest.mark.parametrize("options", SCHEDULES, ids=str)
@pytest.mark.parametrize("size", [1e-300, 1e-30, 1e30, 1e300])
def test_features_of_extreme_size(x, size, options):
    frame = pd.DataFrame({"x": x * size, "y": x > 0})
    assert np.mean(dboost.train(frame, "y", **options).predict(frame) == frame.y) > 0.99


@pytest.mark.parametrize("options", SCHEDULES, ids=str)
@pytest.mark.parametrize(("size", "shift"), [(1e-60, 0), (1e60, 0), (1, 1e12)])
def test_targets_of_extreme_size(x, size, shift, options):
    frame = pd.DataFrame({"x": x, "y": np.tanh(x) * size + shift})
    predicted = dboost.train(frame, "y", **options).predict(frame)
    assert np.abs((predicted - frame.y) / size).mean() < 0.02


@pytest.mark.parametrize("options", [*SCHEDULES, {"method": "adaboost"}], ids=str)
def test_a_class_seen_once(x, options):
    labels = np.where(x > 0, "high", "low").astype(object)
    labels[7] = "once"
    frame = pd.DataFrame({"x": x, "y": labels})
    model = dboost.train(frame, "y", **options)
    assert list(model.classes) == ["high", "low", "once"]
    np.testing.assert_allclose(model.predict_proba(frame).sum(axis=1), 1)
    assert np.mean(model.predict(frame) == labels) > 0.98


@pytest.mark.parametrize("options", SCHEDULES, ids=str)
def test_constant_and_empty_columns_are_never_split(x, options):
    useless = {"one": 1.0, "gap": np.nan, "word": "same", "none": None}
    frame = pd.DataFrame({"x": x, **useless, "y": np.tanh(x)})
    model = dboost.train(frame, "y", **options)
    assert set(model.trees_to_frame().feature.dropna()) == {"x"}
    assert np.abs(model.predict(frame) - frame.y).mean() < 0.02


def test_the_one_telling_column_among_few_is_found_by_default(x):
    noise = np.random.default_rng(1).normal(size=len(x))
    frame = pd.DataFrame({"x": x, "noise": noise, "y": np.sign(x) * 2.5})
    model = dboost.train(frame, "y", loss="squared_error")
    assert np.abs(model.predict(frame) - frame.y).mean() < 0.1
