"""XGBoost's JSON model. XGBoost holds thresholds, values and its inputs in float32."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from dboost.arrays import Array, Floats
from dboost.errors import InputError
from dboost.export.contents import (
    allowed_names,
    cannot_hold,
    description,
    finite_thresholds,
    logit_factor,
    members,
    summed_trees,
)
from dboost.model.ensemble import Ensemble
from dboost.model.features import Feature
from dboost.model.tree import LEAF, NEAR_INFINITY, NUMERIC, Tree

_LARGEST = float(np.finfo(np.float32).max)
_NO_PARENT = 2**31 - 1
_INT64 = 15  # XGBoost's tag for the type of a list of categories
_TICKS = (86_400e6, 3_600e6, 60e6, 1e6, 1e3, 1.0)  # a day down to a microsecond


def xgboost_json(ensemble: Ensemble) -> str:
    features, trees, n_outputs = ensemble.features, summed_trees(ensemble), ensemble.n_outputs
    for feature, thresholds in finite_thresholds(features, trees):
        _check_thresholds(feature, thresholds)
    if sum(np.abs(tree.value).max() for tree in trees) > _LARGEST / 2:
        raise InputError(
            f"XGBoost cannot hold the predictions of column {ensemble.roles.target!r}: they pass "
            "the range of float32. Export to lightgbm or onnx."
        )
    objective, neutral_base = _objective(ensemble)
    booster = {
        "cats": _category_encoder(features),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": [index % n_outputs for index in range(len(trees))],
        "trees": [
            {"id": index, **_tree_fields(tree, features, logit_factor(ensemble))}
            for index, tree in enumerate(trees)
        ],
    }
    learner = {
        "attributes": {"dboost": description(ensemble)},
        "feature_names": allowed_names([feature.name for feature in features], "[]<"),
        "feature_types": ["c" if feature.kind == "category" else "float" for feature in features],
        "gradient_booster": {"model": booster, "name": "gbtree"},
        "learner_model_param": {
            # The intercept is in the trees, since a base_margin would replace it here.
            "base_score": str([neutral_base] * n_outputs).replace(" ", ""),
            "boost_from_average": "0",
            "num_class": str(n_outputs if n_outputs > 1 else 0),
            "num_feature": str(len(features)),
            "num_target": "1",
        },
        "objective": objective,
    }
    # XGBoost's parser does not decode \u escapes.
    document = {"learner": learner, "version": [3, 1, 0]}
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _objective(ensemble: Ensemble) -> tuple[dict[str, Any], float]:
    """An objective with the model's link, and the base score that adds nothing under it."""
    if ensemble.n_outputs > 1:
        classes = {"num_class": str(ensemble.n_outputs)}
        return {"name": "multi:softprob", "softmax_multiclass_param": classes}, 0.0
    if ensemble.loss.link == "log":
        return {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}}, 1.0
    unweighted = {"reg_loss_param": {"scale_pos_weight": "1"}}
    if ensemble.loss.task == "classification":
        return {"name": "binary:logistic", **unweighted}, 0.5
    return {"name": "reg:squarederror", **unweighted}, 0.0


