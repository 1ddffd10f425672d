"""Time scoring and SHAP against the peers, on the same trees: python -m benchmarks.scoring --help

dboost trains each model and exports it. All three libraries then get the same NumPy array, and
must agree before a time counts.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import lightgbm
import numpy as np
import pandas as pd
import xgboost

import dboost
from benchmarks.shapes import TARGET, draw_target

N_COLUMNS = 28
N_TRAINING_ROWS = 200_000
N_EXPLAINED_ROWS = 1024
N_SINGLE_ROWS = 500
CATEGORY_COUNTS = (3, 7, 12, 30, 60, 120, 250, 1000)
CASES: dict[str, dict[str, Any]] = {
    "floats": {"max_depth": 8},
    "missing": {"max_depth": 8},
    "categories": {"max_depth": 8, "categorical": [f"x{i}" for i in range(len(CATEGORY_COUNTS))]},
    "stumps": {"max_depth": 1},
    "lopsided": {"max_leaf_nodes": 128},
}


def generate(case: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    signals = random.standard_normal((N_COLUMNS, n_rows), dtype=np.float32)
    values = signals.T.copy()
    if case == "categories":
        for column, n_categories in enumerate(CATEGORY_COUNTS):
            # Every code occurs, so each library numbers the categories alike.
            codes = random.integers(n_categories, size=n_rows)
            codes[:n_categories] = np.arange(n_categories)
            values[:, column], signals[column] = codes, random.standard_normal(n_categories)[codes]
    if case == "missing":
        values[random.random(values.shape, np.float32) < 0.1] = np.nan
    return values, draw_target("regression", signals, 0, random)


def best_time(work: Callable[[], Any], repeats: int, clock: Callable[[], float]) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def one_by_one(predict: Callable[[Any], Any], rows: list[Any]) -> list[Any]:
    return [predict(row) for row in rows]


def contests(case: str, n_rows: int, n_stages: int, n_jobs: int) -> dict[str, dict[str, Any]]:
    """For each job, a call for each library."""
    values, target = generate(case, max(n_rows, N_TRAINING_ROWS))
    names = [f"x{column}" for column in range(N_COLUMNS)]
    frame = pd.DataFrame(values, columns=names).assign(**{TARGET: target})[:N_TRAINING_ROWS]
    model = dboost.train(frame, TARGET, n_estimators=n_stages, progress=False, **CASES[case])
    with tempfile.TemporaryDirectory() as folder:
        model.export(f"{folder}/model.json", format="xgboost")
        model.export(f"{folder}/model.txt", format="lightgbm")
        xgb = xgboost.Booster({"nthread": n_jobs}, model_file=Path(folder, "model.json"))
        lgb = lightgbm.Booster(model_file=Path(folder, "model.txt"))
    predictors = {
        "dboost": partial(model.predict, n_jobs=n_jobs),
        "xgboost": partial(xgb.inplace_predict, validate_features=False),
        "lightgbm": partial(lgb.predict, num_threads=n_jobs),
    }
    few = values[:N_EXPLAINED_ROWS]
    matrix = partial(xgboost.DMatrix, few, feature_names=names, feature_types=xgb.feature_types)
    arrays = [values[row : row + 1] for row in range(N_SINGLE_ROWS)]
    dicts = [dict(zip(names, row[0].tolist(), strict=True)) for row in arrays]
    singles = {name: partial(one_by_one, call, arrays) for name, call in predictors.items()}
    return {
        f"{n_rows:,} rows": {n: partial(call, values[:n_rows]) for n, call in predictors.items()},
        f"{N_SINGLE_ROWS} one-row arrays": singles,
        f"{N_SINGLE_ROWS} dicts": singles
        | {"dboost": partial(one_by_one, predictors["dboost"], dicts)},
        f"SHAP of {N_EXPLAINED_ROWS:,} rows": {
            "dboost": partial(model.explain, few, n_jobs=n_jobs),
            "xgboost": lambda: xgb.predict(matrix(enable_categorical=True), pred_contribs=True),
            "lightgbm": partial(lgb.predict, few, pred_contrib=True, num_threads=n_jobs),
        },
    }


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--stages", default=200, show_default=True)
@click.option("--n-jobs", default=2, show_default=True)
@click.option("--repeats", default=3, show_default=True, help="The best time is reported.")
@click.option("--cpu-time", is_flag=True, help="For a busy machine, with --n-jobs 1.")
def main(
    cases: tuple[str, ...], rows: int, stages: int, n_jobs: int, repeats: int, cpu_time: bool
) -> None:
    """Print milliseconds, and how many times as long each peer takes."""
    clock = time.process_time if cpu_time else time.perf_counter
    click.echo("| Case | Job | dboost, ms | XGBoost | LightGBM |\n|---|---|---|---|---|")
    for case in cases or CASES:
        for job, calls in contests(case, rows, stages, n_jobs).items():
            expected, *others = (call() for call in calls.values())
            for other in others:
                np.testing.assert_allclose(other, expected, atol=1e-4)
            ours, *peers = (best_time(call, repeats, clock) for call in calls.values())
            cells = " | ".join(f"{1000 * peer:,.1f} ({peer / ours:.1f}x)" for peer in peers)
            click.echo(f"| {case} | {job} | {1000 * ours:,.1f} | {cells} |")


if __name__ == "__main__":
    main()
