"""Kill workers at random while training, and compare the models: python -m benchmarks.soak"""

import faulthandler
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import click
import dask.dataframe as dd
import psutil
from distributed import Client, Status

from benchmarks.clusters import forked_cluster, timed_run
from benchmarks.shapes import SHAPES, generate

VARIANTS: list[dict[str, Any]] = [
    {},
    {"subsample": 0.5, "colsample_bytree": 0.5},
    {"validation": 0.2, "early_stopping_rounds": 5},
    {"memory_limit": "64MB", "line_search": True},
    {"method": "adaboost", "loss": "exponential"},
]
# Five losses of one part with no progress between them would rightly end a run.
MOST_KILLS_IN_A_RUN = 4
HANG_SECONDS = 300


def kill_some(client: Client, chance: random.Random, most: int, killed: set[int]) -> None:
    """Kill one worker, or sometimes all of them. Their nannies start new ones."""
    # A nanny gives up for good if its worker dies while it is starting.
    processes = [nanny.process for nanny in client.cluster.workers.values()]
    pids = sorted(
        {each.pid for each in processes if each.status == Status.running} - {None, *killed}
    )
    n_victims = min(len(pids), most, len(pids) if chance.random() < 0.1 else 1)
    for pid in chance.sample(pids, n_victims):
        psutil.Process(pid).kill()
        killed.add(pid)


def replace_closed_nannies(client: Client) -> None:
    """Without this, the cluster can end up empty, and dboost rightly waits for workers."""
    cluster = client.cluster
    closed = [n for n, nanny in cluster.workers.items() if nanny.status != Status.running]
    for name in closed:
        click.echo(f"replacing a nanny that is {cluster.workers.pop(name).status.name}", err=True)
    if len(cluster.workers) < len(cluster.worker_spec):  # the cluster drops some by itself
        cluster.scale(len(cluster.worker_spec))


@click.command(help=__doc__)
@click.option("--kills", default=100, show_default=True)
@click.option("--workers", default=3, show_default=True)
@click.option("--scale", default=0.1, show_default=True, help="Millions of rows.")
@click.option("--seed", default=0, show_default=True)
def main(kills: int, workers: int, scale: float, seed: int) -> None:
    chance = random.Random(seed)
    base = {"n_estimators": 40, "max_depth": 6}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as background:
        data = generate(SHAPES["binary"], Path(scratch), seed, scale) / "train"
        expected = [timed_run(data, **base | variant).model for variant in VARIANTS]
        with forked_cluster(workers) as client:
            timed_run(data, client=client, **base)
            usual = timed_run(data, client=client, **base).seconds
            n_kills = n_runs = 0
            start = time.perf_counter()
            while n_kills < kills:
                faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
                index = n_runs % len(VARIANTS)
                source = dd.read_parquet(data) if n_runs % 3 == 2 else data
                run = background.submit(timed_run, source, client=client, **base | VARIANTS[index])
                killed: set[int] = set()
                while not wait([run], chance.uniform(0, usual)).done:
                    replace_closed_nannies(client)
                    kill_some(client, chance, MOST_KILLS_IN_A_RUN - len(killed), killed)
                seconds, model = run.result()
                n_runs += 1
                usual = usual if killed else seconds
                n_kills += len(killed)
                click.echo(f"run {n_runs}: {len(killed)} kills, {seconds:.1f} s", err=True)
                if model != expected[index]:
                    raise click.ClickException(f"The model differs, with {VARIANTS[index]}.")
            faulthandler.cancel_dump_traceback_later()
    elapsed = time.perf_counter() - start
    click.echo(f"{n_kills} kills in {n_runs} runs and {elapsed:.0f} s: every model is the same.")


if __name__ == "__main__":
    main()
