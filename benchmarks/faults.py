"""What a lost worker and a distant client cost: python -m benchmarks.faults --help"""

import itertools
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import psutil

from benchmarks.clusters import Run, delayed_link, forked_cluster, timed_run
from benchmarks.shapes import SHAPES, generate
from dboost.cluster import connect
from dboost.cluster.recovery import Ledger


def compare(label: str, run: Run, undisturbed: Run) -> None:
    if run.model != undisturbed.model:
        raise click.ClickException(f"{label}: the model differs.")
    click.echo(f"{label}: {run.seconds:.1f} s ({run.seconds / undisturbed.seconds - 1:+.0%})")


@click.command(help=__doc__)
@click.option("--stages", default=200, show_default=True)
@click.option("--scale", default=1.0, show_default=True, help="Share of the 4M x 28 rows.")
@click.option("--delay", default=50, show_default=True, help="Milliseconds, each way.")
@click.option("--data-dir", type=Path, default=Path(tempfile.gettempdir(), "dboost-race"))
def main(stages: int, scale: float, delay: int, data_dir: Path) -> None:
    data = generate(SHAPES["tall"], data_dir, scale=scale) / "train"
    options = {"n_estimators": stages, "max_depth": 8, "learning_rate": 0.1}
    with forked_cluster(3) as client:
        timed_run(data, client=client, **options | {"n_estimators": 2})  # loads the kernels
        undisturbed = timed_run(data, client=client, **options)
        click.echo(f"Three workers: {undisturbed.seconds:.1f} s")

        with delayed_link(client.scheduler.address, delay / 1000) as link, connect(link) as far:
            compare(f"Client {delay} ms away", timed_run(data, client=far, **options), undisturbed)

        # The first address is the coordinator's, whose loss costs most.
        nanny = min(client.cluster.workers.values(), key=lambda each: each.worker_address)
        nanny.close_gracefully()  # so that it starts no replacement
        stage_numbers = itertools.count(1)
        moments = []
        lose = Ledger.lose

        def kill_half_way(*_: Any) -> None:
            if next(stage_numbers) == stages // 2:
                psutil.Process(nanny.pid).kill()
                moments.append(time.perf_counter())

        def note_loss(ledger: Ledger, worker: str) -> list[int]:
            moments.append(time.perf_counter())
            return lose(ledger, worker)

        with patch.object(Ledger, "lose", note_loss):
            run = timed_run(data, client=client, callbacks=[kill_half_way], **options)
        compare("One killed half way", run, undisturbed)
        click.echo(f"The kill was noticed after {moments[1] - moments[0]:.2f} s")


if __name__ == "__main__":
    main()
