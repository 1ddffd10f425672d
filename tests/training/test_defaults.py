import numpy as np
import pytest

import dboost
from tests.samples import FEATURES, mixed_frame

TRAIN, TEST = mixed_frame(3000), mixed_frame(5000, seed=1)


@pytest.mark.parametrize(("target", "metric"), [("amount", "rmse"), ("flag", "log_loss")])
def test_the_search_beats_a_fixed_schedule_and_trains_on_all_rows(target, metric):
    searched = dboost.train(TRAIN, target, features=FEATURES)
    fixed = dboost.train(TRAIN, target, features=FEATURES, n_estimators=100)
    assert searched.evaluate(TEST)[metric] < fixed.evaluate(TEST)[metric]
    assert searched.trees_to_frame()["count"].max() == len(TRAIN)
    assert list(searched.history.filter(like="validation")) == []


def test_a_given_option_outranks_the_searchs_default():
    model = dboost.train(TRAIN, "amount", features=FEATURES, learning_rate=0.3, max_depth=1)
    assert np.all(np.asarray(model.stage_weights) == 0.3)
    assert len(model.trees_to_frame()) <= 3 * model.n_stages


def test_the_search_ends_on_classes_that_can_be_separated():
    model = dboost.train(TRAIN.assign(flag=TRAIN.steps > 3), "flag", features=["steps"])
    assert model.n_stages < 1500
    assert model.history.train_loss.iloc[-1] < 0.002
