import time
from functools import partial

import dask
import pytest

from dboost.data.tasks import Capacity, Task
from dboost.data.threads import ThreadRunner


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
