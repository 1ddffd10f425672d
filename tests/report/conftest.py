import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import dboost

matplotlib.use("agg")

# Each would be markup, a formula or a hidden label if it were not kept as text.
MARKUP, DOLLARS, SCRIPTS = "<b id=x>&</b>", "cost $_a^ to $\\b", "_Ελλάς 東京"


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def rows():
    random, n = np.random.default_rng(0), 3_000
    frame = pd.DataFrame(
        {
            DOLLARS: random.normal(size=n),
            MARKUP: random.choice(["</svg><i>", "$x^$", SCRIPTS], n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 366, n), "D"),
            "wait": pd.to_timedelta(random.integers(0, 3_600, n), "s"),
            "member": random.random(n) < 0.5,
            "line\nbreak\x00": np.where(random.random(n) < 0.3, np.nan, 1.0),
        }
    )
    score = (
        6 * (frame["day"] > "2024-07-01")
        + 3 * (frame[MARKUP] == "$x^$")
        + frame[DOLLARS]
        + frame["member"]
        + frame["wait"].dt.seconds / 3_600
        + frame["line\nbreak\x00"].isna()
    )
    return frame, score + random.normal(size=n)


@pytest.fixture(scope="session")
def fitted(rows):
    """A model of each kind, with its data."""
    frame, score = rows
    labels = np.array(["<u>low", "$m^$", SCRIPTS])
    kinds = {
        "regression": (frame.assign(y=score), {"validation": 0.2, "metrics": ["rmse", "mae"]}),
        "binary": (frame.assign(y=labels[1 * (score > 5)], w=2.0), {"weight": "w"}),
        "classes": (frame.assign(y=labels[np.digitize(score, [3, 8])]), {"validation": 0.2}),
        "ranking": (
            frame.assign(y=np.digitize(score, [3, 8]), q=frame.index // 20),
            {"loss": "lambdarank", "group": "q"},
        ),
    }
    return {
        kind: (dboost.train(data, "y", n_estimators=20, max_depth=5, **options), data)
        for kind, (data, options) in kinds.items()
    }