def _cuts(thresholds: Floats) -> Array:
    """The c for which x < c exactly when x <= threshold, for every float32 x."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))


def _check_thresholds(feature: Feature, thresholds: Floats) -> None:
    """Refuse a column whose splits would not survive the rounding of its values to float32."""

    def refusal(reason: str) -> InputError:
        return cannot_hold("XGBoost", feature, reason, "lightgbm or onnx")

    if np.any(np.abs(thresholds) >= _LARGEST):
        raise refusal("they pass the range of float32")
    thresholds = thresholds[np.abs(thresholds) != NEAR_INFINITY]
    cuts = _cuts(thresholds)
    if len(merged := np.flatnonzero(cuts[1:] == cuts[:-1])):
        low, high = thresholds[merged[0] : merged[0] + 2]
        raise refusal(f"{low} and {high} merge in float32")
    # Thresholds lie midway between values, so they show whether those are whole numbers or ticks.
    ticks = _TICKS[-1:] if feature.kind == "number" else _TICKS
    tick = next((tick for tick in ticks if not np.any(2 * thresholds % tick)), None)
    if tick is not None:
        below = np.floor(thresholds / tick) * tick
        above = np.maximum(below + tick, np.nextafter(thresholds, np.inf))
        # A value on a threshold was not among the training values, or there would be no midpoint.
        below = np.where((below == thresholds) & (tick > 1), below - tick, below)
        crossed = (below.astype(np.float32) >= cuts) | (above.astype(np.float32) < cuts)
        if crossed.any():
            raise refusal(f"float32 cannot part the values around {thresholds[crossed][0]}")


def _tree_fields(tree: Tree, features: Sequence[Feature], factor: int) -> dict[str, Any]:
    is_leaf, has_set = tree.feature == LEAF, tree.set_start != NUMERIC
    # XGBoost sends a set's categories right. It has no cut above infinity, but has one below all.
    swapped = ~is_leaf & (has_set | (tree.threshold == np.inf))
    order = [0]  # our nodes in XGBoost's order, in which a right child follows its sibling
    for node in order:
        if not is_leaf[node]:
            order += [tree.left[node] + swapped[node], tree.left[node] + 1 - swapped[node]]
    splits = np.flatnonzero(~is_leaf[order])
    left = np.full(len(order), -1)
    left[splits] = 1 + 2 * np.arange(len(splits))
    values = (factor * tree.value).astype(np.float32)
    cuts = np.where(swapped, np.where(has_set, 0, -np.inf), _cuts(tree.threshold))
    set_nodes = np.flatnonzero(has_set[order])
    sets = [members(tree, order[place], features) for place in set_nodes]
    fields = {
        "base_weights": values[order],
        "categories": np.concatenate([np.zeros(0, np.int64), *sets]),
        "categories_nodes": set_nodes,
        "categories_segments": np.cumsum([0, *map(len, sets)])[:-1],
        "categories_sizes": np.array(list(map(len, sets))),
        "default_left": (has_set | (tree.missing_left != swapped))[order].astype(int),
        "left_children": left,
        "loss_changes": np.minimum(tree.gain, _LARGEST)[order].astype(np.float32),
        "parents": np.concatenate([[_NO_PARENT], np.repeat(splits, 2)]),
        "right_children": np.where(left < 0, -1, left + 1),
        "split_conditions": np.where(is_leaf, values, cuts)[order].astype(np.float32),
        "split_indices": np.maximum(tree.feature, 0)[order],
        "split_type": has_set[order].astype(int),
        # XGBoost's SHAP values weigh by this, and ours by rows.
        "sum_hessian": tree.count[order].astype(np.float32),
    }
    sizes = {
        "num_deleted": "0",
        "num_feature": str(len(features)),
        "num_nodes": str(len(order)),
        "size_leaf_vector": "1",
    }
    return {**{key: _listed(array) for key, array in fields.items()}, "tree_param": sizes}


def _listed(array: Array) -> Any:
    # Through text, a float32 keeps its own short decimal form.
    return (array.astype(str).astype(np.float64) if array.dtype == np.float32 else array).tolist()


def _category_encoder(features: Sequence[Feature]) -> dict[str, Any]:
    """The lists by which XGBoost recodes the categorical columns of a DataFrame."""
    columns: list[dict[str, Any]] = []
    sorted_places: list[int] = []
    for feature in features:
        keys: list[Any]
        if feature.categories and all(map(_is_whole, feature.categories)):
            keys = [int(category) for category in feature.categories]
            columns.append({"type": _INT64, "values": keys})
        else:
            # Fractions become text. XGBoost stores and orders text as signed bytes.
            keys = [np.frombuffer(str(c).encode(), np.int8).tolist() for c in feature.categories]
            offsets = np.cumsum([0, *map(len, keys)]).tolist() if keys else []
            columns.append({"offsets": offsets, "values": [byte for key in keys for byte in key]})
        sorted_places += sorted(range(len(keys)), key=keys.__getitem__)
    if not sorted_places:
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    segments = np.cumsum([0, *(len(feature.categories) for feature in features)]).tolist()
    return {"enc": columns, "feature_segments": segments, "sorted_idx": sorted_places}


def _is_whole(category: Any) -> bool:
    return not isinstance(category, str) and abs(category) < 2**63 and category == int(category)
