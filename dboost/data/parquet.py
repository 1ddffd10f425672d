"""Reading chosen rows and columns of Parquet files, local or remote, in bounded memory."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from dboost.data import storage
from dboost.data.columns import flattened
from dboost.data.folders import N_REQUESTS
from dboost.data.listing import Listed
from dboost.data.schema import Header, describe
from dboost.data.spans import Piece, Unit, batch_rows
from dboost.data.storage import StorageOptions, storage_errors
from dboost.data.threads import run_ahead
from dboost.errors import InputError, SourceChangedError

_TINY_FILE = 1 << 16  # read in one request
_STRETCH_BYTES = 32 << 20  # row groups are fetched together up to this
_REQUEST_BYTES = 4 << 20
_PAGE_BYTES = 1 << 20  # what writers usually allow a page and a dictionary
_CACHED_BYTES = 8 << 20
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_OPEN_OPTIONS = {
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",  # nanoseconds overflow outside the years 1677 to 2262
    "page_checksum_verification": True,
}


@dataclass(frozen=True)
class ParquetUnit(Unit):
    file: Listed
    footer_size: int


@dataclass(frozen=True)
class _Stretch:
    """Neighbouring row groups of one file, and the rows wanted from them."""

    unit: ParquetUnit
    footer: pq.FileMetaData
    leaves: dict[int, str]  # the needed columns, by their place in the file
    groups: list[int]
    n_skipped: int
    n_rows: int

    def chunks(self, leaves: Iterable[int]) -> list[pq.ColumnChunkMetaData]:
        groups = [self.footer.row_group(group) for group in self.groups]
        return [group.column(leaf) for leaf in leaves for group in groups]


@contextmanager
def _parquet_errors(file: Listed, storage_options: StorageOptions) -> Iterator[None]:
    with storage_errors(file.name, storage_options):
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None) is not None:
                raise
            raise _damaged(file, str(error).splitlines()[0]) from None


def _damaged(file: Listed, reason: str) -> InputError:
    return InputError(f"{file.name} is cut off, damaged or not Parquet ({reason.rstrip('.')}).")


@dataclass(frozen=True)
class ParquetReader:
    storage_options: StorageOptions = field(repr=False)
    cache_dir: str | None

    def inspect(self, files: Sequence[Listed]) -> tuple[list[Unit], list[Header]]:
        """The footers' facts: a unit for each file, and a header wherever the schema changes."""
        remote = any(file.is_remote for file in files)
        footers = run_ahead(self._footer, files, N_REQUESTS) if remote else map(self._footer, files)
        units: list[Unit] = []
        headers, previous = [], None
        for file, (footer, size) in zip(files, footers, strict=True):
            sizes = tuple(footer.row_group(i).num_rows for i in range(footer.num_row_groups))
            units.append(ParquetUnit(file.name, sizes, (), file, size))
            if any(sizes) and (previous is None or not footer.schema.equals(previous)):
                previous = footer.schema
                with _parquet_errors(file, self.storage_options):
                    opened = pq.ParquetFile(pa.BufferReader(b""), metadata=footer, **_OPEN_OPTIONS)
                    headers.append(describe(opened.schema_arrow, file.name))
        return units, headers

    def _footer(self, file: Listed, size: int = 0) -> tuple[pq.FileMetaData, int]:
        """A file's footer and its size. A remote one is fetched exactly, with no column's bytes."""
        if not file.is_remote:
            with _parquet_errors(file, None), pa.OSFile(file.path) as source:
                return pq.read_metadata(source), 0
        if not size and file.size > _TINY_FILE:
            ending = self._fetch(file, [(file.size - 8, file.size)])[0]
            if not ending.endswith(b"PAR1"):
                raise _damaged(file, "it has no footer")
            size = int.from_bytes(ending[:4], "little") + 8
        tail = self._fetch(file, [(max(file.size - (size or file.size), 0), file.size)])[0]
        with _parquet_errors(file, self.storage_options):
            return pq.read_metadata(pa.BufferReader(b"PAR1" + tail)), size

    def _fetch(self, file: Listed, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        with storage_errors(file.name, self.storage_options):
            store, _ = storage.filesystem(file.url, self.storage_options)
            starts, ends = map(list, zip(*ranges, strict=True))
            replies: list[bytes] = store.cat_ranges([file.path] * len(ranges), starts, ends)
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
        if [len(reply) for reply in replies] != [end - start for start, end in ranges]:
            raise SourceChangedError(f"{file.name} changed while it was being read.")
        return replies

    def read(
        self, pieces: Sequence[Piece], inputs: Sequence[Any], names: Sequence[str], memory: int
    ) -> Iterator[tuple[Unit, pa.Table]]:
        files = [_unit(piece).file for piece in pieces]
        plan = partial(self._plan, set(names))
        if not any(file.is_remote for file in files):
            for piece, file in zip(pieces, files, strict=True):
                with _parquet_errors(file, None), pa.OSFile(file.path) as source:
                    if (table := _read_tiny(piece, source, names, memory)) is not None:
                        yield piece.unit, table
                        continue
                    for stretch in plan(piece):
                        yield from self._tables(stretch, source, memory)
            return
        # Footers, then column chunks, are fetched ahead while earlier rows are worked on.
        n_ahead = min(max(memory // 4 // max(file.size for file in files), 1), N_REQUESTS)
        with closing(run_ahead(plan, pieces, n_ahead)) as plans:
            stretches = (stretch for planned in plans for stretch in planned)
            download = partial(self._download, memory // 4 // n_ahead)
            with closing(run_ahead(download, stretches, n_ahead)) as downloads:
                for stretch, source in downloads:
                    with source, _parquet_errors(stretch.unit.file, self.storage_options):
                        yield from self._tables(stretch, source, memory)

    def _plan(self, names: set[str], piece: Piece) -> list[_Stretch]:
        unit = _unit(piece)
        footer, _ = self._footer(unit.file, unit.footer_size)
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        if sum(group.num_rows for group in groups) != unit.n_rows:
            raise SourceChangedError(f"{unit.name} changed while it was being read.")
        leaves = _leaves(footer, names)
        runs: list[list[tuple[int, int, int]]] = []
        start, n_bytes = 0, _STRETCH_BYTES
        for index, group in enumerate(groups):
            stop = start + group.num_rows
            if max(start, piece.start) < min(stop, piece.stop):
                n_bytes += group.total_byte_size
                if n_bytes >= _STRETCH_BYTES:
                    runs.append([])
                    n_bytes = group.total_byte_size
                runs[-1].append((index, start, stop))
            start = stop
        stretches = []
        for run in runs:
            first, last = max(run[0][1], piece.start), min(run[-1][2], piece.stop)
            indices = [index for index, _, _ in run]
            stretches.append(
                _Stretch(unit, footer, leaves, indices, first - run[0][1], last - first)
            )
        return stretches

    def _download(self, memory: int, stretch: _Stretch) -> tuple[_Stretch, IO[bytes]]:
        """Copy the needed column chunks to their own places in a sparse file."""
        file, ranges = stretch.unit.file, _requests(stretch)
        if not file.is_remote:
            return stretch, pa.OSFile(file.path)
        copy = storage.scratch_file(self.cache_dir)
        largest = max((end - start for start, end in ranges), default=1)
        n_together = min(max(memory // largest, 1), N_REQUESTS)
        with ExitStack() as on_error, storage_errors(f"the folder for a copy of {file.name}"):
            on_error.enter_context(copy)
            copy.truncate(file.size)
            for first in range(0, len(ranges), n_together):
                together = ranges[first : first + n_together]
                for (start, _), data in zip(together, self._fetch(file, together), strict=True):
                    copy.seek(start)
                    copy.write(data)
            copy.flush()
            on_error.pop_all()
        return stretch, copy

    def _tables(
        self, stretch: _Stretch, source: Any, memory: int
    ) -> Iterator[tuple[Unit, pa.Table]]:
        if not stretch.leaves:
            yield stretch.unit, pa.Table.from_arrays([pa.nulls(stretch.n_rows)], [""])
            return
        chunks = {leaf: stretch.chunks([leaf]) for leaf in stretch.leaves}
        coded = [
            name
            for leaf, name in stretch.leaves.items()
            if all(map(_is_coded, chunks[leaf])) and stretch.footer.schema.column(leaf).name == name
        ]
        n_stored = sum(stretch.footer.row_group(group).num_rows for group in stretch.groups)
        n_bytes = sum(chunk.total_uncompressed_size for own in chunks.values() for chunk in own)
        n_batch = batch_rows(len(chunks), memory, n_bytes // n_stored)
        costs = {leaf: max(map(_open_bytes, own)) for leaf, own in chunks.items()}
        n_unpacked = sum(_unpacked_bytes(chunk) for own in chunks.values() for chunk in own)
        # Short columns take less memory unpacked than open, and a few at a time stay in the cache.
        in_memory = n_unpacked <= min(sum(costs.values()), memory // 2)
        *others, last = _tiles(costs, min(memory // 2, _CACHED_BYTES) if in_memory else memory)
        opened = pq.ParquetFile(
            source,
            metadata=stretch.footer,
            read_dictionary=coded,
            buffer_size=1 << 16,
            **_OPEN_OPTIONS,
        )
        with ExitStack() as files:
            # Columns too many to keep open at once wait, unpacked, a tile at a time.
            streams = [
                _held(tables) if in_memory else files.enter_context(self._parked(tables))
                for tables in (_stream(opened, stretch, tile, n_batch) for tile in others)
            ]
            streams.append(_stream(opened, stretch, last, n_batch))
            for tables in zip(*streams, strict=True):
                yield stretch.unit, _side_by_side(tables)

    @contextmanager
    def _parked(self, tables: Iterator[pa.Table]) -> Iterator[Iterator[pa.Table]]:
        with storage.scratch_file(self.cache_dir) as file:
            n_tables = 0
            for table in tables:
                with pa.ipc.new_stream(file, table.schema) as writer:
                    writer.write_table(table)
                n_tables += 1
            file.seek(0)
            yield (pa.ipc.open_stream(file).read_all() for _ in range(n_tables))


def _held(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Read all now, and let go of each as it is taken."""
    waiting = deque(tables)
    return (waiting.popleft() for _ in range(len(waiting)))


def _unit(piece: Piece) -> ParquetUnit:
    assert isinstance(piece.unit, ParquetUnit)
    return piece.unit


def _read_tiny(piece: Piece, source: Any, names: Sequence[str], memory: int) -> pa.Table | None:
    """A tiny file in one step, as planning would cost more than reading."""
    unit = _unit(piece)
    if unit.file.size > _TINY_FILE or unit.n_rows > min(batch_rows(len(names), memory), 1000):
        return None
    opened = pq.ParquetFile(pa.BufferReader(source.read_buffer()), **_OPEN_OPTIONS)
    table = opened.read(names, use_threads=False)
    if table.num_rows != unit.n_rows:
        raise SourceChangedError(f"{unit.name} changed while it was being read.")
    return flattened(table.slice(piece.start, piece.stop - piece.start))


def _leaves(footer: pq.FileMetaData, names: set[str]) -> dict[int, str]:
    """The stored columns that make up the named ones. A list or a map has several."""
    leaves = {}
    for index, leaf in enumerate(footer.schema):
        path = leaf.path
        if path in names or (
            leaf.max_repetition_level and any(path.startswith(f"{name}.") for name in names)
        ):
            leaves[index] = path
    return leaves


def _open_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Arrow holds a page and a dictionary for each open column."""
    return int(min(chunk.total_uncompressed_size, _PAGE_BYTES) * (1 + chunk.has_dictionary_page))


def _unpacked_bytes(chunk: pq.ColumnChunkMetaData) -> float:
    """Infinite for text and decimals, whose footers do not tell."""
    return float(chunk.num_values * _VALUE_BYTES.get(chunk.physical_type, math.inf))


def _tiles(costs: dict[int, int], memory: int) -> list[list[int]]:
    """Columns that can be open together."""
    tiles: list[list[int]] = []
    held = memory
    for leaf, cost in costs.items():
        if (held := held + cost) > memory or not tiles:
            tiles.append([])
            held = cost
        tiles[-1].append(leaf)
    return tiles


def _is_coded(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether text is stored as codes. Otherwise Arrow would gather a dictionary without end."""
    return bool(
        chunk.physical_type == "BYTE_ARRAY"
        and chunk.has_dictionary_page
        and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
        and chunk.total_uncompressed_size < _PAGE_BYTES + 2 * chunk.num_values
    )


def _requests(stretch: _Stretch) -> list[tuple[int, int]]:
    """Byte ranges of the needed chunks: neighbours merged, and long ones cut for concurrency."""
    merged: list[list[int]] = []
    for start, size in sorted(map(_extent, stretch.chunks(stretch.leaves))):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = start + size
        else:
            merged.append([start, start + size])
    return [
        (first, min(first + _REQUEST_BYTES, end))
        for start, end in merged
        for first in range(start, end, _REQUEST_BYTES)
    ]


def _extent(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    # Some writers store 0 for the place of a dictionary that is not there.
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, chunk.total_compressed_size


def _stream(
    opened: pq.ParquetFile, stretch: _Stretch, leaves: list[int], n_batch: int
) -> Iterator[pa.Table]:
    """Tables of `n_batch` stored rows each, less those outside the wanted range."""
    start, stop = stretch.n_skipped, stretch.n_skipped + stretch.n_rows
    batches = opened.reader.iter_batches(n_batch, stretch.groups, leaves, use_threads=False)
    position, gathered = 0, []
    for batch in batches:
        first, position = position, position + batch.num_rows
        if position > start:
            gathered.append(batch.slice(max(start - first, 0), stop - max(start, first)))
        # A dictionary ends a batch early, with its row group; tiles must stay in step.
        if gathered and (position >= stop or position % n_batch == 0):
            yield flattened(pa.Table.from_batches(gathered))
            gathered = []
        if position >= stop:
            return
    raise _damaged(stretch.unit.file, "it has fewer rows than its footer says")


def _side_by_side(tables: Sequence[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    columns = [column for table in tables for column in table.columns]
    return pa.Table.from_arrays(columns, [name for table in tables for name in table.column_names])
