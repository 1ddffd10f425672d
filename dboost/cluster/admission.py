"""The first call to a worker. It imports little, because Dask unpickles it on the event loop."""

import asyncio
from importlib import import_module
from typing import Any

import dboost
from dboost.errors import ClusterError


def require_version(version: str, address: str) -> None:
    if version != dboost.__version__:
        raise ClusterError(
            f"Worker {address} has dboost {dboost.__version__} and the client has {version}. "
            "Install the same version on both."
        )


async def admit(version: str, dask_worker: Any) -> tuple[int, int]:
    """Make this worker ready for dboost, and return its threads and its bytes of memory.

    The plugin is added worker by worker. One registered with the scheduler would outlive the
    client, and would stop every later worker that lacks dboost from starting.
    """
    require_version(version, dask_worker.address)
    plugin = await asyncio.to_thread(import_module, "dboost.cluster.plugin")
    await plugin.install(dask_worker)
    return dask_worker.state.nthreads, plugin.worker_memory(dask_worker)
