from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from sklearn import metrics

import dboost
from dboost.errors import InputError
from dboost.losses import resolve_loss
from dboost.model.features import Roles
from tests.model.random_models import random_ensemble, random_values
from tests.scoring.frames import frame_of

RNG = np.random.default_rng(0)
N_ROWS = 100_000
FRAME = frame_of(random_values(N_ROWS)).assign(
    y=RNG.normal(size=N_ROWS), w=RNG.integers(3, size=N_ROWS), offset=RNG.random(N_ROWS)
)
SMALL = FRAME[:400]


def test_regression_counts_weights_and_offsets_and_skips_rows_with_no_target(tmp_path):
    model = dboost.Model(random_ensemble(roles=Roles("y", weight="w", offset="offset")))
    frame = FRAME.copy()
    frame.loc[::7, ["y", "offset"]] = np.nan
    kept = frame.dropna(subset="y")
    pair = kept["y"], model.predict(kept)
    figures = model.evaluate(frame, n_jobs=1)
    assert figures == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(*pair, sample_weight=kept["w"]),
            "mae": metrics.mean_absolute_error(*pair, sample_weight=kept["w"]),
            "r2": metrics.r2_score(*pair, sample_weight=kept["w"]),
        }
    )
    frame.to_parquet(tmp_path / "data.parquet", row_group_size=9000)
    assert model.evaluate(tmp_path, n_jobs=2, memory_limit="16MB") == figures
    unweighted = model.evaluate(frame.drop(columns="w"), ["mae"])
    assert unweighted == pytest.approx({"mae": metrics.mean_absolute_error(*pair)})


@pytest.mark.parametrize(
    "classes",
    [
        ("no", "yes"),
        (False, True),
        (0.5, 1.5, 2.5),
        (-1, 20180131, 20180132),
        (Decimal("0.1"), Decimal("0.3")),
        (date(2020, 1, 1), date(2020, 1, 2)),
    ],
    ids=repr,
)
def test_labels_are_matched_by_value(classes):
    model = dboost.Model(random_ensemble(classes=classes))
    indices = np.arange(len(SMALL)) % len(classes)
    figures = model.evaluate(SMALL.assign(y=[classes[index] for index in indices]))
    probabilities = model.predict_proba(SMALL)
    assert figures["log_loss"] == pytest.approx(metrics.log_loss(indices, probabilities))
    assert figures["accuracy"] == pytest.approx(np.mean(probabilities.argmax(axis=1) == indices))


@pytest.mark.parametrize("name_of", [int, float, str])
def test_scattered_groups_are_brought_together(name_of):
    ensemble = random_ensemble(roles=Roles("y", group="query"))
    model = dboost.Model(replace(ensemble, loss=resolve_loss("lambdarank")))
    grades = np.where(np.arange(N_ROWS) < 1000, 1, FRAME["w"])
    frame = FRAME.assign(y=grades, query=[name_of(row % 1000) for row in range(N_ROWS)])
    # Equal scores rank in the order of their rows.
    order = np.argsort(-model.predict(frame).reshape(-1, 1000).T, axis=1, kind="stable")
    gains = 2.0 ** grades.reshape(-1, 1000).T - 1
    expected = metrics.ndcg_score(gains, -np.argsort(order, axis=1), k=10)
    figures = model.evaluate(frame, ["ndcg@10"], memory_limit="16MB")
    assert figures["ndcg@10"] == pytest.approx(expected, abs=1e-3)
    assert model.evaluate(frame, ["ndcg@10"]) == figures


@pytest.mark.parametrize(
    ("classes", "frame", "message"),
    [
        (None, SMALL.drop(columns="y"), "no column 'y'"),
        (None, SMALL.assign(y=np.inf), "infinite"),
        (None, SMALL.assign(y=np.nan), "No row has"),
        (None, SMALL.assign(w=-1), "negative"),
        (("a", "b"), SMALL.assign(y="c"), "label 'c'"),
        ((0, 1), SMALL.assign(y=2), "label 2"),
        ((0, 1), SMALL.assign(y="0"), "holds text"),
    ],
)
def test_unusable_rows_are_refused(classes, frame, message):
    model = dboost.Model(random_ensemble(classes=classes, roles=Roles("y", weight="w")))
    with pytest.raises(InputError, match=message):
        model.evaluate(frame)
