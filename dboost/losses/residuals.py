"""A mergeable summary of each leaf's residuals, from which robust losses refit the leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, run_starts
from dboost.kernels.buckets import (
    BUCKET_BITS,
    Buckets,
    merge_buckets,
    move_to_huber_centres,
    pack_keys,
    pool_rows,
)


def ordered_bits(values: Floats) -> Integers:
    """Integers that sort as the floats do."""
    bits = (values + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    return bits ^ ((bits >> 63) & np.int64(2**63 - 1))


@dataclass(frozen=True, eq=False)
class ResidualSketch:
    """The occupied buckets, in order of leaf and residual. Sums of sketches are exact."""

    n_leaves: int
    keys: Integers  # the leaf, then the bucket
    weights: Integers
    lowest: Floats
    highest: Floats

    @staticmethod
    def of(residuals: Floats, weights: Integers, leaves: Array, n_leaves: int) -> "ResidualSketch":
        # Sorting with the row in the low bits is several times as fast as an argsort.
        row_bits, packed = len(leaves).bit_length(), np.empty(len(leaves), np.int64)
        pack_keys(residuals, weights, leaves, row_bits, packed)
        packed.sort()
        packed = packed[packed.searchsorted(0) :]
        return _pooled(n_leaves, len(packed), pool_rows, packed, row_bits, residuals, weights)

    def __add__(self, other: "ResidualSketch") -> "ResidualSketch":
        most = len(self.keys) + len(other.keys)
        return _pooled(self.n_leaves, most, merge_buckets, self._buckets, other._buckets)

    @property
    def _buckets(self) -> Buckets:
        return self.keys, self.weights, self.lowest, self.highest

    def quantiles(self, alpha: float) -> Floats:
        """Each leaf's weighted quantile, taking a bucket's weight as spread evenly over it."""
        leaves, starts, ends = self._occupied_leaves()
        through = np.cumsum(self.weights)
        before = through - self.weights
        wanted = alpha * (through[ends - 1] - before[starts])
        whole = np.floor(wanted).astype(np.int64)

        def at(bucket: Integers) -> Floats:
            bucket = np.clip(bucket, starts, ends - 1)
            share = (wanted - (before[bucket] - before[starts])) / self.weights[bucket]
            width = self.highest[bucket] - self.lowest[bucket]
            return np.asarray(self.lowest[bucket] + np.clip(share, 0, 1) * width)

        # The two differ where the quantile falls between buckets, as an even count's median does.
        lower = at(np.searchsorted(through, before[starts] + whole + (wanted > whole)))
        upper = at(np.searchsorted(through, before[starts] + whole, side="right"))
        return self._for_all_leaves(leaves, lower + (upper - lower) / 2)

    def huber_centres(self, delta: float) -> Floats:
        """For each leaf, the point about which the residuals clipped to `delta` sum to zero."""
        leaves, starts, ends = self._occupied_leaves()
        centres = self.quantiles(0.5)[leaves]
        move_to_huber_centres(self._buckets, starts, ends, delta, centres)
        return self._for_all_leaves(leaves, centres)

    def _occupied_leaves(self) -> tuple[Integers, Integers, Integers]:
        """The leaves that have rows, and where their buckets start and end."""
        owners = self.keys >> BUCKET_BITS
        starts = run_starts(owners)
        return owners[starts], starts, np.searchsorted(owners, owners[starts], side="right")

    def _for_all_leaves(self, leaves: Integers, values: Floats) -> Floats:
        result = np.zeros(self.n_leaves)
        result[leaves] = values
        return result


def _pooled(n_leaves: int, most: int, pool: Callable[..., int], *inputs: Any) -> ResidualSketch:
    pooled: Any = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most), np.empty(most)
    size = pool(*inputs, pooled)
    return ResidualSketch(n_leaves, *(column[:size] for column in pooled))
