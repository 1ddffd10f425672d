"""Rounds and bytes that reach the coordinator, by number of workers: python -m benchmarks.rounds"""

import pickle
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click

from benchmarks.clusters import forked_cluster, timed_run
from benchmarks.shapes import SHAPES, generate
from dboost.cluster.lines import Line
from dboost.cluster.seat import Seat


def start_counting(dask_worker: Any) -> None:
    counts = dask_worker.counts = Counter()
    ask, send, receive = Seat.ask, Line.send, Line.receive

    def counted_ask(*arguments: Any) -> Any:
        start = time.perf_counter()
        reply = ask(*arguments)
        counts.update(rounds=1, seconds=time.perf_counter() - start)
        return reply

    def counted_send(line: Line, value: Any) -> None:
        counts.update(sent=len(pickle.dumps(value, 5)))
        send(line, value)

    def counted_receive(line: Line) -> Any:
        value = receive(line)
        counts.update(replies=1, received=len(pickle.dumps(value, 5)))
        return value

    Seat.ask, Line.send, Line.receive = counted_ask, counted_send, counted_receive


def take_counts(dask_worker: Any) -> Counter[str]:
    counts = dask_worker.counts.copy()
    dask_worker.counts.clear()
    return counts


@click.command(help=__doc__)
@click.option("--workers", default="1,2,3,4,8,16", show_default=True)
@click.option("--stages", default=20, show_default=True)
@click.option("--depth", default=8, show_default=True)
@click.option("--scale", default=0.1, show_default=True, help="Millions of rows, of 28 columns.")
def main(workers: str, stages: int, depth: int, scale: float) -> None:
    options = {"n_estimators": stages, "max_depth": depth, "learning_rate": 0.1}
    click.echo("For each tree, at the coordinator:")
    click.echo("workers  rounds  replies   MB in  KB out  ms a round")
    with tempfile.TemporaryDirectory() as scratch:
        data = generate(SHAPES["binary"], Path(scratch), scale=scale) / "train"
        expected = timed_run(data, **options).model
        for n_workers in map(int, workers.split(",")):
            with forked_cluster(n_workers) as client:
                client.run(start_counting)
                timed_run(data, client=client, **options | {"n_estimators": 2})
                client.run(take_counts)
                if timed_run(data, client=client, **options).model != expected:
                    raise click.ClickException(f"The model differs on {n_workers} workers.")
                counts = max(client.run(take_counts).values(), key=lambda each: each["rounds"])
            click.echo(
                f"{n_workers:7} {counts['rounds'] / stages:7.1f} {counts['replies'] / stages:8.1f}"
                f" {counts['received'] / stages / 1e6:7.1f} {counts['sent'] / stages / 1e3:7.1f}"
                f" {1000 * counts['seconds'] / counts['rounds']:11.2f}"
            )


if __name__ == "__main__":
    main()
