"""Where a command runs: on threads, on a cluster that it starts, or on one that it joins."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from dboost.options import parse_options

_CLUSTER_FLAGS = ("workers", "worker_memory", "scheduler", "wait_for_workers")


@contextmanager
def placed(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options among these flags, with the client that the other flags ask for."""
    workers, worker_memory, scheduler, n_awaited = map(flags.get, _CLUSTER_FLAGS)
    if workers and scheduler is not None:
        raise click.UsageError("Give --workers or --scheduler, not both.")
    if worker_memory is not None and not workers:
        raise click.UsageError("--worker-memory needs --workers.")
    if n_awaited and scheduler is None:
        raise click.UsageError("--wait-for-workers needs --scheduler.")
    options = {k: v for k, v in flags.items() if v is not None and k not in _CLUSTER_FLAGS}
    n_threads = parse_options(options).n_jobs  # Here, so that no mistake waits for a cluster.
    if not workers and scheduler is None:
        yield options
        return

    from dboost import cluster

    with (
        cluster.local_cluster(workers, n_threads, worker_memory)
        if workers
        else cluster.connect(str(scheduler))
    ) as client:
        if workers:
            client.run(_ignore_ctrl_c)
        if n_awaited:
            click.echo(f"Waiting for {n_awaited} workers.", err=True)
            client.wait_for_workers(n_awaited)
        yield options | {"client": client}


def _ignore_ctrl_c() -> None:
    """A terminal sends it to the workers too, but this process closes them in good order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
