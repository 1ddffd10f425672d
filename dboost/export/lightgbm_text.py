"""LightGBM's text model."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dboost.arrays import Integers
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
from dboost.model.tree import LEAF, NUMERIC, Tree

_CATEGORICAL, _MISSING_LEFT, _NAN_IS_MISSING = 1, 2, 8  # bits of decision_type
_READ_AS_ZERO = float(np.float32(1e-35))
_LARGEST_COUNT = 2**31 - 1
_OBJECTIVES = {
    "absolute_error": "regression_l1",
    **{name: name for name in ("huber", "quantile", "gamma", "tweedie", "lambdarank")},
}


def lightgbm_text(ensemble: Ensemble) -> str:
    features, trees = ensemble.features, summed_trees(ensemble)
    names, ranges = [feature.name for feature in features], []
    for feature, thresholds in finite_thresholds(features, trees):
        if np.any((thresholds != 0) & (np.abs(thresholds) <= _READ_AS_ZERO)):
            raise cannot_hold("LightGBM", feature, "it reads values up to 1e-35 as zero", "onnx")
        ranges.append(_range(feature, thresholds.tolist()))
    blocks = [_tree_fields(tree, features) for tree in trees]
    if ensemble.roles.offset is not None:
        names.append(ensemble.roles.offset)
        ranges.append("none")
        blocks += [_offset_fields(len(features))] * ensemble.n_outputs
    texts = [f"Tree={index}\n{_lines(fields)}\n\n" for index, fields in enumerate(blocks)]
    header = {
        "version": "v4",
        "num_class": ensemble.n_outputs,
        "num_tree_per_iteration": ensemble.n_outputs,
        "label_index": 0,
        "max_feature_idx": len(names) - 1,
        "objective": _objective(ensemble),
        "feature_names": allowed_names(names, ' ",:[]{}='),
        "feature_infos": ranges,
        "tree_sizes": [len(text) for text in texts],
    }
    categories = [feature.categories for feature in features if feature.kind == "category"]
    return (
        f"tree\n{_lines(header)}\n{''.join(texts)}end of trees\n\n"
        f"dboost:{description(ensemble)}\n\npandas_categorical:{json.dumps(categories)}\n"
    )


def _lines(fields: Mapping[str, Any]) -> str:
    listed = {key: np.array(value, dtype=object, ndmin=1) for key, value in fields.items()}
    return "".join(f"{key}={' '.join(map(str, values))}\n" for key, values in listed.items())


def _objective(ensemble: Ensemble) -> str:
    loss = ensemble.loss
    if ensemble.n_outputs > 1:
        return f"multiclass num_class:{ensemble.n_outputs}"
    if loss.task == "classification":
        return f"binary sigmoid:{logit_factor(ensemble)}"
    plain = "poisson" if loss.link == "log" else "regression"
    return plain if loss.describe().get("custom") else _OBJECTIVES.get(loss.name, plain)


def _range(feature: Feature, thresholds: Sequence[float]) -> str:
    if feature.kind == "category":
        return ":".join(map(str, range(-1, len(feature.categories))))
    return f"[{thresholds[0]}:{thresholds[-1]}]" if thresholds else "none"


def _tree_fields(tree: Tree, features: Sequence[Feature]) -> dict[str, Any]:
    is_leaf = tree.feature == LEAF
    leaves, splits = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
    # Splits are numbered from 0 and leaves from -1 downwards.
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    has_set = tree.set_start[splits] != NUMERIC
    sets = [_set_words(members(tree, node, features)) for node in splits[has_set]]
    thresholds = tree.threshold[splits].astype(object)
    thresholds[has_set] = range(len(sets))
    counts = _narrow_counts(tree)
    fields = {
        "num_leaves": len(leaves),
        "num_cat": len(sets),
        "split_feature": tree.feature[splits],
        "split_gain": tree.gain[splits],
        "threshold": thresholds,
        "decision_type": _NAN_IS_MISSING
        + np.where(has_set, _CATEGORICAL, _MISSING_LEFT * tree.missing_left[splits]),
        "left_child": numbers[tree.left[splits]],
        "right_child": numbers[tree.left[splits] + 1],
        "leaf_value": tree.value[leaves],
        "leaf_weight": tree.cover[leaves],
        "leaf_count": counts[leaves],
        "internal_value": tree.value[splits],
        "internal_weight": tree.cover[splits],
        "internal_count": counts[splits],
    }
    if sets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, sets)])
        fields["cat_threshold"] = np.concatenate(sets)
    return {**fields, "is_linear": 0, "shrinkage": 1}


def _set_words(categories: Integers) -> Integers:
    """A set as words of 32 bits."""
    words = np.zeros(categories.max() // 32 + 1, np.int64)
    np.bitwise_or.at(words, categories // 32, 1 << categories % 32)
    return words


def _narrow_counts(tree: Tree) -> Integers:
    """Row counts that fit 32 bits. SHAP values need only their ratios, and that they add up."""
    if tree.count[0] <= _LARGEST_COUNT:
        return tree.count
    counts: Integers = np.ceil(tree.count * (2**30 / tree.count[0])).astype(np.int64)
    for node in np.flatnonzero(tree.feature != LEAF)[::-1]:
        counts[node] = counts[tree.left[node]] + counts[tree.left[node] + 1]
    return counts


def _offset_fields(column: int) -> dict[str, Any]:
    """LightGBM takes no offset when it predicts, so a linear tree adds it from a last column."""
    return {
        "num_leaves": 2,
        "num_cat": 0,
        "split_feature": column,
        "split_gain": 0,
        "threshold": 0,
        "decision_type": _NAN_IS_MISSING,
        "left_child": -1,
        "right_child": -2,
        "leaf_value": [0, 0],
        "leaf_weight": [1, 1],
        "leaf_count": [1, 1],
        "internal_value": 0,
        "internal_weight": 2,
        "internal_count": 2,
        "is_linear": 1,
        "leaf_const": [0, 0],
        "num_features": [1, 1],
        "leaf_features": [column, column],
        "leaf_coeff": [1, 1],
        "shrinkage": 1,
    }
