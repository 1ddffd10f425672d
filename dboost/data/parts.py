"""Parts: the units in which rows are placed on hosts, and read again after a loss."""

from dataclasses import dataclass, field, replace
from typing import Any

from dboost.data.batches import Batch
from dboost.data.spans import Span


@dataclass
class Extent:
    """What the survey saw from row `start` up to row `stop` of the source."""

    start: int
    stop: int
    n_rows: int = 0  # of those that are not left out
    digest: int = 0
    batches: list[Batch] | None = None  # the rows themselves, where there was room for them
    # With groups: the first and the last, and the rows with which the first one begins.
    first_group: int | None = None
    last_group: int | None = None
    head: "Extent | None" = None


@dataclass
class KeptRows:
    """Stands in for a part's inputs in the process that surveyed it. It serves one reading."""

    batches: list[Batch] | None = field(repr=False)
    inputs: tuple[Any, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Part:
    id: int
    name: str
    n_rows: int  # after those left out; never 0
    validation: bool
    span: Span = field(repr=False)
    digest: int  # of all rows of the span
    inputs: tuple[Any, ...] = field(repr=False)
    # Where groups are scattered, the span is the whole source and these are the part's groups.
    buckets: range | None = None

    def detached(self) -> "Part":
        return replace(self, inputs=())
