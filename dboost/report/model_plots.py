"""Plots of what a model holds. They need no data."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dboost.errors import InputError
from dboost.metrics import resolve_metrics
from dboost.metrics.means import MeanLoss
from dboost.model import tables
from dboost.model.ensemble import Ensemble
from dboost.model.tree import LEAF, Tree
from dboost.report import canvas
from dboost.report.wording import figure, question, shortened

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_TREE_DEPTH = 6
_VALIDATION = "validation_"
_SHARES = {"gain": "the gain", "split": "the splits", "cover": "the cover"}


def validation_metrics(ensemble: Ensemble) -> list[str]:
    record = ensemble.stages[-1].record if ensemble.stages else {}
    return [name.removeprefix(_VALIDATION) for name in record if name.startswith(_VALIDATION)]


def learning_curves(ensemble: Ensemble, metric: str | None, ax: "Axes | None") -> "Axes":
    measured = validation_metrics(ensemble)
    if metric is not None and metric not in ("train_loss", *measured):
        raise InputError(f"metric must be one of {['train_loss', *measured]}, not {metric!r}.")
    metric = metric or next(iter(measured), "train_loss")
    history = tables.history(ensemble)
    curves = {}
    if "train_loss" in history and (
        (training := _on_scale_of(metric, history["train_loss"], ensemble)) is not None
    ):
        curves["training"] = (training, canvas.BLUE)
    if metric in measured:
        curves["validation"] = (history[_VALIDATION + metric], canvas.ORANGE)

    ax = canvas.axes(ax)
    marker = "o" if len(history) < 20 else ""
    lines = [
        ax.plot(history.index, curve, color=colour, marker=marker, markersize=3)[0]
        for curve, colour in curves.values()
    ]
    ax.locator_params(axis="x", integer=True)
    name = f"mean loss ({ensemble.loss.name})" if metric == "train_loss" else metric
    canvas.name_axes(ax, "stage", shortened(name, 48))
    canvas.legend(ax, lines, list(curves))
    return ax


def _on_scale_of(metric: str, losses: "pd.Series[float]", ensemble: Ensemble) -> Any:
    """The training loss as the metric, where the one follows from the other."""
    if metric in ("train_loss", ensemble.loss.name):
        return losses
    [resolved] = resolve_metrics([metric], ensemble.loss)
    if isinstance(resolved, MeanLoss) and resolved.measure is ensemble.loss:
        return (resolved.factor * losses) ** (0.5 if resolved.root else 1)
    return None


def importance_shares(ensemble: Ensemble, kind: str) -> "pd.Series[float]":
    """From the most important feature down."""
    totals = tables.importances(ensemble, kind)
    return (totals / (totals.sum() or 1)).sort_values(ascending=False, kind="stable")


def importance_bars(ensemble: Ensemble, kind: str, top: int, ax: "Axes | None") -> "Axes":
    shares = importance_shares(ensemble, kind).iloc[:top]
    ax = canvas.axes(ax, height=canvas.list_height(len(shares)))
    bars = ax.barh(range(len(shares)), 100 * shares.to_numpy(), height=0.68, color=canvas.BLUE)
    ax.bar_label(bars, fmt="{:.1f}", padding=3, fontsize="small")
    ax.set_xlim(0, 112 * shares.iloc[0] or 1)
    canvas.name_rows(ax, list(shares.index))
    canvas.name_axes(ax, f"share of {_SHARES[kind]}, %")
    return ax


@dataclass
class _Layout:
    """Ends of branches stand side by side, and each split stands midway above its children."""

    tree: Tree
    max_depth: int
    places: dict[int, tuple[float, int]] = field(default_factory=dict)
    n_ends: int = 0

    def place(self, node: int, depth: int) -> float:
        if self.tree.feature[node] == LEAF or depth == self.max_depth:
            across = float(self.n_ends)
            self.n_ends += 1
        else:
            left = int(self.tree.left[node])
            across = (self.place(left, depth + 1) + self.place(left + 1, depth + 1)) / 2
        self.places[node] = (across, depth)
        return across


def tree_diagram(
    ensemble: Ensemble, stage: int, output: int, max_depth: int, ax: "Axes | None"
) -> "Axes":
    chosen = ensemble.stages[stage - 1]
    tree = chosen.trees[output]
    layout = _Layout(tree, max_depth)
    layout.place(0, 0)
    n_levels = 1 + max(depth for _, depth in layout.places.values())
    ax = canvas.axes(ax, max(5, 1.6 * layout.n_ends), 1.2 * n_levels)
    ax.set(xlim=(-0.6, layout.n_ends - 0.4), ylim=(n_levels - 0.6, -0.45))
    ax.set_axis_off()

    scores = chosen.weight * tree.value
    largest = np.abs(scores[list(layout.places)]).max() or 1
    for node, (across, depth) in layout.places.items():
        rows = f"{tree.count[node]:,} rows"
        left = int(tree.left[node])
        fill: Any = "white"
        if tree.feature[node] != LEAF and left in layout.places:
            lines = [*question(ensemble.features[tree.feature[node]], tree, node), rows]
            for child, answer in ((left, "yes"), (left + 1, "no")):
                _branch(ax, (across, depth), layout.places[child], answer)
        else:
            more = [] if tree.feature[node] == LEAF else ["splits further"]
            lines = [f"{'+' * bool(scores[node] > 0)}{figure(float(scores[node]))}", rows, *more]
            fill = _tint(scores[node] / largest)
        box = {"boxstyle": "round,pad=0.5", "facecolor": fill, "edgecolor": canvas.GREY}
        text = "\n".join(lines)
        ax.text(
            across, depth, text, ha="center", va="center", size=9, bbox=box, **canvas.plain(text)
        )
    return ax


def _branch(ax: "Axes", start: tuple[float, int], end: tuple[float, int], answer: str) -> None:
    ax.plot(*zip(start, end, strict=True), color=canvas.GREY, linewidth=1)
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    across, depth = np.mean([start, end], axis=0)
    ax.text(across, depth, answer, ha="center", va="center", size=8, bbox=box)


def _tint(strength: float) -> Any:
    from matplotlib.colors import to_rgb

    colour = np.array(to_rgb(canvas.ORANGE if strength > 0 else canvas.BLUE))
    return 1 - 0.45 * abs(strength) * (1 - colour)
