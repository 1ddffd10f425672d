"""From data in memory to the numbers that a model reads."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from dboost.arrays import Array, Floats
from dboost.data.columns import Kind, widened
from dboost.data.encoding import Encoder, no_such_column, read_column, stored_kind, to_table
from dboost.errors import InputError
from dboost.model.ensemble import Ensemble
from dboost.model.features import Feature

_EPOCHS = (datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC))
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Rows:
    values: Array  # [rows, features]
    offset: Floats | None

    @staticmethod
    def joined(batches: Sequence["Rows"]) -> "Rows":
        offsets = [rows.offset for rows in batches if rows.offset is not None]
        values = np.concatenate([rows.values for rows in batches])
        return Rows(values, np.concatenate(offsets) if offsets else None)


def native(data: Any) -> Any:
    """Another library's frame, such as Polars', as an Arrow table. Other data stays as it is."""
    is_foreign = hasattr(type(data), "__arrow_c_stream__") and not isinstance(
        data, pd.DataFrame | pd.Series | pa.Table | pa.ChunkedArray
    )
    return pa.table(data) if is_foreign else data


def as_table(data: Any, names: list[str]) -> pa.Table:
    """The named columns of a DataFrame or a table, all of which must be there."""
    data = native(data)
    table = to_table(data, names)
    if table.num_columns < len(set(names)):
        labels = data.columns if isinstance(data, pd.DataFrame) else data.column_names
        require_columns(names, [*table.column_names, *map(str, labels)])
        require_columns(names, table.column_names)
    return table


def require_columns(names: Iterable[str], known: Iterable[str]) -> None:
    present = dict.fromkeys(known)
    for name in names:
        if name not in present:
            raise no_such_column(name, present)


def numeric_column(table: pa.Table, name: str) -> Floats:
    return cast(Array, read_column(name, table[name], "number")).astype(np.float64)


class RowReader:
    """Reads a model's features, and its offset if it has one."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.encoder = Encoder(ensemble.features)
        self._offset = ensemble.roles.offset
        offset = () if self._offset is None else (Feature(self._offset, "number"),)
        self._cells = [_CellReader(feature) for feature in ensemble.features + offset]
        self.columns = [cell.name for cell in self._cells]
        self._all_numbers = all(f.kind in ("number", "boolean") for f in ensemble.features)

    def read(self, data: Any) -> Rows:
        if isinstance(data, np.ndarray):
            return self._from_array(data)
        if isinstance(data, Mapping):
            if isinstance(data.get(self.columns[0]), list | np.ndarray | pd.Series):
                raise InputError("A dict stands for one row. Pass columns as a DataFrame.")
            return self._from_row(data)
        if isinstance(data, pd.Series):
            return self._from_row({str(name): value for name, value in data.items()})
        if isinstance(data, list | tuple):
            if all(isinstance(row, Mapping) for row in data):
                rows = [self._read_cells(row) for row in data]
                return self._from_numbers(np.array(rows).reshape(-1, len(self.columns)))
            return self._from_array(np.array(data, object))
        return self.read_table(as_table(data, self.columns))

    def read_table(self, table: pa.Table) -> Rows:
        """The rows of a flat table that has the model's columns."""
        offset = None if self._offset is None else numeric_column(table, self._offset)
        return self._rows(self.encoder.encode(table), offset)

    def _from_row(self, row: Mapping[str, Any]) -> Rows:
        return self._from_numbers(np.array([self._read_cells(row)]))

    def _read_cells(self, row: Mapping[str, Any]) -> list[float]:
        try:
            return [cell.read(row[cell.name]) for cell in self._cells]
        except KeyError:
            flat = _flattened(row)
        require_columns(self.columns, flat)
        return [cell.read(flat[cell.name]) for cell in self._cells]

    def _from_array(self, array: Array) -> Rows:
        if array.dtype.names:
            return self.read(pd.DataFrame(array))
        if array.ndim == 1 and len(array) == len(self.columns):
            array = array[None]
        self.check_shape(array.shape)
        if isinstance(array, np.ma.MaskedArray):
            return self.read(pd.DataFrame(array, columns=self.columns))
        array = np.asarray(array)
        if self._all_numbers and array.dtype.kind in "fiub":
            return self._from_numbers(array)
        if len(array) == 1:
            cells = array[0].tolist() if array.dtype.kind in "fiu" else array[0]
            return self._from_row(dict(zip(self.columns, cells, strict=True)))
        return self.read(pd.DataFrame(array, columns=self.columns))

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2 or shape[1] != len(self.columns):
            then = "" if self._offset is None else f", then the offset {self._offset!r}"
            raise InputError(
                f"An array must have {len(self.columns)} columns (the model's features in "
                f"order{then}), but its shape is {shape}."
            )

    def _from_numbers(self, numbers: Array) -> Rows:
        if self._offset is None:
            return Rows(numbers, None)
        return self._rows(numbers[:, :-1], numbers[:, -1].astype(np.float64))

    def _rows(self, values: Array, offset: Floats | None) -> Rows:
        if offset is not None and not np.isfinite(offset).all():
            raise InputError(f"The offset {self._offset!r} has a missing or infinite value.")
        return Rows(values, offset)


def _flattened(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Keys as text, and the fields of nested mappings as `outer.inner`."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{field}": inner for field, inner in _flattened(value).items()}
        else:
            flat[str(name)] = value
    return flat


def _microseconds(moment: date) -> float:
    """Since 1970. A moment with no zone is in UTC, as in a column."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return float((moment - _EPOCHS[moment.tzinfo is not None]) // _MICROSECOND)


_PLAIN: dict[Kind, tuple[Collection[type], Callable[[Any], Any]]] = {
    "number": ({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}, float),
    "text": ({str, np.str_}, str),
    "timestamp": ({date, datetime, pd.Timestamp}, _microseconds),
}


class _CellReader:
    """One value of one feature. The usual types skip Arrow, which costs more than the trees do."""

    def __init__(self, feature: Feature) -> None:
        self.name = feature.name
        self._feature = feature
        self._plain_types, self._as_stored = _PLAIN.get(widened(stored_kind(feature)), ((), float))
        self._indices = {self._as_stored(c): float(i) for i, c in enumerate(feature.categories)}

    def read(self, value: Any) -> float:
        try:
            if type(value) in self._plain_types:
                stored = self._as_stored(value)
                return self._indices.get(stored, math.nan) if self._indices else stored
            if value is None:
                return math.nan
            # pandas turns NumPy's times into units that Arrow has.
            cell = pd.Series([value]) if isinstance(value, np.generic) else [value]
            table = pa.table({self.name: pa.array(cell, from_pandas=True)})
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            raise InputError(
                f"Column {self.name!r} cannot hold this {type(value).__name__}."
            ) from None
        return float(Encoder([self._feature]).encode(table)[0, 0])
