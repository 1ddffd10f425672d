"""Axes in one style, on which users' names stay plain text."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dboost.errors import DboostError
from dboost.report.wording import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY, INK = "#2563b0", "#d9641e", "#9aa3ad", "#1f2933"
MOST_SERIES = 10  # the colours of matplotlib's cycle


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise DboostError(
            'Plots and reports need matplotlib. In the dboost folder, run: pip install ".[plot]"'
        ) from None


def axes(ax: "Axes | None", width: float = 6.4, height: float = 4.0) -> "Axes":
    """The given axes, or those of a new pyplot figure of this size in inches."""
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY)
    ax.set_axisbelow(True)
    ax.grid(color=GREY, alpha=0.25, linewidth=0.6)
    return ax


def list_height(n_rows: int) -> float:
    """Inches for a plot with a row for each name."""
    return max(2.4, 1.0 + 0.25 * n_rows)


def plain(*texts: str) -> dict[str, Any]:
    """Text properties under which `$` is no formula, and other scripts find an installed font."""
    from matplotlib import rcParams

    beyond_ascii = sorted({letter for text in texts for letter in text if not letter.isascii()})
    fallbacks = dict.fromkeys(filter(None, map(_font_with, beyond_ascii)))
    families = [*rcParams["font.family"], *fallbacks]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


@functools.cache
def _font_with(letter: str) -> str | None:
    from matplotlib import font_manager

    upright = [
        font
        for font in font_manager.fontManager.ttflist
        # Last Resort has a placeholder for every letter.
        if font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
    ]
    # matplotlib's own font has most letters, which spares opening all the others.
    for font in sorted(upright, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        with suppress(OSError, RuntimeError):  # removed or damaged since matplotlib listed it
            if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
    return None


def name_rows(ax: "Axes", names: Sequence[Any]) -> None:
    """Label the heights 0, 1, ... from the top down."""
    labels = [shortened(name) for name in names]
    ax.set_yticks(range(len(labels)), labels, **plain(*labels))
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")


def name_axes(ax: "Axes", x: str, y: str = "") -> None:
    ax.set_xlabel(x, **plain(x))
    ax.set_ylabel(y, **plain(y))


def legend(ax: "Axes", lines: Sequence[Any], labels: Sequence[str], place: str = "best") -> None:
    # Labels are set afterwards, since a legend drops those that start with an underscore.
    box = ax.legend(lines, ["?"] * len(labels), loc=place, frameon=False, fontsize="small")  # type: ignore[call-overload]
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **plain(label))
