"""What every metric provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from dboost.losses import Scored


@dataclass(frozen=True)
class Totals:
    """Several summaries that are added side by side."""

    parts: tuple[Any, ...]

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))


class Metric(ABC):
    """A figure over all rows, from summaries that add up to the same bits in any order."""

    name: str
    higher_is_better: bool

    @abstractmethod
    def summarise(self, rows: Scored) -> Totals:
        """What `finish` needs of these rows."""

    @abstractmethod
    def finish(self, summary: Totals) -> float:
        """The figure, or NaN where the rows do not define it."""
