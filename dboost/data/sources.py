"""Every kind of training or scoring data, as one sequence of rows with one schema."""

import os
import sys
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from dboost.data import hive, layout
from dboost.data.columns import is_blank
from dboost.data.encoding import holders, to_table
from dboost.data.frames import (
    FrameReader,
    Inspection,
    Snapshot,
    TableSlice,
    describe_frame,
    inspect_partition,
)
from dboost.data.listing import Listed, list_files
from dboost.data.schema import Column, Schema
from dboost.data.spans import Piece, Reader, Span, Unit
from dboost.data.storage import StorageOptions, Url, redact
from dboost.data.tasks import Capacity, Runner, Task, chained
from dboost.data.threads import ThreadRunner
from dboost.errors import InputError

_FILES_PER_TASK = 256


def reading_memory(capacity: Capacity) -> int:
    """What each thread may use to read: a quarter of the limit over all threads."""
    return capacity.memory_limit // (4 * capacity.n_threads)


class Source:
    """`require` checks columns and gives their united types; `cut` gives spans to stream."""

    def __init__(
        self,
        name: str,
        schema: Schema,
        units: Sequence[Unit],
        reader: Reader,
        runner: Runner,
        objects: Sequence[Any] = (),
        is_remote: bool = False,
    ) -> None:
        self.name = name
        self.schema = schema
        self._units = units
        self._reader = reader
        self._runner = runner
        self._objects = objects  # for each unit, its table or its Dask partition
        self.is_remote = is_remote
        self._starts = [0, *accumulate(unit.n_rows for unit in units)]
        self.n_rows = self._starts[-1]

    def require(self, names: Sequence[str]) -> list[Column]:
        """The named columns. An error names one that is absent, or whose types truly conflict."""
        if disputed := self.schema.disputed(names):
            memory = reading_memory(self._runner.capacity)
            tasks = [
                Task(
                    span.name, partial(_with_values, span.detached(), disputed, memory), span.inputs
                )
                for span in self.cut(len(disputed))
            ]
            found = self._runner.reduce("types", tasks, _joined, _joined_once)
            for name in disputed:
                self.schema.settle(name, [column for column in found if column.name == name])
        return self.schema.columns(names)

    def cut(self, n_columns: int, work: int = 0) -> list[Span]:
        """All rows in order, in spans that suit the runner when so many columns are read.

        `work` is what else a row costs, counted in values read.
        """
        if not self.n_rows:
            return []
        sizes = [size for unit in self._units for size in unit.group_sizes]
        capacity, most_rows = self._runner.capacity, layout.PART_ROWS
        if self._objects and not isinstance(self._runner, ThreadRunner):
            # A worker has all the inputs of a task in memory at once.
            most_rows = min(most_rows, 2 * reading_memory(capacity) // (4 * max(n_columns, 1)))
        # Cutting a huge row group more often than there are threads would only reread its start.
        most_rows = max(most_rows, *sizes)
        n_parts = layout.count_parts(
            self.n_rows, n_columns + work, len(self._units), most_rows, capacity
        )
        seams = [0, *accumulate(sizes)]
        # Bytes from a remote store cost more than some imbalance does.
        slack = 0.5 if self.is_remote else 0.03
        return [self.span(*edges) for edges in layout.cuts(seams, n_parts, slack)]

    def span(self, start: int, stop: int) -> Span:
        pieces, inputs = [], []
        for index in range(bisect_right(self._starts, start) - 1, len(self._units)):
            unit, first = self._units[index], self._starts[index]
            if first >= stop:
                break
            piece = Piece(unit, max(start - first, 0), min(stop - first, unit.n_rows))
            if piece.stop > piece.start:
                pieces.append(piece)
                if self._objects:
                    inputs.append(_input(self._objects[index], piece))
        return Span(start, tuple(pieces), self._reader, tuple(inputs))


def _input(rows: Any, piece: Piece) -> Any:
    if isinstance(rows, pa.Table):
        return TableSlice(rows.slice(piece.start, piece.stop - piece.start))
    return rows


def _with_values(span: Span, names: Sequence[str], memory: int, *inputs: Any) -> list[Column]:
    """The types under which the named columns are not blank, each with a place that shows it."""
    return _joined_once(
        Column(name, column.type, unit.name)
        for unit, table in span.reader.read(span.pieces, inputs, names, memory)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if name in names and not is_blank(column)
    )


def _joined(runs: list[list[Any]]) -> list[Any]:
    return _joined_once(chained(runs))


def _joined_once(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))


def _merge_inspections(runs: list[Inspection]) -> Inspection:
    return chained(units for units, _ in runs), _joined([headers for _, headers in runs])


def _inspect(tasks: Sequence[Task[Inspection]], runner: Runner) -> Inspection:
    return runner.reduce("schema", tasks, _merge_inspections, _unchanged)


def _unchanged(inspection: Inspection) -> Inspection:
    return inspection


