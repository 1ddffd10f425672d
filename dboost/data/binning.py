"""Where the edges of bins lie, and which bin a value is in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias, cast

import numpy as np

from dboost.arrays import Array, Bins, Floats, Integers, frozen
from dboost.data.columns import as_floats
from dboost.data.sparse import Sparse
from dboost.kernels.binning import place_numbers, scratch_for
from dboost.model.features import Feature
from dboost.model.tree import NEAR_INFINITY

Gaps: TypeAlias = tuple[Array, Array]  # the values just below and just above each threshold
_FEATURES_TOGETHER = 32


@dataclass(frozen=True, eq=False)
class Binning:
    """Bin 0 is missing. A number is in bin 1 + (thresholds below it); category c in bin c + 1."""

    features: tuple[Feature, ...]
    thresholds: tuple[Floats, ...]  # rising; none for a categorical feature

    @cached_property
    def n_bins(self) -> Integers:
        """For each feature, with the missing bin."""
        counts = [
            len(feature.categories) + 1 if feature.kind == "category" else len(thresholds) + 2
            for feature, thresholds in zip(self.features, self.thresholds, strict=True)
        ]
        return np.array(counts, np.int64)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.n_bins.max() <= 256 else np.uint16)


class Binner:
    """Bins the columns that `Encoder.index_categories` gives."""

    def __init__(self, binning: Binning) -> None:
        self._dtype = binning.dtype
        self._edges = [
            None if feature.kind == "category" else np.append(thresholds, np.inf)
            for feature, thresholds in zip(binning.features, binning.thresholds, strict=True)
        ]
        self._scratch = scratch_for(max(map(len, binning.thresholds)))

    def bins(self, columns: Sequence[Array | Sparse]) -> Bins:
        """[features, rows]"""
        bins = np.empty((len(columns), len(columns[0])), self._dtype)
        for column, edges, own in zip(columns, self._edges, bins, strict=True):
            if edges is None:
                own[:] = np.fmax(np.add(cast(Array, column), 1), 0)
            elif isinstance(column, Sparse):
                placed = np.empty(len(column.values), self._dtype)
                self._place(column.values, edges, placed)
                own[:] = 1 + edges.searchsorted(0)
                own[column.places] = placed
            else:
                self._place(column, edges, own)
        return bins

    def _place(self, values: Array, edges: Floats, bins: Bins) -> None:
        place_numbers(frozen(as_floats(values)), edges, bins, self._scratch)


def thresholds_in(gaps: Iterable[Gaps]) -> Iterator[Floats]:
    """Each feature's thresholds. Several are worked out together, to share NumPy's fixed costs."""
    remaining = iter(gaps)
    while together := list(islice(remaining, _FEATURES_TOGETHER)):
        low, high = (np.concatenate(ends, dtype=np.float64) for ends in zip(*together, strict=True))
        yield from np.split(
            _midpoints(low, high), np.cumsum([len(own) for own, _ in together[:-1]], dtype=np.int64)
        )


def _midpoints(low: Floats, high: Floats) -> Floats:
    """For each pair low < high, a threshold t with low <= t < high."""
    with np.errstate(invalid="ignore", over="ignore"):
        middle = low / 2 + high / 2
        last, first = high == np.inf, low == -np.inf
        middle[last] = np.maximum(low[last], NEAR_INFINITY)
        middle[first] = np.minimum(np.nextafter(high[first], -np.inf), -NEAR_INFINITY)
        return _on_float32_edges(np.where((low <= middle) & (middle < high), middle, low), high)


def _on_float32_edges(middle: Floats, high: Floats) -> Floats:
    """Raise thresholds to the last float64 that rounds to the same float32, if still below `high`.

    A runtime that rounds its inputs then routes every value alike, also an unseen decimal such as
    the 0.2 between 0.1 and 0.3. Halves stay, as they tell export that a column is whole numbers.
    """
    rounded = middle.astype(np.float32)
    edge = (rounded.astype(np.float64) + np.nextafter(rounded, np.float32(np.inf))) / 2
    edge = np.where(edge.astype(np.float32) == rounded, edge, np.nextafter(edge, -np.inf))
    moves = (rounded != middle) & (np.floor(2 * middle) != 2 * middle) & (edge < high)
    return np.where(moves, edge, middle) + 0.0


def sample_gaps(sample: Array, max_bins: int) -> Gaps:
    """A bin for each value if they fit, else bins of about equal counts."""
    ordered = np.sort(sample)
    if len(ordered) and np.isnan(ordered[-1]):
        ordered = ordered[: ordered.searchsorted(ordered[-1])]
    # The last place of each distinct value but the highest: a threshold can follow any of them.
    ends = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(ends) >= max_bins:
        reached = np.concatenate([ends + 1, [len(ordered)]])
        share = -(-len(ordered) // max_bins)
        if (ordered[share:] == ordered[:-share]).any():
            ends = ends[_edges_around_heavy(np.diff(reached, prepend=0), max_bins)]
        else:
            ends = ends[_quantile_edges(reached, max_bins)]
    return ordered[ends], ordered[ends + 1]


def _edges_around_heavy(counts: Integers, max_bins: int) -> Integers:
    """The distinct values that end a bin. One that fills a bin, like a common 0, has its own."""
    share = _bin_share(counts, max_bins)
    heavy = np.flatnonzero(counts > share)
    weights = np.minimum(counts, share)
    # A value alone in its bin takes two edges, so only the heaviest get them.
    alone = heavy[np.argsort(-counts[heavy], kind="stable")[: max(max_bins // 4, 1)]]
    is_edge = np.zeros(len(counts), np.bool_)
    is_edge[alone] = is_edge[alone - 1] = True
    is_edge[-1] = False
    fixed = np.flatnonzero(is_edge)
    is_edge[fixed[max_bins - 1 :]] = False
    weights[alone] = 0
    is_edge[_quantile_edges(np.cumsum(weights), max(max_bins - len(fixed), 1))] = True
    return np.flatnonzero(is_edge)


def _bin_share(counts: Integers, max_bins: int) -> int:
    """Rows for each bin, once the values with more than that have taken a bin each."""
    share = -(-int(counts.sum()) // max_bins)
    while len(heavy := counts[counts > share]):
        lower = -(-int(counts.sum() - heavy.sum()) // max(max_bins - len(heavy), 1))
        if lower >= share:
            break
        share = lower
    return share


def _quantile_edges(reached: Integers, n_bins: int) -> Integers:
    """`reached` is the weight up to and with each distinct value."""
    goals = -(-np.arange(1, n_bins) * reached[-1] // n_bins)
    edges: Integers = np.minimum(reached.searchsorted(goals), len(reached) - 2)
    return np.concatenate([edges[:1], edges[1:][edges[1:] > edges[:-1]]])
