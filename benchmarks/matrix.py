"""Each feature through each interface in each place: python -m benchmarks.matrix --help"""

import dataclasses
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import fsspec
import pandas as pd
import pyarrow.parquet as pq
from distributed import Client

import dboost
from benchmarks.contestants import Job, plain_cluster
from benchmarks.interfaces import SCORING, Work, by_command, by_estimator, by_function, peers
from benchmarks.race import MATCHED, VARIANTS, environment, listed
from benchmarks.scoring import best_time
from benchmarks.shapes import SHAPES, TARGET, generate
from benchmarks.storage import minio


class Feature(NamedTuple):
    shape: str
    action: str
    options: dict[str, Any]


LOSSES = [
    "binary",
    "squared",
    "absolute",
    "huber",
    "quantile",
    "poisson",
    "tweedie",
    "gamma",
    "ranking",
]
OPTIONS = ["validation", "subsample", "mvs", "colsample", "monotone", "interaction"]
FEATURES = {
    **{name: Feature(name, "train", {}) for name in LOSSES},
    **{name: Feature("binary", "train", VARIANTS[name]) for name in OPTIONS},
    "stage_search": Feature("binary", "train", {"stage_search": {"max_depth": [4, 8]}}),
    **{action: Feature("binary", action, {}) for action in ("cv", *SCORING)},
}
PLACES = dict.fromkeys(("memory", "dask", "spilled", "s3"))
INTERFACES = dict.fromkeys(("function", "estimator", "command"))
SPILLING_BYTES_PER_ROW = 64  # of memory_limit, which then holds no bins
EXPLAINED_SHARE = 0.02  # of the rows, since SHAP values take so long
N_WORKERS = 2


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    return best_time(call, repeats, time.perf_counter)


@cache
def import_seconds(peer: str, is_remote: bool) -> float:
    """What a peer's script takes before it starts, as a command does."""
    module = {"xgboost-dask": "xgboost.dask, dask.dataframe"}.get(peer, peer.partition("-")[0])
    imports = f"import pandas, pyarrow.parquet, {module}{', s3fs' * is_remote}"
    command = [sys.executable, "-c", imports]
    return seconds(partial(subprocess.run, command, check=True), 2)


class Places:
    """Starts the cluster and the S3 server when they are first needed."""

    def __init__(self, stack: ExitStack, scratch: str) -> None:
        self._stack, self._scratch = stack, scratch
        self._client: Client | None = None
        self._bucket: Any = None

    def work(self, action: str, job: Job, place: str) -> Work:
        url, options = str(job.folder), {}
        if place == "dask":
            options = {"client": self._cluster()}
        elif place == "spilled":
            n_rows = sum(pq.read_metadata(path).num_rows for path in job.train.iterdir())
            options = {"memory_limit": max(SPILLING_BYTES_PER_ROW * n_rows, 16_000_000)}
        elif place == "s3":
            self._bucket = self._bucket or self._stack.enter_context(minio(Path(self._scratch)))
            if not self._bucket.store.exists(url := f"{self._bucket.url}/{job.folder.name}"):
                self._bucket.store.put(f"{job.folder}/", url, recursive=True)
        return Work(action, job, url, options, self._scratch)

    def _cluster(self) -> Client:
        if self._client is None:
            self._client = self._stack.enter_context(plain_cluster(N_WORKERS, is_default=False))
        return self._client


def fit_scorer(job: Job, scratch: str) -> Any:
    frame = pd.read_parquet(job.train)
    fitted = dboost.BoostingClassifier(progress=False, **job.options)
    model = fitted.fit(frame.drop(columns=TARGET), frame[TARGET]).model_
    model.save(f"{scratch}/model.json")
    model.export(f"{scratch}/xgboost.json", format="xgboost")
    model.export(f"{scratch}/lightgbm.txt", format="lightgbm")
    return fitted


def cells(work: Work, interfaces: list[str], fitted: Any, timed: dict[str, float]) -> Iterator[str]:
    """The peer's seconds, then ours. `timed` keeps those of peers that serve several places."""
    brief = dataclasses.replace(work.job, options={**work.job.options, "n_estimators": 2})
    by_function(dataclasses.replace(work, job=brief))  # loads the kernels
    for name, call in (calls := peers(work)).items():
        timed[name] = timed.get(name) or seconds(call)
    fetching = 0.0
    if is_remote := "://" in work.url:
        fetching = seconds(partial(fsspec.filesystem("s3").cat, f"{work.data}/*"))
    theirs = {name: timed[name] + fetching for name in calls}
    peer = min(theirs, key=theirs.__getitem__, default=None)
    yield f"{theirs[peer]:.2f} {peer}" if peer else "none"
    ways = {"function": by_function, "estimator": partial(by_estimator, fitted=fitted)}
    for interface in interfaces:
        ours = seconds(partial(ways.get(interface, by_command), work))
        bars = [
            taken + (interface == "command" and import_seconds(name, is_remote))
            for name, taken in theirs.items()
        ]
        yield f"{ours:.2f} ({min(bars) / ours:.1f}x)" if bars else f"{ours:.2f}"


@click.command()
@click.option("--features", default="all", callback=listed(FEATURES), help=", ".join(FEATURES))
@click.option("--places", default="all", callback=listed(PLACES), help=", ".join(PLACES))
@click.option(
    "--interfaces", default="all", callback=listed(INTERFACES), help=", ".join(INTERFACES)
)
@click.option("--stages", default=30, type=click.IntRange(2), show_default=True)
@click.option("--scale", default=1.0, help="Multiplies the 1M rows.")
@click.option("--seed", default=0)
@click.option("--data-dir", type=Path, default=Path(tempfile.gettempdir(), "dboost-race"))
def main(
    features: list[str],
    places: list[str],
    interfaces: list[str],
    stages: int,
    scale: float,
    seed: int,
    data_dir: Path,
) -> None:
    """Print seconds from Parquet to the result, and the speed over the fastest peer.

    A command's time includes its imports, so the peer's imports are added in its ratio.
    In the place s3, which needs `minio` on the PATH, a peer's time is that of fetching the files
    plus that from local ones.
    """
    click.echo(f"| Feature | Place | Peer | {' | '.join(interfaces)} |")
    click.echo(f"|---|---|--:|{'--:|' * len(interfaces)}")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        sites = Places(stack, scratch)
        for name in features:
            shape_name, action, extra = FEATURES[name]
            shape, fitted, timed = SHAPES[shape_name], None, {}
            options = {**MATCHED, **shape.options, **extra, "n_estimators": stages}
            share = scale * (EXPLAINED_SHARE if action == "shap" else 1)
            folder = generate(shape, data_dir, seed, share)
            job = Job(folder, options, shape.n_classes, N_WORKERS, name == "validation")
            if action in SCORING:
                fitted = fit_scorer(job, scratch)
            for place in places:
                row = cells(sites.work(action, job, place), interfaces, fitted, timed)
                click.echo(f"| {name} | {place} | {' | '.join(row)} |")
    click.echo(f"\n{environment()}")


if __name__ == "__main__":
    main()
