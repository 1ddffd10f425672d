"""Random ensembles, rows that sit on their thresholds, and a plain walk to compare with."""

import numpy as np

from dboost.losses import resolve_loss
from dboost.model.ensemble import Ensemble, Stage
from dboost.model.features import Feature, Roles
from dboost.model.tree import LEAF, NUMERIC, Tree

TINY = np.nextafter(0, 1)
THRESHOLDS = np.array([-np.inf, -1.5, -TINY, -0.0, 0.0, 0.1, 0.7, 20180131.5, 1e300, np.inf])
FEATURES = (
    Feature("a", "number"),
    Feature("colour", "category", ("blue", "green", "red")),
    Feature("b", "number"),
    Feature("shop", "category", tuple(range(100, 164))),
    Feature("c", "number"),
    Feature("tail", "category", tuple(f"N{number:03}" for number in range(150))),
)


def random_tree(rng, features=FEATURES, n_leaves=12, max_depth=8, lopsided=False):
    left, depth, leaves = [0], [0], [0]
    while leaves and len(left) < 2 * n_leaves - 1:
        node = leaves.pop(-1 if lopsided else rng.integers(len(leaves)))
        if depth[node] < max_depth:
            left[node] = len(left)
            leaves += rng.permutation([len(left), len(left) + 1]).tolist()
            left += [0, 0]
            depth += [depth[node] + 1] * 2
    n_nodes = len(left)
    feature, set_start = np.full(n_nodes, LEAF), np.full(n_nodes, NUMERIC)
    threshold, missing_left = np.zeros(n_nodes), np.zeros(n_nodes, bool)
    count = rng.integers(1, 1000, n_nodes)
    if lopsided:
        count += 2 ** np.maximum(30 - np.array(depth), 0)
    words = []
    for node in np.flatnonzero(left)[::-1]:
        count[node] = count[left[node]] + count[left[node] + 1]
        feature[node] = rng.integers(len(features))
        if n_categories := len(features[feature[node]].categories):
            bits = np.zeros(-(-n_categories // 64) * 64, bool)
            bits[:n_categories] = rng.random(n_categories) < 0.5
            set_start[node] = len(words)
            words += np.packbits(bits, bitorder="little").view(np.uint64).tolist()
        else:
            threshold[node] = rng.choice(THRESHOLDS) if rng.random() < 0.5 else rng.normal()
            missing_left[node] = rng.random() < 0.5
    return Tree(
        feature=feature,
        left=np.array(left),
        threshold=threshold,
        missing_left=missing_left,
        set_start=set_start,
        set_words=np.array(words, np.uint64),
        value=rng.normal(size=n_nodes),
        gain=rng.random(n_nodes) * (feature != LEAF),
        count=count,
        cover=count * rng.uniform(0.1, 0.25),
    )


def random_ensemble(seed=0, n_stages=5, classes=None, features=FEATURES, roles=None, **shape):
    rng = np.random.default_rng(seed)
    n_outputs = len(classes) if classes and len(classes) > 2 else 1
    stages = tuple(
        Stage(
            tuple(random_tree(rng, features, **shape) for _ in range(n_outputs)),
            rng.uniform(0.05, 1),
            {"train_loss": 1 / (stage + 1)},
        )
        for stage in range(n_stages)
    )
    loss = resolve_loss("log_loss" if classes else "squared_error")
    intercept = tuple(rng.normal(size=n_outputs).tolist())
    return Ensemble(features, roles or Roles("y"), loss, classes, intercept, stages)


def random_values(n_rows, features=FEATURES, missing=0.1, seed=1):
    rng = np.random.default_rng(seed)
    edges = np.concatenate([np.nextafter(THRESHOLDS, way) for way in (-np.inf, THRESHOLDS, np.inf)])
    values = rng.normal(size=(n_rows, len(features)))
    values = np.where(rng.random(values.shape) < 0.5, rng.choice(edges, values.shape), values)
    for index, feature in enumerate(features):
        if feature.categories:
            values[:, index] = rng.integers(len(feature.categories), size=n_rows)
    values[rng.random(values.shape) < missing] = np.nan
    return values


def child(tree, node, row, features):
    value = float(row[tree.feature[node]])
    if tree.set_start[node] != NUMERIC:
        n_categories = len(features[tree.feature[node]].categories)
        goes_left = value in tree.left_categories(node, n_categories)
    else:
        goes_left = tree.missing_left[node] if np.isnan(value) else value <= tree.threshold[node]
    return tree.left[node] + (not goes_left)


def expectation(tree, row, known, features, node=0):
    if tree.feature[node] == LEAF:
        return tree.value[node]
    if tree.feature[node] in known:
        return expectation(tree, row, known, features, child(tree, node, row, features))
    return sum(
        expectation(tree, row, known, features, below) * tree.count[below] / tree.count[node]
        for below in (tree.left[node], tree.left[node] + 1)
    )


def plain_raw(ensemble, values, offset=0.0):
    """raw[K, n], a row and a node at a time."""
    raw = np.array(ensemble.intercept)[:, None] + np.zeros(len(values)) + offset
    for stage in ensemble.stages:
        for output, tree in enumerate(stage.trees):
            for index, row in enumerate(values):
                node = 0
                while tree.feature[node] != LEAF:
                    node = child(tree, node, row, ensemble.features)
                raw[output, index] += stage.weight * tree.value[node]
    return raw
