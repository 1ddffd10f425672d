"""The same bytes on every kind of cluster."""

import logging
import os
import sys
import time
import traceback

import dask
import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster, Security
from distributed.comm import inproc

import dboost
from dboost.cluster import current_client, wire
from dboost.cluster.recovery import FAN_IN
from dboost.cluster.seat import reach
from tests.cluster.pool import LOOPBACK, OPTIONS, holdings, model_bytes, until

FORKED = {"distributed.worker.multiprocessing-method": "forkserver"} if os.name == "posix" else {}


@pytest.mark.parametrize(("n_workers", "n_jobs"), [(3, 1), (2, 2), (1, 1)])
def test_any_number_of_workers_and_threads(pool, train, expected, n_workers, n_jobs):
    pool.resize(n_workers)
    assert train(n_jobs=n_jobs) == expected


def test_frames_in_memory_and_on_dask(pool, train, frame, data, expected):
    assert train(frame) == expected
    assert train(dd.from_pandas(frame, npartitions=7)) == expected
    assert train(pool.client.persist(dd.read_parquet(data))) == expected


def test_rows_are_even_and_workers_without_rows_are_left_alone(pool, train, frame, tmp_path):
    seen = []
    train(callbacks=[lambda *_: seen.append(pool.holders())], n_estimators=1)
    assert sorted(seen[0].values()) == [[[0]], [[1]], [[2]]]
    few = train(frame[:200], callbacks=[lambda *_: seen.append(pool.holders())], n_estimators=1)
    assert len(seen[1]) == 1
    assert few == model_bytes(tmp_path, frame[:200], n_estimators=1)


def test_workers_sum_each_others_replies(pool, train, data, tmp_path):
    def record_calls(dask_worker):
        dial, dask_worker.called = wire.dial, set()

        def recording(worker, place, *arguments):
            worker.called.add(place.address)
            return dial(worker, place, *arguments)

        wire.dial = recording

    pool.add(2)
    pool.client.run(record_calls)
    assert train(max_depth=7) == model_bytes(tmp_path, data, max_depth=7)
    called = pool.client.run(lambda dask_worker: sorted(dask_worker.called))
    assert sorted(peer for peers in called.values() for peer in peers) == pool.addresses[1:]
    assert max(map(len, called.values())) == FAN_IN


def test_training_does_not_wait_for_the_client(pool, train, expected):
    def n_stages(dask_worker):
        (seat,) = dask_worker.plugins["dboost"].seats.values()
        return reach(seat._host.stages).n_stages

    def dawdle(*_):
        until(lambda: set(pool.client.run(n_stages).values()) == {OPTIONS["n_estimators"]})

    assert train(callbacks=[dawdle]) == expected


def test_a_dataset_serves_runs_in_turn(pool, data, expected, tmp_path):
    options = {name: value for name, value in OPTIONS.items() if name != "target"}
    with dboost.prepare(data, "y", client=pool.client) as dataset:
        stopped = dboost.train(
            dataset, "y", **options | {"n_estimators": 10_000, "callbacks": [lambda *_: True]}
        )
        assert stopped.n_stages == 1
        pool.kill(pool.addresses[0])
        dboost.train(dataset, "y", **options).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_bytes() == expected
    assert pool.holders() == {}


def test_a_model_is_continued(pool, train, data, expected):
    first = dboost.train(data, **OPTIONS | {"n_estimators": 5})
    assert train(init_model=first) == expected


def test_a_second_job_gets_less_memory(pool, data):
    def budgets(dask_worker):
        return [seat.memory for seat in dask_worker.plugins["dboost"].seats.values()]

    with (
        dboost.prepare(data, "y", client=pool.client),
        dboost.prepare(data, "y", client=pool.client),
    ):
        assert list(pool.client.run(budgets).values()) == [[850_000_000, 850_000_000 // 4]] * 3


def test_training_inside_a_task(pool, data, expected, tmp_path):
    def inside(nested):
        from distributed import get_client

        client = get_client()
        assert current_client(None) is None
        return model_bytes(tmp_path, data, client=client if nested else None)

    pool.resize(1)  # whose only thread the outer task takes
    assert pool.client.submit(inside, False).result() == expected
    assert pool.client.submit(inside, True).result() == expected


def test_workers_in_this_process(data, tmp_path, monkeypatch):
    monkeypatch.setattr(inproc.global_manager, "_ip", "127.0.0.1")  # else Dask probes a route
    options = LOOPBACK | {"host": None, "worker_dashboard_address": "127.0.0.1:0"}
    undisturbed = model_bytes(tmp_path, data, max_depth=7)
    with (
        LocalCluster(n_workers=3, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        assert model_bytes(tmp_path, data, max_depth=7) == undisturbed  # on the default client
        assert list(client.run(holdings).values()) == [[], [], []]
        assert all("dboost" in worker.plugins for worker in cluster.workers.values())


def test_no_secret_is_logged_or_saved(data, tmp_path, caplog):
    place = {"storage_options": {"secret": "hunter2"}, "checkpoint": tmp_path / "run"}
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    options = LOOPBACK | {"protocol": "tcp", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        Client(cluster),
        caplog.at_level(logging.DEBUG, "distributed.worker"),
    ):
        saved = model_bytes(tmp_path, data, validation=data, **place)
        with pytest.raises(dboost.DboostError, match="cut off") as failure:
            model_bytes(tmp_path, tmp_path / "cut.parquet", **place)
        transitions = repr(cluster.scheduler.transition_log)
    assert "Compute Failed" in caplog.text
    checkpoints = [path.read_text() for path in (tmp_path / "run").iterdir()]
    shown = [caplog.text, transitions, *traceback.format_exception(failure.value), *checkpoints]
    assert not any("hunter2" in text for text in [*shown, saved.decode()])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_tls_and_a_restart_by_the_nanny(data, expected, tmp_path, notices):
    from tests.cluster.pool import _inject, die

    with (
        dask.config.set(FORKED),
        LocalCluster(
            n_workers=2, threads_per_worker=1, security=Security.temporary(), **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert all(address.startswith("tls://") for address in client.nthreads())
        client.run(_inject, "answer", die, {30})
        assert model_bytes(tmp_path, data, client=client) == expected
    assert any(notice.startswith("Lost worker") for notice in notices)


def test_an_adaptive_cluster_starts_keeps_and_frees_workers(data, expected, tmp_path, notices):
    with (
        dask.config.set(FORKED),
        LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=5)
        pauses = iter([2.0])  # long enough for idle workers to be taken several times over
        callbacks = [lambda *_: time.sleep(next(pauses, 0))]
        assert model_bytes(tmp_path, data, client=client, callbacks=callbacks) == expected
        assert not any(notice.startswith("Lost worker") for notice in notices)
        until(lambda: not cluster.scheduler.workers)


def test_an_error_that_cannot_be_pickled_keeps_its_text():
    class AwkwardError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    with pytest.raises(dboost.DboostError, match="AwkwardError: this and that"):
        wire.unpack(wire.pack(wire.failure(AwkwardError("this", "that"))))
