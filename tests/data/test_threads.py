import time
from functools import partial

import dask
import pytest

from dboost.data.tasks import Capacity, Task
from dboost.data.threads import ThreadRunner, local_capacity


def test_results_merge_in_task_order_and_progress_is_counted():
    def word(index):
        time.sleep(0.001 * (index % 3))
        return f"{index},"

    seen = []
    runner = ThreadRunner(Capacity(1, 3, 10**8), lambda *progress: seen.append(progress))
    tasks = [Task("word", word, (dask.delayed(abs)(-index),)) for index in range(30)]
    assert runner.reduce("words", tasks, "".join, str.upper) == "".join(map(word, range(30)))
    assert seen == [("words", done, 30) for done in range(31)]


def test_an_error_stops_the_tasks_that_have_not_started():
    started = []

    def invert(number):
        started.append(number)
        return 1 / number

    tasks = [Task("invert", partial(invert, number)) for number in range(100)]
    with pytest.raises(ZeroDivisionError):
        ThreadRunner(Capacity(1, 2, 10**8)).map("invert", tasks)
    assert len(started) <= 4


@pytest.mark.parametrize(
    "file", ["memory.max", "job/memory.max", "memory/job/step/memory.limit_in_bytes"]
)
def test_the_default_memory_follows_the_control_group(file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text("4:memory:/job/step\n0::/job/step\n")
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("512000000\n")
    monkeypatch.setattr("dboost.data.threads._CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr("dboost.data.threads._OWN_GROUPS", tmp_path / "own")
    assert local_capacity(1, None).memory_limit == 106_000_000
