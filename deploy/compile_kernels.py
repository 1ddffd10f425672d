"""Fill numba's cache by training and scoring small models, so that no worker has to compile."""

from typing import Any

import numpy as np
import pandas as pd

import dboost

ROWS = 3_000
REPEATS = 100  # makes enough rows that bins come from a sample
RUNS: list[tuple[str, dict[str, Any]]] = [
    ("amount", {"validation": 0.2, "weight": "weight"}),
    ("amount", {"max_leaf_nodes": 8, "monotone_constraints": {"double": 1}}),
    ("amount", {"max_bins": 1_000, "subsample": 0.5, "colsample_bynode": 0.5}),
    ("amount", {"subsample": 0.5, "sampling": "mvs", "line_search": True}),
    ("amount", {"method": "residual", "stage_search": {"max_depth": [1, 2]}}),
    *(("amount", {"loss": loss}) for loss in ("absolute_error", "huber", "quantile")),
    *(("amount", {"loss": loss}) for loss in ("poisson", "gamma", "tweedie")),
    ("flag", {"validation": 0.2}),
    ("flag", {"method": "adaboost"}),
    ("grade", {"loss": "log_loss", "validation": 0.2}),
    ("grade", {"loss": "lambdarank", "group": "query", "validation": 0.2}),
]


def main() -> None:
    random = np.random.default_rng(0)
    score = random.normal(size=ROWS)
    features = {
        "double": score + random.normal(size=ROWS),
        "single": (score + random.normal(size=ROWS)).astype(np.float32),
        "whole": random.integers(100, size=ROWS),
        "gaps": np.where(score > 1, np.nan, random.normal(size=ROWS)),
        "text": np.where(score > 0, "high", random.choice(["low", "lower"], ROWS)),
    }
    others = {
        "amount": np.exp(score),
        "flag": score > 0,
        "grade": np.digitize(score, [-0.5, 0.5]),
        "weight": 1 + random.random(ROWS),
        "query": np.arange(ROWS) // 20,
    }
    frame = pd.DataFrame(features | others)
    for target, options in RUNS:
        model = dboost.train(frame, target, features=list(features), n_estimators=3, **options)
        model.evaluate(frame)
    dboost.train(pd.concat([frame] * REPEATS), "flag", features=list(features), n_estimators=1)
    # Scoring has kernels for each float type, and for one row and many.
    for names in (["single"], list(features)):
        model = dboost.train(frame, "amount", features=names, n_estimators=3)
        for rows in (frame.head(1), frame.head(100), frame.iloc[0].to_dict()):
            model.predict(rows)
            model.explain(rows)
        model.partial_dependence("single")
        model.partial_dependence("single", frame.head(100))


if __name__ == "__main__":
    main()
