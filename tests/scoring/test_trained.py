import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dboost
from dboost.model.format import dumps
from tests.s3 import bucket, s3_server  # noqa: F401

# A model of format version 1, with rows and what it answered for them. Never regenerate these.
SAVED = Path(__file__).parent / "saved"
ROWS = pd.DataFrame(map(json.loads, (SAVED / "rows.jsonl").read_text().splitlines()))
ROWS["when"] = pd.to_datetime(ROWS["when"])


def test_a_model_saved_by_an_earlier_release_predicts_the_same():
    model = dboost.load(SAVED / "model.json")
    assert_array_equal(model.predict_raw(ROWS), ROWS["raw"].tolist())
    assert_array_equal(model.predict_proba(ROWS), ROWS["probabilities"].tolist())
    assert_array_equal(model.predict(ROWS), ROWS["prediction"])
    assert dumps(model.ensemble).decode() == (SAVED / "model.json").read_text("utf-8")


def test_evaluation_agrees_with_the_history():
    rows = ROWS.drop(columns=["raw", "probabilities"])
    model = dboost.train(rows, "prediction", n_estimators=4, validation=rows[::2])
    recorded = model.history["validation_log_loss"].iloc[-1]
    assert model.evaluate(rows[::2])["log_loss"] == recorded


def test_models_and_predictions_go_to_an_object_store(bucket):  # noqa: F811
    dboost.load(SAVED / "model.json").save(f"{bucket.url}/model.json")
    model = dboost.load(f"{bucket.url}/model.json")
    for rows in (ROWS, ROWS[:5]):
        model.predict_parquet(rows, f"{bucket.url}/scores", keep=model.features)
        assert_array_equal(model.predict(f"{bucket.url}/scores"), rows["prediction"])
    for taken in (bucket.url, f"{bucket.url}/model.json"):
        with pytest.raises(dboost.DboostError, match=r"did not write|not a folder"):
            model.predict_parquet(ROWS, taken)
    with pytest.raises(dboost.DboostError, match="No such bucket"):
        model.predict_parquet(ROWS, "s3://absent/scores")
