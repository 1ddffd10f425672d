"""Partial dependence as a table, from the trees alone or averaged over given rows."""

from typing import Any

import numpy as np
import pandas as pd

from dboost.data.encoding import Encoder, to_table
from dboost.errors import InputError, suggestion
from dboost.model.dependence import default_grid, expected_scores
from dboost.model.tables import decoded
from dboost.scoring.rows import Rows
from dboost.scoring.scorer import Scorer


def partial_dependence(
    scorer: Scorer, name: str, rows: Rows | None, grid: Any, n_points: int, n_threads: int
) -> pd.DataFrame:
    ensemble = scorer.ensemble
    names = [feature.name for feature in ensemble.features]
    if name not in names:
        raise InputError(f"The model has no feature {name!r}.{suggestion(str(name), names)}")
    if not isinstance(n_points, int | np.integer) or n_points < 1:
        raise InputError(f"n_points must be a positive whole number, not {n_points!r}.")
    if rows is not None and not len(rows.values):
        raise InputError("There are no rows to average over.")
    place = names.index(name)
    feature = ensemble.features[place]
    if grid is None:
        seen = None if rows is None else rows.values[:, place]
        points = default_grid(ensemble, place, seen, n_points)
        index = decoded(feature, points)
    else:
        given = pd.Series(grid, name=name)
        points = Encoder([feature]).encode(to_table(given.to_frame()))[:, 0]
        index = pd.Index(given)

    if rows is None:
        means = expected_scores(ensemble, place, points).T
    else:
        changed = Rows(rows.values.astype(np.float64), rows.offset)
        means = np.empty((len(points), ensemble.n_outputs))
        for mean, point in zip(means, points, strict=True):
            changed.values[:, place] = point
            mean[:] = scorer.raw(changed, n_threads).mean(axis=1)
    return pd.DataFrame(means, index, scorer.column_names("raw"))
