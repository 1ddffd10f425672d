"""Models from `train`, scored by the other libraries from what docs/export.md says."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import dboost
from dboost.errors import InputError
from dboost.export import FORMATS
from tests.export.runtimes import assert_agrees, load, predict_in, probing_values

PAGE = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
MODELS = {
    **{loss: ("amount", {"loss": loss}) for loss in ("squared_error", "absolute_error", "huber")},
    **{loss: ("amount", {"loss": loss}) for loss in ("quantile:0.8", "gamma", "tweedie")},
    "poisson": ("grade", {"loss": "poisson", "offset": "exposure"}),
    "lambdarank": ("grade", {"loss": "lambdarank", "group": "query"}),
    "residual": ("amount", {"method": "residual"}),
    "line search": ("amount", {"line_search": True}),
    **{
        f"{name} on {target}": (target, options)
        for target in ("flag", "label")
        for name, options in [
            ("log_loss", {}),
            ("exponential", {"loss": "exponential"}),
            ("adaboost", {"method": "adaboost", "max_depth": 2}),
        ]
    },
}
FEATURES = ["x", "count", "open", "day", "town", "shop"]


def random_frame(seed, n_towns):
    rng, n_rows = np.random.default_rng(seed), 800
    x, towns = rng.normal(size=n_rows).astype(np.float32), rng.integers(n_towns, size=n_rows)
    count, days, shops = rng.integers(-3, 4, (3, n_rows))
    signal = x + towns % 3 + (count > 0) + days / 4 + (shops == 2) + rng.normal(size=n_rows) / 2
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(n_rows) < 0.1, np.nan, x),
            "count": pd.Series(count, dtype="Int64").mask(signal > 4),
            "open": signal + rng.normal(size=n_rows) > 2,
            "day": pd.Timestamp("2024-03-01", tz="Europe/Oslo") + pd.to_timedelta(days, "D"),
            "town": pd.Series([f"é{town}" for town in towns]).mask(rng.random(n_rows) < 0.1),
            "shop": shops * 100,
        }
    )
    grade = np.digitize(signal, [1, 2.5])
    return frame.assign(
        amount=np.exp(signal / 3),
        grade=grade,
        flag=signal > 1.5,
        label=np.array(["low", "middle", "high"])[grade],
        exposure=rng.normal(size=n_rows) / 4,
        query=np.arange(n_rows) // 10,
    )


@functools.cache
def trained(name):
    target, options = MODELS[name]
    columns = {"features": FEATURES, "categorical": ["shop"]}
    return dboost.train(random_frame(0, 6), target, n_estimators=6, n_jobs=1, **columns, **options)


def documented_matrix(model, frame):
    scope = {"np": np, "pd": pd}
    exec(re.search(r"def to_matrix.*?(?=```)", PAGE, re.DOTALL)[0], scope)
    return scope["to_matrix"](frame, json.loads(load(model.ensemble, "xgboost").attr("dboost")))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", MODELS)
def test_exports_predict_the_same(name, format):
    model, frame = trained(name), random_frame(1, 8)  # with towns that training never saw
    has_offset = model.ensemble.roles.offset is not None
    offset = frame["exposure"].to_numpy() if has_offset else None
    expected = model.predict_proba(frame) if model.ensemble.classes else model.predict(frame)
    found = predict_in(format, model.ensemble, documented_matrix(model, frame), offset)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    assert_agrees(format, model.ensemble, probing_values(model.ensemble, format, 800), offset)


@pytest.mark.parametrize("name", ["squared_error", "log_loss on flag", "log_loss on label"])
def test_shap_values_are_the_same(name):
    model, frame = trained(name), random_frame(1, 8)
    values, ours = documented_matrix(model, frame), np.asarray(model.explain(frame))
    ours = ours.reshape(len(frame), -1)
    theirs = load(model.ensemble, "lightgbm").predict(values, pred_contrib=True, num_threads=1)
    np.testing.assert_allclose(theirs, ours, atol=1e-10)
    data = xgboost.DMatrix(values, feature_names=FEATURES)
    theirs = load(model.ensemble, "xgboost").predict(data, pred_contribs=True)
    np.testing.assert_allclose(theirs.reshape(ours.shape), ours, atol=1e-5)


def test_a_refused_export_writes_nothing(tmp_path):
    frame = pd.DataFrame({"date": [20180131, 20180132] * 30, "y": [0.5, 2.5] * 30})
    model = dboost.train(frame, "y", loss="squared_error", n_estimators=1, n_jobs=1)
    with pytest.raises(InputError, match="column 'date'"):
        model.export(tmp_path / "model.json", format="xgboost")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", FORMATS)
def test_infinities_stay_apart_from_finite_values(format):
    frame = pd.DataFrame({"x": [-np.inf, 1, 2, np.inf, np.nan], "y": [5.0, 1, 2, 9, -4]})
    model = dboost.train(frame, "y", method="residual", n_estimators=3, n_jobs=1)
    found = predict_in(format, model.ensemble, frame[["x"]].to_numpy())
    np.testing.assert_allclose(found, frame["y"], atol=1e-5)


@pytest.mark.parametrize("format", FORMATS)
def test_decimals_between_the_training_values_go_the_same_way(format):
    hundredths = np.arange(-200, 200)
    seen = hundredths[1::2]
    frame = pd.DataFrame({"x": seen / 100, "y": seen / 7})
    model = dboost.train(frame, "y", method="residual", n_estimators=1, max_depth=64, n_jobs=1)
    values = hundredths[:, None] / 100
    assert len(np.unique(model.predict(values))) == len(seen)
    found = predict_in(format, model.ensemble, values)
    np.testing.assert_allclose(found, model.predict(values), atol=1e-5)
