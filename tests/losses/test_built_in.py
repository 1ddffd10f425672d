import json

import numpy as np
import pytest

from dboost.errors import InputError
from dboost.losses import Exponential, Quantile, Scored, resolve_loss, restore_loss

REGRESSION = ["squared_error", "absolute_error", "huber:0.7", "quantile:0.9"]
DEVIANCES = ["poisson", "gamma", "tweedie:1.3", "tweedie:1.5"]
CASES = [(name, 0) for name in REGRESSION + DEVIANCES] + [
    (name, n_classes) for name in ("log_loss", "exponential") for n_classes in (2, 3, 11)
]
each_loss = pytest.mark.parametrize(("name", "n_classes"), CASES)


def random_rows(name, n_classes, n_rows=1100):
    rng = np.random.default_rng(0)
    loss = resolve_loss(name)
    target = rng.integers(n_classes, size=n_rows) * 1.0 if n_classes else rng.gamma(2, size=n_rows)
    if name.startswith(("poisson", "tweedie")):
        target[::3] = 0
    return loss, Scored(target, rng.normal(size=(loss.n_outputs(n_classes), n_rows)))


def derived(loss, rows):
    gradients, hessians = np.empty((2, *rows.raw.shape))
    return loss.derive(rows, gradients, hessians), gradients, hessians


def nudged(rows, output, step):
    raw = rows.raw.copy()
    raw[output] += step
    return Scored(rows.target, raw)


@each_loss
def test_gradients_are_numerical_derivatives(name, n_classes):
    loss, rows = random_rows(name, n_classes)
    losses, gradients, _ = derived(loss, rows)
    np.testing.assert_array_equal(losses, loss.losses(rows))
    for output, gradient in enumerate(gradients):
        above, below = (loss.losses(nudged(rows, output, step)) for step in (1e-6, -1e-6))
        np.testing.assert_allclose(gradient, (above - below) / 2e-6, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "n_classes", "factor"),
    [("squared_error", 0, 1), ("log_loss", 2, 1), ("log_loss", 4, 4 / 3), ("exponential", 2, 1)],
)
def test_hessians_are_numerical_derivatives(name, n_classes, factor):
    loss, rows = random_rows(name, n_classes)
    above, below = (derived(loss, nudged(rows, 0, step))[1][0] for step in (1e-6, -1e-6))
    expected = factor * (above - below) / 2e-6
    np.testing.assert_allclose(derived(loss, rows)[2][0], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", DEVIANCES)
def test_a_deviance_steps_to_the_log_ratio_and_never_past_two(name):
    raw = np.array([[-0.05, 0.05, -200, 200]])
    _, gradients, hessians = derived(resolve_loss(name), Scored(np.ones(4), raw))
    np.testing.assert_allclose(-gradients / hessians, [[0.05, -0.05, 2, -2]], rtol=1e-3)


def test_log_loss_is_precise_in_both_tails():
    raw = np.linspace(-600, 600, 4001)
    losses, gradients, _ = derived(resolve_loss("log_loss"), Scored(np.zeros(4001), raw[None]))
    np.testing.assert_allclose(losses, np.logaddexp(0, raw), rtol=1e-14)
    np.testing.assert_allclose(gradients[0], 1 / (1 + np.exp(-raw)), rtol=1e-14)


@each_loss
def test_extreme_scores_stay_finite(name, n_classes):
    loss, rows = random_rows(name, n_classes)
    rows = Scored(rows.target, rows.raw * np.logspace(0, 100, len(rows.target)))
    losses, gradients, hessians = derived(loss, rows)
    assert np.isfinite([losses, *gradients, *hessians]).all()
    assert (hessians >= 0).all()
    if n_classes:
        np.testing.assert_allclose(loss.inverse_link(rows.raw).sum(axis=1), 1)


@each_loss
def test_a_row_gives_the_same_bits_wherever_it_lies(name, n_classes):
    loss, rows = random_rows(name, n_classes)
    whole = derived(loss, rows)
    for piece in (slice(0, 0), slice(5, 6), slice(7, 10), slice(13, None)):
        results = derived(loss, Scored(rows.target[piece], rows.raw[:, piece]))
        for result, expected in zip(results, whole, strict=True):
            np.testing.assert_array_equal(result, expected[..., piece])
        predictions = loss.inverse_link(rows.raw[:, piece])
        np.testing.assert_array_equal(predictions, loss.inverse_link(rows.raw)[piece])


@pytest.mark.parametrize(
    ("name", "n_classes"), [case for case in CASES if resolve_loss(case[0]).baseline_is_best]
)
def test_the_baseline_is_the_best_constant(name, n_classes):
    loss, rows = random_rows(name, n_classes)
    means = [np.mean(rows.target == k) for k in range(n_classes)] or [rows.target.mean()]
    raw = np.array(loss.baseline(means))[:, None] + np.zeros_like(rows.raw)
    np.testing.assert_allclose(derived(loss, Scored(rows.target, raw))[1].mean(1), 0, atol=1e-12)
    np.testing.assert_allclose(loss.inverse_link(raw)[0], means)


def test_exponents_are_adaboosts_and_sammes():
    two = Scored(np.array([0.0, 1.0]), np.array([[3.0, 2.0]]))
    three = Scored(np.array([2.0]), np.array([[1.0], [2.0], [6.0]]))
    assert Exponential().exponents(two).tolist() == [3, -2]
    assert Exponential().exponents(three).tolist() == [-3]


@pytest.mark.parametrize("name", [*dict(CASES), "lambdarank:5"])
def test_a_description_restores_the_loss(name):
    loss = resolve_loss(name)
    restored = restore_loss(json.loads(json.dumps(loss.describe())))
    assert (type(restored), vars(restored)) == (type(loss), vars(loss))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("logloss", "Did you mean 'log_loss'"),
        ("quantile:1", "between 0 and 1, not 1.0"),
        ("quantile:high", "must be a number, not 'high'"),
        ("huber:nan", "above 0"),
        ("tweedie:2", "between 1 and 2"),
        ("lambdarank:2.5", "whole number"),
        ("poisson:1", "takes no parameter"),
        (Quantile, r"write Quantile\(\)"),
        (abs, "a name or a dboost.Loss"),
    ],
)
def test_a_bad_loss_is_refused(loss, message):
    with pytest.raises(InputError, match=message):
        resolve_loss(loss)


@pytest.mark.parametrize(
    "description",
    [
        {},
        {"name": "x"},
        {"name": "huber"},
        {"name": "huber", "delta": "1"},
        {"name": "x", "custom": 1},
    ],
)
def test_a_damaged_description_is_refused(description):
    with pytest.raises(InputError):
        restore_loss(description)


@pytest.mark.parametrize(
    ("name", "lowest", "highest", "named"),
    [
        ("poisson", -1.5, 3, "-1.5"),
        ("tweedie", -2, 3, "-2"),
        ("gamma", 0, 3, "0"),
        ("lambdarank", -1, 3, "-1"),
        ("lambdarank", 0, 500, "500"),
    ],
)
def test_a_target_out_of_range_is_named(name, lowest, highest, named):
    with pytest.raises(InputError, match=f"one is {named}"):
        resolve_loss(name).check_target(lowest, highest)
