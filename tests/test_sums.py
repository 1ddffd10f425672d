import math

import numpy as np
import pytest

from dboost.sums import ExactSum, integer_scale


@pytest.mark.parametrize("seed", range(20))
def test_any_division_of_the_terms_gives_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-15 * seed, 15 * seed + 1, 500)
    pieces = np.split(rng.permutation(values), np.sort(rng.integers(0, 500, 30)))
    whole = float(ExactSum.of(values))
    assert float(sum(map(ExactSum.of, pieces), ExactSum())) == whole
    assert whole == pytest.approx(math.fsum(values), rel=1e-15)


def test_values_that_are_not_finite_show_in_the_sum():
    infinite = ExactSum.of(np.array([1.0, np.inf]))
    assert float(infinite + ExactSum.of(np.ones(3))) == math.inf
    assert math.isnan(float(infinite + ExactSum.of(np.array([-np.inf]))))


@pytest.mark.parametrize("n_terms", [1, 1000, 2**31 + 5, 10**12])
def test_scaled_terms_cannot_overflow(n_terms):
    largest = 123.456
    scaled = round(largest * integer_scale(largest, n_terms, 50))
    assert scaled <= 2**50
    assert min(2**49 * n_terms, 2**60) <= scaled * n_terms < 2**62
