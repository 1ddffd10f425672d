import dataclasses
import functools
import operator

import numpy as np
import pytest
from scipy.optimize import brentq

from dboost.losses import AbsoluteError, Huber, Quantile, Scored

ROBUST = [AbsoluteError(), Quantile(0.9), Huber(0.5)]


def summary(loss, residuals, leaves=None, weight=None, n_leaves=1):
    leaves = np.zeros(len(residuals), np.int32) if leaves is None else leaves
    rows = Scored(np.asarray(residuals, float), np.zeros((1, len(residuals))), weight)
    return loss.leaf_summary(rows, leaves, n_leaves, 2.0**40)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("alpha", [0.02, 0.5, 0.9])
def test_weighted_quantiles_at_any_magnitude(alpha, scale):
    rng = np.random.default_rng(0)
    leaves, weight = rng.integers(-1, 3, 40_000), rng.exponential(size=40_000)
    residuals = (rng.normal(size=40_000) + leaves) * scale
    loss = Quantile(alpha)
    values = loss.leaf_values(summary(loss, residuals, leaves, weight, 4))
    for leaf in range(3):
        inside = leaves == leaf
        covered = np.average(residuals[inside] <= values[leaf], weights=weight[inside])
        assert covered == pytest.approx(alpha, abs=2e-3)
    assert values[3] == 0


@pytest.mark.parametrize("delta", [0.01, 1, 1e6])
def test_huber_leaves_minimise_the_loss(delta):
    residuals = np.random.default_rng(0).lognormal(size=20_000) - 1
    best = brentq(lambda centre: np.clip(residuals - centre, -delta, delta).sum(), -1, 9)
    loss = Huber(delta)
    assert loss.leaf_values(summary(loss, residuals))[0] == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_huber_leaves_of_a_few_scattered_rows_balance_exactly(seed):
    rng, loss = np.random.default_rng(seed), Huber(0.5)
    # Each value has a bucket to itself, so the sketch loses nothing.
    residuals = rng.choice([-8, -3, -1, -0.25, 0, 0.5, 0.75, 2, 9], 300)
    leaves, weight = rng.integers(60, size=300), rng.integers(1, 50, 300) * 1.0
    centres = loss.leaf_values(summary(loss, residuals, leaves, weight, 60))
    pulls = weight * np.clip(residuals - centres[leaves], -0.5, 0.5)
    np.testing.assert_allclose(np.bincount(leaves, pulls), 0, atol=1e-8)


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("value", [0.0, -0.1, 1e9 + 1, 5e-324])
def test_equal_residuals_are_exact(loss, value):
    assert loss.leaf_values(summary(loss, [value] * 7)).tolist() == [value]


def test_the_median_of_a_few_rows_is_the_usual_one():
    loss = AbsoluteError()
    for residuals in ([1, 2, 40], [-3, 1, 2, 40], [0, 0, 0, 5]):
        assert loss.leaf_values(summary(loss, residuals))[0] == np.median(residuals)


def test_refitting_again_finds_a_median_far_from_zero():
    target, loss, centre = 1e9 + np.random.default_rng(0).lognormal(size=5001), AbsoluteError(), 0
    for _ in range(3):
        centre += loss.leaf_values(summary(loss, target - centre))[0]
    assert centre == pytest.approx(np.median(target), abs=1e-3)


@pytest.mark.parametrize("loss", ROBUST)
def test_no_rows_give_zeros(loss):
    assert loss.leaf_values(summary(loss, [], n_leaves=2)).tolist() == [0, 0]


def test_any_split_of_the_rows_gives_the_same_sketch():
    rng, loss = np.random.default_rng(0), AbsoluteError()
    columns = rng.normal(size=5000).round(2), rng.integers(-1, 9, 5000), rng.random(5000)
    pieces = np.split(rng.permutation(5000), [0, 1, 40, 3000])
    sketches = [summary(loss, *(column[piece] for column in columns), 9) for piece in pieces]
    merged, whole = functools.reduce(operator.add, sketches), summary(loss, *columns, 9)
    np.testing.assert_equal(dataclasses.asdict(merged), dataclasses.asdict(whole))
