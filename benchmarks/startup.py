"""Start-up, and one job through each interface: python -m benchmarks.fronts --help"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import lightgbm
import pandas as pd

import dboost
from benchmarks.contestants import QUANTISED, Job, lightgbm_parameters
from benchmarks.race import MATCHED, environment
from benchmarks.shapes import SHAPES, TARGET, generate

N_STAGES, N_FOLDS = 50, 3


def report(label: str, job: Callable[[], Any], repeats: int = 1) -> None:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - started)
    click.echo(f"| {label} | {sorted(seconds)[repeats // 2]:.2f} |")


def python(*arguments: Any, **variables: str) -> Callable[[], Any]:
    command, env = [sys.executable, *map(str, arguments)], os.environ | variables
    return partial(subprocess.run, command, env=env, check=True, capture_output=True)


def time_start_up(data: Path, target: str, scratch: str) -> None:
    report("`import dboost`", python("-c", "import dboost"), 5)
    report("`dboost --help`", python("-m", "dboost", "--help"), 5)
    flags = "--target", target, "--n-estimators", 100, "--output", f"{scratch}/model.json"
    train = python("-m", "dboost", "train", data, *flags, NUMBA_CACHE_DIR=f"{scratch}/kernels")
    report("`dboost train`, compiling", train)
    report("`dboost train`, compiled", train, 5)


def time_interfaces(folder: Path, scratch: str) -> None:
    options = MATCHED | {"n_estimators": N_STAGES, "loss": "log_loss"}
    theirs = lightgbm_parameters(Job(folder, options, 2, 2)) | QUANTISED
    frame = pd.read_parquet(folder / "train")
    x, y = frame.drop(columns=TARGET), frame[TARGET]
    dboost.cv(frame[:100_000], TARGET, folds=2, **options)  # loads the kernels
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--target", TARGET, "--output", f"{scratch}/model.json"]
    report("`train`", lambda: dboost.train(folder / "train", TARGET, **options))
    report(
        "`dboost train`, with imports", python("-m", "dboost", "train", folder / "train", *flags)
    )
    report("`BoostingClassifier`", lambda: dboost.BoostingClassifier(**options).fit(x, y))
    estimator = lightgbm.LGBMClassifier(n_estimators=N_STAGES, **theirs)
    report("`LGBMClassifier`, quantised", lambda: estimator.fit(x, y))
    report("`cv`", lambda: dboost.cv(frame, TARGET, folds=N_FOLDS, **options))
    rows = lightgbm.Dataset(x, y)
    report("`lightgbm.cv`, quantised", lambda: lightgbm.cv(theirs, rows, N_STAGES, nfold=N_FOLDS))


@click.command(help="Time start-up on the small Parquet file DATA, and the interfaces on 1M x 28.")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("target")
@click.option("--data-dir", type=Path, default=Path(tempfile.gettempdir(), "dboost-race"))
def main(data: Path, target: str, data_dir: Path) -> None:
    click.echo("| Job | Seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        time_start_up(data, target, scratch)
        time_interfaces(generate(SHAPES["binary"], data_dir), scratch)
    click.echo(f"\n{environment()}")


if __name__ == "__main__":
    main()
