"""Counting the distinct values of a column, in bounded memory and in any order."""

from typing import Any

import numpy as np
import pyarrow as pa

from dboost.arrays import Array, Integers
from dboost.data import columns
from dboost.data.columns import Text

_MOST_BYTES = 8 << 20


class Tally:
    """Exact counts, given up once the distinct values pass `limit` or fill 8 MiB.

    Without a limit, words longer than `longest` bytes are passed over instead.
    """

    def __init__(self, limit: int | None, longest: int | None = None) -> None:
        self._limit = limit
        self._longest = longest
        self._chunks: list[tuple[pa.Array, Integers]] = []
        self._n_settled = 0
        self.overflowed = False

    def add(self, column: Array | Text) -> None:
        if self.overflowed:
            return
        if isinstance(column, Text):
            counts = np.bincount(column.codes, minlength=len(column.words) + 1)[:-1]
            if self._longest is not None:
                counts[np.diff(columns.word_offsets(column.words)) > self._longest] = 0
            used = np.flatnonzero(counts)
            values, counts = column.words.take(columns.to_arrow(used)), counts[used]
        else:
            numbers, counts = np.unique(column, return_counts=True)
            finite = np.isfinite(numbers)
            values, counts = columns.to_arrow(numbers[finite].astype("f8") + 0.0), counts[finite]
            self.overflowed = self._limit is not None and len(counts) > self._limit
        self._extend([(values, counts)])

    def absorb(self, other: "Tally") -> None:
        self.overflowed |= other.overflowed
        self._extend(other._chunks)

    def _extend(self, chunks: list[tuple[pa.Array, Integers]]) -> None:
        self._chunks = [] if self.overflowed else self._chunks + chunks
        n_entries = sum(len(counts) for _, counts in self._chunks)
        if len(self._chunks) > 16 or (
            self._limit is not None
            and (n_entries > self._limit + self._n_settled or self._n_bytes() > 2 * _MOST_BYTES)
        ):
            self._settle()

    def _n_bytes(self) -> int:
        texts = (values for values, _ in self._chunks if values.type == pa.large_string())
        return sum(int(np.ptp(columns.word_offsets(words))) for words in texts)

    def _settle(self) -> None:
        """Join the chunks into one without repeats."""
        if not self._chunks:
            return
        joined = pa.concat_arrays([values for values, _ in self._chunks])
        if joined.type == pa.large_string():
            coded = joined.dictionary_encode()
            values, codes = coded.dictionary, columns.stored_values(coded.indices)
        else:
            numbers, codes = np.unique(columns.stored_values(joined), return_inverse=True)
            values = columns.to_arrow(numbers)
        counts = np.zeros(len(values), np.int64)
        np.add.at(counts, codes, np.concatenate([counts for _, counts in self._chunks]))
        self._chunks, self._n_settled = [(values, counts)], len(values)
        if self._limit is not None and (len(values) > self._limit or self._n_bytes() > _MOST_BYTES):
            self._chunks, self.overflowed = [], True

    def counts(self, least: int = 1) -> dict[Any, int] | None:
        """Values seen at least so often, in rising order, or None after an overflow."""
        self._settle()
        if not self._chunks:
            return None if self.overflowed else {}
        values, counts = self._chunks[0]
        if least > 1:
            common = np.flatnonzero(counts >= least)
            values, counts = values.take(columns.to_arrow(common)), counts[common]
        return dict(sorted(zip(values.to_pylist(), counts.tolist(), strict=True)))
