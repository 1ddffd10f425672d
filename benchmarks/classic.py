"""The classic algorithms against their scikit-learn forms: python -m benchmarks.classic"""

import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.ensemble import AdaBoostClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

import dboost
from examples import boston

N_FEATURES, TEST_ROWS = 28, 100_000


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def show(title: str, figure: str, results: dict[str, tuple[float, float]]) -> None:
    click.echo(title)
    for name, (seconds, value) in results.items():
        click.echo(f"  {name:<20}{seconds:9.3f} s   {figure} {value:.4f}")
    (ours, _), (theirs, _) = results.values()
    click.echo(f"  dboost is {theirs / ours:.1f} times as fast")


def searched_trees(rows: pd.DataFrame, n_stages: int) -> list[DecisionTreeRegressor]:
    """The Boston program as it is usually written: a grid search on each stage's residuals."""
    X, residuals, trees = rows[boston.COLUMNS].to_numpy(), rows["MEDV"].to_numpy(), []
    for _ in range(n_stages):
        tree = DecisionTreeRegressor(random_state=0)
        search = GridSearchCV(tree, boston.GRID, cv=boston.FOLDS, scoring="neg_mean_squared_error")
        trees.append(search.fit(X, residuals).best_estimator_)
        residuals = residuals - trees[-1].predict(X)
    return trees


def race_boston(n_stages: int) -> None:
    training, test = boston.read_houses()
    boston.fit(training, 1)  # loads the kernels
    model, ours = timed(boston.fit, training, n_stages)
    trees, theirs = timed(searched_trees, training, n_stages)
    summed = sum(tree.predict(test[boston.COLUMNS].to_numpy()) for tree in trees)
    results = {
        "dboost": (ours, ((test["MEDV"] - model.predict(test)) ** 2).mean()),
        "GridSearchCV": (theirs, ((test["MEDV"] - summed) ** 2).mean()),
    }
    show(f"Boston housing, {n_stages} searched stages", "test MSE", results)


def labelled_rows(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    signal = X[:, :10] @ np.linspace(1, 0.1, 10) + np.abs(X[:, 10]) - 0.8
    return X, signal + rng.logistic(size=n_rows) > 0


def race_adaboost(n_rows: int, n_stumps: int, n_jobs: int) -> None:
    (X, y), test = labelled_rows(n_rows, 0), labelled_rows(TEST_ROWS, 1)
    options = {"method": "adaboost", "criterion": "gini", "n_jobs": n_jobs, "progress": False}
    dboost.BoostingClassifier(n_estimators=2, **options).fit(*test)  # loads the kernels
    results = {}
    for name, estimator in (
        ("dboost", dboost.BoostingClassifier(n_estimators=n_stumps, **options)),
        ("AdaBoostClassifier", AdaBoostClassifier(n_estimators=n_stumps)),
    ):
        results[name] = timed(estimator.fit, X, y)[1], estimator.score(*test)
    show(f"AdaBoost, {n_stumps} Gini stumps on {n_rows:,} x {N_FEATURES}", "accuracy", results)


@click.command()
@click.option("--stages", default=boston.STAGES, help="Of the Boston program; 0 skips it.")
@click.option("--stumps", default=50, help="Of AdaBoost; 0 skips it.")
@click.option("--rows", default=1_000_000, help="For AdaBoost.")
@click.option("--n-jobs", default=-1, help="dboost's threads for AdaBoost. scikit-learn uses one.")
def main(stages: int, stumps: int, rows: int, n_jobs: int) -> None:
    """Time fits from rows in memory, binning included. Imports and compiling are not counted."""
    if stages:
        race_boston(stages)
    if stumps:
        race_adaboost(rows, stumps, n_jobs)


if __name__ == "__main__":
    main()
