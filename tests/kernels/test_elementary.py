import hashlib

import numpy as np
import pytest

from dboost.kernels.elementary import exp, log

rng = np.random.default_rng(0)
EDGES = np.array([-np.inf, -1e308, -746, -1, -0.0, 0, 5e-324, 1, 710, 1e308, np.inf, np.nan])


def test_exp_is_within_two_steps():
    x = np.concatenate([rng.uniform(-745, 709.7, 10**5), rng.normal(size=10**5)])
    np.testing.assert_array_max_ulp(exp(x), np.exp(x), 2)


def test_log_is_within_two_steps():
    x = np.concatenate([np.exp(rng.uniform(-745, 709, 10**5)), rng.uniform(0.5, 2, 10**5)])
    np.testing.assert_array_max_ulp(log(x), np.log(x), 2)


@pytest.mark.parametrize(("ours", "numpys"), [(exp, np.exp), (log, np.log)])
def test_edges_and_shapes(ours, numpys):
    with np.errstate(all="ignore"):
        expected = numpys(EDGES)
    np.testing.assert_allclose(ours(EDGES), expected, rtol=1e-15)
    np.testing.assert_array_equal(ours(EDGES.reshape(3, 4).T), ours(EDGES).reshape(3, 4).T)


def test_the_bits_are_the_same_on_every_processor():
    x = np.arange(1, 20_001) / 317
    bits = np.concatenate([exp(x), exp(-x), log(x)]).astype("<f8").tobytes()
    assert hashlib.sha256(bits).hexdigest()[:16] == "65c919fea7c1b3ae"
