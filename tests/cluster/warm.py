"""Imported by the fork server, so that every worker is born with its kernels loaded."""

import dask.dataframe  # noqa: F401

import dboost
import dboost.cluster.plugin
from tests.cluster.pool import OPTIONS, make_frame

_frame = make_frame(2000)
_model = dboost.train(_frame, n_jobs=1, **OPTIONS | {"n_estimators": 1})
dboost.train(_frame, n_jobs=1, init_model=_model, **OPTIONS | {"n_estimators": 2})
