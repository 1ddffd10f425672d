"""Each fault ends in the undisturbed run's bytes or in a clear error, and leaves nothing."""

import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import pytest
from distributed import Client, Status, Worker

import dboost
from dboost.budget import Budget
from dboost.cluster.seat import StaleError
from dboost.errors import ClusterError, SourceChangedError, StorageError
from tests.cluster.pool import (
    OPTIONS,
    PROCESSES,
    close_seats,
    cut_lines_slowly,
    die,
    freeze,
    make_frame,
    model_bytes,
    send,
    spill_files,
    until,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

HALF_WAY = {30}  # of the requests in a run


@pytest.fixture
def background():
    with ThreadPoolExecutor(2) as threads:
        yield threads


class Gate:
    """Holds a worker at some point until the test lets it go on."""

    def __init__(self, folder):
        self._reached, self._opened = folder / "reached", folder / "opened"

    def __call__(self):
        self._reached.touch()
        until(self._opened.exists)

    def wait(self):
        until(self._reached.exists)

    def open(self):
        self._opened.touch()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


def losses(notices):
    return [notice for notice in notices if notice.startswith("Lost worker")]


@pytest.mark.parametrize(
    ("victim", "method", "call"),
    [(1, "load", 1), (2, "begin", 1), (1, "answer", 1), (0, "answer", 31), (2, "answer", 33)],
)
def test_a_killed_worker(pool, train, expected, notices, victim, method, call):
    address = pool.addresses[victim]
    pool.inject([address], method, die, {call})
    assert train() == expected
    assert losses(notices) == [f"Lost worker {address}: rebuilding 1 part."]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_kill_at_the_last_request_of_a_run_with_validation(
    pool, train, data, tmp_path, notices, victim
):
    options = {"validation": make_frame(4000, seed=1), "early_stopping_rounds": 3}
    log = tmp_path / "requests"
    address = pool.addresses[victim]

    def count():
        with log.open("a") as file:
            file.write(".")

    pool.inject([address], "answer", count)
    undisturbed = train(**options)
    pool.inject([address], "answer", die, {len(log.read_text())})
    assert train(**options) == undisturbed == model_bytes(tmp_path, data, **options)
    assert len(losses(notices)) == 1


def test_a_second_loss_during_recovery(pool, train, expected, notices):
    first, second, _ = pool.addresses
    pool.inject([first], "answer", die, HALF_WAY)
    pool.inject([second], "catch_up", die, {1})
    assert train() == expected
    assert len(losses(notices)) == 2


def test_all_workers_lost(pool, train, expected, notices, gate, background):
    pool.inject(pool.addresses[:1], "answer", gate, HALF_WAY)
    run = background.submit(train)
    gate.wait()
    pool.kill(*pool.addresses)
    until(lambda: any(notice.startswith("Waiting up to") for notice in notices))
    pool.add(2)
    assert run.result() == expected


def test_waiting_for_workers_ends(pool, train):
    pool.kill(*pool.addresses)
    with (
        dask.config.set({"dboost.wait-for-workers": "1s"}),
        pytest.raises(ClusterError, match=r"No worker was able to run for 1\.00 s"),
    ):
        train()


def test_a_new_process_at_the_old_address(pool, train, expected, gate, background):
    pool.kill(*pool.addresses[1:])
    (address,) = pool.addresses
    pool.inject([address], "answer", gate, HALF_WAY)
    run = background.submit(train)
    gate.wait()
    pool.kill(address)
    assert pool.add(port=int(address.rpartition(":")[2])) == [address]
    assert run.result() == expected


def test_a_retired_worker(pool, train, expected, notices, gate, background):
    pool.inject(pool.addresses[:1], "answer", gate, HALF_WAY)
    run = background.submit(train)
    gate.wait()
    assert pool.client.retire_workers(pool.addresses[1:2])
    gate.open()
    assert run.result() == expected
    assert len(losses(notices)) == 1


def test_a_seat_that_closes_while_it_waits_for_its_child(pool, train, expected, gate, background):
    pool.add(1)
    middle, leaf = pool.addresses[1], pool.addresses[3]
    pool.inject([leaf], "answer", gate, HALF_WAY)
    pool.client.run(cut_lines_slowly, workers=[middle])
    run = background.submit(train)
    gate.wait()
    closing = pool.client.run(close_seats, workers=[middle])
    gate.open()
    assert (closing, run.result()) == ({middle: 1}, expected)
    pool.kill(middle)


@pytest.mark.parametrize(("victim", "method", "call"), [(0, "answer", 30), (1, "load", 1)])
def test_a_frozen_worker_is_left_behind(pool, train, expected, notices, victim, method, call):
    address = pool.addresses[victim]
    pool.inject([address], method, freeze, {call})
    with dask.config.set({"dboost.frozen-after": "2s"}):
        assert train() == expected
    assert f"Worker {address} is frozen: going on without it." in notices
    os.kill(pool.process(address).pid, signal.SIGCONT)  # it then frees what it held


def test_a_coordinator_that_thaws_cannot_disturb_the_run(
    pool, train, expected, notices, gate, background
):
    frozen, other, _ = pool.addresses
    pool.inject([frozen], "answer", freeze, HALF_WAY)
    pool.inject([other], "answer", gate, {40})
    with dask.config.set({"dboost.frozen-after": "2s"}):
        run = background.submit(train)
        gate.wait()
    os.kill(pool.process(frozen).pid, signal.SIGCONT)
    (key,) = pool.client.run(
        lambda dask_worker: list(dask_worker.plugins["dboost"].seats), workers=[other]
    )[other]
    with pytest.raises(StaleError):
        send(pool.client, other, key, "sum", epoch=1)
    gate.open()
    assert run.result() == expected
    assert len(losses(notices)) == 1


def test_a_slow_worker_is_kept(pool, train, expected, notices):
    def compute_in_python():  # as the compiler does
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            sum(range(1000))

    pool.inject(pool.addresses[1:2], "answer", compute_in_python, HALF_WAY)
    with dask.config.set({"dboost.frozen-after": "2s"}):
        assert train() == expected
    assert notices == []


def test_a_paused_worker_does_not_stall_loading(pool, train, expected, notices):
    def pause():
        (worker,) = Worker._instances
        worker.memory_manager.memory_pause_fraction = 1e-6
        until(lambda: worker.status == Status.paused)

    paused = pool.addresses[1]
    pool.inject([paused], "begin", pause)
    with dask.config.set({"dboost.frozen-after": "2s"}):
        assert train() == expected
    assert losses(notices) == [f"Lost worker {paused}: rebuilding 1 part."]
    pool.kill(paused)


def test_a_worker_that_joins_takes_over_parts(pool, train, data, tmp_path, notices, background):
    brake = tmp_path / "brake"
    brake.touch()
    options = {"n_estimators": 100, "max_depth": 2, "n_jobs": 1}
    pool.inject(pool.addresses, "answer", lambda: time.sleep(0.15 * brake.exists()))
    run = background.submit(train, **options)
    until(lambda: len(pool.holders()) == 3)
    pool.kill(pool.addresses[2])
    until(lambda: losses(notices))
    (newcomer,) = pool.add()
    until(lambda: newcomer in pool.holders())
    brake.unlink()
    assert run.result() == model_bytes(tmp_path, data, **options)


def test_a_part_that_kills_every_worker_is_named(pool, train, frame):
    def poisoned_load():
        if sys._getframe(1).f_locals["arguments"][1].id == 1:
            die()

    pool.add(3)
    pool.inject(pool.addresses, "load", poisoned_load)
    with pytest.raises(ClusterError, match=r"keep getting lost .* on [^ ]*part\.1\.parquet"):
        train()
    assert len(pool.addresses) == 1


def test_a_rewritten_file_is_named(pool, train, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "copy")

    def rewrite_and_die():
        for index in range(6):
            make_frame(4000, seed=index).to_parquet(copy / f"part.{index}.parquet", index=False)
        die()

    pool.inject(pool.addresses[1:2], "answer", rewrite_and_die, HALF_WAY)
    with pytest.raises(SourceChangedError, match=r"part\.\d\.parquet"):
        train(copy)


def test_dask_partitions_are_computed_again(pool, train, data, expected):
    pool.inject(pool.addresses[1:2], "answer", die, HALF_WAY)
    assert train(dd.read_parquet(data)) == expected


def test_a_partition_that_recomputes_differently_is_named(pool, train, frame, tmp_path):
    changed = tmp_path / "changed"
    rows = dd.from_map(
        lambda seed: make_frame(4000, seed + changed.exists()), range(3), meta=frame[:0]
    )
    pool.inject(pool.addresses[1:2], "answer", lambda: (changed.touch(), die()), HALF_WAY)
    with pytest.raises(SourceChangedError, match=r"artition"):
        train(rows)


def test_scattered_rows_that_are_gone_are_named(pool, train, frame):
    victim = pool.addresses[1]
    pieces = pool.client.scatter([frame[:12_000], frame[12_000:]], workers=[victim])
    pool.inject([victim], "answer", die, HALF_WAY)
    with pytest.raises(SourceChangedError, match=r"artition.* can no longer be computed"):
        train(dd.from_delayed(pieces, meta=frame[:0]))


def test_an_error_on_a_worker_arrives_as_itself(pool, train):
    pool.inject(pool.addresses[2:], "answer", lambda: 1 / 0, HALF_WAY)
    with pytest.raises(ZeroDivisionError):
        train()


def spill_everything():
    Budget.resident = 0


@pytest.mark.skipif(sys.platform != "linux", reason="finds unnamed files through /proc")
def test_a_spill_file_that_is_cut_short(pool, train, expected, notices, tmp_path):
    def cut():
        for path in spill_files(tmp_path):
            os.truncate(path, 100)

    (address,) = pool.add(prepare=spill_everything)
    pool.inject([address], "answer", cut, HALF_WAY)
    assert train(cache_dir=tmp_path) == expected
    assert [notice.split(":")[0] for notice in notices] == ["Rebuilding 1 part"]
    assert pool.client.run(spill_files, tmp_path)[address] == []

    pool.inject([address], "answer", cut)
    with pytest.raises(StorageError, match=r"The cache keeps losing .*parquet"):
        train(cache_dir=tmp_path)
    pool.kill(address)


def test_a_full_disk_is_named(pool, train):
    def fill_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    (address,) = pool.add(prepare=spill_everything)
    pool.client.run(fill_disk, workers=[address])
    with pytest.raises(StorageError, match=r"Cannot spill rows to .*worker-.*Free some space"):
        train()
    pool.kill(address)


def test_a_partition_that_kills_its_workers_is_named(pool, train, frame, tmp_path, monkeypatch):
    poisoned = tmp_path / "poisoned"

    def partition(seed):
        if seed == 1 and poisoned.exists():
            die()
        return make_frame(4000, seed)

    monkeypatch.setattr(pool.scheduler, "allowed_failures", 0)
    pool.add(3)
    pool.inject(pool.addresses, "begin", poisoned.touch)
    with pytest.raises(ClusterError, match=r"keep getting lost .*artition"):
        train(dd.from_map(partition, range(3), meta=frame[:0]))


def change_version():
    dboost.__version__ = "0.0.0"


def uninstall():
    sys.modules.update({name: None for name in sys.modules if name.startswith("dboost")})


@pytest.mark.parametrize(
    ("prepare", "message"),
    [(change_version, r"has dboost 0\.0\.0 and the client"), (uninstall, "cannot import dboost")],
)
def test_an_unfit_worker_is_named(pool, train, prepare, message):
    (address,) = pool.add(prepare=prepare)
    with pytest.raises(ClusterError, match=f"Worker {address} {message}"):
        train()
    pool.kill(address)


def test_an_unfit_worker_that_joins_is_ignored(
    pool, train, data, expected, notices, gate, background
):
    pool.inject(pool.addresses[:1], "answer", gate, HALF_WAY)
    victim = pool.addresses[1]
    run = background.submit(train, dd.read_parquet(data))
    gate.wait()
    (address,) = pool.add(prepare=uninstall)
    until(lambda: any("cannot import dboost" in notice for notice in notices))
    pool.kill(victim)
    gate.open()
    assert run.result() == expected
    assert len(losses(notices)) == 1
    pool.kill(address)


def test_two_runs_share_the_workers_and_a_loss(pool, train, data, expected, tmp_path, background):
    pool.inject(pool.addresses[1:2], "answer", die, {50})
    runs = [background.submit(train), background.submit(train, max_depth=3)]
    assert [run.result() for run in runs] == [expected, model_bytes(tmp_path, data, max_depth=3)]


def train_for_ever(scheduler, data):
    with Client(scheduler) as client:
        dboost.train(data, client=client, **OPTIONS | {"n_estimators": 100_000})


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_a_client_that_ends_leaves_nothing(pool, data, tmp_path, ending):
    training = tmp_path / "training"
    pool.inject(pool.addresses[:1], "answer", training.touch, HALF_WAY)
    client = PROCESSES.Process(target=train_for_ever, args=(pool.scheduler.address, data))
    client.start()
    until(training.exists)
    assert len(pool.holders()) == 3
    os.kill(client.pid, getattr(signal, ending))
    client.join()
    pool.assert_clean()