def open_source(
    data: Any,
    storage_options: StorageOptions,
    runner: Runner,
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    text: Collection[str] = (),
    cache_dir: str | None = None,
) -> Source:
    """Find the rows and columns of Parquet paths, a pandas or Dask DataFrame, or an Arrow table.

    `only` and `without` spare a DataFrame's other columns from being computed and converted.
    Hive partitions named in `text` stay text, even where all of them look like numbers.
    """
    if isinstance(data, str | os.PathLike):
        data = [data]
    if isinstance(data, list | tuple) and all(isinstance(url, str | os.PathLike) for url in data):
        return _open_parquet(data, storage_options, runner, text, cache_dir)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _open_table(data, "the table", runner, [])
    if not (_is_frame(data, "pandas") or _is_frame(data, "dask.dataframe")):
        raise InputError(
            "The data must be a Parquet path or a list of them, a pandas or Dask DataFrame, "
            f"or an Arrow table, not this {type(data).__module__}.{type(data).__name__}."
        )
    labels = [str(label) for label in data.columns]
    places = range(len(labels)) if only is None else holders(labels, only)
    chosen = [place for place in places if labels[place] not in without]
    unread = sorted(set(labels) - {labels[place] for place in chosen})
    if unread:
        data = data.iloc[:, chosen]
    if _is_frame(data, "pandas"):
        return _open_table(data, "the DataFrame", runner, unread)
    return _open_partitions(data.to_delayed(), runner, unread, cache_dir)


def _open_partitions(
    partitions: Sequence[Any], runner: Runner, unread: Sequence[str], cache_dir: str | None
) -> Source:
    names = [f"partition {index} of the Dask DataFrame" for index in range(len(partitions))]
    if isinstance(runner, ThreadRunner):
        inspections, partitions = Snapshot(runner.capacity, cache_dir).take(names, partitions)
        units, headers = _merge_inspections(list(inspections))
    else:
        tasks = [
            Task(name, partial(inspect_partition, name), (partition,))
            for name, partition in zip(names, partitions, strict=True)
        ]
        units, headers = _inspect(tasks, runner)
    schema = Schema(headers, unread)
    return Source("the Dask DataFrame", schema, units, FrameReader(), runner, partitions)


def _is_frame(data: Any, module: str) -> bool:
    # A frame can exist only once its module is imported, which takes long.
    return isinstance(data, getattr(sys.modules.get(module), "DataFrame", ()))


def _open_table(data: Any, name: str, runner: Runner, unread: Sequence[str]) -> Source:
    table = to_table(data)
    n_whole, n_left = divmod(len(data), layout.PART_ROWS)
    unit = Unit(name, (layout.PART_ROWS,) * n_whole + (n_left,), ())
    schema = Schema([describe_frame(data, table, name)], unread)
    return Source(name, schema, [unit], FrameReader(), runner, [table])


def _open_parquet(
    urls: Sequence[Url],
    storage_options: StorageOptions,
    runner: Runner,
    text: Collection[str],
    cache_dir: str | None,
) -> Source:
    from dboost.data.parquet import ParquetReader

    if not urls:
        raise InputError("The list of Parquet paths is empty.")
    name = redact(urls[0]) + (f" and {len(urls) - 1:,} more" if len(urls) > 1 else "")
    files = [file for file in list_files(urls, storage_options) if file.size]
    reader = ParquetReader(storage_options, cache_dir)
    if not files:
        return Source(name, Schema([]), [], reader, runner)
    shares = [files[i : i + _FILES_PER_TASK] for i in range(0, len(files), _FILES_PER_TASK)]
    units, headers = _inspect([Task(s[0].name, partial(reader.inspect, s)) for s in shares], runner)
    stored = {column.name for header in headers for column in header}
    partitions = _partitions(files, text)
    if partitions:
        units = [
            replace(unit, constants=tuple((c.name, values[i]) for c, values in partitions))
            for i, unit in enumerate(units)
        ]
        # Where files hold a partition's column themselves, theirs is the true type.
        headers.append(tuple(column for column, _ in partitions if column.name not in stored))
    is_remote = any(file.is_remote for file in files)
    return Source(name, Schema(headers), units, reader, runner, is_remote=is_remote)


def _partitions(files: Sequence[Listed], text: Collection[str]) -> list[tuple[Column, pa.Array]]:
    """Each Hive column, with its value for each file. Those above the given path are implied."""
    if not any("=" in file.path for file in files):
        return []
    folders = [file.path.split("/")[:-1] for file in files]
    values = [hive.partition_values(names) for names in folders]
    origins: dict[str, str] = {}
    below: set[str] = set()
    for file, names, found in zip(files, folders, values, strict=True):
        below.update(hive.partition_values(names[file.depth :]))
        origins |= {name: file.name for name in found if name not in origins}
    arrays = {name: hive.typed([v.get(name) for v in values], name in text) for name in origins}
    return [
        (Column(name, array.type, origins[name], implied=name not in below), array)
        for name, array in arrays.items()
    ]
