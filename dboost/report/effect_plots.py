"""Plots of how features move the score."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dboost.arrays import Array, Floats
from dboost.model import tables
from dboost.model.dependence import default_grid, expected_scores
from dboost.model.ensemble import Ensemble
from dboost.model.features import Feature
from dboost.report import canvas
from dboost.report.wording import class_name, feature_value, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_POINTS = 60
_MOST_CATEGORIES = 12
_SWARM_BINS = 80
_LARGEST_MICROSECONDS = 6e16  # matplotlib draws the years 1 to 9999


def score_name(ensemble: Ensemble, output: int) -> str:
    """What the raw score of an output means."""
    if ensemble.classes is None:
        target = shortened(ensemble.roles.target, 24)
        if ensemble.loss.task == "regression" and ensemble.loss.link in ("identity", "log"):
            return f"log of {target}" if ensemble.loss.link == "log" else target
        return "score"
    is_binary = ensemble.n_outputs == 1
    label = class_name(ensemble.roles.target, ensemble.classes[1 if is_binary else output])
    return f"{'log-odds' if is_binary and ensemble.loss.name == 'log_loss' else 'score'} of {label}"


def shap_swarm(
    ensemble: Ensemble, values: Array, shap: Floats, output: int, top: int, ax: "Axes | None"
) -> "Axes":
    """A dot for each row and feature, from values[n, F] and the SHAP values[n, F] of one output."""
    order = np.argsort(-np.abs(shap).mean(axis=0), kind="stable")[:top]
    ax = canvas.axes(ax, height=canvas.list_height(len(order)))
    from matplotlib.colors import LinearSegmentedColormap

    scale = LinearSegmentedColormap.from_list("", [canvas.BLUE, "#a98bb5", canvas.ORANGE])
    dots = ax.scatter(
        np.concatenate([shap[:, index] for index in order]),
        np.concatenate([row + _swarm(shap[:, index]) for row, index in enumerate(order)]),
        c=np.concatenate([_ranks(ensemble.features[index], values[:, index]) for index in order]),
        cmap=scale.with_extremes(bad=canvas.GREY),
        vmin=0,
        vmax=1,
        plotnonfinite=True,
        s=6,
        linewidths=0,
        rasterized=True,
    )
    ax.axvline(0, color=canvas.GREY, linewidth=0.8, zorder=0)
    canvas.name_rows(ax, [ensemble.features[index].name for index in order])
    canvas.name_axes(ax, f"SHAP value, in {score_name(ensemble, output)}")
    key = ax.figure.colorbar(dots, ax=ax, aspect=40, pad=0.02)
    key.set_ticks([0, 1], labels=["low", "high"])
    key.set_label("value (grey: category or missing)", labelpad=-14, fontsize="small")
    key.ax.tick_params(length=0, labelsize="small")
    key.ax.spines[:].set_visible(False)
    return ax


def _ranks(feature: Feature, values: Array) -> Floats:
    """From 0 to 1; NaN where a value has no order."""
    if feature.kind == "category":
        return np.full(len(values), np.nan)
    ranks = pd.Series(values).rank()
    return np.asarray((ranks - ranks.min()) / (ranks.max() - ranks.min() or 1))


def _swarm(across: Floats) -> Floats:
    """Heights that spread dots as widely as they are crowded."""
    bins = ((across - across.min()) / (np.ptp(across) or 1) * _SWARM_BINS).astype(np.int64)
    crowding = np.bincount(bins)[bins]
    heights = np.random.default_rng(0).uniform(-0.4, 0.4, len(bins))
    heights *= (crowding / crowding.max()) ** 0.7
    return heights


def dependence_curve(
    ensemble: Ensemble, index: int, seen: Array | None, output: int, ax: "Axes | None"
) -> "Axes":
    """`seen` are values of the feature, which say what range is worth showing."""
    feature = ensemble.features[index]
    if feature.kind in ("category", "boolean"):
        grid = default_grid(ensemble, index, seen, _MOST_CATEGORIES)
        scores = expected_scores(ensemble, index, grid)[output]
        order = np.argsort(-scores, kind="stable")
        n_shown, n_categories = min(len(order), _MOST_CATEGORIES), len(feature.categories)
        order = np.concatenate([order[: n_shown // 2], order[len(order) - (n_shown + 1) // 2 :]])
        ax = canvas.axes(ax, height=canvas.list_height(n_shown))
        ax.plot(scores[order], range(n_shown), "o", color=canvas.BLUE)
        canvas.name_rows(ax, list(tables.decoded(feature, grid[order])))
        ax.grid(True, axis="y")
        among = f" ({n_shown} of {n_categories:,})" if n_shown < n_categories else ""
        canvas.name_axes(ax, score_name(ensemble, output), shortened(feature.name, 24) + among)
        return ax

    grid = default_grid(ensemble, index, seen, _GRID_POINTS)
    if len(grid) > _GRID_POINTS // 2:
        grid = grid[1:-1]  # The extremes are often outliers, which would squeeze all the rest.
    scores = expected_scores(ensemble, index, grid)[output]
    ax = canvas.axes(ax)
    marker = "o" if len(grid) < 20 else ""
    ax.plot(_along(ax, feature, grid), scores, color=canvas.BLUE, marker=marker, markersize=3)
    canvas.name_axes(ax, shortened(feature.name), score_name(ensemble, output))
    return ax


def _along(ax: "Axes", feature: Feature, grid: Floats) -> Any:
    """Positions on an x axis, which is made to read in the feature's own terms."""
    from matplotlib import dates

    if feature.kind in ("timestamp", "date") and (np.abs(grid) < _LARGEST_MICROSECONDS).all():
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return tables.decoded(feature, grid).to_numpy()
    if feature.kind != "number":
        ax.locator_params(axis="x", nbins=4)
        ax.xaxis.set_major_formatter(lambda value, _: feature_value(feature, value))
    return grid
