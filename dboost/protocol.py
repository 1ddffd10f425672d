"""What the stage loop asks of the rows, wherever they are held.

The loop and the shards meet only here. A request goes to every host, and the replies are added.
All sums are exact, so the order of addition and the division of the rows do not matter.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers, Words
from dboost.data.binning import Binning
from dboost.data.blocks import Recipe
from dboost.data.parts import Part
from dboost.data.tasks import Capacity, Runner
from dboost.kernels.packing import Packing
from dboost.kernels.routing import ROUND_SIZE, STEP_SIZE, fill_tables, route
from dboost.kernels.sweep import RULE_SIZE
from dboost.losses import Loss
from dboost.metrics import Metric
from dboost.model.ensemble import Ensemble, Stage
from dboost.settings import Settings


@dataclass(frozen=True)
class Holdout:
    """The rows whose hash, in the stream called `name`, lies in [low, high)."""

    name: str  # "validation" or "test"; also the prefix of their metrics in the history
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Plan:
    """All that stays fixed during one run."""

    settings: Settings
    loss: Loss
    metrics: tuple[Metric, ...]
    binning: Binning
    packing: Packing
    n_rows: int
    largest_weight: float
    n_classes: int  # 0 unless the loss classifies
    class_values: Floats | None  # where the rows hold numeric labels and not class indices
    class_weights: Floats | None
    holdouts: tuple[Holdout, ...]  # a row in two of them belongs to the later one
    validation_parts: frozenset[int]
    measures_training_rows: bool
    first_compared_stage: int  # earlier stages were measured on other rows, or not at all
    least_progress: float  # that renews the patience, as a share of the first compared figure
    capacity: Capacity

    @cached_property
    def n_outputs(self) -> int:
        return self.loss.n_outputs(self.n_classes)

    @cached_property
    def votes(self) -> bool:
        return self.settings.method == "adaboost"

    @cached_property
    def n_trees(self) -> int:
        """Trees grown for a stage. One voting tree serves all classes."""
        return 1 if self.votes else self.n_outputs

    @cached_property
    def most_bins(self) -> int:
        return int(self.binning.n_bins.max())

    @cached_property
    def greatest_depth(self) -> int:
        return max(self.settings.candidates("max_depth"))

    @cached_property
    def regularises_categories(self) -> bool:
        """The classic methods take the partition that fits best, as their definitions ask."""
        return self.settings.method == "gradient" and any(
            len(feature.categories) > 2 for feature in self.binning.features
        )

    @cached_property
    def n_channels(self) -> int:
        """Histograms of a node. Voting trees keep the classes apart."""
        return self.n_classes if self.votes else 1

    @cached_property
    def cell_shape(self) -> tuple[int, int]:
        """The sums of one bin or one node: [channels, kinds]."""
        return self.n_channels, len(self.packing.fields)

    @cached_property
    def n_planes(self) -> tuple[int, int]:
        return self.packing.n_planes(self.n_channels)


class Routing(NamedTuple):
    """A forest over bins, as `dboost.kernels.routing` reads it. Tree t has its root at node t."""

    steps: Array
    sides: Words
    sweeps: Array
    rounds: Array

    @staticmethod
    def room(n_nodes: int, node_words: int, n_trees: int, n_rounds: int) -> "Routing":
        """Tables for `filled`, for a forest of at most this size."""
        return Routing(
            np.zeros(STEP_SIZE * n_nodes, np.uint32),
            np.zeros((n_nodes // 2 + 1) * node_words, np.uint64),
            np.zeros((n_nodes // 2, RULE_SIZE), np.uint32),
            np.zeros((n_rounds, n_trees, ROUND_SIZE), np.int32),
        )

    def filled(
        self,
        nodes: Array,
        node_sides: Words,
        n_bins: Integers,
        n_rounds: int,
        earlier: "Routing | None" = None,
    ) -> "Routing":
        """The part of this room that routes `nodes`. It overwrites what was filled `earlier`."""
        steps, sides, sweeps, rounds = self
        n_nodes, n_trees = len(nodes), rounds.shape[1]
        first, n_words = (earlier.n_nodes, len(earlier.sides)) if earlier else (n_trees, 0)
        n_words = fill_tables(
            nodes, node_sides, n_bins, first, n_words, steps, sides, sweeps, rounds
        )
        n_splits = (n_nodes - n_trees) // 2
        return Routing(
            steps[: STEP_SIZE * n_nodes], sides[:n_words], sweeps[:n_splits], rounds[:n_rounds]
        )

    @property
    def n_nodes(self) -> int:
        return len(self.steps) // STEP_SIZE

    @property
    def n_trees(self) -> int:
        return int(self.rounds.shape[1])

    @property
    def n_rounds(self) -> int:
        """Of splits. Best-first growth takes more of them than a tree has levels."""
        return len(self.rounds)

    def move(self, bins: Bins, states: Array, start: int, stop: int, *, from_roots: bool) -> None:
        """Take some rows to the leaves, from the roots or from before the last round."""
        rounds = self.rounds if from_roots else self.rounds[-1:]
        route(bins, states, start, stop, self.steps, self.sides, self.sweeps, rounds)


@dataclass(frozen=True, eq=False)
class Basis:
    """A grown forest and what it adds to the scores."""

    routing: Routing
    values: Floats  # [1 or outputs, nodes]


class Planting(NamedTuple):
    """Put the rows at the roots of a new forest."""

    stage: int
    n_folds: int  # above 1, each fold gets its own trees, which do not see its rows
    scales: tuple[float, float]  # turn gradients and Hessians into integers
    sampling_threshold: float  # with MVS, the gradient size from which a row is always drawn
    previous_record: Mapping[str, float | int] | None


class Histograms(NamedTuple):
    """Take the rows through the last round of splits, then sum them by bin for some nodes.

    Reply: int64[planes, bins of `features`]. A host reuses its memory for the next reply.
    """

    planting: Planting | None
    routing: Routing
    moves: bool  # False when the rows already stand at the leaves of `routing`
    jobs: Integers  # see dboost.kernels.listing; their nodes rise, tree by tree
    n_planes: int
    features: Integers  # see dboost.kernels.histograms


@dataclass(frozen=True, eq=False)
class HeldOutSums:
    """Sum the rows that each fold's trees did not see. Reply: int64[nodes, channels, kinds]."""

    routing: Routing


