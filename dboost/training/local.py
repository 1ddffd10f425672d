"""Training on the threads of this process."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from dboost.boosting.loop import boost
from dboost.data.blocks import Recipe
from dboost.data.parts import Part
from dboost.data.tasks import Capacity, Task
from dboost.data.threads import ThreadRunner
from dboost.errors import ShardLostError
from dboost.model.ensemble import Ensemble, Stage
from dboost.protocol import Plan, Request
from dboost.shards.host import ShardHost


class LocalSite(ThreadRunner):
    """A `Site` with one host, which is called directly."""

    def __init__(
        self,
        capacity: Capacity,
        cache_dir: str | None,
        on_progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        super().__init__(capacity, on_progress)
        self._host = ShardHost(capacity.n_threads, capacity.memory_limit, cache_dir)
        self._held: dict[int, tuple[Part, Recipe]] = {}
        self._run: tuple[Plan, Ensemble] | None = None

    def hold(self, parts: Sequence[Part], recipe: Recipe) -> None:
        self._held |= {part.id: (part, recipe) for part in parts}
        self._load_missing()

    def begin(self, plan: Plan, ensemble: Ensemble) -> None:
        self._run = plan, ensemble
        self._host.begin(plan, ensemble)
        self._load_missing()

    def ask(self, request: Request) -> Any:
        try:
            return self._host.answer(request)
        except ShardLostError:
            self._load_missing()
            return self._host.answer(request)

    def stages(self) -> Generator[Stage, None, None]:
        assert self._run is not None
        plan, ensemble = self._run
        stages, rows = list(ensemble.stages), SimpleNamespace(ask=self._host.answer)
        while True:
            try:
                for stage in boost(
                    rows, plan, replace(ensemble, stages=tuple(stages)), self._host.crew
                ):
                    stages.append(stage)
                    yield stage
                return
            except ShardLostError:
                self._load_missing()

    def close(self) -> None:
        self._host.close()
        self._held.clear()

    def _load_missing(self) -> None:
        tasks = [
            Task(part.name, partial(self._load, part, recipe), part.inputs)
            for part, recipe in self._held.values()
            if part.id not in self._host.part_ids
        ]
        if tasks:
            self.map("binning", tasks)

    def _load(self, part: Part, recipe: Recipe, *inputs: Any) -> None:
        self._host.load(part, inputs, recipe)
