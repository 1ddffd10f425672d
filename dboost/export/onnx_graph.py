"""An ONNX graph in float64: one TreeEnsemble, then the link as ordinary operators."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from dboost.arrays import Array
from dboost.export.contents import description, logit_factor, members, summed_trees
from dboost.model.ensemble import Ensemble
from dboost.model.tree import LEAF, NUMERIC

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_AT_MOST, _MEMBER = 0, 6  # TreeEnsemble's node modes
_TENSORS = {
    "leaf_weights": np.float64,
    "membership_values": np.float64,
    "nodes_modes": np.uint8,
    "nodes_splits": np.float64,
}


def onnx_graph(ensemble: Ensemble) -> ModelProto:
    inputs = [_doubles("features", len(ensemble.features))]
    if ensemble.roles.offset is None:
        nodes = [_tree_ensemble(ensemble, "raw")]
    else:
        inputs.append(_doubles("offset", 1))
        nodes = [_tree_ensemble(ensemble, "trees"), _node("Add", ["trees", "offset"], "raw")]
    if ensemble.classes is None:
        link = "Exp" if ensemble.loss.link == "log" else "Identity"
        nodes += [
            _node(link, ["raw"], "column"),
            _constant("flat", np.array([-1])),
            _node("Reshape", ["column", "flat"], "prediction"),
        ]
        outputs = [_doubles("prediction")]
    else:
        labels = _labels(ensemble.classes)
        # Two classes score (0, log odds), so that one softmax serves any number of classes.
        spread = np.array([0.0, logit_factor(ensemble)] if len(labels) == 2 else 1.0)
        nodes += [
            _constant("spread", spread),
            _node("Mul", ["raw", "spread"], "scores"),
            _node("Softmax", ["scores"], "probabilities", axis=1),
            _node("ArgMax", ["scores"], "likeliest", axis=1, keepdims=0),
            _constant("classes", labels),
            _node("Gather", ["classes", "likeliest"], "prediction"),
        ]
        label_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
        outputs = [
            helper.make_tensor_value_info("prediction", label_type, ["rows"]),
            _doubles("probabilities", len(labels)),
        ]
    outputs.append(_doubles("raw", ensemble.n_outputs))
    model = helper.make_model(
        helper.make_graph(nodes, "dboost", inputs, outputs),
        producer_name="dboost",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
    )
    helper.set_model_props(model, {"dboost": description(ensemble)})
    return model


def _labels(classes: tuple[Any, ...]) -> Array:
    labels = np.array(classes)
    return labels if labels.dtype.kind in "biuf" else np.array(list(map(str, classes)), object)


def _doubles(name: str, *columns: int) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", *columns])


def _node(operator: str, inputs: list[str], output: str, **attributes: Any) -> NodeProto:
    return helper.make_node(operator, inputs, [output], **attributes)


def _constant(name: str, values: Array) -> NodeProto:
    return _node("Constant", [], name, value=numpy_helper.from_array(values))


def _tree_ensemble(ensemble: Ensemble, output: str) -> NodeProto:
    lists: dict[str, list[Any]] = defaultdict(list)
    for index, tree in enumerate(summed_trees(ensemble)):
        is_leaf = tree.feature == LEAF
        n_splits, n_leaves = len(lists["nodes_modes"]), len(lists["leaf_weights"])
        numbers = np.where(is_leaf, n_leaves + is_leaf.cumsum(), n_splits + (~is_leaf).cumsum()) - 1
        # A tree of one leaf is written as a split with that leaf on both sides.
        splits = np.flatnonzero(~is_leaf) if tree.n_nodes > 1 else np.array([0])
        true, false = tree.left[splits], tree.left[splits] + (tree.n_nodes > 1)
        has_set = tree.set_start[splits] != NUMERIC
        for node in splits[has_set]:
            lists["membership_values"] += [*members(tree, node, ensemble.features), np.nan]
        columns = {
            "tree_roots": [n_splits],
            "nodes_featureids": np.maximum(tree.feature[splits], 0),
            "nodes_modes": np.where(has_set, _MEMBER, _AT_MOST),
            "nodes_missing_value_tracks_true": tree.missing_left[splits],
            "nodes_truenodeids": numbers[true],
            "nodes_trueleafs": is_leaf[true],
            "nodes_falsenodeids": numbers[false],
            "nodes_falseleafs": is_leaf[false],
            "leaf_targetids": np.full(is_leaf.sum(), index % ensemble.n_outputs),
        }
        for key, column in columns.items():
            lists[key] += np.asarray(column, np.int64).tolist()
        lists["nodes_splits"] += tree.threshold[splits].tolist()
        lists["leaf_weights"] += tree.value[is_leaf].tolist()
    attributes = {
        key: numpy_helper.from_array(np.array(values, _TENSORS[key])) if key in _TENSORS else values
        for key, values in lists.items()
    }
    return _node(
        "TreeEnsemble",
        ["features"],
        output,
        domain="ai.onnx.ml",
        n_targets=ensemble.n_outputs,
        **attributes,
    )
