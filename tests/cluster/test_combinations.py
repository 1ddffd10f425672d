"""Options drawn at random give one model on threads, spilled, resumed, and after a kill."""

import numpy as np
import pytest

import dboost
from dboost.budget import Budget
from tests.cluster.pool import die
from tests.samples import FEATURES, mixed_frame, model_bytes

TASKS = [
    ("amount", {"loss": "squared_error"}),
    ("amount", {"loss": "huber:0.5"}),
    ("amount", {"loss": "absolute_error", "offset": "importance"}),
    ("amount", {"method": "residual"}),
    ("visits", {"loss": "tweedie:1.3"}),
    ("visits", {"loss": "lambdarank", "group": "query"}),
    ("flag", {"metrics": ["auc"]}),
    ("flag", {"method": "adaboost", "max_depth": 2}),
    ("grade", {}),
    ("grade", {"class_weight": "balanced"}),
    ("grade", {"method": "adaboost", "criterion": "gini"}),
]
EXTRAS = [
    {"weight": "importance"},
    {"subsample": 0.3},
    {"subsample": 0.7},
    {"subsample": 0.4, "sampling": "mvs"},
    {"colsample_bytree": 0.6},
    {"colsample_bynode": 0.5},
    {"split_noise": 2},
    {"max_leaf_nodes": 40},
    {"max_depth": 9, "min_samples_leaf": 1},
    {"max_bins": 600},
    {"max_bins": 3},
    {"reg_alpha": 1.0, "min_split_gain": 0.1},
    {"line_search": True},
    {"validation": 0.2},
    {"early_stopping_rounds": 2},
    {"categorical": ["steps"]},
    {"monotone_constraints": {"x0": 1}},
    {"interaction_constraints": [["x0", "city"], ["x1", "x2"]]},
    {"stage_search": {"max_depth": [1, 4], "min_samples_leaf": [1, 30]}, "stage_folds": 2},
]


def drawn_run(seed, frame):
    """The target, options that may be used together, and their model."""
    rng = np.random.default_rng(seed)
    target, task = TASKS[seed % len(TASKS)]
    for _ in range(100):
        options = {"features": FEATURES, "n_estimators": 4, "random_state": seed}
        for index in rng.choice(len(EXTRAS), 4, replace=False):
            options |= EXTRAS[index]
        try:
            return target, options | task, dboost.train(frame, target, n_jobs=1, **options | task)
        except dboost.DboostError as error:
            if "cannot be used together" not in str(error):
                raise
    raise AssertionError("Every draw was refused.")


@pytest.mark.parametrize("seed", range(22))
def test_random_options(seed, pool, tmp_path, monkeypatch):
    frame, folder = mixed_frame(12_000, seed), tmp_path / "rows"
    target, options, model = drawn_run(seed, frame)
    folder.mkdir()
    for index, (start, stop) in enumerate([(0, 50), (50, 7_000), (7_000, None)]):
        frame[start:stop].to_parquet(folder / f"part.{index}.parquet", index=False)

    victim = pool.addresses[seed % 3]
    pool.inject([victim], "answer", die, {3 + seed % 9})
    killed = dboost.train(folder, target, client=pool.client, **options)
    assert victim not in pool.addresses
    assert model_bytes(killed) == model_bytes(model)

    monkeypatch.setattr(Budget, "resident", 0)
    place = {"n_jobs": 3, "memory_limit": "16MB", "checkpoint": tmp_path / "checkpoint"}
    dboost.train(folder, target, **options | {"n_estimators": 2}, **place)
    assert model_bytes(dboost.train(folder, target, **options, **place)) == model_bytes(model)
