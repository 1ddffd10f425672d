import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dboost.data.binning import Binner, Binning, sample_gaps, thresholds_in
from dboost.model.features import Feature


def sample_thresholds(sample, max_bins):
    return next(thresholds_in([sample_gaps(sample, max_bins)]))


def bins_of(column, thresholds):
    return Binner(Binning((Feature("x", "number"),), (thresholds,))).bins([column])[0]


def naive_bins(column, thresholds):
    return np.where(np.isnan(column), 0, 1 + np.searchsorted(thresholds, column.astype("f8")))


@settings(deadline=None, derandomize=True, max_examples=200)
@given(st.lists(st.floats(), min_size=1, max_size=60), st.lists(st.floats(), max_size=20))
def test_few_values_get_a_bin_each_and_any_value_is_placed_right(seen, unseen):
    column = np.array(seen)
    thresholds = sample_thresholds(column, 255)
    distinct = np.unique(column[~np.isnan(column)])
    assert bins_of(np.append(distinct, np.nan), thresholds).tolist() == [
        *range(1, len(distinct) + 1),
        0,
    ]
    with np.errstate(over="ignore"):
        beside = [np.nextafter(thresholds, end) for end in (-np.inf, np.inf)]
    probes = np.concatenate([column, unseen, thresholds, *beside])
    np.testing.assert_array_equal(bins_of(probes, thresholds), naive_bins(probes, thresholds))


@pytest.mark.parametrize("max_bins", [2, 3, 16, 255, 5000])
@pytest.mark.parametrize("shape", ["normal", "cauchy", "two clusters", "zipf"])
def test_bins_equal_a_plain_search(shape, max_bins):
    random = np.random.default_rng(0)
    column = {
        "normal": random.normal(size=20_000),
        "cauchy": random.standard_cauchy(20_000),
        "two clusters": random.normal(size=20_000) + 1e4 * random.integers(0, 2, 20_000),
        "zipf": random.zipf(1.3, 20_000),
    }[shape].astype("f4")
    thresholds = sample_thresholds(column, max_bins)
    assert min(max_bins, len(np.unique(column))) * 0.6 <= len(thresholds) + 1 <= max_bins
    assert (np.diff(thresholds) > 0).all()
    np.testing.assert_array_equal(bins_of(column, thresholds), naive_bins(column, thresholds))


def test_a_common_value_has_its_own_bin_and_leaves_the_rest_to_the_others():
    random = np.random.default_rng(1)
    column = np.where(random.random(100_000) < 0.95, 0, random.normal(size=100_000))
    bins = bins_of(column, sample_thresholds(column, 255))
    assert not np.isin(bins[column != 0], bins[column == 0]).any()
    assert len(np.unique(bins)) >= 250
    assert np.bincount(bins[column != 0]).max() <= 25


def test_thresholds_beside_infinities_are_finite_and_zeros_are_one_value():
    thresholds = sample_thresholds(np.array([-np.inf, -0.0, 0.0, 1.0, np.inf]), 255)
    assert len(thresholds) == 3
    assert np.isfinite(thresholds.astype("f4")).all()


def test_rounding_to_float32_moves_no_value_across_a_threshold_between_decimals():
    thresholds = sample_thresholds(np.arange(1, 200) / 10, 255)
    thresholds = thresholds[thresholds % 0.25 != 0]
    probes = np.concatenate([thresholds, np.nextafter(thresholds, np.inf)])
    rounded = probes.astype("f4")
    np.testing.assert_array_equal(bins_of(rounded, thresholds), bins_of(probes, thresholds))
