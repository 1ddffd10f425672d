import json
import os
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

import dboost

TRAIN = "train data --target buys --exclude id --n-estimators 5"


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("place", ["", "--n-jobs 1 --memory-limit 32MB", "--workers 2"])
def test_train_writes_the_model_that_python_gives(run, model, place):
    result = run(f"{TRAIN} --output new/out.json {place}")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "2,000" in result.stderr
    assert Path("new/out.json").read_bytes() == Path("model.json").read_bytes()


def test_lists_and_mappings_reach_the_model(run):
    result = run(
        "train data/a.parquet data/b.parquet --target buys --features age town --n-estimators 3 "
        "--monotone-constraints age=-1 --class-weight True=3 --validation 0.25 "
        "--metrics auc,log_loss --no-progress --output out.json"
    )
    assert (result.exit_code, result.output) == (0, "")
    dboost.train(
        "data",
        "buys",
        features=["age", "town"],
        n_estimators=3,
        monotone_constraints={"age": -1},
        class_weight={True: 3},
        validation=0.25,
        metrics=["auc", "log_loss"],
    ).save("expected.json")
    assert Path("out.json").read_bytes() == Path("expected.json").read_bytes()


def test_predict(run, model, shop):
    quiet = run("predict model.json data --output out --no-progress")
    assert (quiet.exit_code, quiet.output) == (0, "")
    result = run("predict model.json data --output out --keep id town --explain")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "predict 1/1\nScored 2,000 rows of 2 features into out in " in result.stderr
    scored = pd.read_parquet("out")
    assert list(scored.columns[:3]) == ["id", "town", "prediction"]
    np.testing.assert_array_equal(scored["probability_True"], model.predict_proba(shop)[:, 1])
    parts = scored[["shap_age", "shap_town", "base_value"]]
    np.testing.assert_allclose(parts.sum(axis=1), model.predict_raw(shop), atol=1e-9)


def test_evaluate(run, model, shop):
    expected = model.evaluate(shop)
    assert json.loads(run("evaluate model.json data --json").stdout) == expected
    assert run("evaluate model.json data --metrics auc").stdout == f"auc  {expected['auc']:.6g}\n"


def test_an_undefined_metric_is_null_in_json(run, model, shop):
    shop[shop["buys"]].to_parquet("buyers.parquet")
    result = run("evaluate model.json buyers.parquet --metrics auc --json")
    assert json.loads(result.stdout) == {"auc": None}


def test_cv(run):
    expected = dboost.cv("data", "buys", folds=3, n_estimators=3)
    command = "cv data --target buys --folds 3 --n-estimators 3"
    assert json.loads(run(f"{command} --json").stdout) == expected.to_dict("records")
    assert f"{expected['log_loss'].iloc[2]:.6g}" in run(command).stdout


def test_report(run, model):
    assert run("report model.json --data data --output report.html").exit_code == 0
    assert "Calibration" in Path("report.html").read_text("utf-8")


def test_export(run, folder, shop):
    run("train data --target buys --features age --n-estimators 5 --output model.json")
    assert run("export model.json --format lightgbm --output model.txt").exit_code == 0
    exported = lightgbm.Booster(model_file="model.txt").predict(shop[["age"]])
    np.testing.assert_allclose(exported, dboost.load("model.json").predict_proba(shop)[:, 1])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere --target buys --output model.json", "nowhere"),
        ("train data --target buy --output new/out.json", "Did you mean 'buys'?"),
        (f"{TRAIN} --output out.json --max-depth 0", "max_depth must be at least 1"),
        (f"{TRAIN} --output out.json --max-dept 3", "--max-depth"),
        (f"{TRAIN} --output out.json --loss logloss", "log_loss"),
        (f"{TRAIN} --output out.json --workers 2 --scheduler 127.0.0.1:1", "not both"),
        (f"{TRAIN} --output out.json --worker-memory 1GB", "needs --workers"),
        (f"{TRAIN} --output out.json --workers 1 --worker-memory lots", "a size such as"),
        (f"{TRAIN} --output out.json --wait-for-workers 2", "needs --scheduler"),
        (f"{TRAIN} --output data", "is a folder"),
        (f"{TRAIN} --output data/b.parquet", "is a Parquet file"),
        (f"{TRAIN} --output model.json --init-model ./model.json", "the model being read"),
        # The output is checked first, so the missing data is not what is reported.
        ("train nowhere --target buys --output model.json/out.json", "Cannot write"),
        ("predict model.json data --output data", "data"),
        ("predict data/a.parquet data --output out", "a.parquet"),
        ("evaluate nothing.json data", "nothing.json"),
        ("cv data --target buys --folds 1", "folds"),
        ("report model.json --output model.json", "the model being read"),
        ("report model.json --data nowhere --output out.html", "nowhere"),
        ("export model.json --format onnx --output data/../model.json", "the model being read"),
    ],
)
def test_a_mistake_gets_a_short_message_and_changes_no_file(run, model, folder, command, message):
    before = files(folder)
    result = run(command)
    assert result.exit_code in (1, 2)
    assert message in result.stderr.partition("Error: ")[2]
    assert result.stdout == ""
    assert files(folder) == before


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_a_link_to_the_model_is_not_written_through(run, model):
    Path("link.json").symlink_to("model.json")
    assert "the model being read" in run("report model.json --output link.json").stderr
