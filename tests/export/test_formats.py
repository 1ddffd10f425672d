import dataclasses
import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from packaging.version import Version

from dboost.errors import InputError
from dboost.export import FORMATS, export_bytes
from dboost.losses import resolve_loss, restore_loss
from dboost.model.ensemble import Ensemble, Stage
from dboost.model.features import Feature, Roles
from dboost.model.tree import NUMERIC
from tests.export.runtimes import assert_agrees, load, predict_here, predict_in, probing_values
from tests.model.random_models import FEATURES, random_ensemble, random_tree

each_format = pytest.mark.parametrize("format", FORMATS)
ODD_NAMES = ["a b", "a_b", 'x\nTree=0 "q",', "[k]<{1}:=", "é\\u00e9\t名\x00", ""]


def portable(loss="squared_error", **shape):
    """A random ensemble without the thresholds that some format refuses."""
    ensemble = random_ensemble(**shape)
    for stage in ensemble.stages:
        for tree in stage.trees:
            size = np.abs(tree.threshold)
            tree.threshold[((size > 1e7) & (size < np.inf)) | (size < 1e-30)] = 0
    return dataclasses.replace(ensemble, loss=resolve_loss(loss))


def stumps(thresholds, kind="number"):
    features, rng = (Feature("when", kind),), np.random.default_rng(0)
    trees = [random_tree(rng, features, n_leaves=2) for _ in thresholds]
    for tree, threshold in zip(trees, thresholds, strict=True):
        tree.threshold[0] = threshold
    stages = tuple(Stage((tree,), 1.0) for tree in trees)
    return Ensemble(features, Roles("y"), resolve_loss("squared_error"), None, (0.0,), stages)


def description_in(format, ensemble):
    if format == "lightgbm":
        lines = export_bytes(ensemble, format).decode().split("\n")
        return json.loads(next(line for line in lines if line.startswith("dboost:"))[7:])
    runtime = load(ensemble, format)
    if format == "xgboost":
        return json.loads(runtime.attr("dboost"))
    return json.loads(runtime.get_modelmeta().custom_metadata_map["dboost"])


@each_format
@pytest.mark.parametrize(
    ("loss", "classes"),
    [
        *[(loss, None) for loss in ("squared_error", "absolute_error", "huber", "quantile:0.9")],
        *[(loss, None) for loss in ("poisson", "gamma", "tweedie", "lambdarank")],
        *[(loss, tuple("abc"[:n])) for loss in ("log_loss", "exponential") for n in (2, 3)],
    ],
)
def test_random_trees_predict_the_same(format, loss, classes):
    ensemble = portable(loss, classes=classes, seed=len(loss), n_stages=8)
    assert_agrees(format, ensemble, probing_values(ensemble, format))


@each_format
@pytest.mark.parametrize("classes", [None, (0, 1), (0, 1, 2)])
@pytest.mark.parametrize(
    "shape",
    [{"n_stages": 0}, {"n_leaves": 1}, {"n_leaves": 60, "max_depth": 64, "lopsided": True}],
)
def test_empty_and_deep_models(format, classes, shape):
    ensemble = portable("log_loss" if classes else "poisson", classes=classes, **shape)
    assert_agrees(format, ensemble, probing_values(ensemble, format))


@each_format
@pytest.mark.parametrize(
    ("loss", "classes"), [("poisson", None), ("log_loss", (0, 1)), ("log_loss", (0, 1, 2))]
)
def test_offsets_are_added(format, loss, classes):
    ensemble = portable(loss, classes=classes, roles=Roles("y", offset="log exposure"))
    values = probing_values(ensemble, format)
    assert_agrees(format, ensemble, values, np.linspace(-2, 2, len(values)))


@each_format
@pytest.mark.parametrize("size", [1, 2, 31, 33, 64, 65, 700])
def test_unknown_codes_go_the_way_of_missing_ones(format, size):
    features = (Feature("c", "category", tuple(range(size))),)
    ensemble = portable(features=features, n_stages=20, n_leaves=5)
    codes = np.array([*range(size), np.nan, -1, size, size + 1, size + 64, 1e6])[:, None]
    expected = predict_here(ensemble, np.where((codes < 0) | (codes >= size), np.nan, codes))
    np.testing.assert_allclose(predict_in(format, ensemble, codes), expected, atol=1e-5)


@pytest.mark.parametrize("format", ["lightgbm", "xgboost"])
def test_dataframe_categories_are_matched_by_value(format):
    # Before 3.4, XGBoost cuts a DataFrame's categories apart by characters instead of bytes.
    is_ascii_only = format == "xgboost" and Version(xgboost.__version__) < Version("3.4")
    others = ("~\n",) if is_ascii_only else ("é", "名\n")
    words = Feature("word", "category", ("", "B", "a b", "z", *others))
    ensemble = portable(features=(*FEATURES, words), n_stages=20)
    values = probing_values(ensemble, format)
    values[np.isinf(values)] = 1
    frame = pd.DataFrame(values, columns=[feature.name for feature in ensemble.features])
    for feature in ensemble.features:
        if feature.categories:
            codes = frame[feature.name].fillna(-1).astype(int)
            column = pd.Categorical.from_codes(codes, list(feature.categories))
            frame[feature.name] = column.reorder_categories(feature.categories[::-1])
    runtime = load(ensemble, format)
    data = frame if format == "lightgbm" else xgboost.DMatrix(frame, enable_categorical=True)
    np.testing.assert_allclose(runtime.predict(data), predict_here(ensemble, values), atol=1e-5)


