import pickle
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import dboost
from dboost.errors import InputError
from dboost.model.features import Feature, Roles
from dboost.scoring.rows import RowReader
from tests.model.random_models import FEATURES, plain_raw, random_ensemble, random_values
from tests.scoring.frames import frame_of

VALUES = random_values(60)
FRAME = frame_of(VALUES)
MODEL = dboost.Model(random_ensemble())
RAW = plain_raw(MODEL.ensemble, VALUES)[0]


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.iloc[:, ::-1].assign(extra=[[1]] * len(frame)),
        lambda frame: frame.astype({"colour": "category", "shop": "Int32"}),
        lambda frame: pa.Table.from_pandas(frame),
        lambda frame: pl.from_pandas(frame),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.to_records(),
        lambda frame: frame.to_dict("records"),
    ],
)
def test_every_form_of_the_rows_scores_alike(convert):
    assert_array_equal(MODEL.predict(convert(FRAME)), RAW)


def test_parquet_paths_score_in_order(tmp_path):
    FRAME[:25].to_parquet(tmp_path / "part.2.parquet")
    FRAME[25:].iloc[:, ::-1].to_parquet(tmp_path / "part.10.parquet")
    assert_array_equal(MODEL.predict(tmp_path), RAW)
    assert_array_equal(MODEL.explain([str(tmp_path / "*.parquet")]), MODEL.explain(FRAME))
    assert_array_equal(list(MODEL.staged_predict(tmp_path))[-1], RAW)


def test_one_row_scores_as_it_does_in_a_frame():
    for index, row in enumerate(pa.Table.from_pandas(FRAME).to_pylist()):
        for form in (row, FRAME.iloc[index], FRAME.to_numpy()[index], FRAME.to_numpy()[[index]]):
            assert_array_equal(MODEL.predict(form), RAW[[index]])


def test_one_row_takes_any_kind_of_value():
    kinds = {"when": "timestamp", "day": "date", "wait": "duration", "on": "boolean"}
    features = (*map(Feature, kinds, kinds.values()), Feature("order.price", "number"))
    model = dboost.Model(random_ensemble(features=features, n_leaves=50))
    row = {
        "when": datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC),
        "day": date(2018, 1, 31),
        "wait": timedelta(0),
        "on": True,
        "order": {"price": Decimal("0.7")},
    }
    encoded = np.array([[-1, 17562 * 86400e6, 0, 1, 0.7]])
    assert_array_equal(model.predict(row), plain_raw(model.ensemble, encoded)[0])
    blank = {"when": pd.NaT, "day": None, "wait": np.nan, "on": pd.NA, "order.price": None}
    assert_array_equal(model.predict(blank), plain_raw(model.ensemble, encoded * np.nan)[0])


@pytest.mark.parametrize(
    "moment",
    [
        date(1, 1, 1),
        datetime(2020, 2, 29, 1, 2, 3, 4),
        datetime(2020, 2, 29, tzinfo=timezone(timedelta(hours=-5))),
        pd.Timestamp("1969-12-31 23:59:59.999999999"),
        pd.Timestamp("2020-07-01 12:00", tz="Europe/Paris"),
        pd.Timestamp(np.datetime64("9999-01-01", "s")),
        np.datetime64("2020-01-01"),
    ],
    ids=repr,
)
def test_a_moment_in_a_dict_is_read_as_in_a_column(moment):
    reader = RowReader(random_ensemble(features=(Feature("when", "timestamp"),)))
    column = reader.read(pd.DataFrame({"when": [moment]}))
    assert_array_equal(reader.read({"when": moment}).values, column.values)


def test_arrays_hold_category_values_not_their_indices():
    model = dboost.Model(random_ensemble(features=FEATURES[2:5]))
    array = FRAME[model.features].to_numpy()
    assert_array_equal(model.predict(array), plain_raw(model.ensemble, VALUES[:, 2:5])[0])


def test_masked_values_are_missing():
    model = dboost.Model(random_ensemble(features=FEATURES[::2]))
    values = VALUES[:, ::2]
    masked = np.ma.array(np.where(np.isnan(values), 5, values), mask=np.isnan(values))
    assert_array_equal(model.predict(masked), model.predict(values))


def test_an_unseen_category_goes_the_way_of_a_missing_one():
    unseen, missing = FRAME.assign(colour="teal", shop=7), FRAME.assign(colour=None, shop=None)
    assert_array_equal(MODEL.predict(unseen), MODEL.predict(missing))
    assert_array_equal(MODEL.predict(unseen.to_dict("records")), MODEL.predict(missing))


