"""Rows that come as objects: pandas and Dask DataFrames, and Arrow tables."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import pyarrow as pa

from dboost.data import storage
from dboost.data.encoding import to_table
from dboost.data.schema import Header, describe
from dboost.data.spans import Piece, Unit
from dboost.data.tasks import Capacity
from dboost.errors import SourceChangedError

Inspection = tuple[list[Unit], list[Header]]


def _pack(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _unpack(stream: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()


class TableSlice:
    """Some rows of a table. A plain Arrow slice would be pickled with all the other rows."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_slice, (_pack(self.table),)

    def __sizeof__(self) -> int:
        return int(self.table.nbytes)


def _restore_slice(stream: pa.Buffer) -> TableSlice:
    return TableSlice(_unpack(stream))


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


def inspect_partition(name: str, frame: Any) -> Inspection:
    """A Dask partition's true length and types, which its frame's metadata only guesses."""
    return _inspect(name, frame, to_table(frame))


def _inspect(name: str, frame: Any, table: pa.Table) -> Inspection:
    headers = [describe_frame(frame, table, name)] if table.num_rows else []
    return [Unit(name, (table.num_rows,), ())], headers


class Snapshot:
    """A Dask DataFrame computed in this process, in memory while there is room, then on disk.

    With no scheduler to remember results, each partition asked for on its own would repeat all
    the work that it shares with the others, such as a shuffle.
    """

    def __init__(self, capacity: Capacity, cache_dir: str | None) -> None:
        self._n_threads = capacity.n_threads
        self._room = capacity.memory_limit // 8
        self._cache_dir = cache_dir
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def take(
        self, names: Sequence[str], partitions: Sequence[Any]
    ) -> tuple[tuple[Inspection, ...], tuple[Any, ...]]:
        """For each partition its facts, and its rows as a table or as a `_Parked`."""
        from dask.base import compute
        from dask.delayed import delayed

        keep = delayed(self._keep, name="dboost-snapshot")
        kept = compute(
            *map(keep, names, partitions), scheduler="threads", num_workers=self._n_threads
        )
        inspections, rows = zip(*kept, strict=True)
        return inspections, rows

    def _keep(self, name: str, frame: Any) -> tuple[Inspection, Any]:
        table = to_table(frame)
        inspection = _inspect(name, frame, table)
        with self._lock, storage.storage_errors("the cache folder"):
            self._room -= table.nbytes
            if self._room >= 0:
                return inspection, table
            if self._file is None:
                self._file = storage.scratch_file(self._cache_dir)
                weakref.finalize(self, self._file.close)
            return inspection, _Parked(self, self._file.tell(), self._file.write(_pack(table)))

    def load(self, place: int, n_bytes: int) -> pa.Table:
        assert self._file is not None
        with self._lock, storage.storage_errors("the cache folder"):
            self._file.seek(place)
            return _unpack(self._file.read(n_bytes))


@dataclass(frozen=True)
class _Parked:
    snapshot: Snapshot
    place: int
    n_bytes: int


@dataclass(frozen=True)
class FrameReader:
    """Each piece has one input: its own rows of a table, or a whole Dask partition."""

    def read(
        self, pieces: Sequence[Piece], inputs: Sequence[Any], names: Sequence[str], memory: int
    ) -> Iterator[tuple[Unit, pa.Table]]:
        for piece, rows in zip(pieces, inputs, strict=True):
            if isinstance(rows, TableSlice):
                yield piece.unit, rows.table
            elif isinstance(rows, _Parked):
                table = rows.snapshot.load(rows.place, rows.n_bytes)
                yield piece.unit, table.slice(piece.start, piece.stop - piece.start)
            elif len(rows) != piece.unit.n_rows:
                raise SourceChangedError(
                    f"{piece.unit.name} had {piece.unit.n_rows:,} rows, and {len(rows):,} when it "
                    "was computed again. Persist the frame, or write it to Parquet."
                )
            else:
                yield piece.unit, to_table(rows.iloc[piece.start : piece.stop], names)
