"""A model in a few words, for a terminal or a notebook."""

from html import escape

from dboost.model import tables
from dboost.model.ensemble import Ensemble

_MOST_NAMES = 6
_MOST_LETTERS = 40


def one_line(ensemble: Ensemble) -> str:
    classes = "" if ensemble.classes is None else f", classes={len(ensemble.classes)}"
    return (
        f"Model(target={ensemble.roles.target!r}, loss={ensemble.loss.name!r}{classes}, "
        f"features={len(ensemble.features)}, stages={len(ensemble.stages)})"
    )


def html_table(ensemble: Ensemble) -> str:
    gains = tables.importances(ensemble, "gain").sort_values(ascending=False, kind="stable")
    facts = {"Target": _shortened(ensemble.roles.target), "Loss": _shortened(ensemble.loss.name)}
    if ensemble.classes is not None:
        facts["Classes"] = _listed(list(ensemble.classes))
    facts["Stages"] = f"{len(ensemble.stages):,}"
    facts["Features, by gain"] = _listed(list(gains.index))
    if ensemble.stages:
        facts |= {name: f"{value:.6g}" for name, value in ensemble.stages[-1].record.items()}
    cell = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(text)}</td></tr>"
        for name, text in facts.items()
    )
    # The classes keep a notebook's MathJax from reading dollar signs in names as formulas.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption {cell}>dboost model</caption>{rows}</table>"
    )


def _shortened(name: object) -> str:
    text = str(name)
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + "…"


def _listed(names: list[object]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(_shortened, names[:_MOST_NAMES])) + more
