"""Plots of how well predictions match the target. Rows count by their weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dboost.arrays import Array, Floats
from dboost.report import canvas
from dboost.report.wording import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BANDS = 12
_CURVE_POINTS = 300
_MOST_DOTS = 4_000


def _diagonal(ax: "Axes", through: float = 0) -> None:
    ax.axline((through, through), slope=1, color=canvas.GREY, linewidth=0.8, linestyle="--")


def roc_curves(
    classes: Sequence[str], target: Floats, probabilities: Floats, weight: Floats, ax: "Axes"
) -> None:
    """The second of two classes, or each of the commonest classes against the rest."""
    from sklearn.metrics import roc_curve

    counts = np.bincount(target.astype(np.int64), minlength=len(classes))
    commonest = np.sort(np.argsort(-counts, kind="stable")[: canvas.MOST_SERIES])
    shown = [k for k in ([1] if len(classes) == 2 else commonest) if 0 < counts[k] < len(target)]
    canvas.axes(ax)
    _diagonal(ax)
    lines = []
    for k in shown:
        false, true, _ = roc_curve(target == k, probabilities[:, k], sample_weight=weight)
        kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, _CURVE_POINTS)))
        kept = kept.clip(max=len(false) - 1)
        lines += ax.plot(false[kept], true[kept], color=canvas.BLUE if len(shown) == 1 else None)
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    canvas.name_axes(ax, "false positive rate", "true positive rate")
    canvas.legend(ax, lines, [classes[k] for k in shown], "lower right")


def band_means(predicted: Floats, actual: Array, weight: Floats) -> tuple[Floats, Floats]:
    """The mean prediction and outcome in bands of about equally many rows."""
    edges = np.quantile(predicted, np.linspace(0, 1, _BANDS + 1)[1:-1])
    bands = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    totals = np.bincount(bands, weight)
    return np.bincount(bands, weight * predicted) / totals, np.bincount(
        bands, weight * actual
    ) / totals


def calibration(
    classes: Sequence[str], target: Floats, probabilities: Floats, weight: Floats, ax: "Axes"
) -> None:
    if len(classes) == 2:
        predicted, happened = probabilities[:, 1], target == 1
        names = f"predicted probability of {classes[1]}", "observed share"
    else:
        predicted, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == target
        names = "probability of the predicted class", "share predicted rightly"
    canvas.axes(ax)
    _diagonal(ax)
    ax.plot(*band_means(predicted, happened, weight), "o-", color=canvas.BLUE, markersize=4)
    canvas.name_axes(ax, *names)


def residual_scatter(
    name: str, target: Floats, predicted: Floats, weight: Floats, ax: "Axes"
) -> None:
    residuals = target - predicted
    some = slice(None, None, -(-len(target) // _MOST_DOTS))
    canvas.axes(ax)
    ax.axhline(0, color=canvas.GREY, linewidth=0.8, linestyle="--")
    dots = {"s": 6, "linewidths": 0, "alpha": 0.35, "rasterized": True}
    ax.scatter(predicted[some], residuals[some], color=canvas.BLUE, **dots)  # type: ignore[arg-type]
    means = ax.plot(*band_means(predicted, residuals, weight), "o-", color=canvas.ORANGE, ms=3)
    canvas.legend(ax, means, ["mean residual"], "upper left")
    canvas.name_axes(ax, f"predicted {shortened(name)}", "actual minus predicted")


def residual_histogram(target: Floats, predicted: Floats, weight: Floats, ax: "Axes") -> None:
    residuals = target - predicted
    low, high = np.quantile(residuals, [0.005, 0.995])
    margin = max(abs(low), abs(high)) * 1e-6 or 0.5  # Residuals may be all but equal.
    shares, edges = np.histogram(
        residuals, 50, (low - margin, high + margin), weights=100 * weight / weight.sum()
    )
    canvas.axes(ax)
    ax.stairs(shares, edges, fill=True, color=canvas.BLUE)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8, linestyle="--")
    canvas.name_axes(ax, "actual minus predicted", "share of rows, %")
