"""One job through each of dboost's interfaces, from Parquet to its result, and the peers' ways."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.dataframe as dd
import lightgbm
import pandas as pd
import xgboost
from sklearn.model_selection import cross_val_score

import dboost
from benchmarks import contestants
from benchmarks.contestants import QUANTISED, Job, read_frame
from benchmarks.shapes import QUERY, TARGET

N_FOLDS = 3
SCORING = ("predict", "shap")


@dataclass(frozen=True)
class Work:
    action: str  # "train", "cv", or one of SCORING
    job: Job
    url: str  # of the job's folder, perhaps in a bucket
    place: Mapping[str, Any]  # the options that say where it runs
    scratch: str  # holds the model that scores, also in the peers' formats

    @property
    def data(self) -> str:
        return f"{self.url}/train"

    @property
    def options(self) -> dict[str, Any]:
        if self.action in SCORING:
            return dict(self.place)
        validation = {"validation": f"{self.url}/test"} if self.job.validate else {}
        return {**self.job.options, **validation, **self.place}

    @property
    def model(self) -> str:
        return f"{self.scratch}/model.json"

    @property
    def scores(self) -> str:
        return f"{self.scratch}/scores"


def by_function(work: Work) -> None:
    if work.action in SCORING:
        explain = work.action == "shap"
        dboost.load(work.model).predict_parquet(
            work.data, work.scores, explain=explain, **work.options
        )
    elif work.action == "cv":
        dboost.cv(work.data, TARGET, folds=N_FOLDS, progress=False, **work.options)
    else:
        dboost.train(work.data, TARGET, progress=False, **work.options)


def by_estimator(work: Work, fitted: Any) -> None:
    """On Dask the frame is lazy. Scores end as an array in memory."""
    client, options = work.place.get("client"), work.options | {"progress": False}
    # scikit-learn's folds take no lazy frame.
    is_lazy = client is not None and work.action != "cv"
    frame = (dd.read_parquet if is_lazy else pd.read_parquet)(work.data)
    x, y = frame.drop(columns=TARGET), frame[TARGET]
    if work.action in SCORING:
        scores = (fitted.model_.explain if work.action == "shap" else fitted.predict_proba)(x)
        if is_lazy:
            scores.compute(scheduler=client)
        return
    kind = dboost.BoostingClassifier if work.job.n_classes else dboost.BoostingRegressor
    estimator = (dboost.BoostingRanker if "group" in options else kind)(**options)
    if work.action == "cv":
        cross_val_score(estimator, x, y, cv=N_FOLDS, scoring="neg_log_loss", error_score="raise")
    else:
        estimator.fit(x, y)


def by_command(work: Work) -> None:
    trains = ["--target", TARGET]
    scores = ["predict", work.model, work.data, "--output", work.scores]
    words = {
        "train": ["train", work.data, *trains, "--output", f"{work.scratch}/trained.json"],
        "cv": ["cv", work.data, *trains, "--folds", str(N_FOLDS)],
        "predict": scores,
        "shap": [*scores, "--explain"],
    }[work.action]
    command = [sys.executable, "-m", "dboost", *words, "--no-progress", *_flags(work.options)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "client":
            yield f"--scheduler={value.scheduler.address}"
        elif isinstance(value, list):
            yield from (f"{flag}={','.join(group)}" for group in value)
        else:
            yield f"{flag}={json.dumps(value) if isinstance(value, dict) else value}"


def peers(work: Work) -> dict[str, Callable[[], Any]]:
    """The peers that do this work in its place, or else those that do it in memory."""
    job, client = work.job, work.place.get("client")
    if "stage_search" in job.options:
        return {}
    if work.action in SCORING and client is not None:
        return {"xgboost-dask": partial(_score_on_dask, work, client)}
    if work.action in SCORING:
        return {name: partial(_score, work, name) for name in ("xgboost", "lightgbm")}
    if work.action == "cv":
        return {"xgboost": partial(_xgboost_cv, job), "lightgbm": partial(_lightgbm_cv, job)}
    if client is not None and not job.validate and QUERY not in job.schema.names:
        return {"xgboost-dask": partial(_xgboost_on_dask, job, client)}
    if "memory_limit" in work.place:
        return {"xgboost-external": partial(contestants.fit_xgboost_external, job)}
    return {
        "xgboost": partial(contestants.fit_xgboost, job),
        "lightgbm": partial(contestants.fit_lightgbm, job, **QUANTISED),
    }


def _xgboost_on_dask(job: Job, client: Any) -> None:
    with client.as_current():  # XGBoost looks for a default client even when it is given one
        contestants.fit_xgboost_dask(job, client)


def _xgboost_cv(job: Job) -> None:
    frame = read_frame(job, job.train)
    rows = xgboost.DMatrix(frame[job.features], frame[TARGET])
    xgboost.cv(
        contestants.xgboost_parameters(job), rows, job.options["n_estimators"], nfold=N_FOLDS
    )


def _lightgbm_cv(job: Job) -> None:
    frame = read_frame(job, job.train)
    rows = lightgbm.Dataset(frame[job.features], frame[TARGET])
    parameters = contestants.lightgbm_parameters(job) | QUANTISED
    lightgbm.cv(parameters, rows, job.options["n_estimators"], nfold=N_FOLDS)


def _score(work: Work, library: str) -> None:
    job, explains = work.job, work.action == "shap"
    x = read_frame(job, job.train, columns=job.features)
    if library == "lightgbm":
        booster = lightgbm.Booster(model_file=f"{work.scratch}/lightgbm.txt")
        scores = booster.predict(x, pred_contrib=explains)
    else:
        trees = xgboost.Booster(model_file=f"{work.scratch}/xgboost.json")
        if explains:
            scores = trees.predict(xgboost.DMatrix(x), pred_contribs=True)
        else:
            scores = trees.inplace_predict(x)
    pd.DataFrame(scores).rename(columns=str).to_parquet(f"{work.scratch}/scores.parquet")


def _score_on_dask(work: Work, client: Any) -> None:
    from xgboost import dask as xgboost_dask

    trees = xgboost.Booster({"nthread": 1}, model_file=f"{work.scratch}/xgboost.json")
    x = dd.read_parquet(work.job.train, columns=work.job.features)
    with client.as_current():
        if work.action == "shap":
            scores = xgboost_dask.predict(client, trees, x, pred_contribs=True)
        else:
            scores = xgboost_dask.inplace_predict(client, trees, x).to_frame()
        scores.rename(columns=str).to_parquet(f"{work.scratch}/their_scores", overwrite=True)
