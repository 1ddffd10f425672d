"""The report: one HTML page that loads nothing and runs nothing."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from html import escape
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from dboost.arrays import Floats
from dboost.model import tables
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor, starting_scores
from dboost.report import canvas, effect_plots, fit_plots, model_plots
from dboost.report.sample import Sample, explained
from dboost.report.wording import class_name, figure, shortened, visible

_TOP_FEATURES = 15
_DEPENDENCE_PLOTS = 6
_TREE_DEPTH = 3
_MOST_TABLE_ROWS = 200
_MOST_CLASSES = 30
_FACTS = {
    "n_rows": "rows",
    "n_skipped": "rows left out",
    "fingerprint": "fingerprint of the rows",
    "origin": "continued from",
}
_STYLE = {
    "svg.fonttype": "none",  # Text stays text, and the browser has fonts for every script.
    "svg.hashsalt": "dboost",  # Otherwise each run gives other bytes.
    "font.size": 9.5,
    **dict.fromkeys(["text.color", "axes.labelcolor"], canvas.INK),
    **dict.fromkeys(["xtick.labelcolor", "ytick.labelcolor"], canvas.INK),
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def report_page(
    ensemble: Ensemble, sample: Sample | None = None, metrics: Mapping[str, float] | None = None
) -> str:
    """HTML, to be saved as UTF-8. `metrics` are of all the rows that `sample` is drawn from."""
    canvas.require_matplotlib()
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", r"Glyph \d+ .*missing from|.*does not support .* natively"
        )
        sections = {
            "Fit": list(_fit(ensemble, sample)),
            "Training": list(_training(ensemble)),
            "Features": list(_features(ensemble, sample)),
            "Partial dependence": list(_dependence(ensemble, sample)),
            "First tree": list(_first_tree(ensemble)),
            "Details": list(_details(ensemble)),
        }
    shown = {title: cards for title, cards in sections.items() if cards}
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return Template(template).substitute(
        target=_text(ensemble.roles.target),
        outline=_text(_outline(ensemble)),
        links="".join(f'<a href="#section-{i}">{title}</a>' for i, title in enumerate(shown)),
        headline=_headline(ensemble, sample, metrics),
        sections="\n".join(
            f'<section id="section-{i}"><h2>{title}</h2><div class="cards">{"".join(cards)}</div>'
            "</section>"
            for i, (title, cards) in enumerate(shown.items())
        ),
    )


def _text(value: Any) -> str:
    return escape(visible(value))


def _card(title: str, note: str, body: str, span: str = "half") -> str:
    note = f"<p>{_text(note)}</p>" if note else ""
    return f'<article class="{span}"><h3>{_text(title)}</h3>{note}{body}</article>'


def _plot(draw: Callable[[Any], object], width: float = 5.6, height: float = 3.5) -> str:
    from matplotlib.figure import Figure

    drawing, text = Figure((width, height), layout="constrained"), io.StringIO()
    draw(drawing.subplots())
    drawing.savefig(text, format="svg", dpi=150, metadata=_NO_METADATA)
    return "<svg" + text.getvalue().partition("<svg")[2]


def _table(rows: Iterable[Sequence[Any]], heads: Sequence[str] = ()) -> str:
    head = "".join(f'<th scope="col">{_text(name)}</th>' for name in heads)
    body = "".join(
        f'<tr><th scope="row">{_text(name)}</th>'
        + "".join(f"<td>{escape(figure(cell))}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in rows
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>{body}</table></div>'


def _counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _outline(ensemble: Ensemble) -> str:
    task = ensemble.loss.task.capitalize()
    return " · ".join(
        [
            f"{len(ensemble.classes):,} classes" if ensemble.classes else task,
            ensemble.loss.name,
            _counted(len(ensemble.stages), "stage"),
            _counted(len(ensemble.features), "feature"),
        ]
    )


def _headline(
    ensemble: Ensemble, sample: Sample | None, metrics: Mapping[str, float] | None
) -> str:
    if metrics and sample:
        figures, note = (
            metrics,
            f"Measured on the {sample.n_source_rows:,} rows given to the report.",
        )
    else:
        record = ensemble.stages[-1].record if ensemble.stages else {}
        figures = {k: v for k, v in record.items() if k.startswith(("train_", "validation_"))}
        note = "At the last stage. Give the report held-out rows to see the fit and SHAP values."
    tiles = "".join(
        f"<div><dt>{_text(name)}</dt><dd>{figure(value)}</dd></div>"
        for name, value in figures.items()
    )
    return f"<dl>{tiles}</dl><p>{note}</p>"


def _drawn_from(sample: Sample, n_rows: int) -> str:
    return f" From {n_rows:,} random rows." if n_rows < sample.n_source_rows else ""


def _predictions(ensemble: Ensemble, sample: Sample) -> Floats:
    raw = starting_scores(ensemble, len(sample.values), sample.offset)
    Predictor(ensemble.features, ensemble.stages).add_scores(sample.values, raw)
    return ensemble.loss.inverse_link(raw)


def _fit(ensemble: Ensemble, sample: Sample | None) -> Iterator[str]:
    # A loss of the user's own may have a link that only its code knows.
    if not sample or sample.target is None or ensemble.loss.task == "ranking":
        return
    if ensemble.loss.link is None:
        return
    weight = np.ones(len(sample.target)) if sample.weight is None else sample.weight
    counts = ~np.isnan(sample.target) & (weight > 0)
    if not counts.any():
        return
    rows = sample.target[counts], _predictions(ensemble, sample)[counts], weight[counts]
    basis = _drawn_from(sample, len(counts))
    if ensemble.classes is None:
        yield _card(
            "Residuals by prediction",
            "Where the line leaves zero, predictions are biased." + basis,
            _plot(partial(fit_plots.residual_scatter, ensemble.roles.target, *rows)),
        )
        yield _card(
            "Spread of residuals",
            "The middle 99% of them.",
            _plot(partial(fit_plots.residual_histogram, *rows)),
        )
        return
    names = [class_name(ensemble.roles.target, label) for label in ensemble.classes]
    many = "Each of the commonest classes against the rest. " * (len(ensemble.classes) > 2)
    yield _card(
        "ROC",
        f"{many}The dashed line is chance.{basis}",
        _plot(partial(fit_plots.roc_curves, names, *rows)),
    )
    yield _card(
        "Calibration",
        "On the dashed line, probabilities can be taken at face value.",
        _plot(partial(fit_plots.calibration, names, *rows)),
    )


def _training(ensemble: Ensemble) -> Iterator[str]:
    if not ensemble.stages:
        return
    for metric in model_plots.validation_metrics(ensemble)[:3] or ["train_loss"]:
        curves = _plot(partial(model_plots.learning_curves, ensemble, metric), height=3.2)
        yield _card(f"Learning curve: {metric}", "", curves)
    roles = {role: name for role, name in vars(ensemble.roles).items() if name is not None}
    summary = ensemble.summary
    facts = roles | {title: summary[name] for name, title in _FACTS.items() if name in summary}
    if ensemble.classes:
        more = ["…"] * (len(ensemble.classes) > _MOST_CLASSES)
        facts["classes"] = [*map(shortened, ensemble.classes[:_MOST_CLASSES]), *more]
    yield _card("Training data", "", _table(facts.items()))


def _features(ensemble: Ensemble, sample: Sample | None) -> Iterator[str]:
    height = canvas.list_height(min(len(ensemble.features), _TOP_FEATURES))

    def importances(kind: str, note: str) -> str:
        draw = partial(model_plots.importance_bars, ensemble, kind, _TOP_FEATURES)
        return _card(f"Importance by {kind}", note, _plot(draw, height=height))

    yield importances("gain", "How much of the fall in training loss each feature brought.")
    if not sample:
        yield importances("split", "How often each feature is asked about.")
        return
    values, shap = explained(ensemble, sample)
    output = int(np.abs(shap).sum(axis=(0, 2)).argmax())
    draw = partial(
        effect_plots.shap_swarm, ensemble, values, shap[:, output], output, _TOP_FEATURES
    )
    note = "How far each feature moves each row's score." + _drawn_from(sample, len(values))
    yield _card("SHAP values", note, _plot(draw, height=height))


def _dependence(ensemble: Ensemble, sample: Sample | None) -> Iterator[str]:
    gains = tables.importances(ensemble, "gain").to_numpy()
    for index in np.argsort(-gains, kind="stable")[:_DEPENDENCE_PLOTS]:
        if gains[index] > 0:
            seen = sample.values[:, index] if sample else None
            output = _output_moved_most(ensemble, index)
            draw = partial(effect_plots.dependence_curve, ensemble, index, seen, output)
            title = shortened(ensemble.features[index].name, 60)
            yield _card(title, "", _plot(draw, 3.6, 2.8), "third")


def _output_moved_most(ensemble: Ensemble, feature: int) -> int:
    gains = [[t.gain[t.feature == feature].sum() for t in stage.trees] for stage in ensemble.stages]
    return int(np.sum(gains, axis=0).argmax())


def _first_tree(ensemble: Ensemble) -> Iterator[str]:
    if ensemble.stages:
        yield _card(
            f"What stage 1 adds to the {effect_plots.score_name(ensemble, 0)}",
            f"Its top {_TREE_DEPTH} levels. A missing value answers no, unless a box says so.",
            _plot(partial(model_plots.tree_diagram, ensemble, 1, 0, _TREE_DEPTH), 11.6, 4.4),
            "whole",
        )


def _details(ensemble: Ensemble) -> Iterator[str]:
    features = ensemble.features
    columns = tables.importances(ensemble, "split").to_frame("splits")
    kinds = [f"{len(f.categories):,} categories" if f.categories else f.kind for f in features]
    columns.insert(0, "kind", kinds)
    with suppress(KeyError, TypeError, ValueError):  # A model file need not hold these counts.
        counts = np.array(ensemble.summary["missing"], np.float64)
        columns.insert(1, "missing", list(map(_percent, counts / ensemble.summary["n_rows"])))
    shares = model_plots.importance_shares(ensemble, "gain")
    columns = columns.assign(gain=shares.map(_percent)).loc[shares.index[:_MOST_TABLE_ROWS]]
    note = f"The first {len(columns)} of {len(features):,}." * (len(columns) < len(features))
    yield _card("Features", note, _table(columns.itertuples(), ["name", *columns.columns]))
    options = {"loss": repr(ensemble.loss)} | dict(sorted(ensemble.options.items()))
    yield _card("Options", "", _table(options.items()))


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"
