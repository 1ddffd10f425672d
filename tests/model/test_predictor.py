import numpy as np
import pytest

from dboost.model.predictor import Predictor
from tests.model.random_models import FEATURES, plain_raw, random_ensemble, random_values

SHAPES = {
    "leaves": {"n_leaves": 1},
    "stumps": {"n_leaves": 2},
    "bushy": {"n_leaves": 60},
    "numbers": {"n_leaves": 30, "features": FEATURES[::2]},
    "lopsided": {"n_leaves": 65, "max_depth": 64, "lopsided": True},
    "classes": {"classes": ("a", "b", "c")},
    "no stages": {"n_stages": 0},
}


def scores(ensemble, values, n_threads=1):
    raw = np.repeat(np.array(ensemble.intercept)[:, None], len(values), axis=1)
    Predictor(ensemble.features, ensemble.stages).add_scores(values, raw, n_threads)
    return raw


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_scores_equal_a_plain_walk_to_the_bit(shape, missing):
    for seed, n_rows in enumerate([0, 1, 3, 7, 8, 301]):
        ensemble = random_ensemble(seed, **SHAPES[shape])
        values = random_values(n_rows, ensemble.features, missing, seed)
        np.testing.assert_array_equal(scores(ensemble, values), plain_raw(ensemble, values))


def test_single_precision_rows_are_routed_by_their_exact_values():
    ensemble = random_ensemble(n_leaves=40)
    with np.errstate(over="ignore"):
        values = random_values(400).astype(np.float32)
    np.testing.assert_array_equal(scores(ensemble, values), plain_raw(ensemble, values))


def test_threads_and_memory_layout_change_nothing():
    ensemble = random_ensemble(classes=(0, 1, 2))
    values = random_values(20_003)
    values[:9000] = np.nan_to_num(values[:9000])
    expected = scores(ensemble, values)
    np.testing.assert_array_equal(scores(ensemble, np.asfortranarray(values), 3), expected)
    np.testing.assert_array_equal(scores(ensemble, values[::-7]), expected[:, ::-7])


def test_stages_can_be_added_in_parts_to_a_slice_of_the_scores():
    ensemble = random_ensemble(classes=(0, 1, 2))
    values = random_values(50)
    raw = np.repeat(np.array(ensemble.intercept)[:, None], 70, axis=1)
    for stages in (ensemble.stages[:2], ensemble.stages[2:]):
        Predictor(FEATURES, stages).add_scores(values, raw[:, 10:60])
    np.testing.assert_array_equal(raw[:, 10:60], plain_raw(ensemble, values))


@pytest.mark.parametrize("index", [-1.0, 150.0, 1e18, np.inf, -np.inf])
def test_a_category_index_out_of_range_counts_as_missing(index):
    ensemble = random_ensemble(n_leaves=40)
    values, missing = random_values(40), random_values(40)
    values[:, 1::2], missing[:, 1::2] = index, np.nan
    np.testing.assert_array_equal(scores(ensemble, values), scores(ensemble, missing))


def test_arrays_of_the_wrong_shape_never_reach_a_kernel():
    predictor = Predictor(FEATURES, random_ensemble().stages)
    with pytest.raises(ValueError, match="6 columns"):
        predictor.add_scores(np.zeros((4, 5)), np.zeros((1, 4)))
    with pytest.raises(ValueError, match="do not fit"):
        predictor.add_scores(np.zeros((4, 6)), np.zeros((1, 5)))
