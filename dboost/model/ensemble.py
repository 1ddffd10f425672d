"""The additive model: an intercept plus a weighted sum of trees."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dboost.losses import Loss
from dboost.model.features import Feature, Roles
from dboost.model.tree import Tree


@dataclass(frozen=True, eq=False)
class Stage:
    """One term beta * b(x) of the sum, with a tree for each output."""

    trees: tuple[Tree, ...]
    weight: float
    # The stage's row of the history: train_loss, validation_<metric>, and choices made.
    record: Mapping[str, float | int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """All that a model file holds.

    A raw score starts as `intercept + offset`, and gains the product `weight * value` of each
    stage in order. Training and prediction both add in this order, so they agree to the bit.
    """

    features: tuple[Feature, ...]
    roles: Roles
    loss: Loss
    classes: tuple[Any, ...] | None  # sorted labels; None unless the loss classifies
    intercept: tuple[float, ...]  # one for each output: 1, or the classes if more than two
    stages: tuple[Stage, ...] = ()
    # Plain JSON values: the options that shaped the model, and facts about its training rows.
    options: Mapping[str, Any] = field(default_factory=dict)
    summary: Mapping[str, Any] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)
