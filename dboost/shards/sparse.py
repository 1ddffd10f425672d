"""A second copy of the features that are mostly zeros, or mostly any one value.

It lists only the other values. Sums are exact, so each shard decides for itself.
"""

import numpy as np

from dboost.arrays import Array, Bins, Integers
from dboost.kernels.sparse import FIRST, FULLEST, LAST, SECTION, SECTION_SIZE, STRIDE, list_uncommon
from dboost.shards.store import Slab, Store

_DENSEST = 0.15
_FEWEST_SECTIONS = 2  # fewer do not repay putting the listed rows back in order
_MOST_BINS = 1024  # with more, emptying the tables outweighs the rows
_PROBED_ROWS = 101
_LISTS = "sparse_rows", "sparse_cells"


def list_if_sparse(bins: Bins, n_rows: int, n_bins: Integers, store: Store) -> Slab | None:
    """The arrays that `add_sparse_features` takes. A dense section has a stride of 0."""
    if len(bins) < _FEWEST_SECTIONS * SECTION:
        return None
    probes = np.sort(bins[:, : n_rows : max(n_rows // _PROBED_ROWS, 1)], kind="stable")
    # A value that most rows have is their median.
    commonest: Array = probes[:, probes.shape[1] // 2].copy()
    is_probed_uncommon = probes != commonest[:, None]
    members = [slice(first, first + SECTION) for first in range(0, len(bins), SECTION)]
    sections, end = np.zeros((len(members), SECTION_SIZE), np.int64), 0
    for section, own in zip(sections, members, strict=True):
        if is_probed_uncommon[own].mean() <= _DENSEST and n_bins[own].max() <= _MOST_BINS:
            columns = zip(bins[own, :n_rows], commonest[own], strict=True)
            counts = [int(np.count_nonzero(column != value)) for column, value in columns]
            if np.mean(counts) <= _DENSEST * n_rows:
                section[:] = end, end + sum(counts), n_bins[own].max(), 0
                end += sum(counts)
    if np.count_nonzero(sections[:, STRIDE]) < _FEWEST_SECTIONS:
        return None

    slab = store.allocate(
        {
            "sections": (sections.shape, np.int64),
            "commonest": (commonest.shape, bins.dtype),
            "sparse_rows": ((end + 1,), np.uint32),
            "sparse_cells": ((end + 1,), np.uint16),
        }
    )
    arrays = slab.open()
    for section, own in zip(sections, members, strict=True):
        if section[FIRST] < section[LAST]:
            rows, cells = (arrays[name][section[FIRST] :] for name in _LISTS)
            list_uncommon(bins[own], n_rows, commonest[own], section[STRIDE], rows, cells)
            section[FULLEST] = np.bincount(cells[: section[LAST] - section[FIRST]]).max()
    arrays["sections"][:], arrays["commonest"][:] = sections, commonest
    return slab
