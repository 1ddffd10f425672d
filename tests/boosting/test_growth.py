"""Constraints, sampling and the routing of unusual values."""

import numpy as np
import pandas as pd
import pytest

import dboost
from tests.samples import FEATURES, mixed_frame


def trees_of(model):
    return [tree for stage in model.ensemble.stages for tree in stage.trees]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_leaf_nodes": 40, "subsample": 0.5},
        {"loss": "quantile:0.3"},
        {"loss": "absolute_error", "line_search": True},
        {"reg_alpha": 1.0, "reg_lambda": 0.0, "min_samples_leaf": 1},
    ],
    ids=str,
)
def test_monotone_constraints_hold_even_against_the_data(options):
    frame, directions = mixed_frame(2000), {"x0": -1, "x1": 1, "steps": 1}
    model = dboost.train(
        frame,
        "amount",
        features=FEATURES,
        monotone_constraints=directions,
        n_estimators=20,
        **options,
    )
    rows = mixed_frame(300, seed=1)
    for name, direction in directions.items():
        curve = [model.predict(rows.assign(**{name: value})) for value in np.linspace(-4, 7, 40)]
        assert (direction * np.diff(curve, axis=0) >= 0).all()
    assert np.ptp(curve, axis=0).min() > 0


def test_a_branch_uses_the_features_of_one_group_only():
    groups = [{"x0", "x1"}, {"x1", "x2", "city"}, {"x3", "steps"}]
    model = dboost.train(
        mixed_frame(2000),
        "amount",
        features=FEATURES,
        interaction_constraints=groups[:2],
        n_estimators=20,
    )
    branches = []
    for tree in trees_of(model):
        paths = {0: frozenset()}
        for node in np.flatnonzero(tree.feature >= 0):
            used = paths[node] | {model.features[tree.feature[node]]}
            paths[tree.left[node]] = paths[tree.left[node] + 1] = used
        branches += paths.values()
    assert all(any(branch <= group for group in groups) for branch in branches)
    assert all(group in branches for group in groups)


def test_column_sampling_limits_each_tree_but_not_the_model():
    model = dboost.train(
        mixed_frame(2000), "amount", features=FEATURES, colsample_bytree=0.34, n_estimators=30
    )
    used = [set(tree.feature[tree.feature >= 0]) for tree in trees_of(model)]
    assert max(map(len, used)) == 2
    assert len(set.union(*used)) == len(FEATURES)


@pytest.mark.parametrize("sampling", ["uniform", "mvs"])
@pytest.mark.parametrize("share", [0.2, 0.8])
def test_row_sampling_draws_its_share_and_still_scores_every_row(sampling, share):
    frame = mixed_frame(20_000)
    options = {"features": FEATURES, "n_estimators": 30}
    model = dboost.train(frame, "amount", subsample=share, sampling=sampling, **options)
    counts = [tree.count[0] for tree in trees_of(model)]
    assert np.mean(counts) == pytest.approx(share * len(frame), rel=0.03)
    assert len(set(counts)) > 10
    loss = np.mean((model.predict(frame) - frame.amount) ** 2) / 2
    assert model.history["train_loss"].iloc[-1] == pytest.approx(loss, rel=1e-12)
    assert loss < 1.04 * dboost.train(frame, "amount", **options).history["train_loss"].iloc[-1]
    if sampling == "mvs":
        covers = [tree.cover[0] for tree in trees_of(model)]
        assert np.mean(covers) == pytest.approx(len(frame), rel=0.02)


@pytest.mark.parametrize("target", ["amount", "flag", "grade"])
def test_a_whole_weight_is_the_row_repeated(target):
    frame = mixed_frame(200).drop(columns="city")
    frame["times"] = np.random.default_rng(0).integers(0, 4, len(frame))
    options = {"features": FEATURES[:-1], "n_estimators": 10, "min_samples_leaf": 1}
    weighted = dboost.train(frame, target, weight="times", **options)
    repeated = dboost.train(frame.loc[frame.index.repeat(frame.times)], target, **options)
    np.testing.assert_allclose(weighted.predict_raw(frame), repeated.predict_raw(frame), atol=1e-9)


def test_missing_values_can_be_split_from_all_others():
    x = np.tile([np.nan, -np.inf, 1.0, np.inf], 30)
    model = dboost.train(pd.DataFrame({"x": x, "y": np.isnan(x)}), "y", method="adaboost")
    assert list(model.predict(pd.DataFrame({"x": [np.nan, 1e300, np.inf]}))) == [True, False, False]


@pytest.mark.parametrize("n_categories", [63, 64, 65, 255, 700])
def test_training_and_prediction_route_categories_alike(n_categories):
    rng = np.random.default_rng(n_categories)
    codes = np.arange(40 * n_categories) % n_categories
    frame = pd.DataFrame({"code": codes, "y": rng.normal(size=n_categories)[codes]})
    model = dboost.train(frame, "y", categorical=["code"], n_estimators=5, learning_rate=0.9)
    loss = np.mean((model.predict(frame) - frame.y) ** 2) / 2
    assert model.history["train_loss"].iloc[-1] == pytest.approx(loss, rel=1e-9)
    assert loss < 0.01
    unseen, absent = model.predict(pd.DataFrame({"code": [-5, np.nan]}))
    assert unseen == absent


def test_split_noise_varies_the_cuts_and_records_true_gains():
    frame = mixed_frame(3000)
    options = {"features": ["x0", "x2"], "n_estimators": 1, "max_depth": 1, "reg_lambda": 0}
    roots = [
        dboost.train(frame, "amount", split_noise=noise, random_state=seed, **options)
        .trees_to_frame()
        .iloc[0]
        for noise, seed in [(0, 0), (5, 1), (5, 2), (5, 3)]
    ]
    assert len({root.threshold for root in roots}) > 2
    for root in roots:
        means = frame.amount.groupby(frame[root.feature] <= root.threshold).transform("mean")
        assert root.gain == pytest.approx(((means - frame.amount.mean()) ** 2).sum())
        assert root.gain <= roots[0].gain
