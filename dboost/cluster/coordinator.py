"""The stage loop on a worker. It never waits for the client, however far away that is."""

import asyncio
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple

from dboost.model.ensemble import Stage

# Later stages wait for company, so that a fast run does not pay a message for each.
_BATCH_SECONDS = 0.25
_FIRST_BATCH_SECONDS = 0.02


class Batch(NamedTuple):
    stages: list[Stage]
    is_last: bool


class Coordinator:
    """Runs `stages` on a thread, and keeps what it yields until that is collected."""

    def __init__(self, stages: Iterator[Stage], thread: Executor) -> None:
        self._ready: deque[Stage] = deque()
        self._pause = _FIRST_BATCH_SECONDS
        self._ending = asyncio.get_running_loop().run_in_executor(thread, self._drain, stages)

    def _drain(self, stages: Iterator[Stage]) -> Exception | None:
        try:
            for stage in stages:
                self._ready.append(stage)
        except Exception as error:
            return error
        return None

    async def next_batch(self) -> Batch:
        """One or more stages, or the end. An error is raised after the stages before it."""
        while True:
            ended, _ = await asyncio.wait([self._ending], timeout=self._pause)
            stages = [self._ready.popleft() for _ in range(len(self._ready))]
            error = self._ending.result() if ended else None
            if error is not None and not stages:
                raise error
            if stages or ended:
                self._pause = _BATCH_SECONDS
                return Batch(stages, is_last=bool(ended) and error is None)
