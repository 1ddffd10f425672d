"""The rows that one process holds for one job, and its answers about them."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from dboost.budget import Budget
from dboost.crew import Crew
from dboost.data.blocks import Recipe, read_blocks
from dboost.data.parts import Part
from dboost.errors import ShardLostError
from dboost.model.ensemble import Ensemble, Stage
from dboost.protocol import (
    Advance,
    HeldOutSums,
    Histograms,
    LeafResiduals,
    LineProbe,
    Measure,
    Plan,
    Request,
    Reweigh,
    TargetTotals,
)
from dboost.shards import readings
from dboost.shards.histograms import HistogramBuilder, held_out_sums
from dboost.shards.loading import cut_into_shards, rows_per_shard
from dboost.shards.passes import over
from dboost.shards.replay import replay_stage
from dboost.shards.shard import N_STATE_SLABS, Shard
from dboost.shards.sparse import list_if_sparse
from dboost.shards.store import Store

_MEASURING = Advance, Measure  # the requests that validation rows answer too


class ShardHost:
    """`load` may run on several threads at once. Every other call must run alone."""

    def __init__(self, n_threads: int, memory_limit: int, cache_dir: str | None) -> None:
        self._budget = Budget(memory_limit, n_threads)
        self._store = Store(self._budget, cache_dir)
        self.crew = Crew(n_threads)
        self._parts: dict[int, list[Shard]] = {}
        self._lock = threading.Lock()
        self._run: tuple[Plan, Ensemble, HistogramBuilder] | None = None
        self._stages: list[Stage] = []
        self._backwards = False

    @property
    def part_ids(self) -> frozenset[int]:
        with self._lock:
            return frozenset(self._parts)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(self._stages)

    def load(self, part: Part, inputs: Sequence[Any], recipe: Recipe) -> None:
        """Read and bin a part, and bring its scores to where the other parts' are."""
        self.drop([part.id])
        replayed = replace(self._run[1], stages=self.stages) if self._run and self._stages else None
        n_bins = recipe.binning.n_bins
        bin_bytes = len(n_bins) * np.dtype(recipe.binning.dtype).itemsize
        shard_rows = rows_per_shard(part.n_rows, bin_bytes, self._budget.shard)
        blocks = read_blocks(part, inputs, recipe, self._budget.reading)
        shards: list[Shard] = []
        try:
            for fixed, scores in cut_into_shards(blocks, shard_rows, n_bins, replayed, self._store):
                sparse = None
                if not part.validation:
                    n_rows = fixed.fields["target"][0][0]
                    sparse = list_if_sparse(fixed.open()["bins"], n_rows, n_bins, self._store)
                shards.append(shard := Shard(part.id, part.validation, fixed, sparse, self._store))
                if self._run and self._takes_part(shard, self._run[0]):
                    shard.begin(self._run[0], self._run[1].intercept)
                    if scores:
                        np.concatenate(scores, axis=1, out=shard.open()["scores"])
        except BaseException:
            for shard in shards:
                shard.free()
            raise
        with self._lock:
            self._parts[part.id] = shards

    def drop(self, part_ids: Iterable[int]) -> None:
        with self._lock:
            dropped = [shard for part_id in part_ids for shard in self._parts.pop(part_id, [])]
        for shard in dropped:
            shard.free()

    def begin(self, plan: Plan, ensemble: Ensemble) -> None:
        """Start a run. Stages can be replayed only on raw values, so they cost the loaded parts."""
        self._drop_damaged()
        if ensemble.stages:
            self.drop(self.part_ids)
        for part in self._parts.values():
            for shard in part:
                shard.end()
        self._run = plan, ensemble, HistogramBuilder(plan, self.crew, self._budget)
        self._stages = list(ensemble.stages)
        # Writing to a mapped file costs far more than reading, so the bins are the first to go.
        shards = self._shards(plan)
        fixed = [slab for part in self._parts.values() for shard in part for slab in shard.slabs]
        self._store.make_room(sum(shard.state_bytes(plan) for shard in shards), fixed)
        for n_slabs, shard in product(range(1, N_STATE_SLABS), shards):
            shard.reserve(plan, n_slabs)
        over(self.crew, shards, plan, lambda shard: shard.begin(plan, ensemble.intercept))

    def catch_up(self, stages: Sequence[Stage]) -> None:
        """Apply those of a run's stages that this host lacks."""
        assert self._run is not None
        self._drop_damaged()
        plan = self._run[0]
        for stage in stages[len(self._stages) :]:
            replay_stage(stage, self._shards(plan), plan.binning)
        self._stages[: len(stages)] = stages

    def answer(self, request: Request) -> Any:
        assert self._run is not None
        if lost := self._drop_damaged():
            raise lost
        plan, _, builder = self._run
        shards = self._shards(plan, measured=isinstance(request, _MEASURING))
        match request:
            case Histograms():
                if request.planting and request.planting.previous_record:
                    last, record = self._stages[-1], request.planting.previous_record
                    self._stages[-1] = Stage(last.trees, last.weight, record)
                return builder.build(request, shards) if shards else None
            case Advance():
                return self._advance(shards, request, plan)
            case Measure():
                return over(self.crew, shards, plan, lambda s: readings.measure(s, request, plan))
            case HeldOutSums():
                return over(
                    self.crew, shards, plan, lambda shard: held_out_sums(shard, request, plan)
                )
            case LeafResiduals():
                return over(
                    self.crew, shards, plan, lambda s: readings.summarise_leaves(s, request, plan)
                )
            case LineProbe():
                return over(
                    self.crew, shards, plan, lambda s: readings.probe_line(s, request, plan)
                )
            case Reweigh():
                return over(self.crew, shards, plan, lambda s: readings.reweigh(s, request, plan))
            case TargetTotals():
                return over(self.crew, shards, plan, lambda s: readings.target_totals(s, plan))

    def close(self) -> None:
        self.crew.close()
        self.drop(self.part_ids)
        self._store.close()
        self._run, self._stages = None, []

    def _advance(self, shards: list[Shard], request: Advance, plan: Plan) -> Any:
        if request.stage is not None:
            self._stages.append(request.stage)
        settings = plan.settings
        may_be_kept_last = bool(
            plan.votes
            or settings.early_stopping_rounds
            or len(self._stages) >= settings.n_estimators
        )
        stage = len(self._stages)
        return over(
            self.crew,
            shards,
            plan,
            lambda shard: readings.advance(shard, request, plan, stage, may_be_kept_last),
        )

    def _takes_part(self, shard: Shard, plan: Plan) -> bool:
        return not shard.validation or shard.part_id in plan.validation_parts

    def _shards(self, plan: Plan, *, measured: bool = True) -> list[Shard]:
        """The run's shards. The order turns round each time: the last read are still cached."""
        self._backwards = not self._backwards
        shards = [
            shard
            for part in self._parts.values()
            for shard in part
            if not shard.validation or (measured and self._takes_part(shard, plan))
        ]
        return shards[::-1] if self._backwards else shards

    def _drop_damaged(self) -> ShardLostError | None:
        """Checked before any work, so that no request is left half done."""
        if (file := self._store.abandon_if_damaged()) is None:
            return None
        lost = tuple(
            part_id
            for part_id, shards in self._parts.items()
            if any(slab.file is file for shard in shards for slab in shard.slabs)
        )
        self.drop(lost)
        return ShardLostError(lost, f"The spill file in {file.folder} was cut short.")
