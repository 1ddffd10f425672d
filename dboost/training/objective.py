"""What is to be learned: the loss, the classes and their weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.arrays import Floats
from dboost.data.survey import Survey, TargetSummary
from dboost.errors import InputError
from dboost.losses import Loss, resolve_loss
from dboost.model.ensemble import Ensemble
from dboost.options import Options

_MOST_AMBIGUOUS_VALUES = 32
_LOSS_OF_METHOD = {"residual": "squared_error", "adaboost": "exponential"}


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    classes: tuple[Any, ...] | None = None
    class_values: Floats | None = None  # see `Plan`
    class_weights: Floats | None = None

    def check_validation(self, target: TargetSummary) -> None:
        if self.classes is None:
            self.loss.check_target(target.lowest, target.highest)
        elif target.labels is None:
            raise InputError("The validation data has more labels than the training data.")
        else:
            _check_labels(target, self.classes, "the training data, but is in the validation data")


def choose_objective(survey: Survey, options: Options, initial: Ensemble | None) -> Objective:
    target, roles = survey.target, survey.recipe.roles
    loss = _choose_loss(target, roles.target, options, initial)
    if (loss.task == "ranking") != (roles.group is not None):
        raise InputError("group and loss='lambdarank' go together: give both or neither.")
    if loss.task != "classification":
        if not target.numeric:
            raise InputError(f"The {loss.name} loss needs numbers, but {roles.target!r} is text.")
        if options.class_weight is not None:
            raise InputError(f"class_weight needs classes, which the {loss.name} loss has not.")
        loss.check_target(target.lowest, target.highest)
        return Objective(loss)

    labels = target.require_labels(roles.target)
    classes = labels if initial is None else initial.classes or ()
    _check_labels(target, classes, "init_model")
    if len(classes) < 2:
        raise InputError(f"{roles.target!r} has one class only, {classes[0]!r}; two are needed.")
    if roles.offset is not None and len(classes) > 2:
        raise InputError("offset cannot be used with more than two classes.")
    values = _stored_values(target, classes)
    class_values = None if np.array_equal(values, np.arange(len(classes))) else values
    return Objective(loss, classes, class_values, _class_weights(target, classes, options))


def _choose_loss(
    target: TargetSummary, name: str, options: Options, initial: Ensemble | None
) -> Loss:
    if needed := _LOSS_OF_METHOD.get(options.method):
        if options.loss is not None and resolve_loss(options.loss).describe() != {"name": needed}:
            raise InputError(f"method={options.method!r} works with the {needed} loss only.")
        return resolve_loss(needed)
    if options.loss is not None:
        return resolve_loss(options.loss)
    if initial is not None:
        return initial.loss
    if options.group is not None:
        return resolve_loss("lambdarank")
    n_values = len(target.labels or ())
    if target.is_categorical or n_values == 2 or (n_values == 1 and target.is_integer):
        return resolve_loss("log_loss")
    if target.is_integer and 2 < n_values <= _MOST_AMBIGUOUS_VALUES:
        raise InputError(
            f"{name!r} holds {n_values} distinct integers, which could be classes or quantities. "
            "Set loss to 'log_loss' for classes, or to 'squared_error' or 'poisson' for quantities."
        )
    return resolve_loss("squared_error")


def _check_labels(target: TargetSummary, classes: tuple[Any, ...], owner: str) -> None:
    if unknown := sorted(set(target.labels or ()) - set(classes)):
        raise InputError(f"The label {unknown[0]!r} is not a class of {owner}.")


def _stored_values(target: TargetSummary, classes: tuple[Any, ...]) -> Floats:
    """How the rows spell each class, rising. A text class that they lack falls between others."""
    if target.numeric:
        return np.array(classes, np.float64)
    present = np.array([label in (target.labels or ()) for label in classes])
    values: Floats = np.cumsum(present) - np.where(present, 1.0, 0.5)
    return values


def _class_weights(
    target: TargetSummary, classes: tuple[Any, ...], options: Options
) -> Floats | None:
    if (given := options.class_weight) is None:
        return None
    if isinstance(given, str):
        counts = dict(zip(target.labels or (), target.counts or (), strict=True))
        even = sum(counts.values()) / len(counts)
        return np.array([even / counts.get(label, even) for label in classes])
    # The command line can only give labels as text.
    places = {key: place for place, label in enumerate(classes) for key in (str(label), label)}
    weights = np.ones(len(classes))
    for label, weight in given.items():
        if label not in places:
            raise InputError(f"class_weight names {label!r}, which is not one of the classes.")
        weights[places[label]] = weight
    return weights
