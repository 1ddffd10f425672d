import functools
import itertools
import math
import operator
import pickle

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

from dboost.errors import InputError
from dboost.losses import Scored, resolve_loss
from dboost.metrics import figures, reported_metrics, resolve_metrics


def one_against_rest(score):
    def mean(y, p, sample_weight):
        labels = [1] if p.shape[1] == 2 else range(p.shape[1])
        return np.mean([score(y == k, p[:, k], sample_weight=sample_weight) for k in labels])

    return mean


def huber(y, p, sample_weight):
    return np.average(special.huber(0.5, y - p), weights=sample_weight)


def accuracy(y, p, sample_weight):
    return reference.accuracy_score(y, p.argmax(axis=1), sample_weight=sample_weight)


REGRESSION = {
    "rmse": reference.root_mean_squared_error,
    "mae": reference.mean_absolute_error,
    "r2": reference.r2_score,
    "pinball:0.8": functools.partial(reference.mean_pinball_loss, alpha=0.8),
    "huber:0.5": huber,
    "poisson_deviance": reference.mean_poisson_deviance,
    "gamma_deviance": reference.mean_gamma_deviance,
    "tweedie_deviance:1.2": functools.partial(reference.mean_tweedie_deviance, power=1.2),
}
CLASSIFICATION = {
    "log_loss": reference.log_loss,
    "accuracy": accuracy,
    "auc": one_against_rest(reference.roc_auc_score),
    "average_precision": one_against_rest(reference.average_precision_score),
}
CASES = [
    *itertools.product(REGRESSION, ["squared_error", "poisson"], [0]),
    *itertools.product(CLASSIFICATION, ["log_loss", "exponential"], [2, 3]),
]
each_case = pytest.mark.parametrize(("name", "loss", "n_classes"), CASES)


def random_rows(n_classes, weighted, n_rows=1000):
    rng = np.random.default_rng(0)
    target = rng.integers(n_classes, size=n_rows) * 1.0 if n_classes else rng.gamma(2, size=n_rows)
    raw = rng.normal(size=(n_classes if n_classes > 2 else 1, n_rows)).round(1) + target / 2
    weight = 10 ** rng.uniform(-3, 3, n_rows) if weighted else None
    return Scored(target, raw if n_classes else np.abs(raw) + 0.1, weight)


def measure(name, loss, rows, pieces=None, passes=None):
    (metric,) = resolve_metrics([name], resolve_loss(loss))
    parts = (
        [rows]
        if pieces is None
        else [
            Scored(
                rows.target[at], rows.raw[:, at], None if rows.weight is None else rows.weight[at]
            )
            for at in pieces
        ]
    )

    def summarise(metrics):
        if passes is not None:
            passes.append(metrics)
        summaries = [pickle.loads(pickle.dumps(metrics[0].summarise(part))) for part in parts]
        return [functools.reduce(operator.add, summaries)]

    return figures([metric], summarise([metric]), summarise)[name]


@each_case
@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_equal_scikit_learns(name, loss, n_classes, weighted):
    rows = random_rows(n_classes, weighted)
    predictions = resolve_loss(loss).inverse_link(rows.raw)
    if name in ("auc", "average_precision") and n_classes == 2:
        predictions = np.vstack([rows.raw, rows.raw]).T  # scores that the link cannot merge
    expected = (REGRESSION | CLASSIFICATION)[name](
        rows.target, predictions, sample_weight=rows.weight
    )
    assert measure(name, loss, rows) == pytest.approx(expected, rel=1e-8)


@each_case
@pytest.mark.parametrize("weighted", [False, True])
def test_any_split_of_the_rows_gives_the_same_bits(name, loss, n_classes, weighted):
    rows = random_rows(n_classes, weighted)
    order = np.argsort(rows.weight if weighted else rows.raw[0])
    pieces = np.split(order, [0, 1, 30, 400])
    assert measure(name, loss, rows, pieces) == measure(name, loss, rows)


SCORES = {
    "spread": lambda signal: signal,
    "bunched": lambda signal: -2.3 + 1e-9 * signal,
    "bunched with outliers": lambda signal: (
        0.7 + 1e-7 * signal + 50 * (np.abs(signal) > 3.5) * signal
    ),
    "many magnitudes": lambda signal: np.sinh(30 * signal),
    "half tied": lambda signal: np.maximum(signal, 0.1),
    "half bunched": lambda signal: np.where(np.arange(len(signal)) % 2, signal, 0.7 + signal / 1e9),
    "bunches in bunches": lambda signal: 0.7 + signal / 1e5 ** (np.arange(len(signal)) % 4),
}


