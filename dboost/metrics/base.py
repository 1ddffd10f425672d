"""What every metric provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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

    def refined(self, summary: Totals) -> "Metric | None":
        """A form of this metric to take over the same rows, if their summary is too coarse."""
        return None


def figures(
    metrics: Sequence[Metric],
    summaries: Sequence[Totals],
    summarise: Callable[[Sequence[Metric]], Sequence[Totals]],
) -> dict[str, float]:
    """Each metric's figure. `summarise` goes over all rows again, which few scores call for."""
    pairs = list(zip(metrics, summaries, strict=True))
    found = {metric.name: metric.finish(summary) for metric, summary in pairs}
    if finer := [form for metric, summary in pairs if (form := metric.refined(summary))]:
        found |= figures(finer, summarise(finer), summarise)
    return found
