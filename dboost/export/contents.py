"""What all formats hold: a plain sum of trees, and a description of its inputs."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import SupportsIndex

import numpy as np

from dboost.arrays import Floats, Integers
from dboost.errors import InputError
from dboost.model.ensemble import Ensemble, Stage
from dboost.model.features import Feature
from dboost.model.tree import LEAF, NUMERIC, Tree

_LEAF_OF_ZERO = Tree(
    feature=np.array([LEAF]),
    left=np.array([0]),
    threshold=np.zeros(1),
    missing_left=np.array([False]),
    set_start=np.array([NUMERIC]),
    set_words=np.zeros(0, np.uint64),
    value=np.zeros(1),
    gain=np.zeros(1),
    count=np.array([1]),
    cover=np.zeros(1),
)


def summed_trees(ensemble: Ensemble) -> list[Tree]:
    """Trees whose values add up to the raw score; tree i belongs to output i % n_outputs.

    Values include the stage's weight, and in the first stage the intercept.
    """
    stages = ensemble.stages or (Stage((_LEAF_OF_ZERO,) * ensemble.n_outputs, 1.0),)
    return [
        dataclasses.replace(
            _without_empty_sets(tree, ensemble.features),
            value=stage.weight * tree.value + (0.0 if index else intercept),
        )
        for index, stage in enumerate(stages)
        for tree, intercept in zip(stage.trees, ensemble.intercept, strict=True)
    ]


def members(tree: Tree, node: SupportsIndex, features: Sequence[Feature]) -> Integers:
    """The categories that go left at a categorical split."""
    return tree.left_categories(int(node), len(features[tree.feature[int(node)]].categories))


def _without_empty_sets(tree: Tree, features: Sequence[Feature]) -> Tree:
    """Runtimes reject an empty set, so it becomes a threshold that no category is below."""
    has_set = tree.set_start != NUMERIC
    empty = np.zeros_like(has_set)
    empty[has_set] = [not len(members(tree, node, features)) for node in np.flatnonzero(has_set)]
    return dataclasses.replace(
        tree,
        set_start=np.where(empty, NUMERIC, tree.set_start),
        threshold=np.where(empty, -np.inf, tree.threshold),
        missing_left=tree.missing_left & ~has_set,
    )


def logit_factor(ensemble: Ensemble) -> int:
    """What turns the raw score of a two-class model into log odds."""
    return 2 if ensemble.loss.link == "half_logit" and ensemble.n_outputs == 1 else 1


def finite_thresholds(
    features: Sequence[Feature], trees: Sequence[Tree]
) -> Iterator[tuple[Feature, Floats]]:
    """Each feature with its distinct finite thresholds, in order."""
    used = np.concatenate(
        [np.where(tree.set_start == NUMERIC, tree.feature, LEAF) for tree in trees]
    )
    thresholds = np.concatenate([tree.threshold for tree in trees])
    order = np.argsort(used)
    edges = np.searchsorted(used[order], np.arange(len(features) + 1))
    for index, feature in enumerate(features):
        values = thresholds[order[edges[index] : edges[index + 1]]]
        yield feature, np.unique(values[np.isfinite(values)])


def cannot_hold(library: str, feature: Feature, reason: str, others: str) -> InputError:
    return InputError(
        f"{library} cannot hold the splits on column {feature.name!r}: {reason}. "
        f"Export to {others}, or rescale the column or leave it out and train again."
    )


def allowed_names(names: Sequence[str], forbidden: str) -> list[str]:
    """Distinct names, with an underscore for each forbidden or unprintable character."""
    cleaned = [
        "".join(c if c.isprintable() and c not in forbidden else "_" for c in name) or "_"
        for name in names
    ]
    taken = {name for name, clean in zip(names, cleaned, strict=True) if name == clean}
    for index, name in enumerate(names):
        if cleaned[index] != name:
            while cleaned[index] in taken:
                cleaned[index] += f"_{index}"
            taken.add(cleaned[index])
    return cleaned


def description(ensemble: Ensemble) -> str:
    """One line of ASCII JSON that tells a service how to prepare inputs and read outputs."""
    features = [
        {"name": feature.name, "kind": feature.kind, "categories": feature.categories}
        for feature in ensemble.features
    ]
    return json.dumps(
        {
            "features": features,
            "offset": ensemble.roles.offset,
            "classes": ensemble.classes,
            "loss": ensemble.loss.name,
        },
        default=str,
    )
