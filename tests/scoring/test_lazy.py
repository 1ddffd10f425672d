from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from numpy.testing import assert_array_equal

import dboost
from dboost.cluster import local_cluster
from dboost.errors import InputError
from dboost.losses import LogLoss
from tests.model.random_models import FEATURES, random_ensemble, random_values
from tests.scoring.frames import frame_of

MODEL = dboost.Model(random_ensemble(classes=("a", "b", "c")))
FRAME = frame_of(random_values(3000)).assign(y=["a", "b", "c"] * 1000)
FRAME.index = pd.Index(np.arange(3000) * 2, name="key")
MEMBERS = ["predict", "predict_proba", "predict_raw", "explain"]


@pytest.mark.parametrize("member", MEMBERS)
def test_a_frame_gives_a_lazy_answer_with_its_index(member):
    lazy = dd.from_pandas(FRAME, npartitions=5)
    answer = getattr(MODEL, member)(lazy[lazy.index.to_series() >= 2000])  # with an empty partition
    rows = FRAME[1000:]
    assert answer.known_divisions
    dd.assert_eq(answer, answer.compute())
    pd.testing.assert_index_equal(answer.compute().index, rows.index)
    assert_array_equal(answer.compute().to_numpy().ravel(), getattr(MODEL, member)(rows).ravel())


@pytest.mark.parametrize("member", MEMBERS)
def test_an_array_gives_a_lazy_array(member):
    model = dboost.Model(random_ensemble(classes=(1, 2, 3), features=FEATURES[::2]))
    values = random_values(100, FEATURES[::2])
    answer = getattr(model, member)(da.from_array(values, chunks=(30, 2)))
    da.assert_eq(answer, getattr(model, member)(values))


def test_answers_of_two_models_can_be_columns_of_one_frame():
    first, second = (dboost.Model(random_ensemble(seed)) for seed in (1, 2))
    lazy = dd.from_pandas(FRAME, npartitions=3)
    both = lazy.assign(one=first.predict(lazy), two=second.predict(lazy)).compute()
    assert_array_equal(both[["one", "two"]].T, [first.predict(FRAME), second.predict(FRAME)])


def test_an_absent_column_is_found_before_anything_is_computed():
    with pytest.raises(InputError, match="no column 'tail'"):
        MODEL.predict(dd.from_pandas(FRAME.drop(columns="tail"), npartitions=2))


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, 1) as client:
        yield client


def test_each_worker_gets_the_model_once(client):
    class Counted(LogLoss):
        def __reduce__(self):
            return arrive, ()

    def arrive():
        LogLoss.n_arrivals = getattr(LogLoss, "n_arrivals", 0) + 1
        return Counted()

    model = dboost.Model(replace(MODEL.ensemble, loss=Counted()))
    answer = model.predict(dd.from_pandas(FRAME, npartitions=20))
    assert_array_equal(answer.compute(), MODEL.predict(FRAME))
    assert max(client.run(lambda: getattr(LogLoss, "n_arrivals", 0)).values()) == 1


def test_a_cluster_scores_and_evaluates_as_threads_do(client, tmp_path):
    lazy = dd.from_pandas(FRAME, npartitions=4)
    MODEL.predict_parquet(lazy, tmp_path, keep=list(FRAME), client=client)
    assert len(list(tmp_path.iterdir())) == 2
    assert_array_equal(pd.read_parquet(tmp_path)["prediction"], MODEL.predict(FRAME))
    figures = MODEL.evaluate(tmp_path, client=client)
    assert figures["accuracy"] == pytest.approx(np.mean(MODEL.predict(FRAME) == FRAME["y"]))
    assert MODEL.evaluate(lazy, client=client) == figures


def test_a_job_of_few_partitions_starts_on_every_worker(client):
    with get_task_stream(client) as stream:
        MODEL.predict(dd.from_pandas(FRAME, npartitions=2)).compute()
    scoring = [task for task in stream.data if "dboost" in str(task["key"])]
    assert len({task["worker"] for task in scoring}) == 2
