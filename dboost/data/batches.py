"""Checked training rows, a batch at a time, and the hash that shows when they change."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.arrays import Array, Flags, Floats, Words, frozen
from dboost.data import columns
from dboost.data.columns import Kind, Text, as_floats
from dboost.data.encoding import read_column
from dboost.data.spans import Span
from dboost.data.sparse import sparse_if_smaller
from dboost.errors import InputError
from dboost.kernels.survey import hash_column, hash_words, scramble
from dboost.model.features import Roles

HASH_MODULUS = 1 << 64


@dataclass(frozen=True)
class Selection:
    """The columns that training reads, and the kind that each is read as."""

    roles: Roles
    features: tuple[str, ...]
    kinds: tuple[Kind, ...]
    target_kind: Kind

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.features, *role_names(self.roles)]))


def role_names(roles: Roles) -> list[str]:
    names = (roles.target, roles.weight, roles.offset, roles.group)
    return [name for name in names if name is not None]


@dataclass(frozen=True)
class Batch:
    """Rows that have a target and a positive weight."""

    columns: Sequence[Array | Text]  # short integers stay short, until `as_floats`
    target: Array | Text
    weight: Floats | None
    offset: Floats | None
    groups: Words | None  # hashes of the ids
    rows: Words  # numbers in the source

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array | slice) -> "Batch":
        return Batch(
            [column[chosen] for column in self.columns],
            self.target[chosen],
            None if self.weight is None else self.weight[chosen],
            None if self.offset is None else self.offset[chosen],
            None if self.groups is None else self.groups[chosen],
            self.rows[chosen],
        )

    @property
    def nbytes(self) -> int:
        return 32 * len(self) + sum(column.nbytes for column in (*self.columns, self.target))

    def compacted(self, numeric: Collection[int]) -> "Batch":
        """The same rows in less memory, fit only to be binned: `numeric` columns may be sparse."""
        compact: list[Any] = [c.narrowed() if isinstance(c, Text) else c for c in self.columns]
        for index in numeric:
            compact[index] = sparse_if_smaller(compact[index])
        return replace(self, columns=compact)

    def digest(self) -> tuple[int, list[int]]:
        """A hash that adds up over any division of the rows, and each feature's missing values."""
        row_hashes = scramble(self.rows)
        groups = None if self.groups is None else _hashes_as_floats(self.groups)
        total, missing = 0, []
        every = (*self.columns, self.target, self.weight, self.offset, groups)
        for place, column in enumerate(every):
            if column is None:
                continue
            if isinstance(column, Text):
                column = np.append(_hashes_as_floats(_hashes(column.words)), np.nan).take(
                    column.codes
                )
            column_hash, n_missing = hash_column(frozen(as_floats(column)), row_hashes)
            total += int(column_hash) * (2 * place + 1)
            missing.append(n_missing)
        return total % HASH_MODULUS, missing[: len(self.columns)]


def _hashes_as_floats(hashes: Words) -> Floats:
    return (hashes >> np.uint64(11)).astype(np.float64)


def _hashes(words: pa.Array) -> Words:
    data = np.frombuffer(words.buffers()[2] or b"", np.uint8)
    return hash_words(frozen(data), frozen(columns.word_offsets(words)))


def read_batches(
    span: Span, inputs: Sequence[Any], selection: Selection, memory: int
) -> Iterator[Batch]:
    start = span.start
    for table in span.tables(inputs, selection.names, memory):
        rows = np.arange(start, start + table.num_rows, dtype=np.uint64)
        start += table.num_rows
        if len(batch := _checked(table, rows, selection, span)):
            yield batch


def _checked(table: pa.Table, rows: Words, selection: Selection, span: Span) -> Batch:
    by_name = dict(zip(table.column_names, table.columns, strict=True))
    roles = selection.roles
    target = read_column(roles.target, by_name[roles.target], selection.target_kind)
    kept = target.codes < len(target.words) if isinstance(target, Text) else target == target

    def refuse(bad: Flags, name: str, fault: str) -> None:
        if bad.any() and (bad := bad & kept).any():
            raise InputError(f"Column {name!r} {fault}, in {span.place(int(rows[bad.argmax()]))}.")

    def finite(name: str, role: str) -> Floats:
        values = columns.numbers(by_name[name]).astype(np.float64)
        refuse(np.isnan(values), name, f"has a missing {role}")
        refuse(np.isinf(values), name, f"has an infinite {role}")
        return values

    weight = offset = groups = None
    if roles.weight is not None:
        weight = finite(roles.weight, "weight")
        refuse(weight < 0, roles.weight, "has a negative weight")
        kept &= weight > 0
    if not isinstance(target, Text):
        refuse(np.isinf(target), roles.target, "has an infinite target")
    if roles.offset is not None:
        offset = finite(roles.offset, "offset")
    if roles.group is not None:
        groups, absent = _group_hashes(by_name[roles.group])
        refuse(absent, roles.group, "has a missing group id")
    features = [
        _feature_column(name, by_name[name], kind)
        for name, kind in zip(selection.features, selection.kinds, strict=True)
    ]
    batch = Batch(features, target, weight, offset, groups, rows)
    return batch if kept.all() else batch[np.flatnonzero(kept)]


def _feature_column(name: str, column: pa.ChunkedArray, kind: Kind) -> Array | Text:
    plain = columns.plain_numbers(column) if kind == "number" else None
    return read_column(name, column, kind) if plain is None else plain


def _group_hashes(column: pa.ChunkedArray) -> tuple[Words, Flags]:
    """A hash of each id, and where there is none. 64-bit integers keep all their bits."""
    if columns.kind_of(column.type) == "text":
        text = columns.text(column)
        hashes = np.append(_hashes(text.words), np.uint64(0))
        return hashes.take(text.codes), text.codes == len(text.words)
    values = columns.numbers(column).astype(np.float64) + 0.0
    if pa.types.is_integer(stored := columns.value_type(column.type)):
        words = columns.stored_values(columns.whole(column).cast(stored)).astype(np.uint64)
    else:
        with np.errstate(invalid="ignore"):
            integers = values.astype(np.int64)
        is_whole = (integers == values) & (np.abs(values) < 2.0**63)
        words = np.where(is_whole, integers, values.view(np.int64)).view(np.uint64)
    return scramble(words), np.isnan(values)
