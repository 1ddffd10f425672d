"""prepare, cv, the choice of loss, progress, and what bad input is told."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import dboost
from tests.samples import FEATURES, mixed_frame, model_bytes

FRAME = mixed_frame(3000)[[*FEATURES, "amount"]]


def test_a_prepared_dataset_is_read_once_and_gives_the_same_models(tmp_path):
    path, other = tmp_path / "data.parquet", mixed_frame(500, seed=1)
    FRAME.to_parquet(path)
    runs = [
        {"max_depth": 2},
        {"validation": other},
        {"validation": other[:99], "loss": "huber"},
        {},
    ]
    with dboost.prepare(path, "amount", n_estimators=5) as dataset:
        path.unlink()
        for options in runs:
            expected = dboost.train(FRAME, "amount", n_estimators=5, **options)
            assert model_bytes(dboost.train(dataset, **options)) == model_bytes(expected)
        with pytest.raises(ValueError, match="max_bins is fixed"):
            dboost.train(dataset, max_bins=9)
    with pytest.raises(ValueError, match="closed"):
        dboost.train(dataset)


@pytest.mark.parametrize("options", [{"n_estimators": 40}, {"early_stopping_rounds": 5}], ids=str)
def test_cv_estimates_the_error_on_new_rows(options):
    table = dboost.cv(FRAME, "amount", folds=3, **options)
    assert list(table.columns) == ["n_stages", "rmse", "mae", "r2"]
    assert table.rmse.nunique() == len(table) == 3
    fresh = dboost.train(FRAME[:2000], "amount", **options).evaluate(mixed_frame(9000, seed=1))
    assert table.rmse.mean() == pytest.approx(fresh["rmse"], rel=0.05)


@pytest.mark.parametrize(
    ("labels", "loss"),
    [
        (["b", "a", "c"], "log_loss"),
        ([True, False], "log_loss"),
        ([-1, 7], "log_loss"),
        ([0.5, 2.5], "log_loss"),
        (pd.Categorical([30, 10, 20]), "log_loss"),
        ([1.0, 2.0, 3.0], "squared_error"),
        (np.arange(33), "squared_error"),
    ],
    ids=str,
)
def test_the_loss_follows_the_target(labels, loss):
    x = np.arange(990) % len(labels)
    frame = pd.DataFrame({"x": x, "y": pd.Series(labels).take(x).array})
    model = dboost.train(frame, "y", n_estimators=20)
    assert model.ensemble.loss.name == loss
    if loss == "log_loss":
        assert list(model.classes) == sorted(labels)
        assert list(model.predict(frame)) == list(frame.y)


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"amount": "same"}, {}, "one class only"),
        ({"amount": FRAME.steps}, {}, "7 distinct integers"),
        ({"amount": np.inf}, {}, "amount"),
        ({"amount": FRAME.amount * 1e200}, {}, "Rescale"),
        ({"amount": FRAME.city}, {"loss": "huber"}, "needs numbers"),
        ({}, {"loss": "poisson"}, "poisson"),
        ({}, {"loss": "log_loss"}, "too many distinct"),
        ({}, {"loss": "lambdarank"}, "group"),
        ({}, {"weight": "x0"}, "negative"),
        ({}, {"exclude": ["cty"]}, "Did you mean 'city'"),
        ({}, {"max_dept": 3}, "Did you mean 'max_depth'"),
        ({}, {"learning_rate": 0}, "above 0"),
        ({}, {"method": "residual", "loss": "huber"}, "squared_error loss only"),
        ({}, {"monotone_constraints": {"city": 1}}, "no order"),
        ({}, {"validation": 1e-9, "early_stopping_rounds": 3}, "held out"),
        ({"amount": FRAME.x0 > 0}, {"class_weight": {"maybe": 2}}, "'maybe'"),
        ({"amount": FRAME.steps % 2}, {"validation": FRAME.assign(amount=2)}, "label 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_told_its_cause(columns, options, cause):
    with pytest.raises(dboost.DboostError, match=cause) as caught:
        dboost.train(FRAME.assign(**columns), "amount", n_estimators=2, **options)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": [1.0], "y": [2.5]}),
        pd.DataFrame({"x": [1.0] * 50, "gap": np.nan, "text": None, "y": 2.5}),
        pd.DataFrame({"x": [-1e308, 5e-324, 1e308], "y": 2.5}),
    ],
)
@pytest.mark.parametrize("options", [{}, {"subsample": 0.1}, {"loss": "absolute_error"}], ids=str)
def test_data_with_nothing_to_learn_gives_the_constant(frame, options):
    model = dboost.train(frame, "y", n_estimators=3, **options)
    np.testing.assert_array_equal(model.predict(frame), 2.5)


def test_a_log_gets_plain_lines_and_a_summary(capsys):
    frame = FRAME.assign(amount=FRAME.amount.mask(FRAME.index < 7))
    dboost.train(frame, "amount", n_estimators=3)
    assert capsys.readouterr() == ("", "")
    dboost.train(frame, "amount", n_estimators=3, progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "\x1b" not in err
    assert "training 3/3  train_loss" in err
    assert "2,993 rows (7 more had no target or no weight) and 6 features" in err
    assert "loss squared_error" in err


def test_auc_in_the_history_tells_crowded_scores_apart():
    rng = np.random.default_rng(0)
    rank = rng.normal(size=200_000)
    offset = np.where(np.arange(len(rank)) % 2, rank, 0.5 + 1e-9 * rank)
    frame = pd.DataFrame({"x": 0, "offset": offset, "y": rank + rng.normal(size=len(rank)) > 0})
    options = {"offset": "offset", "n_estimators": 1, "metrics": ["auc"]}
    expected = pytest.approx(roc_auc_score(frame.y, offset), abs=1e-4)
    assert dboost.train(frame, "y", **options).history.train_auc.item() == expected
    validated = dboost.train(frame, "y", validation=frame, **options)
    assert validated.history.validation_auc.item() == expected
