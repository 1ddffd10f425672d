"""Finding, starting and joining a cluster."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from dboost.errors import ClusterError, InputError

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 10
_LOOPBACK = "127.0.0.1"


def current_client(client: "Client | None") -> "Client | None":
    """The given client, else Dask's default one, else None.

    Inside a Dask task there is no default: the caller, such as a grid search, has already
    spread its work over the cluster, so each task trains on its own worker.
    """
    if client is None and "distributed" not in sys.modules:
        return None
    from distributed import Client, default_client, get_worker

    if client is None:
        with suppress(ValueError):
            get_worker()
            return None
        try:
            client = default_client()
        except ValueError:
            return None
    if not isinstance(client, Client):
        raise InputError(f"client must be a distributed.Client, not {type(client).__name__}.")
    if client.asynchronous:
        raise InputError("client must be a blocking client, not one with asynchronous=True.")
    if client.status != "running":
        raise ClusterError(f"The Dask client is {client.status}.")
    return client


@contextmanager
def local_cluster(
    n_workers: int, n_threads: int | None = None, memory_limit: int | str | None = None
) -> Iterator["Client"]:
    """Worker processes on loopback, which share this machine's cores and memory.

    `memory_limit` is Dask's limit on each whole worker process, of which dboost takes half.
    """
    if n_workers < 1:
        raise InputError(f"The number of workers must be at least 1, not {n_workers}.")
    import dask.config
    from dask.system import CPU_COUNT
    from dask.utils import parse_bytes
    from distributed import Client, LocalCluster

    try:
        limit = 1 / n_workers if memory_limit is None else parse_bytes(memory_limit)
    except ValueError:
        limit = 0
    if limit <= 0:
        raise InputError(f"A worker's memory must be a size such as 4GB, not {memory_limit!r}.")
    with (
        # Nobody can see the profile, and sampling it takes the GIL a hundred times a second.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=n_threads or max(1, CPU_COUNT // n_workers),
            memory_limit=limit,
            host=_LOOPBACK,
            dashboard_address=None,
            # The scheduler serves HTTP even without a dashboard, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
            preload=["dboost.cluster.plugin"],
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """A client of a running scheduler. TLS settings come from Dask's configuration."""
    from distributed import Client

    try:
        # Dask would make it the default before it connects, and leave it so after a failure.
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ClusterError(
            f"No Dask scheduler answered at {address} within {_CONNECT_SECONDS} s."
        ) from error
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot use the scheduler address {address!r}: {error}") from error
    with client, client.as_current():
        yield client
