import operator
import os
import time
from functools import partial

import dask
import pytest
from dask.utils import key_split

from dboost.cluster import ClusterRunner
from dboost.data.tasks import Capacity, Task
from dboost.errors import ClusterError, InputError, SourceChangedError
from tests.cluster.pool import die, freeze


def letters(function=str):
    return [Task(f"letter {letter}", function, (letter,)) for letter in "abcdefghijklmnopqrstuvw"]


def first_time(marker, action, letter):
    if letter == "k" and not marker.exists():
        marker.touch()
        action()
    return letter


def test_capacity_follows_the_workers(pool):
    assert ClusterRunner(pool.client, None, None).capacity == Capacity(3, 1, 850_000_000)
    assert ClusterRunner(pool.client, 4, 1234).capacity == Capacity(3, 4, 1234)


def test_results_are_merged_in_order_on_workers(pool):
    progress = []
    runner = ClusterRunner(pool.client, None, None, lambda *step: progress.append(step))
    text, pid = runner.reduce("survey", letters(), "".join, lambda text: (text, os.getpid()))
    assert text == "abcdefghijklmnopqrstuvw"
    assert pid != os.getpid()
    assert (progress[0], progress[-1]) == (("survey", 0, 23), ("survey", 23, 23))
    assert {"dboost-survey", "dboost-survey-merge"} <= set(pool.scheduler.task_prefixes)
    assert key_split("dboost-train-0123456789abcdef0123456789abcdef") == "dboost-train"


def test_only_delayed_inputs_are_computed(pool):
    tasks = [
        Task("sum", operator.add, (dask.delayed(list)("ab"), [(len, "not a task")])),
        Task("nothing", list),
    ]
    runner = ClusterRunner(pool.client, None, None)
    assert runner.map("listing", tasks) == [["a", "b", (len, "not a task")], []]
    assert runner.map("listing", []) == []


def test_errors_arrive_as_themselves(pool):
    def refuse(letter):
        raise InputError(f"No {letter}.")

    with pytest.raises(InputError, match=r"^No \w\.$"):
        ClusterRunner(pool.client, None, None).map("survey", letters(refuse))
    with pytest.raises(ZeroDivisionError):
        ClusterRunner(pool.client, None, None).reduce("survey", letters(), "".join, lambda _: 1 / 0)


def test_no_more_tasks_run_at_once_than_the_budget_allows(pool):
    def span(letter):
        start = time.monotonic()
        time.sleep(0.01)
        return start, time.monotonic()

    pool.kill(*pool.addresses)
    (address,) = pool.add(nthreads=4)
    spans = sorted(ClusterRunner(pool.client, 1, None).map("survey", letters(span)))
    assert all(spans[index][1] <= spans[index + 1][0] for index in range(22))
    pool.kill(address)


def test_a_killed_worker_changes_nothing(pool, tmp_path):
    tasks = letters(partial(first_time, tmp_path / "marker", die))
    result = ClusterRunner(pool.client, None, None).reduce("survey", tasks, "".join, str.upper)
    assert result == "ABCDEFGHIJKLMNOPQRSTUVW"
    assert len(pool.addresses) == 2


def test_a_frozen_worker_is_left_behind(pool, tmp_path, notices):
    tasks = letters(partial(first_time, tmp_path / "marker", freeze))
    with dask.config.set({"dboost.frozen-after": "2s"}):
        result = ClusterRunner(pool.client, None, None).reduce("survey", tasks, "".join, str.upper)
    assert result == "ABCDEFGHIJKLMNOPQRSTUVW"
    (frozen,) = [address for address in pool.addresses if address in notices[0]]
    pool.kill(frozen)


def test_a_task_that_kills_its_workers_is_named(pool, monkeypatch):
    monkeypatch.setattr(pool.scheduler, "allowed_failures", 0)
    tasks = [Task("harmless", int), Task("poison.parquet", die)]
    with pytest.raises(ClusterError, match=r"keep getting lost .*poison\.parquet"):
        ClusterRunner(pool.client, None, None).map("survey", tasks)


def test_dasks_first_verdict_on_a_task_is_not_believed(pool, monkeypatch, tmp_path):
    monkeypatch.setattr(pool.scheduler, "allowed_failures", 0)
    tasks = letters(partial(first_time, tmp_path / "marker", die))
    assert len(ClusterRunner(pool.client, None, None).map("survey", tasks)) == len(tasks)


def test_scattered_data_that_is_gone_is_named(pool):
    scattered = pool.client.scatter("rows", workers=pool.addresses[:1])
    pool.kill(pool.addresses[0])
    task = Task("partition 7", str, (dask.delayed(str)(scattered),))
    with pytest.raises(SourceChangedError, match="partition 7 can no longer be computed"):
        ClusterRunner(pool.client, None, None).map("survey", [task])
