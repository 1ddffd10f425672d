"""Threads above the serial kernels."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from dboost.kernels.waiting import linger

Item = TypeVar("Item")
Result = TypeVar("Result")

# Handing work to a thread costs about as much as this many histogram updates.
_WORTH_A_THREAD = 300_000
UPDATES_PER_SCORE = 10  # what a pass over the scores costs

# Waking a sleeping core can take longer than a level of a tree, above all in a virtual machine.
# So threads stay awake for a while, in turns of about half a microsecond.
_TURNS_AWAKE = 2_000
_GIVEN, _DONE = 0, 1


class _Helper:
    """A thread that takes one piece of work at a time. The counts only spare it sleep."""

    def __init__(self) -> None:
        self._orders: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._counts, self._n_given = np.zeros(2, np.int64), 0
        self._thread = threading.Thread(target=self._serve, name="dboost", daemon=True)
        self._thread.start()

    def give(self, work: Callable[[], Any] | None) -> None:
        self._orders.put(work)
        self._counts[_GIVEN] = self._n_given = self._n_given + 1

    def outcome(self) -> tuple[Any, BaseException | None]:
        linger(self._counts, _GIVEN, self._n_given, _DONE, self._n_given, _TURNS_AWAKE)
        return self._outcomes.get()

    def join(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        n_done = 0
        while (work := self._orders.get()) is not None:
            try:
                self._outcomes.put((work(), None))
            except BaseException as error:
                self._outcomes.put((None, error))
            work, n_done = None, n_done + 1
            linger(self._counts, _DONE, n_done, _GIVEN, n_done + 1, _TURNS_AWAKE)


class Crew:
    """The calling thread and its helpers. It serves one call at a time."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self._helpers: list[_Helper] = []
        self._process = os.getpid()

    def shares_for(self, work: int, most: int) -> int:
        """How many threads pay for `work`, counted in histogram updates."""
        if work < 2 * _WORTH_A_THREAD:
            return 1
        return max(1, min(self.n_threads, most, work // _WORTH_A_THREAD))

    def run(self, n_shares: int, work: Callable[[int], Result]) -> list[Result]:
        """`work(share)` for each share at once."""
        if n_shares == 1:
            return [work(0)]
        if self._process != os.getpid():  # threads do not survive a fork
            self._helpers, self._process = [], os.getpid()
        while len(self._helpers) < n_shares - 1:
            self._helpers.append(_Helper())
        helpers = self._helpers[: n_shares - 1]
        try:
            for share, helper in enumerate(helpers, start=1):
                helper.give(partial(work, share))
            results = [work(0)]
            for helper in helpers:
                result, error = helper.outcome()
                if error is not None:
                    raise error
                results.append(result)
            return results
        except BaseException:
            self.close()  # waits for the others, and leaves no outcome for a later call to find
            raise

    def each(self, n_shares: int, items: Sequence[Item], work: Callable[[int, Item], Any]) -> None:
        """`work(share, item)` for all items, which the threads take as they come free."""
        waiting = iter(items)

        def take_items(share: int) -> None:
            for item in waiting:
                work(share, item)

        self.run(max(min(n_shares, len(items)), 1), take_items)

    def close(self) -> None:
        """End the helpers. A later call starts new ones."""
        helpers, self._helpers = self._helpers, []
        for helper in helpers:
            helper.give(None)
        for helper in helpers:
            helper.join()
