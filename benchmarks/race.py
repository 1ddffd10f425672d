"""Race dboost and its peers from a Parquet folder to a model: python -m benchmarks.race --help"""

import dataclasses
import itertools
import json
import multiprocessing
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks.contestants import CONTESTANTS, Job, UnsupportedError
from benchmarks.shapes import QUERY, SHAPES, TARGET, generate

MATCHED = {
    "max_depth": 8,
    "max_bins": 255,
    "learning_rate": 0.1,
    "reg_lambda": 1.0,
    "min_samples_leaf": 20,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "stumps": {"max_depth": 1},
    "depth12": {"max_depth": 12},
    "leaves255": {"max_leaf_nodes": 255, "max_depth": 64},
    "validation": {},
    "subsample": {"subsample": 0.5},
    "mvs": {"subsample": 0.2, "sampling": "mvs"},
    "colsample": {"colsample_bytree": 0.5},
    "monotone": {"monotone_constraints": {"x8": 1, "x9": -1, "x10": 1}},
    "interaction": {"interaction_constraints": [[f"x{number}" for number in range(8)]]},
    "spilled": {"memory_limit": "64MB"},
}
WARM_UP_VALUES = 2_000_000  # of a file; some kernels serve only larger inputs
MEMORY_POLL_SECONDS = 0.1


