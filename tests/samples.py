"""Seeded training data, and a model's bytes."""

import numpy as np
import pandas as pd

from dboost.model.format import dumps


def model_bytes(model):
    return dumps(model.ensemble)


def mixed_frame(n_rows, seed=0):
    """Numbers, gaps, few-valued and text columns, with a target for each kind of task."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{i}": rng.normal(size=n_rows) for i in range(4)})
    frame["steps"] = rng.integers(0, 7, n_rows)
    city = rng.integers(0, 12, n_rows)
    frame["city"] = np.where(rng.random(n_rows) < 0.05, None, np.char.add("c", city.astype(str)))
    signal = frame.x0 + np.sin(2 * frame.x1) * frame.x2 + city % 3 - 1 + 0.2 * frame.steps
    noisy = (signal + rng.normal(size=n_rows)).to_numpy()
    frame.loc[rng.random(n_rows) < 0.1, "x1"] = np.nan
    return frame.assign(
        amount=noisy,
        flag=noisy > 0.5,
        grade=np.array(["low", "middle", "high"])[np.digitize(noisy, [0, 1.2])],
        visits=rng.poisson(np.exp(0.3 * signal)).astype(float),
        importance=rng.uniform(0.5, 3, n_rows),
        query=np.arange(n_rows) // 13,
    )


FEATURES = ["x0", "x1", "x2", "x3", "steps", "city"]

# One run for each path through the engine: (target, options).
RUNS = {
    "regression": ("amount", {"weight": "importance"}),
    "binary": ("flag", {"validation": 0.2, "metrics": ["auc", "log_loss"]}),
    "classes": ("grade", {"class_weight": "balanced"}),
    "residual": ("amount", {"method": "residual"}),
    "adaboost": ("flag", {"method": "adaboost", "max_depth": 2}),
    "samme": ("grade", {"method": "adaboost", "criterion": "gini", "subsample": 0.4}),
    "line search": ("flag", {"loss": "exponential", "line_search": True}),
    "stage search": (
        "amount",
        {"stage_search": {"max_depth": [1, 3], "min_samples_leaf": [1, 50]}, "stage_folds": 3},
    ),
    "quantile": ("amount", {"loss": "quantile:0.8", "weight": "importance"}),
    "poisson": ("visits", {"loss": "poisson", "offset": "importance"}),
    "ranking": ("visits", {"loss": "lambdarank", "group": "query", "validation": 0.3}),
    "best first": ("amount", {"max_leaf_nodes": 23, "reg_alpha": 0.5}),
    "uniform": ("amount", {"subsample": 0.7, "colsample_bytree": 0.7, "colsample_bynode": 0.6}),
    "mvs": ("grade", {"subsample": 0.3, "sampling": "mvs"}),
    "constraints": (
        "amount",
        {"monotone_constraints": {"x0": 1}, "interaction_constraints": [["x0", "x1"]]},
    ),
    "noise": ("flag", {"split_noise": 2, "colsample_bynode": 0.5, "max_depth": 8}),
    "fine bins": ("amount", {"max_bins": 3000}),
}
