"""A span: consecutive rows of a source, which any worker can stream as Arrow tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import pyarrow as pa

_MOST_BATCH_ROWS = 1 << 17
_MOST_BATCH_BYTES = 64 << 20
# Below this much for a thread, what Arrow's allocator keeps for reuse would break the limit.
TIGHT_MEMORY = 24 << 20


def batch_rows(n_columns: int, memory: int, row_bytes: int = 0) -> int:
    """Rows to work on at once. A batch is held as read, as floats and as bins, beside the last."""
    n_rows = min(memory // 3, _MOST_BATCH_BYTES) // max(8 * n_columns, row_bytes, 8)
    # Arrow's allocator holds on to several freed batches, so long ones need ample memory.
    return min(max(n_rows, 64), _MOST_BATCH_ROWS if memory > 256 << 20 else _MOST_BATCH_ROWS // 4)


@dataclass(frozen=True)
class Unit:
    """A file, a partition or a table."""

    name: str
    group_sizes: tuple[int, ...]  # rows of each stretch that is read from its start
    constants: tuple[tuple[str, pa.Scalar], ...]  # values of Hive partitions

    @property
    def n_rows(self) -> int:
        return sum(self.group_sizes)


@dataclass(frozen=True)
class Piece:
    unit: Unit
    start: int
    stop: int


class Reader(Protocol):
    def read(
        self, pieces: Sequence[Piece], inputs: Sequence[Any], names: Sequence[str], memory: int
    ) -> Iterator[tuple[Unit, pa.Table]]:
        """The rows of the pieces in order, with at least those named columns that a unit has."""


@dataclass(frozen=True)
class Span:
    """Rows from `start` on. `inputs` are as for `Task.inputs`; `tables` needs them computed."""

    start: int
    pieces: tuple[Piece, ...]
    reader: Reader
    inputs: tuple[Any, ...] = field(default=(), repr=False, compare=False)

    @property
    def n_rows(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces)

    @property
    def name(self) -> str:
        first, last = self.pieces[0].unit.name, self.pieces[-1].unit.name
        return first if first == last else f"{first} to {last}"

    def detached(self) -> "Span":
        return replace(self, inputs=())

    def place(self, row: int) -> str:
        """Where a row of the source lies, for a message."""
        row -= self.start
        for piece in self.pieces:
            if row < piece.stop - piece.start:
                break
            row -= piece.stop - piece.start
        return f"row {piece.start + row:,} of {piece.unit.name}"

    def tables(
        self, inputs: Sequence[Any], names: Sequence[str], memory: int
    ) -> Iterator[pa.Table]:
        """The named columns, in about `memory` bytes, with small tables joined and large ones cut.

        A column has the type that its file gives it, and the null type where the file lacks it.
        """
        names = list(names)
        n_batch = batch_rows(len(names), memory)
        small: list[pa.Table] = []
        n_rows = n_bytes = 0
        for unit, found in self.reader.read(self.pieces, inputs, names, memory):
            if memory < TIGHT_MEMORY and found.num_rows >= n_batch // 4:
                pa.default_memory_pool().release_unused()
            table = _completed(found, names, unit)
            # Arrow's own overhead for each small array outweighs its values.
            size = table.get_total_buffer_size() + 1024 * len(names)
            n_rows, n_bytes = n_rows + table.num_rows, n_bytes + size
            fits = n_rows <= n_batch and n_bytes <= min(memory // 4, _MOST_BATCH_BYTES)
            if small and not (fits and table.schema.equals(small[0].schema)):
                yield pa.concat_tables(small)
                small, n_rows, n_bytes = [], table.num_rows, size
            if table.num_rows < n_batch // 4:
                small.append(table)
                continue
            if small:
                yield pa.concat_tables(small)
            small, n_rows, n_bytes = [], 0, 0
            for start in range(0, table.num_rows, n_batch):
                yield table.slice(start, n_batch)
        if small:
            yield pa.concat_tables(small)


def _completed(table: pa.Table, names: list[str], unit: Unit) -> pa.Table:
    present = table.column_names
    if present == names:
        return table
    columns = dict(zip(present, table.columns, strict=True))
    for name, value in unit.constants:
        if name not in columns:
            columns[name] = pa.repeat(value, table.num_rows)
    absent = pa.nulls(table.num_rows)
    return pa.Table.from_arrays([columns.get(name, absent) for name in names], names)
