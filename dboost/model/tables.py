"""A model as pandas objects."""

from typing import Any

import numpy as np
import pandas as pd

from dboost.arrays import Floats
from dboost.errors import InputError
from dboost.model.ensemble import Ensemble
from dboost.model.features import Feature
from dboost.model.forest import Forest
from dboost.model.tree import NUMERIC

_IMPORTANCES = ("gain", "split", "cover")


def history(ensemble: Ensemble) -> pd.DataFrame:
    stages = pd.RangeIndex(1, len(ensemble.stages) + 1, name="stage")
    return pd.DataFrame([dict(stage.record) for stage in ensemble.stages], index=stages)


def importances(ensemble: Ensemble, kind: str) -> "pd.Series[float]":
    if kind not in _IMPORTANCES:
        raise InputError(f"kind must be one of {', '.join(_IMPORTANCES)}, not {kind!r}.")
    forest = Forest(ensemble.stages)
    splits = ~forest.is_leaf
    amounts = None if kind == "split" else forest.joined(kind, np.float64)[splits]
    totals = np.bincount(forest.feature[splits], amounts, len(ensemble.features))
    names = pd.Index([feature.name for feature in ensemble.features], name="feature")
    return pd.Series(totals, names, name=kind)


def nodes(ensemble: Ensemble) -> pd.DataFrame:
    forest = Forest(ensemble.stages)
    is_leaf, has_set = forest.is_leaf, forest.set_start != NUMERIC
    left = forest.joined("left", np.int64)
    sides = np.where(is_leaf, -1, forest.joined("missing_left", np.bool_))
    categories = np.full(len(left), None)
    categories[has_set] = np.fromiter(
        (
            [listed[index] for index in tree.left_categories(node, len(listed)).tolist()]
            for stage in ensemble.stages
            for tree in stage.trees
            for node in np.flatnonzero(tree.set_start != NUMERIC).tolist()
            for listed in [ensemble.features[tree.feature[node]].categories]
        ),
        object,
    )
    names = pd.Index([feature.name for feature in ensemble.features])
    return pd.DataFrame(
        {
            "stage": forest.by_node(forest.stages) + 1,
            "output": forest.by_node(forest.outputs),
            "node": np.arange(len(left)) - forest.by_node(forest.roots),
            "depth": forest.depth,
            "feature": pd.Categorical.from_codes(forest.feature, names),
            "threshold": np.where(is_leaf | has_set, np.nan, forest.joined("threshold", float)),
            "categories": categories,
            "missing": pd.Categorical.from_codes(sides, pd.Index(["right", "left"])),
            "left": pd.arrays.IntegerArray(left, is_leaf.copy()),
            "right": pd.arrays.IntegerArray(left + 1, is_leaf.copy()),
            "value": forest.joined("value", np.float64),
            "score": forest.score,
            "gain": np.where(is_leaf, np.nan, forest.joined("gain", np.float64)),
            "count": forest.count,
            "cover": forest.joined("cover", np.float64),
        }
    )


def decoded(feature: Feature, values: Floats) -> pd.Index:
    """Encoded values of a feature, none of them missing, in the column's own terms."""
    own: Any = values
    if feature.kind == "category":
        own = [feature.categories[int(index)] for index in values]
    elif feature.kind == "boolean":
        own = values > 0
    elif feature.kind != "number":
        unit = "datetime64[us]" if feature.kind in ("timestamp", "date") else "timedelta64[us]"
        own = values.astype(np.int64).view(unit)
    index: pd.Index = pd.Index(own, name=feature.name)
    return index
