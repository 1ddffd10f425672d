"""Checkpoints, Ctrl-C, init_model, callbacks and early stopping."""

import signal

import numpy as np
import pytest

import dboost
from dboost.errors import InputError, TrainingInterrupted
from tests.samples import FEATURES, mixed_frame, model_bytes

FRAME = mixed_frame(3000)


def train(frame=FRAME, target="amount", **options):
    return dboost.train(frame, target, **{"features": FEATURES, "n_estimators": 10} | options)


def interrupt_at(stage):
    return lambda report: report.stage == stage and signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("options", [{"subsample": 0.5}, {"n_estimators": None}], ids=str)
def test_ctrl_c_keeps_the_stages_and_the_same_call_goes_on(options, tmp_path):
    with pytest.raises(TrainingInterrupted, match=r"after 5 stages.*same call") as caught:
        train(checkpoint=tmp_path, callbacks=[interrupt_at(5)], **options)
    assert caught.value.model.n_stages == 5
    seen = []
    resumed = train(checkpoint=tmp_path, callbacks=[seen.append], **options)
    assert seen[0].stage == 6
    assert model_bytes(resumed) == model_bytes(train(**options))
    again = train(checkpoint=tmp_path, callbacks=[pytest.fail], **options)
    assert model_bytes(again) == model_bytes(resumed)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frame": FRAME[:-1]}, "other data"),
        ({"max_depth": 3}, "max_depth was 6"),
        ({"loss": "huber"}, "another loss"),
        ({"validation": FRAME[:50]}, "validation"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_alone(change, cause, tmp_path):
    train(checkpoint=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=cause):
        train(checkpoint=tmp_path, n_estimators=20, **change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_fewer_stages_than_a_checkpoint_holds_lose_nothing(tmp_path):
    train(checkpoint=tmp_path)
    assert model_bytes(train(checkpoint=tmp_path, n_estimators=4)) == model_bytes(
        train(n_estimators=4)
    )
    assert train(checkpoint=tmp_path, callbacks=[pytest.fail]).n_stages == 10


def test_init_model_goes_on_with_new_data_categories_and_fewer_classes(tmp_path):
    train(target="grade").save(tmp_path / "first.json")
    later = mixed_frame(2000, seed=5).query("grade != 'low'")
    later["city"] = later.city.replace("c3", "new town")
    model = train(later, "grade", init_model=tmp_path / "first.json", n_estimators=15)
    first = dboost.load(tmp_path / "first.json")
    assert list(model.classes) == ["high", "low", "middle"]
    np.testing.assert_array_equal(list(model.staged_predict(later))[9], first.predict(later))
    loss = model.evaluate(later)["log_loss"]
    assert loss == pytest.approx(model.history["train_loss"].iloc[-1], rel=1e-12)
    assert loss < first.evaluate(later)["log_loss"]


def test_a_callback_sees_each_stage_and_can_stop_the_run():
    seen = []
    model = train(callbacks=[lambda report: report.stage == 3, seen.append])
    assert model.n_stages == 3
    assert [report.metrics["train_loss"] for report in seen] == list(model.history["train_loss"])
    assert seen[1].model.n_stages == 2


@pytest.mark.parametrize("metric", ["log_loss", "auc"])
def test_early_stopping_keeps_the_best_stage(metric):
    held_out, seen = mixed_frame(1000, seed=2), []
    model = train(
        target="flag",
        validation=held_out,
        metrics=[metric],
        early_stopping_rounds=7,
        n_estimators=500,
        learning_rate=0.5,
        callbacks=[lambda report: seen.append(report.metrics[f"validation_{metric}"])],
    )
    assert len(seen) == model.n_stages + 7
    assert model.n_stages - 1 == (np.argmax if metric == "auc" else np.argmin)(seen)
    assert model.evaluate(held_out)[metric] == seen[model.n_stages - 1]


def test_held_out_rows_are_not_learned_from():
    noise = FRAME.assign(amount=np.random.default_rng(9).normal(size=len(FRAME)))
    model = train(noise, validation=0.3, n_estimators=30, learning_rate=0.5, min_samples_leaf=1)
    assert model.ensemble.stages[0].trees[0].count[0] == pytest.approx(2100, rel=0.04)
    assert model.history["train_loss"].iloc[-1] < 0.3
    assert model.history["validation_rmse"].iloc[-1] > 1
