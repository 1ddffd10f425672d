"""Deciding the options that were left open, from the method and the size of the data."""

import math
from dataclasses import dataclass, fields
from typing import Any

from dboost.data.survey import Survey
from dboost.errors import InputError, suggestion
from dboost.options import MAX_DEPTH, Options
from dboost.settings import Settings
from dboost.training.objective import Objective

_CLASSIC = {"learning_rate": 1.0, "min_samples_leaf": 1, "min_child_weight": 0.0, "reg_lambda": 0.0}
_BY_METHOD: dict[str, dict[str, Any]] = {
    "residual": _CLASSIC | {"max_depth": 3},
    "adaboost": _CLASSIC | {"max_depth": 1},
    "gradient": {"learning_rate": 0.1, "max_depth": 6, "min_child_weight": 1e-3, "reg_lambda": 1.0},
}
_FIXED_STAGES = 100
_MOST_SEARCHED_STAGES = 5_000
_FEWEST_ROWS_TO_SEARCH = 200
_FEWEST_ROWS_FOR_DEEP_TREES = 200_000
_PATIENCE = 50
_LEAST_PROGRESS = 1e-4  # on separable classes the loss would otherwise fall for ever
_HELD_OUT_ROWS = 50_000
_REFITTED_ABOVE = 0.05  # a held-out share that is worth training again for


@dataclass(frozen=True)
class Schedule:
    settings: Settings
    held_out: float  # the share of the training rows to validate on
    refits: bool  # whether the stage count, once found, is trained again on all rows
    least_progress: float  # see `Plan`


def choose_schedule(survey: Survey, objective: Objective, options: Options) -> Schedule:
    _check_combination(survey, objective, options)
    n_rows = survey.n_rows
    defaults: dict[str, Any] = {
        "n_estimators": _FIXED_STAGES,
        "min_samples_leaf": min(max(n_rows // 50, 1), 20),
        "colsample_bynode": 1.0,
        "split_noise": 0.0,
    } | _BY_METHOD[options.method]
    if options.max_leaf_nodes is not None:
        defaults["max_depth"] = MAX_DEPTH
    asks_to_stop = options.early_stopping_rounds is not None
    has_validation = options.validation is not None
    searches = options.n_estimators is None and (
        asks_to_stop
        or (options.method == "gradient" and (has_validation or n_rows >= _FEWEST_ROWS_TO_SEARCH))
    )
    if searches:
        defaults |= {"n_estimators": _MOST_SEARCHED_STAGES, "early_stopping_rounds": _PATIENCE}
        if options.method == "gradient":
            defaults |= _for_a_search(n_rows, len(objective.classes or ()), options)
    given = {field.name: getattr(options, field.name) for field in fields(Settings)}
    chosen: Any = {name: defaults.get(name) if x is None else x for name, x in given.items()}
    settings = Settings(**chosen)
    progress = 0.0 if asks_to_stop else _LEAST_PROGRESS
    if has_validation or settings.early_stopping_rounds is None:
        is_share = isinstance(options.validation, float)
        return Schedule(settings, options.validation if is_share else 0.0, False, progress)
    share = min(max(_HELD_OUT_ROWS / n_rows, 0.01), 0.2)
    return Schedule(settings, share, not asks_to_stop and share > _REFITTED_ABOVE, progress)


def _for_a_search(n_rows: int, n_classes: int, options: Options) -> dict[str, Any]:
    """Many small, varied steps. They pay only where the stage count is free to grow."""
    # Rounded, so that no difference between two machines' powers reaches the model.
    rate = round(0.03 * max(n_rows / 15_000, 1) ** 0.4 * math.sqrt(max(n_classes - 1, 1)), 2)
    defaults = {
        "learning_rate": min(rate, 0.2),
        "min_samples_leaf": min(max(n_rows // 50, 1), 5),
        "colsample_bynode": 0.5,
        "split_noise": 2.0,
    }
    if n_rows >= _FEWEST_ROWS_FOR_DEEP_TREES and options.max_leaf_nodes is None:
        defaults["max_depth"] = 8
    return defaults


def _check_combination(survey: Survey, objective: Objective, options: Options) -> None:
    kinds = {feature.name: feature.kind for feature in survey.recipe.binning.features}
    monotone = options.monotone_constraints or {}
    interacting = [name for group in options.interaction_constraints or () for name in group]
    for option, names in (
        ("monotone_constraints", monotone),
        ("interaction_constraints", interacting),
    ):
        if unknown := [name for name in names if name not in kinds]:
            advice = suggestion(unknown[0], kinds)
            raise InputError(f"{option} names {unknown[0]!r}, which is not a feature.{advice}")
    if unordered := [name for name in monotone if kinds[name] == "category"]:
        raise InputError(
            f"monotone_constraints names {unordered[0]!r}, whose values have no order."
        )

    votes, many_classes = options.method == "adaboost", len(objective.classes or ()) > 2
    conflicts = {
        "line_search and method='adaboost', whose step has a closed form": (
            votes and options.line_search
        ),
        "sampling='mvs' and method='adaboost'": votes and options.sampling == "mvs",
        "split_noise and method='adaboost'": votes and bool(options.split_noise),
        "monotone_constraints and method='adaboost'": votes and bool(monotone),
        "reg_lambda or reg_alpha and method='adaboost', whose leaves are votes": (
            votes and bool(options.reg_lambda or options.reg_alpha)
        ),
        "monotone_constraints and more than two classes": many_classes and bool(monotone),
        "line_search and ranking": options.line_search and objective.loss.task == "ranking",
        "stage_search and max_leaf_nodes": bool(options.stage_search and options.max_leaf_nodes),
        "criterion='gini' and a method other than 'adaboost'": (
            options.criterion == "gini" and not votes
        ),
    }
    for pair, conflicting in conflicts.items():
        if conflicting:
            raise InputError(f"These options cannot be used together: {pair}.")