@each_format
def test_odd_names_stay_text(format, tmp_path):
    features = [dataclasses.replace(f, name=n) for f, n in zip(FEATURES, ODD_NAMES, strict=True)]
    features[1] = dataclasses.replace(features[1], categories=("\nend of trees", '"\\', "名"))
    features[3] = dataclasses.replace(features[3], categories=tuple(n / 4 for n in range(64)))
    ensemble = portable("log_loss", features=tuple(features), classes=("no\n", "sí"))
    assert_agrees(format, ensemble, probing_values(ensemble, format))
    description = description_in(format, ensemble)
    assert description["classes"] == ["no\n", "sí"]
    assert [(f["name"], tuple(f["categories"])) for f in description["features"]] == [
        (feature.name, feature.categories) for feature in features
    ]
    if format == "lightgbm":
        (tmp_path / "model.txt").write_bytes(export_bytes(ensemble, format))
        names = lightgbm.Booster(model_file=tmp_path / "model.txt").dump_model()["feature_names"]
        assert names[:2] == ["a_b_0", "a_b"]
    if format == "xgboost":
        assert load(ensemble, format).feature_names[4] == "é\\u00e9_名_"


@pytest.mark.parametrize("classes", [("no", "sí"), (False, True), (-3, 5, 2**40), (0.5, 1.5)])
def test_onnx_gives_labels_and_raw_scores(classes):
    ensemble = portable("exponential", classes=classes)
    values = probing_values(ensemble, "onnx")
    labels, probabilities, raw = load(ensemble, "onnx").run(None, {"features": values})
    assert labels.tolist() == [classes[index] for index in probabilities.argmax(axis=1)]
    np.testing.assert_allclose(ensemble.loss.inverse_link(raw.T), predict_here(ensemble, values))


@pytest.mark.parametrize(
    ("thresholds", "kind"),
    [
        ([20180131.5], "number"),
        ([1.7e9 + 0.5], "number"),
        ([1 + 1e-9, 1 + 2e-9], "number"),
        ([1e300], "number"),
        ([1.7e15 + 0.5e6], "timestamp"),
    ],
)
def test_xgboost_refuses_what_float32_would_change(thresholds, kind):
    ensemble = stumps(thresholds, kind)
    with pytest.raises(InputError, match=r"column 'when'.*float32"):
        export_bytes(ensemble, "xgboost")
    for format in ("lightgbm", "onnx"):
        assert_agrees(format, ensemble, probing_values(ensemble, format))


def test_xgboost_takes_hourly_timestamps():
    hours = (470_000 + np.arange(40.0)) * 3600e6
    ensemble = stumps([*(hours[1:] + hours[:-1]) / 2], "timestamp")
    assert_agrees("xgboost", ensemble, hours[:, None])


def test_xgboost_refuses_predictions_past_float32():
    with pytest.raises(InputError, match="column 'y'"):
        export_bytes(dataclasses.replace(portable(), intercept=(1e39,)), "xgboost")


def test_lightgbm_refuses_thresholds_that_it_reads_as_zero():
    with pytest.raises(InputError, match="column 'when'"):
        export_bytes(stumps([1e-40]), "lightgbm")


def test_counts_past_32_bits_keep_their_ratios():
    small, large = portable(), portable()
    for stage in large.stages:
        stage.trees[0].count[:] *= 2**25
    values = probing_values(small, "lightgbm", 50)
    explained = [load(e, "lightgbm").predict(values, pred_contrib=True) for e in (small, large)]
    np.testing.assert_allclose(*explained, atol=1e-5)


@each_format
def test_an_empty_set_sends_every_row_right(format):
    ensemble = portable(n_stages=3)
    tree = ensemble.stages[0].trees[0]
    assert (tree.set_start != NUMERIC).any()
    tree.set_words[:] = 0
    assert_agrees(format, ensemble, probing_values(ensemble, format))


@each_format
def test_a_custom_link_is_refused_and_a_plain_one_is_not(format):
    custom = {"name": "gamma", "custom": True, "task": "regression"}
    ensemble = dataclasses.replace(portable(), loss=restore_loss({**custom, "link": "identity"}))
    assert_agrees(format, ensemble, probing_values(ensemble, format))
    linked = dataclasses.replace(ensemble, loss=restore_loss({**custom, "link": None}))
    with pytest.raises(InputError, match="inverse_link"):
        export_bytes(linked, format)


def test_an_unknown_format_is_named():
    with pytest.raises(InputError, match="Did you mean 'xgboost'"):
        export_bytes(portable(), "XGBoost")
