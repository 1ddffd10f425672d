"""Test loss on real data beside the peers: python -m benchmarks.accuracy --help"""

import statistics
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn import metrics

import dboost
from benchmarks.race import environment
from benchmarks.real_sets import TUNING_SETS, UNSEEN_SETS, RealSet, from_folder, from_r

MATCHED = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1.0}
MATCHED_LIGHTGBM = MATCHED | {"num_leaves": 64, "min_child_samples": 20}


def loss_of(model: Any, rows: pd.DataFrame, truth: pd.Series, classes: Any) -> float:
    if classes is None:
        return metrics.root_mean_squared_error(truth, model.predict(rows))
    chances = model.predict_proba(rows).astype(np.float64)
    return metrics.log_loss(truth, chances / chances.sum(axis=1, keepdims=True), labels=classes)


def run_dboost(data: RealSet, **options: Any) -> tuple[float, float]:
    """The test loss, and the seconds of the fit."""
    loss = "log_loss" if data.has_classes else "squared_error"
    started = time.perf_counter()
    model = dboost.train(data.train, data.target, loss=loss, **options)
    seconds = time.perf_counter() - started
    return loss_of(model, data.test, data.test[data.target], model.classes), seconds


def run_peer(peer: str, data: RealSet, **options: Any) -> tuple[float, float]:
    """Text goes in as categories, and timestamps as integers."""
    import catboost
    import lightgbm
    import xgboost

    rows, n_train = pd.concat([data.train, data.test]), len(data.train)
    truth, classes = rows.pop(data.target), None
    if data.has_classes:
        truth = pd.Series(pd.factorize(truth, sort=True)[0])
        classes = np.unique(truth)
    for name in rows.select_dtypes(["datetime", "datetimetz"]):
        rows[name] = rows[name].astype(np.int64)
    text = list(rows.select_dtypes(exclude=["number", "bool"]))
    rows[text] = rows[text].fillna("(missing)") if peer == "catboost" else rows[text]
    rows = rows.astype(dict.fromkeys(text, "category"))
    library, prefix, plumbing = {
        "xgboost": (xgboost, "XGB", {"enable_categorical": True}),
        "lightgbm": (lightgbm, "LGBM", {"verbose": -1}),
        "catboost": (
            catboost,
            "CatBoost",
            {"cat_features": text, "verbose": False, "allow_writing_files": False},
        ),
    }[peer]
    kind = getattr(library, prefix + ("Classifier" if data.has_classes else "Regressor"))
    started = time.perf_counter()
    model = kind(**plumbing, **options).fit(rows[:n_train], truth[:n_train])
    seconds = time.perf_counter() - started
    return loss_of(model, rows[n_train:], truth[n_train:], classes), seconds


@click.command()
@click.argument("suite")
@click.option("--matched", is_flag=True, help="Race LightGBM alone, under matched options.")
def main(suite: str, matched: bool) -> None:
    """Compare default options on SUITE: "tuning", "unseen", or a folder with an index.json."""
    named = {"tuning": TUNING_SETS, "unseen": UNSEEN_SETS}
    sets = from_r(named[suite]) if suite in named else from_folder(Path(suite))
    peers = ["lightgbm"] if matched else ["xgboost", "lightgbm", "catboost"]
    click.echo(f"| Set | {' | '.join(['dboost', *peers])} | Ours over the best |")
    click.echo("|---" + "|--:" * (len(peers) + 2) + "|")
    ratios, totals = [], np.zeros(len(peers) + 1)
    for data in sets:
        run_dboost(data, n_estimators=2)  # loads the kernels
        results = [run_dboost(data, **(MATCHED | {"min_samples_leaf": 20} if matched else {}))]
        results += [run_peer(peer, data, **(MATCHED_LIGHTGBM if matched else {})) for peer in peers]
        ratios.append(results[0][0] / min(loss for loss, _ in results[1:]))
        totals += [seconds for _, seconds in results]
        cells = " | ".join(f"{loss:.5g} ({seconds:.1f} s)" for loss, seconds in results)
        click.echo(f"| {data.name} | {cells} | {ratios[-1]:.3f} |")
    cells = " | ".join(f"{seconds:.1f} s" for seconds in totals)
    click.echo(f"| Sum; geometric mean | {cells} | {statistics.geometric_mean(ratios):.3f} |")
    click.echo(f"\n{environment()}")


if __name__ == "__main__":
    main()
