"""Threads above the serial kernels."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Waking a thread costs about as much as this many histogram updates.
_WORTH_A_THREAD = 400_000
UPDATES_PER_SCORE = 10  # what a pass over the scores costs


class Crew:
    """The calling thread and its helpers. Calls may nest while their shares fit the crew."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self._helpers = ThreadPoolExecutor(max(n_threads - 1, 1), thread_name_prefix="dboost")

    def shares_for(self, work: int, most: int) -> int:
        """How many threads pay for `work`, counted in histogram updates."""
        if work < 2 * _WORTH_A_THREAD:
            return 1
        return max(1, min(self.n_threads, most, work // _WORTH_A_THREAD))

    def run(self, n_shares: int, work: Callable[[int], Result]) -> list[Result]:
        """`work(share)` for each share at once."""
        if n_shares == 1:
            return [work(0)]
        others = [self._helpers.submit(work, share) for share in range(1, n_shares)]
        try:
            return [work(0), *(other.result() for other in others)]
        except BaseException:
            wait(others)
            raise

    def each(self, n_shares: int, items: Sequence[Item], work: Callable[[int, Item], Any]) -> None:
        """`work(share, item)` for all items, which the threads take as they come free."""
        waiting = iter(items)

        def take_items(share: int) -> None:
            for item in waiting:
                work(share, item)

        self.run(max(min(n_shares, len(items)), 1), take_items)

    def close(self) -> None:
        self._helpers.shutdown()
