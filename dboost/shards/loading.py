"""From a part's blocks to shards of even size, scored by the model so far."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from dboost.arrays import Array, Floats, Integers
from dboost.data.blocks import Block
from dboost.kernels.histograms import find_calm_rows
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.shards.shard import Arrays, bins_field
from dboost.shards.store import Slab, Store

# Beside its bins: at most target, key, score, words, state, role, and an entry of a list.
BYTES_PER_ROW = 60
_FIXED = ("bins", "target", "keys", "weight", "offset")


def rows_per_shard(n_rows: int, bin_bytes: int, shard_bytes: int) -> int:
    most = max(shard_bytes // (bin_bytes + BYTES_PER_ROW), 1)
    n_shards = -(-n_rows // most)
    return -(-n_rows // n_shards)


def cut_into_shards(
    blocks: Iterable[Block],
    shard_rows: int,
    n_bins: Integers,
    replayed: Ensemble | None,
    store: Store,
) -> Iterator[tuple[Slab, list[Array]]]:
    """Each shard's fixed arrays, and its scores in pieces if `replayed` is given."""
    predictor = replayed and Predictor(replayed.features, replayed.stages)
    pieces: list[Arrays] = []
    n_held = 0
    for block in blocks:
        columns = {name: getattr(block, name) for name in _FIXED}
        columns["target"] = _narrowed(block.target)
        if replayed and predictor:
            scores = np.repeat(np.array(replayed.intercept)[:, None], len(block.target), axis=1)
            if block.offset is not None:
                scores += block.offset
            predictor.add_scores(block.values(), scores)
            columns["scores"] = scores
        start, n_rows, groups = 0, len(block.target), block.group_starts
        while start < n_rows:
            stop = min(start + shard_rows - n_held, n_rows)
            if groups is not None:
                stop = int(groups[np.searchsorted(groups, stop)])
            piece = {
                name: rows[..., start:stop] for name, rows in columns.items() if rows is not None
            }
            if groups is not None:
                piece["group_starts"] = groups[(groups >= start) & (groups < stop)] - start + n_held
            pieces.append(piece)
            n_held, start = n_held + stop - start, stop
            if n_held >= shard_rows:
                yield _joined(pieces, n_held, n_bins, store)
                pieces, n_held = [], 0
    if pieces:
        yield _joined(pieces, n_held, n_bins, store)


def _joined(
    pieces: list[Arrays], n_rows: int, n_bins: Integers, store: Store
) -> tuple[Slab, list[Array]]:
    columns = {name: [piece[name] for piece in pieces] for name in pieces[0]}
    scores = columns.pop("scores", [])
    if "group_starts" in columns:
        columns["group_starts"].append(np.array([n_rows]))
    bins = columns.pop("bins")
    if _count_up(columns["keys"]):
        columns["first_key"] = [columns.pop("keys")[0][:1]]
    slab = store.allocate(
        {"bins": bins_field(bins[0], n_rows), "calm_rows": ((len(n_bins) + 1,), np.int64)}
        | {
            name: ((sum(map(len, arrays)),), np.result_type(*{own.dtype for own in arrays}))
            for name, arrays in columns.items()
        }
    )
    joined = slab.open()
    np.concatenate(bins, axis=1, out=joined["bins"][:, :n_rows])
    calm_rows = joined["calm_rows"]
    find_calm_rows(joined["bins"], n_rows, n_bins, np.zeros(n_bins.max(), np.int64), calm_rows)
    calm_rows[-1] = calm_rows[:-1].min()
    for name, arrays in columns.items():
        np.concatenate(arrays, out=joined[name])
    return slab, scores


def _count_up(keys: list[Array]) -> bool:
    """Whether each key is one more than the last."""
    seams = (np.append(before[-1], after[0]) for before, after in pairwise(keys))
    return all((np.diff(run) == 1).all() for run in chain(keys, seams))


def _narrowed(target: Floats) -> Array:
    """In the smallest type that keeps every bit."""
    for dtype in np.uint8, np.float32:
        with np.errstate(all="ignore"):
            narrow: Array = target.astype(dtype)
        if np.array_equal(narrow.astype(np.float64).view(np.int64), target.view(np.int64)):
            return narrow
    return target