class Result(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    test_loss: float


def held_out_loss(job: Job, predicted: np.ndarray) -> float:
    """One formula for all contestants. Lower is better."""
    # Contestants' processes import this module too, and must not carry scikit-learn for it.
    from sklearn import metrics

    frame = pq.read_table(job.test, columns=list({TARGET, QUERY} & set(job.schema.names)))
    target, predicted = frame[TARGET].to_numpy(), predicted.astype(np.float64)
    loss, parameter = job.loss
    match loss:
        case "log_loss":
            if predicted.ndim == 2:
                predicted /= predicted.sum(axis=1, keepdims=True)
            return metrics.log_loss(target, predicted)
        case "absolute_error":
            return metrics.mean_absolute_error(target, predicted)
        case "huber":
            error = np.abs(target - predicted)
            inner = np.minimum(error, parameter)
            return float(np.mean(inner * (error - inner / 2)))
        case "quantile":
            return metrics.mean_pinball_loss(target, predicted, alpha=parameter)
        case "poisson" | "gamma" | "tweedie":
            power = {"poisson": 1, "gamma": 2}.get(loss, parameter)
            return metrics.mean_tweedie_deviance(target, predicted, power=power)
        case "lambdarank":
            shape = (len(frame[QUERY].unique()), -1)
            gains = 2.0 ** target.reshape(shape) - 1
            return 1 - metrics.ndcg_score(gains, predicted.reshape(shape), k=10)
    return metrics.root_mean_squared_error(target, predicted)


def _warm_up_job(job: Job, folder: Path) -> Job:
    """Two stages on the first rows of two files: enough to load every library and kernel."""
    for split in ("train", "test"):
        (folder / split).mkdir()
        for path in sorted(job.train.iterdir())[:2]:
            rows = next(pq.ParquetFile(path).iter_batches(WARM_UP_VALUES // len(job.features)))
            with pq.ParquetWriter(folder / split / path.name, rows.schema) as writer:
                writer.write(rows)
    return dataclasses.replace(job, folder=folder, options={**job.options, "n_estimators": 2})


def _compete(contestant: str, warm_up: Job, job: Job, referee: Connection) -> None:
    os.dup2(2, 1)  # The peers print, and stdout is for the table.
    with CONTESTANTS[contestant](job.n_threads) as fit:
        try:
            fit(warm_up)
        except UnsupportedError as reason:
            referee.send(str(reason))
            return
        referee.send(None)
        referee.recv()
        start = time.perf_counter()
        predict = fit(job)
        referee.send(time.perf_counter() - start)
        referee.recv()
        referee.send(predict())


def _watch(contestant: Connection, pid: int) -> tuple[float, int]:
    """Start the timed fit. CPU seconds and peak memory of all its processes, until it ends."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]

    def cpu_seconds() -> float:
        return sum(sum(member.cpu_times()[:2]) for member in family)

    before, peak = cpu_seconds(), 0
    contestant.send("start")
    while True:
        peak = max(peak, sum(member.memory_info().rss for member in family))
        if contestant.poll(MEMORY_POLL_SECONDS):
            return cpu_seconds() - before, peak


def run(contestant: str, job: Job) -> Result | str:
    """One fit in a process of its own, or the reason why there is none."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as scratch:
        warm_up = _warm_up_job(job, Path(scratch))
        process = context.Process(target=_compete, args=(contestant, warm_up, job, theirs))
        process.start()
        theirs.close()
        try:
            if reason := ours.recv():
                return reason
            cpu_seconds, peak = _watch(ours, process.pid)
            seconds = ours.recv()
            ours.send("predict")
            return Result(seconds, cpu_seconds, peak, held_out_loss(job, ours.recv()))
        except (EOFError, psutil.NoSuchProcess):
            return "failed"
        finally:
            ours.close()
            process.join()


def table(runs: Mapping[str, list[Result | str]]) -> str:
    """Markdown, with the mean of the test loss over the repeats and the median of the rest."""
    figures = {
        name: Result(*map(statistics.median, columns[:-1]), statistics.mean(columns[-1]))
        for name, results in runs.items()
        if not any(isinstance(result, str) for result in results)
        for columns in [list(zip(*results, strict=True))]
    }
    peers = [result for name, result in figures.items() if not name.startswith("dboost")]
    lines = [
        "| Contestant | Seconds | CPU seconds | Peak MB | Test loss "
        "| Speed over fastest peer | Loss over best peer |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, results in runs.items():
        if (result := figures.get(name)) is None:
            lines.append(f"| {name} | {next(r for r in results if isinstance(r, str))} | | | | | |")
            continue
        speed = loss = ""
        if peers:
            speed = f"{min(peer.seconds for peer in peers) / result.seconds:.2f}x"
            loss = f"{result.test_loss / min(peer.test_loss for peer in peers) - 1:+.2%}"
        lines.append(
            f"| {name} | {result.seconds:.3f} | {result.cpu_seconds:.2f} "
            f"| {result.peak_bytes / 1e6:.0f} | {result.test_loss:.5f} | {speed} | {loss} |"
        )
    return "\n".join(lines)


def environment() -> str:
    versions = [f"Python {platform.python_version()}"]
    libraries = "dboost numba pyarrow distributed xgboost xgboost-cpu lightgbm catboost"
    for library in libraries.split():
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{library} {metadata.version(library)}")
    processor = platform.processor()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].split("\n")[0]
    return (
        f"{', '.join(versions)}. {platform.system()} {platform.machine()}, {processor}, "
        f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB."
    )


def listed(known: Mapping[str, Any]) -> Any:
    def split(context: Any, parameter: Any, text: str | None) -> list[str]:
        names = list(known) if text == "all" else text.split(",") if text else []
        return [click.Choice(list(known)).convert(name, parameter, context) for name in names]

    return split


@click.command(epilog="Shapes: " + ", ".join(SHAPES))
@click.argument("shapes", nargs=-1, required=True, type=click.Choice(list(SHAPES)), metavar="SHAPE")
@click.option(
    "--contestants",
    callback=listed(CONTESTANTS),
    help=f"'all', or some of these with commas between: {', '.join(CONTESTANTS)}.",
)
@click.option(
    "--variants",
    default="plain",
    callback=listed(VARIANTS),
    help=f"'all', or some of these with commas between: {', '.join(VARIANTS)}.",
)
@click.option("--options", default="{}", type=json.loads, help="More dboost options, as JSON.")
@click.option("--stages", type=click.IntRange(1), help="Default: the shape's own.")
@click.option("--threads", default=2, type=click.IntRange(1), help="Or one-thread Dask workers.")
@click.option("--scale", default=1.0, help="Multiplies the number of rows.")
@click.option("--seed", default=0, help="Each seed gives other rows and another signal.")
@click.option("--repeats", default=1, type=click.IntRange(1), help="Runs, each on the next seed.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(tempfile.gettempdir(), "dboost-race"),
    help="Where generated data is kept between races.",
)
def main(
    shapes: tuple[str, ...],
    contestants: list[str],
    variants: list[str],
    options: dict[str, Any],
    stages: int | None,
    threads: int,
    scale: float,
    seed: int,
    repeats: int,
    data_dir: Path,
) -> None:
    """Time each contestant from a Parquet folder to a model, in a process of its own.

    Imports, the start of a cluster and a two-stage warm-up on a few rows are not counted.
    While lightgbm-dask runs, LightGBM listens on every network interface.
    """
    any_failed = False
    for name in shapes:
        shape = SHAPES[name]
        folders = [generate(shape, data_dir, seed + step, scale) for step in range(repeats)]
        n_rows = sum(pq.read_metadata(path).num_rows for path in (folders[0] / "train").iterdir())
        for variant in variants:
            chosen = {**MATCHED, **shape.options, **VARIANTS[variant], **options}
            chosen["n_estimators"] = stages or chosen["n_estimators"]
            runs: dict[str, list[Result | str]] = {
                contestant: [] for contestant in contestants or shape.contestants
            }
            # Contestants take turns, so that a slow spell of the machine falls on all of them.
            for folder, contestant in itertools.product(folders, runs):
                job = Job(folder, chosen, shape.n_classes, threads, variant == "validation")
                runs[contestant].append(run(contestant, job))
                any_failed |= "failed" in runs[contestant]
            click.echo(
                f"### {name}, {variant}: {n_rows:,} x {len(job.features)}, {chosen['loss']}, "
                f"{chosen['n_estimators']} stages, {threads} threads\n\n{table(runs)}\n"
            )
    click.echo(environment())
    raise SystemExit(any_failed)


if __name__ == "__main__":
    main()
