"""Train on more rows than memory holds, on two small workers: python -m benchmarks.scale --help"""

import json
import logging
import os
import statistics
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client

import dboost
from benchmarks.race import MATCHED, environment
from benchmarks.shapes import TARGET
from dboost.cluster import local_cluster

PARTITION_ROWS = 500_000
POLL_SECONDS = 0.05


def partition(index: int) -> pd.DataFrame:
    """Made when it is asked for, so that the raw rows need no disk."""
    random = np.random.default_rng(index)
    x = random.random((28, PARTITION_ROWS), np.float32)
    score = (x[:12] - 0.5).sum(axis=0) + 4 * (x[12] - 0.5) * (x[13] - 0.5)
    late = score + random.standard_normal(PARTITION_ROWS, np.float32) > 0
    return pd.DataFrame(
        {f"x{i}": column for i, column in enumerate(x)} | {TARGET: late}, copy=False
    )


def drop_page_cache(pid: int) -> None:
    """Of the spill file, which has no name but is open in the worker."""
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if "(deleted)" in str(link.readlink()):
                with link.open("rb") as file:
                    os.fdatasync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def was_paused(client: Client) -> bool:
    logs = client.get_worker_logs().values()
    return any("Pausing worker" in message for log in logs for _, message in log)


@click.command(help=__doc__)
@click.option("--millions", default=250.0, show_default=True, help="Of rows, with 28 floats each.")
@click.option("--data", type=Path, help="A Parquet folder, in place of generated rows.")
@click.option("--stages", default=4, show_default=True, type=click.IntRange(2))
@click.option("--worker-memory", default="2GB", show_default=True)
@click.option("--cold", is_flag=True, help="Keep dropping the spill files from the page cache.")
@click.option("--options", default="{}", type=json.loads, help="More dboost options, as JSON.")
def main(
    millions: float, data: Any, stages: int, worker_memory: str, cold: bool, options: Any
) -> None:
    data = data or dd.from_map(partition, range(round(millions * 1e6 / PARTITION_ROWS)))
    with local_cluster(2, n_threads=1, memory_limit=worker_memory) as client:
        client.run(lambda: logging.getLogger("distributed.worker.memory").setLevel(logging.WARNING))
        pids = client.run(os.getpid)
        workers = [psutil.Process(pid) for pid in pids.values()]
        peak, marks, done = [0], [], threading.Event()

        def watch() -> None:
            while not done.wait(POLL_SECONDS):
                peak[0] = max(peak[0], *(worker.memory_info().rss for worker in workers))

        def chill() -> None:
            while not done.wait(POLL_SECONDS):
                for worker in workers if marks else ():
                    drop_page_cache(worker.pid)

        def mark(_: Any) -> None:
            read = sum(worker.io_counters().read_bytes for worker in workers)
            marks.append((time.perf_counter(), read))

        for job in (watch, chill)[: 1 + cold]:
            threading.Thread(target=job, daemon=True).start()
        started = time.perf_counter()
        options = MATCHED | options | {"n_estimators": stages, "callbacks": [mark]}
        model = dboost.train(data, TARGET, client=client, **options)
        done.set()
        is_calm = client.run(os.getpid) == pids and not was_paused(client)
    seconds, read = (
        statistics.mean(np.diff(series).tolist()) for series in zip(*marks, strict=True)
    )
    click.echo(
        f"{model.ensemble.summary['n_rows']:,} rows: {marks[0][0] - started:.1f} s to the end of "
        f"the first stage, then {seconds:.2f} s and {read / 1e9:.2f} GB from disk a stage. "
        f"Peak {peak[0] / 1e6:.0f} MB a worker; {'no' if is_calm else 'a'} pause or restart."
    )
    click.echo(environment())


if __name__ == "__main__":
    main()
