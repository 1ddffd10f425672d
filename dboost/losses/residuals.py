"""A mergeable summary of each leaf's residuals, from which robust losses refit the leaves."""

from dataclasses import dataclass

import numpy as np

from dboost.arrays import Array, Floats, Integers
from dboost.kernels.buckets import pool_buckets

# A bucket is a float's sign, exponent and first four mantissa bits: at most 1/16 of its value wide.
_BUCKET_BITS = 16
_BISECTIONS = 40


def ordered_bits(values: Floats) -> Integers:
    """Integers that sort as the floats do."""
    bits = (values + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    return bits ^ ((bits >> 63) & np.int64(2**63 - 1))


def run_starts(keys: Array) -> Integers:
    """Where each run of equal keys begins."""
    changes = np.ones(len(keys), dtype=np.bool_)
    changes[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(changes)


@dataclass(frozen=True, eq=False)
class ResidualSketch:
    """The occupied buckets, in order of leaf and residual. Sums of sketches are exact."""

    n_leaves: int
    keys: Integers  # the leaf, then the bucket
    weights: Integers
    lowest: Floats
    highest: Floats

    @staticmethod
    def of(residuals: Floats, weights: Floats, leaves: Array, n_leaves: int) -> "ResidualSketch":
        whole_weights, residuals = weights.astype(np.int64), residuals + 0.0
        buckets = (ordered_bits(residuals) >> 64 - _BUCKET_BITS) + (1 << _BUCKET_BITS - 1)
        keys = np.where(whole_weights > 0, leaves.astype(np.int64) << _BUCKET_BITS | buckets, -1)
        # Sorting with the row in the low bits is several times as fast as an argsort.
        row_bits = len(keys).bit_length()
        packed = np.sort(keys << row_bits | np.arange(len(keys)))
        packed = packed[np.searchsorted(packed, 0) :]
        order = packed & (1 << row_bits) - 1
        return _pooled(n_leaves, packed >> row_bits, order, (whole_weights, residuals, residuals))

    def __add__(self, other: "ResidualSketch") -> "ResidualSketch":
        keys = np.concatenate([self.keys, other.keys])
        order = np.argsort(keys, kind="stable")
        entries = (
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.lowest, other.lowest]),
            np.concatenate([self.highest, other.highest]),
        )
        return _pooled(self.n_leaves, keys[order], order, entries)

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
        owner = np.repeat(np.arange(len(leaves)), ends - starts)
        width = self.highest - self.lowest
        # The centre is within delta of the median, where two points stand in for each bucket.
        median = self.quantiles(0.5)[leaves]
        points = [self.lowest - median[owner] + share * width for share in (0.25, 0.75)]
        low = np.maximum(self.lowest[starts] - median, -delta)
        high = np.minimum(self.highest[ends - 1] - median, delta)
        weights = self.weights.astype(np.float64)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            first, second = (np.clip(point - middle[owner], -delta, delta) for point in points)
            pull = np.bincount(owner, weights * (first + second), len(leaves))
            low, high = np.where(pull >= 0, middle, low), np.where(pull <= 0, middle, high)
        return self._for_all_leaves(leaves, median + (low + high) / 2)

    def _occupied_leaves(self) -> tuple[Integers, Integers, Integers]:
        """The leaves that have rows, and where their buckets start and end."""
        owners = self.keys >> _BUCKET_BITS
        starts = run_starts(owners)
        return owners[starts], starts, np.searchsorted(owners, owners[starts], side="right")

    def _for_all_leaves(self, leaves: Integers, values: Floats) -> Floats:
        result = np.zeros(self.n_leaves)
        result[leaves] = values
        return result


def _pooled(
    n_leaves: int, keys: Integers, order: Integers, entries: tuple[Integers, Floats, Floats]
) -> ResidualSketch:
    size = np.count_nonzero(keys[1:] != keys[:-1]) + (len(keys) > 0)
    pooled = (
        np.empty(size, np.int64),
        np.zeros(size, np.int64),
        np.full(size, np.inf),
        np.full(size, -np.inf),
    )
    pool_buckets(keys, order, entries, pooled)
    return ResidualSketch(n_leaves, *pooled)
