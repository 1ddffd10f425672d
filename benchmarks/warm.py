"""For a fork server to import, so that workers are born with their imports and kernels loaded."""

import dask.dataframe  # noqa: F401
import numpy as np
import pandas as pd

import dboost
import dboost.cluster.plugin

_values = np.random.default_rng(0).normal(size=500)
_frame = pd.DataFrame({"x": _values, "kind": _values.round().astype(str), "y": _values > 0.3})
_options = {"target": "y", "n_jobs": 1, "subsample": 0.8, "progress": False}
_model = dboost.train(_frame, n_estimators=1, **_options)
dboost.train(_frame, n_estimators=2, init_model=_model, **_options)  # replays, as a recovery does
