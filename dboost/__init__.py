"""Gradient-boosted trees on data bigger than memory, on local cores or Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dboost.errors import DboostError

if TYPE_CHECKING:
    from dboost import losses as losses
    from dboost.estimators import BoostingClassifier as BoostingClassifier
    from dboost.estimators import BoostingRanker as BoostingRanker
    from dboost.estimators import BoostingRegressor as BoostingRegressor
    from dboost.losses import Loss as Loss
    from dboost.scoring import Model as Model
    from dboost.scoring import load as load
    from dboost.training import Dataset as Dataset
    from dboost.training import cv as cv
    from dboost.training import prepare as prepare
    from dboost.training import train as train

__version__ = "0.1.0"

# Imported on first use, so that `--help`, workers and services load only what they need.
_HOMES = {
    "BoostingClassifier": "estimators",
    "BoostingRanker": "estimators",
    "BoostingRegressor": "estimators",
    "Dataset": "training",
    "Loss": "losses",
    "Model": "scoring",
    "cv": "training",
    "load": "scoring",
    "prepare": "training",
    "train": "training",
}
__all__ = ["DboostError", "losses"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "losses":
        return import_module("dboost.losses")
    if name not in _HOMES:
        raise AttributeError(f"module 'dboost' has no attribute {name!r}")
    return getattr(import_module(f"dboost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
