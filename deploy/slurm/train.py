"""Run `dboost train` on workers that Slurm starts. Needs dask-jobqueue and cryptography."""

import signal
import sys
import tempfile
from pathlib import Path

import click
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

from dboost.cli import main as dboost_command


@click.command(context_settings={"show_default": True})
@click.option("--interface", required=True, help="The nodes' private network, such as ib0.")
@click.option("--jobs", default=4, help="Worker jobs, of one process each.")
@click.option("--cores", default=16, help="Cores of a worker.")
@click.option("--memory", default="64GB", help="Memory of a worker.")
@click.option("--walltime", default="12:00:00", help="Time limit of a worker.")
@click.option("--scratch", default="${TMPDIR:-/tmp}", help="A disk of the worker's own node.")
@click.option("--queue", help="Slurm partition.")
@click.option("--account", help="Slurm account.")
@click.argument("training", nargs=-1, required=True)
def main(jobs: int, scratch: str, training: tuple[str, ...], **worker: object) -> None:
    """TRAINING, after `--`, is what `dboost train` takes."""
    # Unwinding cancels the worker jobs, also while they are still awaited.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with (
        # Other users share the network. These keys, made for this run, keep them out of Dask.
        tempfile.TemporaryDirectory(prefix=".dboost-keys-", dir=Path.cwd()) as keys,
        SLURMCluster(
            n_workers=jobs,
            processes=1,
            local_directory=scratch,
            security=True,
            shared_temp_directory=keys,
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
            **worker,
        ) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(jobs)
        # With neither --workers nor --scheduler, dboost takes the current client.
        dboost_command(["train", *training], prog_name="dboost")


if __name__ == "__main__":
    main()
