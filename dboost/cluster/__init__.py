"""Running on Dask. Importing this package does not import `distributed`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dboost.cluster.clients import connect, current_client, local_cluster

if TYPE_CHECKING:
    from dboost.cluster.runner import ClusterRunner
    from dboost.cluster.site import ClusterSite

__all__ = ["ClusterRunner", "ClusterSite", "connect", "current_client", "local_cluster"]

_HOMES = {"ClusterRunner": "runner", "ClusterSite": "site"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dboost.cluster' has no attribute {name!r}")
    return getattr(import_module(f"dboost.cluster.{_HOMES[name]}"), name)
