"""The tuned engine grows the trees of a slow float64 reference."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import dboost
from dboost.kernels.packing import CHUNK
from tests.boosting import reference

PLAIN = {
    "n_estimators": 3,
    "learning_rate": 0.3,
    "max_depth": 3,
    "min_samples_leaf": 5,
    "reg_lambda": 1.0,
    "min_child_weight": 0.0,
}


def sample(seed, n_rows=700):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 30, (n_rows, 5)).astype(float)
    signal = np.sin(x[:, 0] / 5) + (x[:, 1] > 12) * x[:, 2] / 20 + rng.normal(size=n_rows) / 2
    x[rng.random(x.shape) < [0, 0.2, 0, 0.05, 0]] = np.nan
    return rng, x, signal


def assert_same(x, y, weights, derive, start, options, **ours):
    frame = pd.DataFrame(x).assign(y=y)
    if (weights != 1).any():
        frame["w"], ours["weight"] = weights, "w"
    model = dboost.train(frame, "y", **options, **ours)
    categorical = [int(name) for name in ours.get("categorical", ())]
    scores, leaf_sizes = reference.boost(
        x, derive, start, weights, categorical=categorical, **options
    )
    trees = [tree for stage in model.ensemble.stages for tree in stage.trees]
    assert [sorted(tree.count[tree.feature < 0]) for tree in trees] == leaf_sizes
    raw = model.predict_raw(frame).reshape(len(x), -1).T
    np.testing.assert_allclose(raw, scores, rtol=1e-6, atol=1e-8 * np.abs(scores).max())


def assert_same_regression(x, y, weights, options, **ours):
    start = 0.0 if ours.get("method") == "residual" else np.average(y, weights=weights)

    def derive(scores):
        return scores - y, np.ones_like(scores)

    assert_same(x, y, weights, derive, [start], options, **ours)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reg_lambda": 0.0, "min_samples_leaf": 1},
        {"reg_alpha": 4.0, "reg_lambda": 20.0},
        {"min_split_gain": 3.0, "max_depth": 5},
        {"min_child_weight": 90.0, "min_samples_split": 200},
        {"max_leaf_nodes": 9, "max_depth": 12},
    ],
    ids=str,
)
def test_squared_error(options):
    rng, x, y = sample(1)
    assert_same_regression(x, y, rng.uniform(0.5, 2, len(y)), PLAIN | options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("target_span", "weight_span"), [(6, 0), (0, 6), (6, 6)])
def test_targets_and_weights_that_span_a_million(seed, target_span, weight_span):
    rng, x, y = sample(seed)
    y *= 10 ** (target_span * x[:, 4] / 29)
    weights = 10 ** rng.uniform(0, weight_span, len(y))
    assert_same_regression(x, y, weights, PLAIN | {"max_depth": 4})


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("fullest", [CHUNK, CHUNK + 1, 3 * CHUNK])
def test_bins_at_the_limit_of_a_packed_word(fullest, is_weighted):
    """The first split sends the fullest bin, whole, to the smaller child."""
    rng, x, y = sample(6, 30_000)
    x[:fullest, 0], x[:fullest, 2], y[:fullest] = 40, 40, y[:fullest] + 9
    x[:, [1, 3]] = rng.integers(0, 30, (len(x), 2))
    weights = np.full(len(y), 2.0 if is_weighted else 1.0)
    assert_same_regression(x, y, weights, PLAIN | {"n_estimators": 1})


@pytest.mark.parametrize("scale", [2.0**-480, 2.0**200])
def test_the_scale_of_the_target_changes_no_split(scale):
    _, x, y = sample(7)
    plain, scaled = (
        dboost.train(pd.DataFrame(x).assign(y=y * s), "y", **PLAIN) for s in (1, scale)
    )
    frame = pd.DataFrame(x)
    np.testing.assert_allclose(scaled.predict(frame) / scale, plain.predict(frame), rtol=1e-9)


def test_two_classes():
    rng, x, signal = sample(2)
    y, weights = signal > 0.4, 10 ** rng.uniform(0, 6, len(x))
    share = np.average(y, weights=weights)

    def derive(scores):
        return expit(scores) - y, expit(scores) * expit(-scores)

    assert_same(x, y, weights, derive, [np.log(share / (1 - share))], PLAIN)


@pytest.mark.parametrize("base_rate", [0.5, 0.001])
def test_short_gradients_learn_what_full_ones_do(base_rate):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(130_000, 8))
    y = rng.random(len(x)) < expit(x[:, 0] + x[:, 1] * x[:, 2] + np.log(base_rate))
    frame, options = pd.DataFrame(x).assign(y=y), PLAIN | {"n_estimators": 20}
    short = dboost.train(frame, "y", **options)
    full = dboost.train(frame.assign(w=1), "y", weight="w", **options)
    assert not np.array_equal(short.predict_raw(frame), full.predict_raw(frame))
    np.testing.assert_allclose(short.history.train_loss[:3], full.history.train_loss[:3], rtol=1e-3)
    np.testing.assert_allclose(short.history.train_loss, full.history.train_loss, rtol=0.02)


def test_three_classes():
    rng, x, signal = sample(3)
    y, weights = np.digitize(signal, [0, 1]), rng.uniform(0.5, 2, len(x))
    hits = y == np.c_[:3]
    frame = pd.DataFrame(x).assign(y=y, w=weights)
    start = dboost.train(frame, "y", weight="w", loss="log_loss", **PLAIN).ensemble.intercept
    np.testing.assert_allclose(softmax(start), np.average(hits, axis=1, weights=weights))

    def derive(scores):
        chances = softmax(scores, axis=0)
        return chances - hits, 1.5 * chances * (1 - chances)

    assert_same(x, y, weights, derive, start, PLAIN, loss="log_loss")


def test_the_boosting_tree_finds_the_best_of_all_category_sets():
    rng, x, y = sample(4, 400)
    x[:, 1] %= 6
    y += np.nan_to_num(x[:, 1], nan=3) % 2
    options = PLAIN | {"reg_lambda": 0.0, "min_samples_leaf": 1, "learning_rate": 1.0}
    weights = rng.uniform(0.5, 2, len(y))
    assert_same_regression(x, y, weights, options, method="residual", categorical=["1"])
