"""A shard: binned rows that never change, and their state in the current run."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dboost.arrays import CACHE_LINE, Array, Bins, Floats, Integers, Words
from dboost.kernels.hashing import salt, uniform
from dboost.kernels.routing import NODE_SHIFT
from dboost.losses import Scored
from dboost.protocol import Plan, Routing
from dboost.shards.store import Fields, Slab, Store, size_of

TRAINING = 0  # a row's role; holdout i of the plan has role i + 1

N_STATE_SLABS = 3
_BLOCK_VALUES = 1 << 17  # scores worked on at once: they stay in a cache, and Python costs little
_PROBED_ROWS = 10_000
_NO_WEIGHTS = np.empty(0)

Arrays = dict[str, Array]


class Position(Enum):
    """Where in the current forest a shard's own states have its rows."""

    UNKNOWN = auto()
    GROWING = auto()  # they may lack the last round of splits
    AT_LEAVES = auto()


class Scaling(NamedTuple):
    """What a shard's words were packed for."""

    stage: int
    scales: tuple[float, float]


class Shard:
    """Fixed arrays: bins [features, rows and padding]; calm_rows, of each feature and then of
    all; target; keys, or if they count up by one, first_key; and if the data has them weight,
    offset and group_starts.

    State, in slabs by how often it is used: states [trees, rows], as `dboost.kernels.routing`
    reads them; words [trees, rows and their words], and the channels of voting trees; and scores
    [outputs, rows], roles, excluded, and where they differ from the fixed arrays, `classes` and
    `learning_weight`.
    """

    def __init__(
        self, part_id: int, validation: bool, fixed: Slab, sparse: Slab | None, store: Store
    ) -> None:
        self.part_id, self.validation = part_id, validation
        self.n_rows = fixed.fields["target"][0][0]
        self._store = store
        self._fixed, self._sparse = fixed, sparse
        self._state: list[Slab] = []
        self._sample: Slab | None = None
        self._resident: Arrays = {}  # all arrays but a sample's, if none of them is spilled
        self.n_learning_rows = self.n_rows
        self.packed: Scaling | None = None
        self.is_drawn = False  # whether this stage's rows are chosen and packed
        self.position = Position.UNKNOWN
        self.blocks: list[tuple[int, int]] = []
        # By the start of their block, the rows from which the spread of gradients is estimated.
        self.probes: dict[int, Integers] = {}

    @property
    def slabs(self) -> list[Slab]:
        slabs = self._fixed, self._sparse, *self._state, self._sample
        return [slab for slab in slabs if slab is not None]

    def open(self) -> Arrays:
        if self._resident:
            return self._resident
        states, words, scores = self._state
        return {**self._fixed.open(), **states.open(), **words.open(), **scores.open()}

    def open_learning_rows(self) -> Arrays:
        """The rows that trees are grown on: a compact copy of a small sample, or else all."""
        if self._sample is None and self._resident:
            return self._resident
        if self._sample is None:
            arrays = {**self._fixed.open(), **self._state[0].open(), **self._state[1].open()}
            return arrays | self._sparse.open() if self._sparse else arrays
        arrays, n_rows = self._sample.open(), self.n_learning_rows
        return arrays | {name: arrays[name][:n_rows] for name in ("channels", "keys", "excluded")}

    @property
    def is_sampled(self) -> bool:
        return self._sample is not None

    def new_sample(self, n_rows: int, fields: Fields) -> None:
        """Make room for `n_rows`, in a slab of `fields` unless the last one is large enough."""
        if self._sample is None or self._sample.fields["excluded"][0][0] < n_rows:
            self._store.free(self._sample)
            self._sample = self._store.allocate(fields)
        self.n_learning_rows = n_rows

    def await_scales(self, stage: int, plan: Plan) -> None:
        """Start a stage. See `dboost.shards.derivatives` for when `packed` is then a guess."""
        guesses = plan.packing.n_words == 1 and not plan.settings.samples_by_gradient
        self.packed = Scaling(stage, self.packed.scales) if guesses and self.packed else None
        self.is_drawn = False

    def role_of(self, rows: str, plan: Plan) -> int | None:
        """The role of "train" or of a holdout's rows, or None if this shard has no such rows."""
        names = ["validation"] if self.validation else ["train", *(h.name for h in plan.holdouts)]
        return names.index(rows) if rows in names else None

    def state_bytes(self, plan: Plan) -> int:
        return sum(map(size_of, self._state_fields(plan)))

    def reserve(self, plan: Plan, n_slabs: int) -> None:
        """Allocate the state's first slabs, so that they can come first to the memory left."""
        for fields in self._state_fields(plan)[len(self._state) : n_slabs]:
            self._state.append(self._store.allocate(fields))

    def begin(self, plan: Plan, intercept: tuple[float, ...]) -> None:
        """Set up the state of a run, with every score at the intercept plus the offset."""
        self.reserve(plan, N_STATE_SLABS)
        if all(slab.file is None for slab in self.slabs):
            self._resident = self.open() | self.open_learning_rows()
        self.blocks = self._cut_into_blocks(max(_BLOCK_VALUES // plan.n_outputs // 256, 1) * 256)
        self.position, self.packed, self.probes = Position.UNKNOWN, None, {}
        for arrays, start, stop in self._open_blocks():
            scores = arrays["scores"][:, start:stop]
            scores[:] = np.array(intercept)[:, None]
            if "offset" in arrays:
                scores += arrays["offset"][start:stop]
            if "classes" in arrays and plan.class_values is not None:
                labels = arrays["target"][start:stop]
                arrays["classes"][start:stop] = np.searchsorted(plan.class_values, labels)
            if not self.validation:
                _assign_roles(arrays, start, stop, plan)
                if plan.votes:
                    arrays["channels"][start:stop] = _targets(arrays)[start:stop]
            if (plan.regularises_categories or plan.settings.split_noise) and not self.validation:
                draws = uniform(keys_of(arrays, start, stop), salt("probes"))
                self.probes[start] = np.flatnonzero(draws * plan.n_rows < _PROBED_ROWS)

    def end(self) -> None:
        for slab in *self._state, self._sample:
            self._store.free(slab)
        self._state, self._sample, self._resident = [], None, {}
        self.n_learning_rows = self.n_rows

    def free(self) -> None:
        self.end()
        self._store.free(self._fixed)
        self._store.free(self._sparse)

    def settled_blocks(self, routing: Routing | None) -> Iterator[tuple[Arrays, int, int]]:
        """Each block (arrays, start, stop), its rows moved to the leaves of `routing`."""
        from_roots = self.position is Position.UNKNOWN
        for arrays, start, stop in self._open_blocks():
            if routing is not None and self.position is not Position.AT_LEAVES:
                for tree in range(routing.n_trees * from_roots):
                    arrays["states"][tree, start:stop] = tree << NODE_SHIFT
                routing.move(arrays["bins"], arrays["states"], start, stop, from_roots=from_roots)
            yield arrays, start, stop
        if routing is not None:
            self.position = Position.AT_LEAVES

    def _open_blocks(self) -> Iterator[tuple[Arrays, int, int]]:
        """With many classes, the state is too large to stay mapped from block to block."""
        arrays = self.open()
        is_too_large = self._state[1].size + self._state[2].size > self._store.most_mapped
        for start, stop in self.blocks:
            yield arrays, start, stop
            arrays = self.open() if is_too_large else arrays

    def _state_fields(self, plan: Plan) -> list[Fields]:
        settings, n = plan.settings, self.n_rows
        n_folds = settings.stage_folds if settings.stage_search and not self.validation else 1
        n_states = plan.n_trees * n_folds << plan.greatest_depth + 1 + NODE_SHIFT
        dtype = np.uint16 if n_states <= 1 << 16 else np.uint32
        words: dict[str, tuple[tuple[int, ...], type]] = {}
        scores: dict[str, tuple[tuple[int, ...], type]] = {}
        scores["scores"] = (plan.n_outputs, n), np.float64
        if plan.class_values is not None:
            scores["classes"] = (n,), np.uint16
        if not self.validation:
            words["words"] = (plan.n_trees, plan.packing.n_words * n), plan.packing.dtype
            words["channels"] = (n * plan.votes,), np.uint16
            scores["roles"] = scores["excluded"] = (n,), np.uint8
            if plan.holdouts or plan.class_weights is not None:
                scores["learning_weight"] = (n,), np.float64
        return [{"states": ((plan.n_trees * n_folds, n), dtype)}, words, scores]

    def _cut_into_blocks(self, block_rows: int) -> list[tuple[int, int]]:
        cuts = np.arange(0, self.n_rows, block_rows)
        if (group_starts := self._fixed.open().get("group_starts")) is not None:
            cuts = group_starts[np.searchsorted(group_starts, cuts)]
        return list(pairwise(sorted({*cuts.tolist(), self.n_rows})))


def bins_field(like: Bins, n_rows: int) -> tuple[tuple[int, int], Any]:
    """Columns lie an odd number of cache lines apart, so that they do not share cache sets."""
    return (len(like), (-(-n_rows // CACHE_LINE) | 1) * CACHE_LINE), like.dtype


def keys_of(arrays: Arrays, start: int, stop: int) -> Words:
    if "keys" in arrays:
        return arrays["keys"][start:stop]
    keys = np.arange(start, stop, dtype=np.uint64)
    keys += arrays["first_key"]
    return keys


def _targets(arrays: Arrays) -> Array:
    return arrays["classes"] if "classes" in arrays else arrays["target"]


def scored(arrays: Arrays, start: int, stop: int, *, learning: bool = True) -> Scored:
    """A block for a loss or a metric. When `learning`, held-out rows weigh nothing."""
    weight = arrays.get("weight")
    if learning:
        weight = arrays.get("learning_weight", weight)
    group_starts = arrays.get("group_starts")
    if group_starts is not None:
        first, last = np.searchsorted(group_starts, (start, stop))
        group_starts = group_starts[first : last + 1] - start
    return Scored(
        _targets(arrays)[start:stop].astype(np.float64, copy=False),
        arrays["scores"][:, start:stop],
        None if weight is None else weight[start:stop],
        group_starts,
    )


def weights_or_empty(rows: Scored) -> Floats:
    return _NO_WEIGHTS if rows.weight is None else rows.weight


def _assign_roles(arrays: Arrays, start: int, stop: int, plan: Plan) -> None:
    roles = arrays["roles"][start:stop]
    roles[:] = TRAINING
    for role, holdout in enumerate(plan.holdouts, start=1):
        draws = uniform(
            keys_of(arrays, start, stop), salt(plan.settings.random_state, holdout.name)
        )
        roles[(draws >= holdout.low) & (draws < holdout.high)] = role
    arrays["excluded"][start:stop] = roles
    if "learning_weight" in arrays:
        weight = arrays["learning_weight"][start:stop]
        weight[:] = roles == TRAINING
        if "weight" in arrays:
            weight *= arrays["weight"][start:stop]
        if plan.class_weights is not None:
            weight *= plan.class_weights[_targets(arrays)[start:stop].astype(np.intp)]
