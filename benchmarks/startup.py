"""Imports, the first run and the later ones: python -m benchmarks.startup --help"""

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

from benchmarks.race import environment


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


@click.command(help="Time imports, and training on the small Parquet file DATA.")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("target")
def main(data: Path, target: str) -> None:
    click.echo("| Job | Seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        time_start_up(data, target, scratch)
    click.echo(f"\n{environment()}")


if __name__ == "__main__":
    main()
