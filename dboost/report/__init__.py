"""Plots, and the HTML report. matplotlib is imported only once something is drawn.

What needs data takes a `Sample`, which the scoring layer reads from the rows that `draw_tables`
picks. `label` names the class to show, where a model has more than two.
"""

import numbers
from typing import TYPE_CHECKING, Any

from dboost.errors import InputError, suggestion
from dboost.model.ensemble import Ensemble
from dboost.report import effect_plots, model_plots
from dboost.report.page import report_page
from dboost.report.sample import Sample, draw_tables, explained

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "Sample",
    "draw_tables",
    "plot_history",
    "plot_importances",
    "plot_partial_dependence",
    "plot_shap",
    "plot_tree",
    "report_page",
]

_MOST_LISTED_FEATURES = 200


def plot_history(
    ensemble: Ensemble, metric: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Learning curves of a validation metric (default: the first), or of "train_loss"."""
    return model_plots.learning_curves(ensemble, metric, ax)


def plot_importances(
    ensemble: Ensemble, kind: str = "gain", *, top: int = 20, ax: "Axes | None" = None
) -> "Axes":
    """The `top` features' shares of the "gain", "split" count or "cover"."""
    _check_range("top", top, _MOST_LISTED_FEATURES)
    return model_plots.importance_bars(ensemble, kind, top, ax)


def plot_shap(
    ensemble: Ensemble,
    sample: Sample,
    *,
    label: Any = None,
    top: int = 20,
    ax: "Axes | None" = None,
) -> "Axes":
    """The SHAP values of the `top` features, with a dot for each of up to 1,000 random rows."""
    _check_range("top", top, _MOST_LISTED_FEATURES)
    output = _output(ensemble, label)
    values, shap = explained(ensemble, sample)
    return effect_plots.shap_swarm(ensemble, values, shap[:, output], output, top, ax)


def plot_partial_dependence(
    ensemble: Ensemble,
    feature: str,
    sample: Sample | None = None,
    *,
    label: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The raw score along one feature: over its values in the data, or else over its splits."""
    names = [known.name for known in ensemble.features]
    if feature not in names:
        raise InputError(f"The model has no feature {feature!r}.{suggestion(str(feature), names)}")
    index = names.index(feature)
    seen = None if sample is None else sample.values[:, index]
    return effect_plots.dependence_curve(ensemble, index, seen, _output(ensemble, label), ax)


def plot_tree(
    ensemble: Ensemble,
    stage: int = 1,
    *,
    label: Any = None,
    max_depth: int = 3,
    ax: "Axes | None" = None,
) -> "Axes":
    """The top levels of a stage's tree. Stages count from 1, as in the history."""
    _check_range("stage", stage, len(ensemble.stages))
    _check_range("max_depth", max_depth, model_plots.MOST_TREE_DEPTH)
    return model_plots.tree_diagram(ensemble, stage, _output(ensemble, label), max_depth, ax)


def _check_range(name: str, value: Any, highest: int) -> None:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= highest:
        raise InputError(f"{name} must be a whole number from 1 to {highest}, not {value!r}.")


def _output(ensemble: Ensemble, label: Any) -> int:
    if label is None:
        return 0
    if ensemble.n_outputs == 1 or ensemble.classes is None:
        raise InputError("label is for models of more than two classes: this one has one score.")
    if label not in ensemble.classes:
        nearest = suggestion(str(label), map(str, ensemble.classes))
        raise InputError(f"The model has no class {label!r}.{nearest}")
    return ensemble.classes.index(label)