@pytest.mark.parametrize("shape", SCORES)
@pytest.mark.parametrize(("share", "weighted"), [(0.5, False), (0.002, False), (0.3, True)])
def test_areas_stay_close_when_the_summary_is_full(shape, share, weighted):
    rng, n_rows = np.random.default_rng(0), 250_000
    target = (rng.random(n_rows) < share) * 1.0
    scores = SCORES[shape](rng.normal(size=n_rows) + 1.5 * target)
    rows = Scored(target, scores[None], rng.exponential(size=n_rows) if weighted else None)
    pieces = np.array_split(np.argsort(scores), 3)
    for name, exact in [
        ("auc", reference.roc_auc_score),
        ("average_precision", reference.average_precision_score),
    ]:
        area = measure(name, "log_loss", rows)
        assert area == pytest.approx(exact(target, scores, sample_weight=rows.weight), abs=1e-4)
    assert measure(name, "log_loss", rows, pieces) == area


@pytest.mark.parametrize("name", ["auc", "average_precision"])
@pytest.mark.parametrize("share", [0.5, 0.002])
def test_ordinary_scores_take_one_pass(name, share):
    rng, passes = np.random.default_rng(0), []
    target = (rng.random(250_000) < share) * 1.0
    scores = rng.normal(size=len(target)) + 1.5 * target + np.log(share)
    measure(name, "log_loss", Scored(target, scores[None]), passes=passes)
    assert len(passes) == 1


def test_r2_is_stable_for_a_large_mean():
    rows = random_rows(0, weighted=True)
    shifted = Scored(rows.target + 1e10, rows.raw + 1e10, rows.weight)
    expected = reference.r2_score(shifted.target, shifted.raw[0], sample_weight=rows.weight)
    assert measure("r2", "squared_error", shifted) == pytest.approx(expected, abs=1e-8)


def test_r2_of_a_constant_target():
    target = np.full(9, 0.1)
    assert measure("r2", "squared_error", Scored(target, target[None])) == 1
    assert measure("r2", "squared_error", Scored(target, target[None] + 1)) == 0


@pytest.mark.parametrize("cut", [1, 5, None])
@pytest.mark.parametrize("weighted", [False, True])
def test_ndcg_equals_scikit_learns_with_ties(cut, weighted):
    rng = np.random.default_rng(0)
    relevance, scores = rng.integers(4, size=(40, 12)) * 1.0, rng.normal(size=(40, 12)).round()
    weight = rng.random(40) if weighted else None
    row_weight = np.repeat(weight, 12) if weighted else None
    rows = Scored(relevance.ravel(), scores.reshape(1, -1), row_weight, np.arange(41) * 12)
    expected = reference.ndcg_score(2**relevance - 1, scores, k=cut, sample_weight=weight)
    assert measure(f"ndcg@{cut}" if cut else "ndcg", "lambdarank", rows) == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["tweedie", "log_loss", "lambdarank"])
def test_no_rows_give_no_figure(loss):
    rows = Scored(np.zeros(0), np.zeros((1, 0)), None, np.zeros(1, int))
    metrics = reported_metrics(resolve_loss(loss))
    assert all(math.isnan(metric.finish(metric.summarise(rows))) for metric in metrics)


def test_one_class_has_no_auc():
    assert math.isnan(measure("auc", "log_loss", Scored(np.ones(3), np.zeros((1, 3)))))


def test_a_metric_takes_its_parameter_from_the_loss():
    rows = random_rows(0, weighted=False)
    assert measure("pinball", "quantile:0.8", rows) == measure("pinball:0.8", "huber", rows)


@pytest.mark.parametrize(
    ("name", "loss", "message"),
    [
        ("rmsee", "huber", "Did you mean 'rmse'"),
        ("auc", "poisson", "no metric 'auc' for regression"),
        ("ndcg@0", "lambdarank", "positive whole number"),
        ("accuracy:2", "log_loss", "takes no parameter"),
    ],
)
def test_a_bad_metric_is_refused(name, loss, message):
    with pytest.raises(InputError, match=message):
        resolve_metrics([name], resolve_loss(loss))