@pytest.mark.parametrize("as_row", [False, True])
@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.rename(columns={"colour": "color"}), "no column 'colour'. Did you mean 'color'"),
        (FRAME.assign(a="1.5"), "'a' holds text"),
        (FRAME.assign(colour=3), "'colour' holds numbers"),
    ],
)
def test_a_column_that_is_absent_or_does_not_fit_is_named(frame, message, as_row):
    with pytest.raises(InputError, match=message):
        MODEL.predict(frame.to_dict("records")[0] if as_row else frame)


@pytest.mark.parametrize(
    "data", [np.zeros((3, 5)), np.zeros(4), np.zeros((1, 6, 1)), None, FRAME.to_dict("list")]
)
def test_data_of_no_usable_shape_is_refused(data):
    with pytest.raises(InputError):
        MODEL.predict(data)


@pytest.mark.parametrize(
    "classes", [("no", "yes"), (False, True), (1, 5, 9), (1, 2**63 + 1), (date.min, date.max)]
)
def test_labels_and_probabilities_follow_the_raw_scores(classes):
    model = dboost.Model(random_ensemble(classes=classes))
    raw = plain_raw(model.ensemble, VALUES).T
    assert_array_equal(model.predict_raw(FRAME), raw.squeeze())
    expected = softmax(raw if len(classes) > 2 else np.hstack([0 * raw, raw]), axis=1)
    assert_allclose(model.predict_proba(FRAME), expected)
    assert model.predict(FRAME).tolist() == [classes[i] for i in expected.argmax(axis=1)]
    assert_allclose(model.explain(FRAME).sum(axis=-1), raw.squeeze())
    assert model.predict_proba(FRAME[:0]).shape == (0, len(classes))


def test_regression_has_no_probabilities():
    with pytest.raises(InputError, match="no classes"):
        MODEL.predict_proba(FRAME)


def test_the_offset_is_added_and_must_be_there():
    model = dboost.Model(random_ensemble(roles=Roles("y", offset="exposure")))
    frame = FRAME.assign(exposure=np.linspace(-1, 1, len(FRAME)))
    expected = plain_raw(model.ensemble, VALUES, frame["exposure"].to_numpy())[0]
    for form in (frame, frame.to_numpy(), frame.to_dict("records")):
        assert_array_equal(model.predict_raw(form), expected)
    assert_allclose(model.explain(frame).sum(axis=1), expected)
    for form in (FRAME, FRAME.to_numpy(), FRAME.iloc[0], frame.assign(exposure=np.nan)):
        with pytest.raises(InputError, match="'exposure'"):
            model.predict(form)


def test_staged_predictions_are_those_of_the_shorter_models():
    ensemble = MODEL.ensemble
    shorter = [replace(ensemble, stages=ensemble.stages[:n]) for n in range(1, 6)]
    expected = [plain_raw(one, VALUES)[0] for one in shorter]
    assert_array_equal(list(MODEL.staged_predict(FRAME)), expected)
    assert MODEL.stage_weights.tolist() == [stage.weight for stage in ensemble.stages]


def test_a_model_survives_a_file_and_a_pickle(tmp_path):
    MODEL.save(tmp_path / "model.json")
    for copy in (dboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(MODEL))):
        assert_array_equal(copy.predict(FRAME), RAW)


def test_a_service_imports_no_cluster_or_plotting_library(tmp_path):
    MODEL.save(tmp_path / "model.json")
    script = (
        "import sys, dboost; model = dboost.load(sys.argv[1]);"
        "model.predict(dict.fromkeys(model.features));"
        "print({'distributed', 'sklearn', 'matplotlib', 'dask.dataframe'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.json"])
    assert output.strip() == b"set()"


def test_names_stay_text_in_a_notebook():
    features = (Feature("<script>x</script>", "number"),)
    model = dboost.Model(random_ensemble(features=features, classes=("<b>", "a&b")))
    page = model._repr_html_()
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;, a&amp;b" in page
    assert repr(model) == "Model(target='y', loss='log_loss', classes=2, features=1, stages=5)"


@pytest.mark.parametrize("url", [None, 3, b"model.json", ""])
def test_what_is_no_path_is_refused(url):
    model = dboost.Model(random_ensemble())
    for use in (dboost.load, model.save, lambda url: model.export(url, "onnx")):
        with pytest.raises(InputError, match="path"):
            use(url)
