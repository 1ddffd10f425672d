import io
import sys

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import dboost
from dboost.errors import DboostError, InputError
from dboost.model.features import Feature
from dboost.report.fit_plots import band_means, roc_curves
from dboost.report.wording import feature_value, visible

# Whether a font with Japanese letters is installed depends on the machine.
pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


def texts(ax):
    """Drawing fails where a name is taken for a formula."""
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return [text.get_text() for text in ax.findobj(Text)]


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_both_learning_curves_are_in_the_metrics_units(fitted, rows):
    data = fitted["regression"][1]
    model = dboost.train(data, "y", n_estimators=5, validation=data)
    training, validation = model.plot_history().lines
    np.testing.assert_array_equal(validation.get_ydata(), model.history["validation_rmse"])
    np.testing.assert_allclose(training.get_ydata(), validation.get_ydata(), rtol=1e-6)


def test_a_metric_unlike_the_loss_has_one_curve(fitted):
    model, _ = fitted["regression"]
    [line] = model.plot_history("mae").lines
    np.testing.assert_array_equal(line.get_ydata(), model.history["validation_mae"])


@pytest.mark.parametrize("kind", ["gain", "split", "cover"])
def test_importances(fitted, kind):
    model, _ = fitted["regression"]
    given = pyplot.subplots()[1]
    assert model.plot_importances(kind, top=3, ax=given) is given
    totals = model.feature_importances(kind)
    widths = [bar.get_width() for bar in given.patches]
    np.testing.assert_allclose(widths, 100 * totals.nlargest(3) / totals.sum())
    assert row_names(given) == list(map(visible, totals.nlargest(3).index))
    assert set(row_names(given)) < set(texts(given))


def test_shap_dots_are_the_values_of_the_chosen_class(fitted):
    model, data = fitted["classes"]
    ax = model.plot_shap(data[:200], label=model.classes[2], top=1)
    expected = model.explain(data[:200])[:, 2, model.features.index(row_names(ax)[0])]
    np.testing.assert_array_equal(ax.collections[0].get_offsets()[:, 0], expected)
    assert f"SHAP value, in score of {model.classes[2]}" in texts(ax)


def test_partial_dependence_reads_in_the_columns_own_terms(fitted):
    model, data = fitted["regression"]
    dollars, markup, *_ = model.features
    ax = model.plot_partial_dependence(dollars, data)
    [curve] = ax.lines
    expected = model.partial_dependence(dollars, grid=curve.get_xdata())
    np.testing.assert_allclose(curve.get_ydata(), expected["raw"])
    assert dollars in texts(ax)
    assert row_names(model.plot_partial_dependence(markup))[0] == "$x^$"
    assert row_names(model.plot_partial_dependence("member")) == ["True", "False"]
    assert "Jul" in texts(model.plot_partial_dependence("day", data))
    assert any(text.startswith("0:") for text in texts(model.plot_partial_dependence("wait")))


def test_a_tree_shows_names_dates_and_counts(fitted):
    model, _ = fitted["regression"]
    boxes = texts(model.plot_tree(max_depth=2))
    root = model.trees_to_frame().iloc[0]
    assert any(
        box.startswith("day\n≤ 2024-07-0") and box.endswith(f"\n{root['count']:,} rows")
        for box in boxes
    )
    assert any(box.startswith(f"{model.features[1]} is\n") for box in boxes)
    assert sum(box.endswith("splits further") for box in boxes) == 4


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("number", 20180131.5, "20180131.5"),
        ("number", 0.1 + 0.2, "0.3"),
        ("timestamp", 86_400.5e6, "1970-01-02 00:00:00.500000 UTC"),
        ("timestamp", 1e19, "1e+19 µs"),
        ("date", -0.5 * 86_400e6, "1969-12-31"),
        ("time", 3_600e6, "01:00:00"),
        ("duration", -90e6, "-0:01:30"),
    ],
)
def test_thresholds(kind, value, expected):
    assert feature_value(Feature("x", kind), value) == expected


def test_fit_plots_count_a_weight_of_two_as_two_rows():
    scores, target = np.array([0.1, 0.4, 0.6, 0.9]), np.array([0.0, 1, 0, 1])
    ax = pyplot.subplots()[1]
    roc_curves("ab", target, np.column_stack([1 - scores, scores]), np.array([1.0, 2, 1, 1]), ax)
    assert np.trapezoid(ax.lines[-1].get_ydata(), ax.lines[-1].get_xdata()) == pytest.approx(4 / 6)
    predicted, actual = band_means(np.full(4, 0.5), target, np.array([1.0, 2, 1, 1]))
    assert (predicted.tolist(), actual.tolist()) == ([0.5], [0.6])


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        ("plot_history", {"metric": "auc"}, "log_loss"),
        ("plot_importances", {"top": 0}, "top"),
        ("plot_partial_dependence", {"feature": "dey"}, "Did you mean 'day'"),
        ("plot_tree", {"stage": 21}, "from 1 to 20"),
        ("plot_tree", {"max_depth": 30}, "from 1 to 6"),
        ("plot_tree", {"label": "low"}, "no class 'low'"),
    ],
)
def test_a_refusal_leaves_no_figure(fitted, plot, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(fitted["classes"][0], plot)(**arguments)
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_error_names_the_extra(fitted, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(DboostError, match=r"\[plot\]"):
        fitted["binary"][0].plot_importances()
