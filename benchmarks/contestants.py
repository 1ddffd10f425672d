"""Each library's way from a Parquet folder to a model, under matched options.

Options carry dboost's names, and are translated here. A contestant is a context manager that
starts what it needs and gives a `fit`; only `fit` is timed. `fit` returns a function that scores
the test folder: values, or probabilities (of the second class, or a column per class).
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.shapes import QUERY, TARGET

LOOPBACK = "127.0.0.1"


class UnsupportedError(Exception):
    """The contestant has nothing that matches an option."""


@dataclass(frozen=True)
class Job:
    folder: Path
    options: Mapping[str, Any]
    n_classes: int
    n_threads: int
    validate: bool = False  # measure the test rows after each stage

    @property
    def train(self) -> Path:
        return self.folder / "train"

    @property
    def test(self) -> Path:
        return self.folder / "test"

    @property
    def loss(self) -> tuple[str, float]:
        name, _, parameter = self.options["loss"].partition(":")
        return name, float(parameter or 0)

    @property
    def schema(self) -> pa.Schema:
        return pq.read_schema(next(self.train.iterdir()))

    @property
    def features(self) -> list[str]:
        return [name for name in self.schema.names if name not in (TARGET, QUERY)]

    @property
    def text_columns(self) -> list[str]:
        text = (pa.string(), pa.large_string())
        return [column.name for column in self.schema if column.type in text]


Fit = Callable[[Job], Callable[[], np.ndarray]]


def read_frame(job: Job, path: Path, like: Any = None, columns: Any = None) -> pd.DataFrame:
    """Rows with text as categories, numbered as in the frame `like`."""
    text = job.text_columns
    table = pq.read_table(path, columns=columns, read_dictionary=text)
    frame = table.to_pandas(split_blocks=True, self_destruct=True)
    for name in text if like is not None else ():
        frame[name] = frame[name].cat.set_categories(like[name].dtype.categories)
    return frame


def _query_sizes(frame: pd.DataFrame) -> np.ndarray | None:
    return np.unique(frame[QUERY], return_counts=True)[1] if QUERY in frame else None


def _constraints(job: Job) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    features = job.features
    if directions := job.options.get("monotone_constraints"):
        parameters["monotone_constraints"] = tuple(directions.get(name, 0) for name in features)
    if groups := job.options.get("interaction_constraints"):
        rest = [name for name in features if not any(name in group for group in groups)]
        parameters["interaction_constraints"] = [*groups, rest]
    return parameters


def xgboost_parameters(job: Job) -> dict[str, Any]:
    options = job.options
    loss, parameter = job.loss
    objective = {
        "squared_error": {"objective": "reg:squarederror"},
        "absolute_error": {"objective": "reg:absoluteerror"},
        "huber": {"objective": "reg:pseudohubererror", "huber_slope": parameter},
        "quantile": {"objective": "reg:quantileerror", "quantile_alpha": parameter},
        "poisson": {"objective": "count:poisson"},
        "gamma": {"objective": "reg:gamma"},
        "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": parameter},
        "lambdarank": {"objective": "rank:ndcg"},
        "log_loss": {"objective": "multi:softprob", "num_class": job.n_classes}
        if job.n_classes > 2
        else {"objective": "binary:logistic"},
    }[loss]
    parameters = {
        "tree_method": "hist",
        "max_depth": options["max_depth"],
        "max_bin": options["max_bins"],
        "learning_rate": options["learning_rate"],
        "reg_lambda": options["reg_lambda"],
        # XGBoost counts Hessians, not rows. The two are the same under squared error.
        "min_child_weight": options["min_samples_leaf"] if loss == "squared_error" else 1,
        "subsample": options.get("subsample", 1),
        "sampling_method": "gradient_based" if options.get("sampling") == "mvs" else "uniform",
        "colsample_bytree": options.get("colsample_bytree", 1),
        "nthread": job.n_threads,
    }
    if leaves := options.get("max_leaf_nodes"):
        parameters |= {"grow_policy": "lossguide", "max_leaves": leaves}
    return parameters | objective | _constraints(job)


def lightgbm_parameters(job: Job) -> dict[str, Any]:
    options = job.options
    loss, parameter = job.loss
    objective = {
        "squared_error": {"objective": "regression"},
        "absolute_error": {"objective": "regression_l1"},
        "huber": {"objective": "huber", "alpha": parameter},
        "quantile": {"objective": "quantile", "alpha": parameter},
        "tweedie": {"objective": "tweedie", "tweedie_variance_power": parameter},
        "log_loss": {"objective": "multiclass", "num_class": job.n_classes}
        if job.n_classes > 2
        else {"objective": "binary"},
    }.get(loss, {"objective": loss})
    parameters = {
        "max_depth": options["max_depth"],
        "num_leaves": options.get("max_leaf_nodes") or 2 ** options["max_depth"],
        "max_bin": options["max_bins"],
        "learning_rate": options["learning_rate"],
        "reg_lambda": options["reg_lambda"],
        "min_child_samples": options["min_samples_leaf"],
        "colsample_bytree": options.get("colsample_bytree", 1),
        "verbose": -1,
    } | _constraints(job)
    share = options.get("subsample", 1)
    if options.get("sampling") == "mvs":
        parameters |= {
            "data_sample_strategy": "goss",
            "top_rate": share * 2 / 3,
            "other_rate": share / 3,
        }
    elif share < 1:
        parameters |= {"subsample": share, "subsample_freq": 1}
    if groups := parameters.get("interaction_constraints"):
        features = job.features
        parameters["interaction_constraints"] = [list(map(features.index, g)) for g in groups]
    return parameters | objective


def fit_dboost(job: Job, **place: Any) -> Callable[[], np.ndarray]:
    import dboost

    options = (place or {"n_jobs": job.n_threads}) | dict(job.options)
    validation = job.test if job.validate else None
    model = dboost.train(job.train, TARGET, validation=validation, progress=False, **options)

    def predict() -> np.ndarray:
        table = pq.read_table(job.test)
        if not job.n_classes:
            return model.predict(table)
        probabilities = model.predict_proba(table)
        return probabilities[:, 1] if job.n_classes == 2 else probabilities

    return predict


def _xgboost_predictor(job: Job, booster: Any, like: Any) -> Callable[[], np.ndarray]:
    return lambda: booster.inplace_predict(read_frame(job, job.test, like)[job.features])


def _xgboost_input(job: Job, frame: pd.DataFrame) -> dict[str, Any]:
    queries = {"qid": frame[QUERY]} if QUERY in frame else {}
    return {"data": frame[job.features], "label": frame[TARGET], **queries}


def _train_xgboost(job: Job, matrix: Any, like: Any) -> Callable[[], np.ndarray]:
    import xgboost

    evals = []
    if job.validate:
        held_out = xgboost.QuantileDMatrix(
            **_xgboost_input(job, read_frame(job, job.test, like)),
            **_matrix_options(job),
            ref=matrix,
        )
        evals = [(held_out, "validation")]
    booster = xgboost.train(
        xgboost_parameters(job),
        matrix,
        job.options["n_estimators"],
        evals=evals,
        verbose_eval=False,
    )
    return _xgboost_predictor(job, booster, like)


def _matrix_options(job: Job) -> dict[str, Any]:
    return {
        "max_bin": job.options["max_bins"],
        "nthread": job.n_threads,
        "enable_categorical": True,
    }


def fit_xgboost(job: Job) -> Callable[[], np.ndarray]:
    import xgboost

    frame = read_frame(job, job.train)
    matrix = xgboost.QuantileDMatrix(**_xgboost_input(job, frame), **_matrix_options(job))
    like = frame.head(0).copy()
    del frame
    return _train_xgboost(job, matrix, like)


def fit_xgboost_external(job: Job) -> Callable[[], np.ndarray]:
    import xgboost

    like = read_frame(job, job.train, columns=job.text_columns).head(0).copy()

    class Files(xgboost.DataIter):
        def reset(self) -> None:
            self.files = iter(sorted(job.train.iterdir()))

        def next(self, input_data: Callable[..., None]) -> bool:
            if path := next(self.files, None):
                input_data(**_xgboost_input(job, read_frame(job, path, like)))
            return path is not None

    with tempfile.TemporaryDirectory() as cache:
        files = Files(cache_prefix=f"{cache}/pages")
        files.reset()
        return _train_xgboost(
            job, xgboost.ExtMemQuantileDMatrix(files, **_matrix_options(job)), like
        )


def _persisted(job: Job, client: Any) -> Any:
    import dask.dataframe as dd

    if job.validate or "group" in job.options:
        raise UnsupportedError("not raced with validation or ranking")
    frame = dd.read_parquet(job.train)
    # Taken from a lazy frame, X and y can be partitioned differently.
    return client.persist(frame.categorize(job.text_columns) if job.text_columns else frame)


def fit_xgboost_dask(job: Job, client: Any) -> Callable[[], np.ndarray]:
    from xgboost import collective
    from xgboost import dask as xgboost_dask

    frame = _persisted(job, client)
    matrix = xgboost_dask.DaskQuantileDMatrix(
        client,
        frame[job.features],
        frame[TARGET],
        max_bin=job.options["max_bins"],
        enable_categorical=True,
    )
    result = xgboost_dask.train(
        client,
        xgboost_parameters(job) | {"nthread": 1},
        matrix,
        job.options["n_estimators"],
        coll_cfg=collective.Config(tracker_host_ip=LOOPBACK),
    )
    return _xgboost_predictor(job, result["booster"], frame)


def fit_lightgbm(job: Job, **extra: Any) -> Callable[[], np.ndarray]:
    import lightgbm

    def dataset(frame: pd.DataFrame, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            frame[job.features], frame[TARGET], group=_query_sizes(frame), reference=reference
        )

    frame = read_frame(job, job.train)
    rows, like = dataset(frame), frame.head(0).copy()
    del frame
    booster = lightgbm.train(
        lightgbm_parameters(job) | {"num_threads": job.n_threads} | extra,
        rows,
        job.options["n_estimators"],
        valid_sets=[dataset(read_frame(job, job.test, like), rows)] if job.validate else None,
    )
    return lambda: booster.predict(read_frame(job, job.test, like)[job.features])


def fit_lightgbm_dask(job: Job, client: Any) -> Callable[[], np.ndarray]:
    import lightgbm

    frame = _persisted(job, client)
    kind = lightgbm.DaskLGBMClassifier if job.n_classes else lightgbm.DaskLGBMRegressor
    estimator = kind(
        client=client,
        n_estimators=job.options["n_estimators"],
        tree_learner="data",
        **lightgbm_parameters(job),
    )
    booster = estimator.fit(frame[job.features], frame[TARGET]).booster_
    return lambda: booster.predict(read_frame(job, job.test, frame)[job.features])


def fit_catboost(job: Job) -> Callable[[], np.ndarray]:
    import catboost

    options = job.options
    losses = {
        "squared_error": "RMSE",
        "log_loss": "MultiClass" if job.n_classes > 2 else "Logloss",
    }
    unmatched = {"max_leaf_nodes", "subsample", "colsample_bytree"} & set(options)
    if job.loss[0] not in losses or unmatched or _constraints(job) or job.validate:
        raise UnsupportedError("raced with plain options only")

    def pool(path: Path) -> Any:
        frame, text = read_frame(job, path), job.text_columns
        for name in text:
            frame[name] = frame[name].cat.add_categories("(missing)").fillna("(missing)")
        return catboost.Pool(frame[job.features], frame[TARGET], cat_features=text)

    model = catboost.CatBoost(
        {
            "loss_function": losses[job.loss[0]],
            "iterations": options["n_estimators"],
            "depth": options["max_depth"],
            "border_count": options["max_bins"] - 1,
            "learning_rate": options["learning_rate"],
            "l2_leaf_reg": options["reg_lambda"],
            "bootstrap_type": "No",
            "thread_count": job.n_threads,
            "allow_writing_files": False,
            "verbose": False,
        }
    ).fit(pool(job.train))

    def predict() -> np.ndarray:
        if not job.n_classes:
            return model.predict(pool(job.test))
        probabilities = model.predict(pool(job.test), prediction_type="Probability")
        return probabilities[:, 1] if job.n_classes == 2 else probabilities

    return predict


@contextmanager
def _in_process(fit: Fit, n_threads: int) -> Iterator[Fit]:
    pa.set_cpu_count(n_threads)
    yield fit


@contextmanager
def _on_dask(fit: Callable[..., Any], n_threads: int) -> Iterator[Fit]:
    """A one-thread worker process for each thread that the others get."""
    with plain_cluster(n_threads) as client:
        yield partial(fit, client=client)


@contextmanager
def plain_cluster(n_workers: int, *, is_default: bool = True) -> Iterator[Any]:
    """One-thread workers under Dask's own settings, the same for all contestants."""
    from distributed import Client, LocalCluster

    addresses = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **addresses) as cluster,
        Client(cluster, set_as_default=is_default) as client,
    ):
        yield client


QUANTISED = {"use_quantized_grad": True, "num_grad_quant_bins": 16, "quant_train_renew_leaf": True}
CONTESTANTS: dict[str, Callable[[int], AbstractContextManager[Fit]]] = {
    "dboost": partial(_in_process, fit_dboost),
    "dboost-dask": partial(_on_dask, fit_dboost),
    "xgboost": partial(_in_process, fit_xgboost),
    "xgboost-dask": partial(_on_dask, fit_xgboost_dask),
    "xgboost-external": partial(_in_process, fit_xgboost_external),
    "lightgbm": partial(_in_process, fit_lightgbm),
    "lightgbm-quantised": partial(_in_process, partial(fit_lightgbm, **QUANTISED)),
    "lightgbm-dask": partial(_on_dask, fit_lightgbm_dask),
    "catboost": partial(_in_process, fit_catboost),
}