@dataclass(frozen=True, eq=False)
class LeafResiduals:
    """Summarise the residuals from the scores plus `shift`. Reply: the loss's leaf summary."""

    routing: Routing
    leaves: Integers  # of each node
    n_leaves: int
    shift: float = 0.0


@dataclass(frozen=True, eq=False)
class LineProbe:
    """Reply: the sums (loss, slope of the loss) at the scores plus `step` times the basis."""

    basis: Basis
    step: float


@dataclass(frozen=True)
class TargetTotals:
    """Reply: the sums (weight, weighted target) or (weight, weight of each class...)."""


@dataclass(frozen=True, eq=False)
class Advance:
    """Add a stage, if there is one; measure; and take the next gradients. Reply: a `Reading`."""

    stage: Stage | None
    basis: Basis | None  # its values include the stage's weight


@dataclass(frozen=True)
class Measure:
    """Summarise some rows again, for metrics that need a finer look. Reply: a summary of each."""

    rows: str  # "train", or the name of a holdout
    metrics: tuple[Metric, ...]


@dataclass(frozen=True)
class Reweigh:
    """Set AdaBoost's row weights to exp(exponent - shift). Reply: their `Largest`."""

    shift: float


Request = (
    Histograms
    | HeldOutSums
    | LeafResiduals
    | LineProbe
    | TargetTotals
    | Advance
    | Measure
    | Reweigh
)


@dataclass(frozen=True)
class Largest:
    """A maximum that merges by addition, as every part of a reply does. NaN wins."""

    value: float

    def __add__(self, other: "Largest") -> "Largest":
        return self if self.value >= other.value or self.value != self.value else other


# Sums and maxima by name: those of the loss, of the metrics, and of the gradients.
Reading = dict[str, Any]


def combine(first: Any, second: Any) -> Any:
    """Add two replies, reusing the memory of the first. None is the reply of an idle host."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return first | {key: combine(first.get(key), part) for key, part in second.items()}
    if type(first) is tuple:
        return tuple(combine(a, b) for a, b in zip(first, second, strict=True))
    if isinstance(first, np.ndarray) and first.flags.writeable:
        return np.add(first, second, out=first)
    return first + second


class Rows(Protocol):
    def ask(self, request: Request) -> Any:
        """The sum of the replies of all parts, each counted exactly once."""


class Site(Runner, Rows, Protocol):
    """Where rows are held and trained on: this process, or a cluster. It serves runs in turn."""

    def hold(self, parts: Sequence[Part], recipe: Recipe) -> None:
        """Read and bin these parts too."""

    def begin(self, plan: Plan, ensemble: Ensemble) -> None:
        """Start a run, with every row at the score that `ensemble` gives it."""

    def stages(self) -> Generator[Stage, None, None]:
        """The run's further stages. Closing the generator stops the run."""

    def close(self) -> None:
        """Free all rows, threads and files."""
