"""Joining X and its vectors by position, a partition at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import compute
from dask.dataframe.dask_expr._expr import are_co_aligned
from dask.delayed import delayed

from dboost.errors import InputError
from dboost.scoring.lazy import is_lazy


def joined(X: Any, vectors: Mapping[str, Any], join: Callable[..., Any], names: list[str]) -> Any:
    """A Dask DataFrame of `join(rows, names, vectors)`. X is a collection or a list of blocks."""
    # Training takes the types from the partitions themselves, so they must reach it unchanged.
    meta = pd.DataFrame(np.empty((0, len(names) + len(vectors))), columns=[*names, *vectors])
    if isinstance(X, dd.DataFrame) and all(
        isinstance(vector, dd.Series) and are_co_aligned(X.expr, vector.expr)
        for vector in vectors.values()
    ):
        # Taken apart, columns of one frame can be optimised into different partitions.
        beside = partial(_beside, join, names, list(vectors))
        return X.map_partitions(beside, *vectors.values(), meta=meta, enforce_metadata=False)
    blocks, lengths = (X, [block.shape[0] for block in X]) if isinstance(X, list) else _blocks(X)
    cut = {name: _cut(name, vector, lengths) for name, vector in vectors.items()}
    frames = [
        delayed(join)(block, names, {name: cut[name][index] for name in cut})
        for index, block in enumerate(blocks)
    ]
    return dd.from_delayed(frames, meta, verify_meta=False)


def _beside(
    join: Callable[..., Any], names: list[str], added: list[str], rows: Any, *vectors: Any
) -> Any:
    """Dask's own `assign` would match rows by their index."""
    return join(rows, names, {name: v.array for name, v in zip(added, vectors, strict=True)})


def _blocks(collection: Any) -> tuple[list[Any], list[int]]:
    """Delayed blocks of whole rows, with their lengths."""
    if not hasattr(type(collection), "chunks"):
        blocks, lengths = collection.to_delayed(), [np.nan]
    else:
        whole_rows = collection.rechunk({1: -1}) if collection.ndim == 2 else collection
        blocks, lengths = list(whole_rows.to_delayed().ravel()), list(collection.chunks[0])
    if np.isnan(lengths).any():
        lengths = list(compute(*(delayed(np.size)(block, 0) for block in blocks)))
    return blocks, list(map(int, lengths))


def _cut(name: str, vector: Any, lengths: Sequence[int]) -> list[Any]:
    """The vector in pieces of these lengths."""
    blocks, own_lengths = _blocks(vector) if is_lazy(vector) else ([], [len(vector)])
    if sum(own_lengths) != sum(lengths):
        raise InputError(f"X has {sum(lengths):,} rows, but {name} has {sum(own_lengths):,}.")
    ranges = pairwise([0, *accumulate(lengths)])
    if not is_lazy(vector):
        return [vector[start:stop] for start, stop in ranges]
    seams, pieces = [0, *accumulate(own_lengths)], []
    for start, stop in ranges:
        first = min(bisect_right(seams, start), len(blocks)) - 1
        holders = blocks[first : max(bisect_left(seams, stop), first + 1)]
        pieces.append(delayed(_piece)(holders, start - seams[first], stop - seams[first]))
    return pieces


def _piece(blocks: Sequence[Any], start: int, stop: int) -> Any:
    series = [pd.Series(block) for block in blocks]
    return pd.concat(series).array[start:stop]
