"""Bringing the rows of each ranking group together, wherever they lie in the source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from dboost.arrays import Array, Integers, Words, run_starts
from dboost.data import storage
from dboost.data.batches import HASH_MODULUS, Batch
from dboost.data.parts import Extent

_BUCKET_BITS = 12


def edges(groups: Words) -> Integers:
    """Where each run of equal groups starts, and then the end."""
    return np.append(run_starts(groups), len(groups))


def _groups(batch: Batch) -> Words:
    assert batch.groups is not None
    return batch.groups


def _buckets(groups: Words) -> Integers:
    return (groups >> np.uint64(64 - _BUCKET_BITS)).astype(np.int64)


class GroupCensus:
    """Whether the rows of every group are neighbours, and the rows in each bucket of groups."""

    def __init__(self) -> None:
        self._runs: list[Words] | None = []  # a group for each run, until one is seen to come back
        self._n_checked = 0
        self.bucket_rows: Any = 0

    def add(self, batch: Batch, extent: Extent) -> None:
        """Count a batch that is about to join the extent."""
        groups = _groups(batch)
        starts = edges(groups)
        if extent.head is None:
            extent.head, extent.first_group = Extent(extent.start, extent.start), int(groups[0])
        if extent.head.n_rows == extent.n_rows and groups[0] == extent.first_group:
            first = batch[: starts[1]]
            extent.head.stop = int(first.rows[-1]) + 1
            extent.head.n_rows += len(first)
            extent.head.digest = (extent.head.digest + first.digest()[0]) % HASH_MODULUS
        extent.last_group = int(groups[-1])
        self.bucket_rows += np.bincount(_buckets(groups), minlength=1 << _BUCKET_BITS)
        self._extend([groups[starts[:-1]]])

    def absorb(self, following: "GroupCensus") -> None:
        self.bucket_rows = self.bucket_rows + following.bucket_rows
        self._extend(following._runs)

    def _extend(self, runs: list[Words] | None) -> None:
        self._runs = None if self._runs is None or runs is None else self._runs + runs
        if self._runs and sum(map(len, self._runs)) > 2 * self._n_checked:
            self.is_contiguous()

    def is_contiguous(self) -> bool:
        if self._runs:
            runs = np.concatenate(self._runs)
            runs = runs[run_starts(runs)]
            ordered = np.sort(runs)
            self._runs = None if (ordered[1:] == ordered[:-1]).any() else [runs]
            self._n_checked = len(runs)
        return self._runs is not None


def mend_extents(extents: Iterable[Extent]) -> list[Extent]:
    """Move each boundary that cuts a group to the end of that group."""
    mended: list[Extent] = []
    for extent in extents:
        if mended and extent.head is not None and extent.first_group == mended[-1].last_group:
            head, previous = extent.head, mended[-1]
            mended[-1] = replace(
                previous,
                stop=head.stop,
                n_rows=previous.n_rows + head.n_rows,
                digest=(previous.digest + head.digest) % HASH_MODULUS,
            )
            extent = replace(
                extent,
                start=head.stop,
                n_rows=extent.n_rows - head.n_rows,
                digest=(extent.digest - head.digest) % HASH_MODULUS,
            )
        if extent.n_rows:
            mended.append(extent)
    return mended


def share_buckets(bucket_rows: Integers, n_parts: int) -> list[tuple[range, int]]:
    """Ranges of buckets with about equal rows, and those rows."""
    before = np.concatenate([[0], np.cumsum(bucket_rows)])
    edges = before.searchsorted(np.arange(n_parts + 1) * before[-1] // n_parts).tolist()
    shares = [(range(a, b), int(before[b] - before[a])) for a, b in pairwise(edges)]
    return [(buckets, n_rows) for buckets, n_rows in shares if n_rows]


def _fields(batch: Batch) -> list[Any]:
    return [batch.target, batch.weight, batch.offset, batch.groups, batch.rows, *batch.columns]


def _from_fields(fields: Sequence[Any]) -> Batch:
    return Batch(fields[5:], *fields[:5])


def _joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    fields = zip(*map(_fields, batches), strict=True)
    return _from_fields([None if f[0] is None else np.concatenate(f) for f in fields])


def whole_runs(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Encoded batches of neighbouring groups, cut anew between groups."""
    held: list[Batch] = []
    for batch in batches:
        last = int(run_starts(_groups(batch))[-1])
        if last:
            held.append(batch[:last])
        if held and _groups(held[-1])[-1] != _groups(batch)[-1]:
            yield _joined(held)
            held = []
        held.append(batch[last:])
    if held:
        yield _joined(held)


def in_buckets(batch: Batch, buckets: range) -> Batch:
    bucket = _buckets(_groups(batch))
    return batch[np.flatnonzero((bucket >= buckets.start) & (bucket < buckets.stop))]


def gathered(batches: Iterable[Batch], n_piles: int, cache_dir: str | None) -> Iterator[Batch]:
    """Encoded batches of scattered groups, dealt into piles of whole groups by way of the disk."""
    if n_piles == 1:
        yield from (_by_group(_joined(held)) for held in [list(batches)] if held)
        return
    with storage.scratch_file(cache_dir) as file, storage.storage_errors("the cache folder"):
        places, template = [], []
        for batch in batches:
            piles = (_groups(batch) % np.uint64(n_piles)).astype(np.int64)
            order = np.argsort(piles, kind="stable")
            template = [None if f is None else _wide_type(f) for f in _fields(batch)]
            present = [f.astype(_wide_type(f))[order] for f in _fields(batch) if f is not None]
            records = np.stack([f.view(np.uint64) for f in present], axis=1)
            starts = piles[order].searchsorted(np.arange(n_piles + 1))
            places.append(file.tell() + starts * records[0].nbytes)
            file.write(records.data)
        for pile in range(n_piles):
            data = bytearray()
            for start, stop in (place[pile : pile + 2].tolist() for place in places):
                file.seek(start)
                data += file.read(stop - start)
            if data:
                n_fields = sum(dtype is not None for dtype in template)
                words = iter(np.frombuffer(data, np.uint64).reshape(-1, n_fields).T)
                fields = [None if dtype is None else next(words).view(dtype) for dtype in template]
                yield _by_group(_from_fields(fields))


def _wide_type(field: Array) -> np.dtype[Any]:
    return cast(np.dtype[Any], field.dtype if field.itemsize == 8 else np.dtype(np.float64))


def _by_group(batch: Batch) -> Batch:
    return batch[np.argsort(_groups(batch), kind="stable")]
