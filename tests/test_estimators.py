"""The estimators keep scikit-learn's conventions, and give the model that `train` gives."""

import inspect
import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import dboost
from dboost import BoostingClassifier, BoostingRanker, BoostingRegressor
from dboost.cluster import local_cluster
from dboost.errors import InputError
from dboost.estimators import tables
from dboost.options import DEFAULTS, SPECS
from tests.samples import FEATURES, mixed_frame, model_bytes

SMALL = {"n_estimators": 5, "max_depth": 3}
NUMBERS = ["x0", "x1", "x2", "x3"]


@pytest.fixture(scope="module")
def frame():
    return mixed_frame(900)


@parametrize_with_checks([BoostingRegressor(n_estimators=20), BoostingClassifier(n_estimators=20)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [BoostingRegressor, BoostingClassifier])
def test_column_names_are_checked_as_scikit_learn_does(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(**SMALL))


@pytest.mark.parametrize("kind", [BoostingRegressor, BoostingClassifier, BoostingRanker])
def test_the_parameters_are_the_options(kind):
    assert kind().get_params() == DEFAULTS
    assert list(inspect.signature(kind).parameters) == list(SPECS)
    words = " ".join(kind.__doc__.split())
    assert all(f"{name} : " in words and spec.help in words for name, spec in SPECS.items())
    assert repr(kind(max_depth=2)) == f"{kind.__name__}(max_depth=2)"


@pytest.mark.parametrize(
    ("kind", "target"), [(BoostingRegressor, "amount"), (BoostingClassifier, "grade")]
)
@pytest.mark.parametrize("form", [pd.DataFrame, pa.Table.from_pandas, pl.from_pandas])
def test_a_frame_gives_the_model_of_train(frame, kind, target, form):
    expected = dboost.train(frame, target, features=FEATURES, **SMALL)
    X = form(frame[FEATURES])
    fitted = kind(**SMALL).fit(X, frame[target].set_axis(frame.index[::-1]))
    assert model_bytes(fitted.model_) == model_bytes(expected)
    assert list(fitted.feature_names_in_) == FEATURES
    np.testing.assert_array_equal(fitted.predict(X), expected.predict(frame))
    np.testing.assert_array_equal(list(fitted.staged_predict(X))[-1], fitted.predict(X))


def uneven(values, *seams):
    chunks = (tuple(np.diff([0, *seams, len(values)])), *[2] * (values.ndim - 1))
    return da.from_array(values, chunks)


MATRICES = {
    "column major": lambda X, y: (np.asfortranarray(X), y),
    "lists": lambda X, y: (X.tolist(), y.tolist()),
    "objects": lambda X, y: (X.astype(object), y),
    "masked": lambda X, y: (np.ma.array(np.nan_to_num(X), mask=np.isnan(X)), y),
    "sparse": lambda X, y: (sparse.coo_array(X), y),
    "dask": lambda X, y: (uneven(X, 100, 100, 500), uneven(y, 0, 30, 700, 900)),
    "dask with y in memory": lambda X, y: (uneven(X, 400), y),
    "only y in dask": lambda X, y: (X, uneven(y, 400)),
    "unknown lengths": lambda X, y: (
        dd.from_array(X, chunksize=250).to_dask_array(),
        dd.from_array(y, chunksize=400),
    ),
}


@pytest.mark.parametrize("form", MATRICES)
def test_every_matrix_gives_the_same_model(frame, form):
    X, y = np.ascontiguousarray(frame[NUMBERS].clip(lower=0)), frame["amount"].to_numpy()
    expected = dboost.train(pd.DataFrame(X).assign(target=y), "target", **SMALL)
    X_given, y_given = MATRICES[form](X, y)
    fitted = BoostingRegressor(**SMALL).fit(X_given, y_given)
    assert model_bytes(fitted.model_) == model_bytes(expected)
    assert fitted.n_features_in_ == 4
    assert not hasattr(fitted, "feature_names_in_")
    np.testing.assert_array_equal(np.asarray(fitted.predict(X_given)), expected.predict(X))


def test_a_list_with_text_keeps_its_numbers():
    fitted = BoostingRegressor(**SMALL).fit([[1.5, "a"], [2.5, "b"], [3.5, "a"]], [1, 2, 3])
    assert [feature.kind for feature in fitted.model_.ensemble.features] == ["number", "category"]


def test_columns_of_one_dask_frame_stay_together(frame, tmp_path):
    dd.from_pandas(frame, npartitions=9).to_parquet(tmp_path, write_index=False)
    lazy = dd.read_parquet(tmp_path)
    X, y = lazy[FEATURES], lazy["grade"]
    assert len(X.to_delayed()) != len(y.to_delayed())
    expected = BoostingClassifier(**SMALL).fit(frame[FEATURES], frame["grade"], frame["importance"])
    for weights in lazy["importance"], frame["importance"]:
        fitted = BoostingClassifier(**SMALL).fit(X, y, weights)
        assert model_bytes(fitted.model_) == model_bytes(expected.model_)
    probabilities = fitted.predict_proba(X)
    assert isinstance(probabilities, dd.DataFrame)
    np.testing.assert_array_equal(probabilities.compute(), expected.predict_proba(frame[FEATURES]))
    assert fitted.score(X, y) == expected.score(frame[FEATURES], frame["grade"])


def test_dask_columns_are_matched_by_position_and_not_by_index(frame, tmp_path):
    dd.from_pandas(frame, npartitions=9).to_parquet(tmp_path)
    lazy, kept = dd.read_parquet(tmp_path), frame[frame["steps"] > 2]
    X, y = lazy[lazy["steps"] > 2][NUMBERS], lazy["amount"][lazy["steps"] > 2]
    fitted = BoostingRegressor(**SMALL).fit(X, y.reset_index(drop=True))
    expected = BoostingRegressor(**SMALL).fit(kept[NUMBERS], kept["amount"])
    assert model_bytes(fitted.model_) == model_bytes(expected.model_)
    with pytest.raises(InputError, match="rows, but amount has"):
        fitted.fit(X, lazy["amount"])


def test_a_client_survives_clone_and_is_left_out_of_a_pickle(frame):
    X, y = frame[NUMBERS].to_numpy(), frame["flag"].to_numpy()
    expected = BoostingClassifier(**SMALL).fit(X, y)
    with local_cluster(1) as client:
        estimator = clone(BoostingClassifier(client=client, **SMALL))
        assert estimator.client is client
        estimator.fit(uneven(X, 300), uneven(y, 500))
        restored = pickle.loads(pickle.dumps(estimator))
        assert estimator.client is client
    assert restored.client is None
    assert model_bytes(restored.model_) == model_bytes(expected.model_)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("show", [repr, estimator_html_repr])
def test_secrets_are_not_shown(show, nested):
    secrets = {"key": "hunter2", "client_kwargs": {"token": "hunter2"}}
    estimator = BoostingRegressor(storage_options=secrets)
    for each in (estimator, clone(estimator), pickle.loads(pickle.dumps(clone(estimator)))):
        shown = show(GridSearchCV(make_pipeline(each), {}) if nested else each)
        assert "hunter2" not in shown
        assert "client_kwargs" in shown
        assert each.get_params()["storage_options"] == secrets
    assert estimator.storage_options is secrets


def test_a_column_major_array_is_not_copied():
    X = np.asfortranarray(np.ones((100, 3), np.float32))
    table = tables.joined(X, ["0", "1", "2"], {"target": np.ones(100)}, room=0)
    assert np.shares_memory(table["1"].to_numpy(), X)


def test_a_large_sparse_matrix_is_never_dense_at_once():
    X = sparse.random_array((40_000, 200), density=0.01, format="csr", rng=0)
    y = X.sum(axis=1)
    options = {"n_estimators": 2, "max_depth": 2, "max_bins": 15, "n_jobs": 1}
    expected = BoostingRegressor(**options).fit(X.toarray(), y)
    fitted = BoostingRegressor(memory_limit="32MB", **options).fit(X, y)
    assert model_bytes(fitted.model_) == model_bytes(expected.model_)
    tracemalloc.start()
    try:
        fitted.predict(X)
        assert tracemalloc.get_traced_memory()[1] < 40_000 * 200 * 8 / 4
    finally:
        tracemalloc.stop()


def test_options_name_columns_that_are_not_features(frame):
    X = frame[["importance", "x3", "x0", "steps"]].to_numpy()
    options = {"loss": "poisson", "offset": 0, "exclude": [1], "categorical": [3], **SMALL}
    fitted = BoostingRegressor(**options).fit(X, frame["visits"])
    assert fitted.model_.features == ["2", "3"]
    np.testing.assert_array_equal(fitted.predict(X), fitted.model_.predict(pd.DataFrame(X)))
    assert list(fitted.feature_importances_ > 0) == [False, False, True, True]
    assert fitted.feature_importances_.sum() == pytest.approx(1)


def test_a_struct_has_the_importance_of_its_fields(frame):
    X = pd.DataFrame({"point": frame[["x0", "x2"]].to_dict("records"), "one": 1})
    fitted = BoostingRegressor(**SMALL).fit(X, frame["amount"])
    assert list(fitted.feature_importances_) == [1, 0]


def test_a_column_may_have_the_name_of_a_vector(frame):
    X = frame[["x0", "x2"]].set_axis(["amount", "sample_weight"], axis=1)
    fitted = BoostingRegressor(**SMALL).fit(X, frame["amount"], frame["importance"])
    assert fitted.model_.features == list(X.columns) == ["amount", "sample_weight"]


@pytest.mark.parametrize("weighted", ["sample_weight", "sample_weight_val"])
def test_validation_rows_stop_training(frame, weighted):
    seen, unseen = frame[:600], frame[600:]
    options = {"n_estimators": 200, "learning_rate": 0.5, "early_stopping_rounds": 3}
    weights = (seen if weighted == "sample_weight" else unseen)["importance"]
    fitted = BoostingRegressor(**options).fit(
        seen[FEATURES],
        seen["amount"],
        X_val=unseen[FEATURES],
        y_val=unseen["amount"],
        **{weighted: weights},
    )
    whole = frame.assign(sample_weight=weights).fillna({"sample_weight": 1})
    roles = {"features": FEATURES, "weight": "sample_weight", "validation": whole[600:]}
    expected = dboost.train(whole[:600], "amount", **roles, **options)
    assert model_bytes(fitted.model_) == model_bytes(expected)
    assert expected.n_stages < 200


def test_a_pipeline_in_a_grid_search_transforms_its_validation_rows(frame):
    X, y = frame[NUMBERS], frame["flag"]
    with sklearn.config_context(enable_metadata_routing=True):
        trees = BoostingClassifier(n_estimators=10).set_fit_request(X_val=True, y_val=True)
        steps = [("scale", StandardScaler()), ("trees", trees)]
        grid = {"trees__learning_rate": [1e-4, 0.3]}
        search = GridSearchCV(Pipeline(steps, transform_input=["X_val"]), grid, cv=2)
        search.fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    assert search.best_params_ == {"trees__learning_rate": 0.3}
    assert "validation_log_loss" in search.best_estimator_["trees"].model_.history
    assert search.classes_.tolist() == [False, True]


def test_the_ranker_takes_query_ids_as_a_vector_or_a_column(frame):
    X, y, ids = frame[FEATURES], frame["visits"], frame["query"]
    expected = dboost.train(frame, "visits", features=FEATURES, group="query", **SMALL)
    by_vector = BoostingRanker(**SMALL).fit(X, y, group=ids, X_val=X, y_val=y, group_val=ids)
    by_column = BoostingRanker(group="query", **SMALL).fit(X.assign(query=ids), y)
    np.testing.assert_array_equal(by_vector.predict(X), expected.predict(frame))
    assert model_bytes(by_column.model_) == model_bytes(expected)
    ndcg = expected.evaluate(frame)["ndcg@10"]
    assert by_vector.score(X, y, group=ids) == by_column.score(X.assign(query=ids), y) == ndcg

    search = GridSearchCV(by_column, {"max_depth": [1, 2]}, cv=GroupKFold(2))
    assert 0.5 < search.fit(X.assign(query=ids), y, groups=ids).best_score_ < 1


def test_the_classic_methods_and_a_random_state_object(frame):
    X, seed = frame[FEATURES], np.random.RandomState(0)
    votes = BoostingClassifier(method="adaboost", random_state=seed, **SMALL).fit(X, frame["grade"])
    assert votes.classes_.tolist() == ["high", "low", "middle"]
    assert votes.decision_function(X).shape == (len(X), 3)
    assert BoostingRegressor(method="residual", **SMALL).fit(X, frame["steps"]).model_.n_stages == 5


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (BoostingRegressor(loss="log_loss"), {}, "is for regression"),
        (BoostingRegressor(method="adaboost", **SMALL), {}, "is for regression"),
        (BoostingRegressor(max_depth=0), {}, "max_depth must be at least 1"),
        (BoostingRegressor(weight="0"), {"sample_weight": np.ones(4)}, "not both"),
        (BoostingRegressor(validation=0.5), {"X_val": np.eye(4), "y_val": range(4)}, "not both"),
        (BoostingRegressor(), {"y_val": range(4)}, "give X_val"),
        (BoostingRegressor(), {"y": [1, 2]}, "X has 4 rows, but target has 2"),
        (BoostingRegressor(), {"X": da.eye(4), "y": [1, 2]}, "X has 4 rows, but target has 2"),
        (BoostingRegressor(), {"X": da.ones(4)}, "two dimensions"),
        (BoostingClassifier(), {"y": pd.date_range("2020", periods=4)}, "Unknown label type"),
        (BoostingRanker(), {}, "query id"),
        (BoostingRanker(), {"group": range(4), "X_val": np.eye(4), "y_val": range(4)}, "query id"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_model(estimator, arguments, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(**{"X": np.eye(4), "y": [0, 1, 0, 1]} | arguments)
    with pytest.raises(NotFittedError):
        estimator.predict(np.eye(4))
