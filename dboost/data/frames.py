"""Rows that come as objects: pandas and Dask DataFrames, and Arrow tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from dboost.data.encoding import to_table
from dboost.data.schema import Header, describe
from dboost.data.spans import Piece, Unit
from dboost.errors import SourceChangedError


class TableSlice:
    """Some rows of a table. A plain Arrow slice would be pickled with all the other rows."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __reduce__(self) -> tuple[Any, ...]:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _restore_slice, (sink.getvalue(),)

    def __sizeof__(self) -> int:
        return int(self.table.nbytes)


def _restore_slice(stream: pa.Buffer) -> TableSlice:
    return TableSlice(pa.ipc.open_stream(stream).read_all())


def describe_frame(frame: Any, table: pa.Table, origin: str) -> Header:
    """The columns of `table`, which was made from `frame`."""
    header = describe(table.schema, origin)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return header
    return tuple(
        replace(column, categorical=True, ordered=column.type.ordered)
        if pa.types.is_dictionary(column.type)
        else column
        for column in header
    )


def inspect_partition(name: str, frame: Any) -> tuple[list[Unit], list[Header]]:
    """A Dask partition's true length and types, which its frame's metadata only guesses."""
    table = to_table(frame)
    headers = [describe_frame(frame, table, name)] if table.num_rows else []
    return [Unit(name, (table.num_rows,), ())], headers


@dataclass(frozen=True)
class FrameReader:
    """Each piece has one input: its own rows of a table, or a whole Dask partition."""

    def read(
        self, pieces: Sequence[Piece], inputs: Sequence[Any], names: Sequence[str], memory: int
    ) -> Iterator[tuple[Unit, pa.Table]]:
        for piece, rows in zip(pieces, inputs, strict=True):
            if isinstance(rows, TableSlice):
                yield piece.unit, rows.table
            elif len(rows) != piece.unit.n_rows:
                raise SourceChangedError(
                    f"{piece.unit.name} had {piece.unit.n_rows:,} rows, and {len(rows):,} when it "
                    "was computed again. Persist the frame, or write it to Parquet."
                )
            else:
                yield piece.unit, to_table(rows.iloc[piece.start : piece.stop], names)
