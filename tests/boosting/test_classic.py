"""The classic algorithms against the book's tables, scikit-learn and brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier

import dboost
from dboost.cluster import local_cluster
from dboost.kernels.hashing import salt, uniform
from tests.boosting import reference
from tests.samples import FEATURES, mixed_frame


@pytest.fixture(scope="module", params=["threads", "cluster"])
def client(request):
    if request.param == "threads":
        yield None
        return
    with local_cluster(2) as client:
        yield client


def first_splits(model):
    return [stage.trees[0].threshold[0] for stage in model.ensemble.stages]


def test_the_books_adaboost_table(client):
    frame = pd.DataFrame({"x": range(10), "y": [1, 1, 1, -1, -1, -1, 1, 1, 1, -1]})
    model = dboost.train(frame, "y", method="adaboost", n_estimators=3, client=client)
    assert first_splits(model) == [2.5, 8.5, 5.5]
    np.testing.assert_allclose(model.history["error"], [3 / 10, 3 / 14, 2 / 11], atol=1e-9)
    np.testing.assert_allclose(model.stage_weights, [0.423649, 0.649641, 0.752039], atol=1e-6)
    assert list(model.predict(frame)) == list(frame.y)


def test_the_books_boosting_tree_table(client):
    y = np.array([5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05])
    frame = pd.DataFrame({"x": range(1, 11), "y": y})
    model = dboost.train(frame, "y", method="residual", max_depth=1, n_estimators=6, client=client)
    assert first_splits(model) == [6.5, 3.5, 6.5, 4.5, 6.5, 2.5]
    leaves = [stage.trees[0].value[1:] for stage in model.ensemble.stages]
    lefts = [6.236667, -0.513333, 0.146667, -0.160833, 0.071481, -0.150648]
    rights = [8.9125, 0.22, -0.22, 0.107222, -0.107222, 0.037662]
    np.testing.assert_allclose(leaves, np.c_[lefts, rights], atol=1e-6)
    squares = [((y - fitted) ** 2).sum() for fitted in model.staged_predict(frame)]
    expected = [1.930008, 0.800675, 0.478008, 0.305559, 0.228915, 0.172178]
    np.testing.assert_allclose(squares, expected, atol=1e-6)


def continuous(seed, n_rows=600):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 4)).astype(np.float32)  # scikit-learn's trees see float32
    return x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + rng.normal(size=n_rows) / 2, rng


@pytest.mark.parametrize("seed", range(3))
def test_residual_is_scikit_learns_gradient_boosting(seed):
    x, y, _ = continuous(seed)
    frame = pd.DataFrame(x).assign(y=y)
    ours = dboost.train(frame, "y", method="residual", n_estimators=25, max_bins=1000)
    theirs = GradientBoostingRegressor(init="zero", learning_rate=1, n_estimators=25).fit(x, y)
    np.testing.assert_allclose(ours.predict(frame), theirs.predict(x), atol=1e-8)


@pytest.mark.parametrize(("n_classes", "depth"), [(2, 1), (2, 3), (4, 1), (4, 2)])
def test_gini_adaboost_has_scikit_learns_weights(n_classes, depth):
    x, signal, rng = continuous(n_classes)
    y, weights = pd.qcut(signal, n_classes, labels=False), rng.uniform(1, 2, len(x))
    frame = pd.DataFrame(x).assign(y=y, w=weights)
    options = {"criterion": "gini", "max_depth": depth, "n_estimators": 30, "max_bins": 1000}
    ours = dboost.train(frame, "y", weight="w", method="adaboost", **options)
    tree = DecisionTreeClassifier(max_depth=depth)
    theirs = AdaBoostClassifier(tree, n_estimators=30).fit(x, y, weights)
    halved = theirs.estimator_weights_ / (2 if n_classes == 2 else 1)
    np.testing.assert_allclose(ours.stage_weights, halved, atol=1e-7)
    np.testing.assert_array_equal(ours.predict(frame), theirs.predict(x))
    np.testing.assert_allclose(ours.predict_proba(frame).sum(axis=1), 1)


def test_adaboost_stops_at_zero_error_and_at_chance():
    separable = pd.DataFrame({"x": range(8), "y": ["no"] * 4 + ["yes"] * 4})
    model = dboost.train(separable, "y", method="adaboost")
    assert model.n_stages == 1
    assert list(model.predict(separable)) == list(separable.y)

    xor = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    model = dboost.train(xor, "y", method="adaboost")
    assert model.n_stages == 0
    np.testing.assert_array_equal(model.predict_proba(xor), 0.5)


def test_thousands_of_adaboost_stages_keep_their_weights():
    x, signal, _ = continuous(5, 80)
    frame = pd.DataFrame(x).assign(y=signal > 0)
    model = dboost.train(frame, "y", method="adaboost", max_depth=3, n_estimators=3000)
    assert model.n_stages == 3000
    assert np.abs(model.predict_raw(frame)).min() > 750  # exp(-margin) alone would be 0
    assert 0.01 < model.history["error"].iloc[-100:].min() < 0.5
    np.testing.assert_array_equal(model.predict(frame), frame.y)


class LogCosh(dboost.Loss):
    def value(self, y, raw):
        return np.logaddexp(raw - y, y - raw) - np.log(2)

    def gradient(self, y, raw):
        return np.tanh(raw - y)


@pytest.mark.parametrize(
    ("target", "loss"),
    [
        ("amount", LogCosh()),
        ("amount", dboost.losses.Huber(0.5)),
        ("visits", dboost.losses.Poisson()),
        ("flag", dboost.losses.LogLoss()),
        ("flag", dboost.losses.Exponential()),
    ],
    ids=repr,
)
def test_line_search_finds_the_minimum_along_each_tree(target, loss):
    frame = mixed_frame(1500)
    y = frame[target].to_numpy(float)
    scores = []
    model = dboost.train(
        frame,
        target,
        features=FEATURES,
        weight="importance",
        loss=loss,
        line_search=True,
        learning_rate=1.0,
        n_estimators=6,
        max_depth=2,
        callbacks=[lambda report: scores.append(report.model.predict_raw(frame))],
    )
    before = np.full(len(y), model.ensemble.intercept[0])
    for after, beta in zip(scores, model.stage_weights, strict=True):

        def mean_loss(step, before=before, tree=(after - before) / beta):
            return np.average(loss.value(y, before + step * tree), weights=frame.importance)

        assert beta == pytest.approx(minimize_scalar(mean_loss, bracket=(0, 1)).x, rel=1e-5)
        assert mean_loss(beta) <= mean_loss(0)
        before = after
    assert model.history["train_loss"].is_monotonic_decreasing


def held_out_error(x, residuals, held_out, **sizes):
    """Grow on the other rows, and route the held-out ones by the lowest fitting threshold."""
    seen, error = x[~held_out], 0.0
    root = reference.grow(seen, -residuals[~held_out], np.ones(len(seen)), **sizes)
    for row in np.flatnonzero(held_out):
        node = root
        while node.children:
            left, right = (seen[child.rows] for child in node.children)
            below, above = (
                left.max(axis=0) < right.min(axis=0),
                right.max(axis=0) < left.min(axis=0),
            )
            feature = np.flatnonzero(below | above)[0]
            low = 0 if below[feature] else 1
            goes_low = x[row, feature] <= (left, right)[low][:, feature].max()
            node = node.children[low if goes_low else 1 - low]
        error += (residuals[row] - node.value) ** 2
    return error


def test_stage_search_chooses_as_brute_force_does():
    rng = np.random.default_rng(7)
    x = rng.integers(0, 8, (150, 3)).astype(float)
    y = 2 * np.sin(x[:, 0]) * (x[:, 1] > 3) + x[:, 2] / 3 + rng.normal(size=len(x)) / 2
    frame = pd.DataFrame(x).assign(y=y)
    grid = {"max_depth": [1, 2, 3], "min_samples_leaf": [1, 9], "min_samples_split": [2, 40]}
    model = dboost.train(
        frame, "y", method="residual", n_estimators=4, stage_search=grid, stage_folds=4
    )
    folds = (4 * uniform(np.arange(len(x), dtype=np.uint64), salt(0, "stage folds"))).astype(int)
    fitted = [np.zeros(len(x)), *model.staged_predict(frame)]
    for stage, chosen in enumerate(model.history[list(grid)].itertuples(index=False)):
        errors = {
            sizes: sum(
                held_out_error(
                    x, y - fitted[stage], folds == k, **dict(zip(grid, sizes, strict=True))
                )
                for k in range(4)
            )
            for sizes in product(*grid.values())
        }
        assert tuple(chosen) == min(errors, key=lambda sizes: round(errors[sizes], 7))
    assert len(model.history[list(grid)].drop_duplicates()) > 1
