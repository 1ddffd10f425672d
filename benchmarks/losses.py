"""Each loss's test figure beside LightGBM's, under matched options: python -m benchmarks.losses"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import lightgbm
import numpy as np
import pandas as pd

import dboost
from dboost.losses import Scored, resolve_loss
from dboost.metrics import resolve_metrics

STAGES, DEPTH, FOLDS = 100, 6, 5
MATCHED = {"max_depth": DEPTH, "learning_rate": 0.1, "reg_lambda": 1.0, "min_samples_leaf": 20}


class Case(NamedTuple):
    data: str
    target: str
    loss: str
    objective: dict[str, Any]  # the same loss in LightGBM's words
    exposure: str | None = None
    group: str | None = None


HOUSES = ("california", "median_house_value")
CASES = [
    Case("bemtpl", "nclaims", "poisson", {"objective": "poisson"}, exposure="expo"),
    Case("bemtpl", "nclaims", "tweedie", {"objective": "tweedie"}, exposure="expo"),
    Case("bikeshare", "bikers", "poisson", {"objective": "poisson"}),
    Case("bikeshare", "bikers", "tweedie", {"objective": "tweedie"}),
    Case("bikeshare", "bikers", "huber:50", {"objective": "huber", "alpha": 50}),
    Case("diamonds", "price", "gamma", {"objective": "gamma"}),
    Case("diamonds", "price", "absolute_error", {"objective": "l1"}),
    Case(*HOUSES, "squared_error", {"objective": "l2"}),
    Case(*HOUSES, "absolute_error", {"objective": "l1"}),
    Case(*HOUSES, "huber:50000", {"objective": "huber", "alpha": 50_000}),
    Case(*HOUSES, "gamma", {"objective": "gamma"}),
    *(
        Case(*HOUSES, f"quantile:{a}", {"objective": "quantile", "alpha": a})
        for a in (0.1, 0.5, 0.9)
    ),
    Case("adult", "income", "log_loss", {"objective": "binary"}),
    Case("lambdarank", "label", "lambdarank", {"objective": "lambdarank"}, group="qid"),
]


def splits(case: Case, folder: Path, repeats: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The stored split, or for the small ranking set, repeated folds of whole queries."""
    train, test = (pd.read_parquet(folder / case.data / f"{p}.parquet") for p in ("train", "test"))
    frame = pd.concat([train, test], ignore_index=True)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("string"), "category"))
    if frame[case.target].dtype == "category":
        frame[case.target] = frame[case.target].cat.codes
    if case.exposure:
        frame[case.exposure] = np.log(frame[case.exposure])
    if case.group is None:
        yield frame[: len(train)], frame[len(train) :]
        return
    frame = frame.sort_values(case.group, kind="stable")
    queries = pd.factorize(frame[case.group])[0]
    for seed in range(repeats):
        folds = np.random.default_rng(seed).permutation(queries.max() + 1)[queries] % FOLDS
        for fold in range(FOLDS):
            yield frame[folds != fold], frame[folds == fold]


def our_scores(case: Case, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    roles = {"offset": case.exposure, "group": case.group}
    model = dboost.train(
        train, case.target, loss=case.loss, n_estimators=STAGES, **roles, **MATCHED
    )
    return model.predict_raw(test)


def their_scores(case: Case, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    features = [name for name in train if name not in (case.target, case.exposure, case.group)]
    # Given an offset, LightGBM fits no intercept, so the overall rate is added to it.
    start = (
        np.log(train[case.target].sum() / np.exp(train[case.exposure]).sum())
        if case.exposure
        else 0
    )
    data = lightgbm.Dataset(
        train[features],
        train[case.target],
        init_score=train[case.exposure] + start if case.exposure else None,
        group=train.groupby(case.group).size() if case.group else None,
    )
    options = {**case.objective, **MATCHED, "num_leaves": 2**DEPTH, "num_threads": 1, "verbose": -1}
    raw = lightgbm.train(options, data, STAGES).predict(test[features], raw_score=True)
    return raw + (test[case.exposure].to_numpy() + start if case.exposure else 0)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", default="", help="Run the losses whose name starts with this.")
@click.option("--repeats", default=3, help="Times the ranking set is dealt into folds.")
def main(folder: Path, only: str, repeats: int) -> None:
    click.echo("| Data | Loss | Metric | dboost | LightGBM | dboost better by | Coverage |")
    click.echo("|---" * 7 + "|")
    for case in (case for case in CASES if case.loss.startswith(only)):
        (metric,) = resolve_metrics(None, resolve_loss(case.loss))
        figures, coverage = [], []
        for train, test in splits(case, folder, repeats):
            target = test[case.target].to_numpy(np.float64)
            starts = np.cumsum([0, *test.groupby(case.group).size()]) if case.group else None
            for scores in (our_scores, their_scores):
                raw = scores(case, train, test)
                figures.append(
                    metric.finish(metric.summarise(Scored(target, raw[None], None, starts)))
                )
                coverage.append(np.mean(target <= raw))
        ours, theirs = np.mean(figures[::2]), np.mean(figures[1::2])
        lead = (ours / theirs - 1) * (1 if metric.higher_is_better else -1)
        covered = "{:.3f} and {:.3f}".format(*coverage) if metric.name == "pinball" else ""
        cells = [case.data, case.loss, metric.name, f"{ours:.5g}", f"{theirs:.5g}", f"{lead:+.2%}"]
        click.echo(f"| {' | '.join([*cells, covered])} |")


if __name__ == "__main__":
    main()
