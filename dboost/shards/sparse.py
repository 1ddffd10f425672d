"""A second copy of rows that are mostly zeros, or mostly any one value in each column.

It lists only the other values. Sums are exact, so each shard decides for itself.
"""

import numpy as np

from dboost.arrays import Bins, Integers
from dboost.kernels.histograms import list_uncommon
from dboost.shards.bands import table_starts
from dboost.shards.store import Slab, Store

_DENSEST = 0.2
_FEWEST_FEATURES = 16  # below this, finding a row's list costs as much as adding the whole row
_PROBED_ROWS = 101
_COMPARED_VALUES = 1 << 20


def list_if_sparse(bins: Bins, n_bins: Integers, store: Store) -> Slab | None:
    n_rows, n_features = bins.shape
    if n_features < _FEWEST_FEATURES:
        return None
    probes = np.sort(bins[:: max(n_rows // _PROBED_ROWS, 1)], axis=0, kind="stable")
    commonest = probes[len(probes) // 2]  # a value that most rows have is their median
    if np.mean(probes != commonest) > _DENSEST:
        return None
    blocks = np.array_split(bins, 1 + bins.size // _COMPARED_VALUES)
    n_entries = sum(int(np.count_nonzero(block != commonest)) for block in blocks)
    if n_entries > _DENSEST * bins.size:
        return None
    slab = store.allocate(
        {
            "row_starts": ((n_rows + 1,), np.uint32),
            "entries": ((n_entries + 1,), np.uint32),
            "commonest": ((n_features,), bins.dtype),
        }
    )
    arrays = slab.open()
    arrays["commonest"][:] = commonest
    list_uncommon(bins, commonest, table_starts(n_bins), arrays["row_starts"], arrays["entries"])
    return slab
