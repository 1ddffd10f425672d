import threading
import time

import pytest

from dboost.crew import Crew


@pytest.fixture
def crew():
    before, crew = set(threading.enumerate()), Crew(4)
    yield crew
    crew.close()
    assert set(threading.enumerate()) <= before


def test_shares_run_at_once_whether_the_helpers_are_awake_or_asleep(crew):
    for n_shares, pause in (4, 0), (2, 0), (4, 0.05), (3, 0):
        time.sleep(pause)
        meeting = threading.Barrier(n_shares, timeout=30)
        shares = crew.run(n_shares, lambda share, meeting=meeting: (meeting.wait(), share)[1])
        assert shares == list(range(n_shares))


@pytest.mark.parametrize("failing", [0, 2])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_waits_for_the_other_shares_and_leaves_the_crew_fit(crew, failing, error):
    finished = []

    def work(share):
        if share == failing:
            raise error
        time.sleep(0.05)
        finished.append(share)

    with pytest.raises(error):
        crew.run(4, work)
    assert sorted([*finished, failing]) == [0, 1, 2, 3]
    assert crew.run(4, lambda share: -share) == [0, -1, -2, -3]


def test_each_item_is_taken_once(crew):
    taken = []
    crew.each(4, range(1_000), lambda _, item: taken.append(item))
    assert sorted(taken) == list(range(1_000))
