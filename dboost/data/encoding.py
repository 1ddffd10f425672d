"""From named columns to the floats that trees see. Training and prediction both come here."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from dboost.arrays import Array, Floats
from dboost.data import columns
from dboost.data.columns import Kind, Text
from dboost.errors import InputError, suggestion
from dboost.model.features import Feature

_TILE_BYTES = 1 << 19  # of the result, filled column by column while it is in the cache
_KIND_NAMES = {"text": "text", "nested": "lists or maps"}


def to_table(data: Any, names: Iterable[str] | None = None) -> pa.Table:
    """The named columns (default: all) of a pandas DataFrame or an Arrow table, structs flattened.

    Names that the data lacks are left out, for the reader to report. An index is never a column.
    """
    wanted = None if names is None else set(names)
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    if not isinstance(data, pa.Table):
        data = _from_pandas(data, wanted)
    table = columns.flattened(data)
    if wanted is not None and not wanted.issuperset(table.column_names):
        table = table.select([i for i, name in enumerate(table.column_names) if name in wanted])
    refuse_repeats(table.column_names)
    return table


def refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"More than one column is named {Counter(names).most_common(1)[0][0]!r}.")


def _from_pandas(frame: Any, wanted: set[str] | None) -> pa.Table:
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise InputError(f"Expected a DataFrame or an Arrow table, not a {type(frame).__name__}.")
    labels = [str(label) for label in frame.columns]
    chosen = range(len(labels)) if wanted is None else holders(labels, wanted)
    series = [column for _, column in frame.items()]
    arrays = [_from_series(labels[i], series[i]) for i in chosen]
    return pa.Table.from_arrays(arrays, [labels[i] for i in chosen])


def holders(labels: Sequence[str], names: Collection[str]) -> list[int]:
    """Places of the labels that are among the names, or are structs that may hold one."""
    structs = {name[:i] for name in names if "." in name for i, c in enumerate(name) if c == "."}
    return [i for i, label in enumerate(labels) if label in names or label in structs]


def _from_series(name: str, series: Any) -> pa.Array:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu" and dtype.itemsize <= 8:
        return columns.to_arrow(series.to_numpy().astype(dtype.newbyteorder("="), copy=False))
    if isinstance(dtype, pd.SparseDtype):
        return _from_series(name, series.sparse.to_dense())
    if isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories, pd.IntervalIndex):
        series = series.cat.rename_categories(str)
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(
            f"Column {name!r} is not all numbers, all text or all times ({error}). "
            "Convert it, or leave it out with exclude."
        ) from None


def no_such_column(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"The data has no column {name!r}.{suggestion(name, known)}")


def stored_kind(feature: Feature) -> Kind:
    """The kind of column that a feature is read from."""
    if feature.kind != "category":
        return feature.kind
    if not feature.categories:
        return "empty"
    return "text" if isinstance(feature.categories[0], str) else "number"


def kind_name(kind: Kind) -> str:
    return _KIND_NAMES.get(kind, f"{kind}s")


def misfit(name: str, found: Kind, expected: Kind) -> InputError:
    return InputError(
        f"Column {name!r} holds {kind_name(found)}, but held {kind_name(expected)} in training."
    )


def read_column(name: str, column: pa.ChunkedArray, kind: Kind) -> Array | Text:
    """A column that should be of the given kind. Nothing is read where the kind is "empty"."""
    found = columns.kind_of(column.type)
    if columns.widened(found) == columns.widened(kind):
        return columns.text(column) if kind == "text" else columns.numbers(column)
    if kind != "empty" and not columns.is_blank(column):
        raise misfit(name, found, kind)
    nothing = pa.nulls(len(column))
    return columns.text(nothing) if kind == "text" else columns.numbers(nothing)


class Vocabulary:
    """Finds the index of each value among categories or labels: NaN where it is not there."""

    def __init__(self, values: Sequence[Any]) -> None:
        if values and isinstance(values[0], str):
            self._words = columns.to_words(list(values))
        else:
            self._words = columns.to_words([])
            numbers = np.array([*values, np.nan], np.float64)
            self._order = np.argsort(numbers).astype(np.float32)
            self._sorted = np.sort(numbers)
        self._is_empty = not values

    def find(self, column: Array | Text) -> Array:
        if self._is_empty:
            return np.full(len(column), np.nan, np.float32)
        if isinstance(column, Text):
            import pyarrow.compute as pc

            found = pc.index_in(column.words, options=pc.SetLookupOptions(self._words))
            indices = np.append(columns.numbers(found), np.nan).astype(np.float32)
            return indices.take(column.codes)
        places = np.searchsorted(self._sorted, column)
        return np.where(self._sorted[places] == column, self._order[places], np.nan)


class Encoder:
    """Turns columns, matched by name, into a float for each feature of each row."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = tuple(features)
        self._kinds = [stored_kind(feature) for feature in features]
        self._vocabularies = [
            Vocabulary(feature.categories) if feature.kind == "category" else None
            for feature in features
        ]

    def encode(self, table: pa.Table) -> Floats:
        """[rows, features] in C order: float32 where that loses nothing, else float64."""
        by_name = dict(zip(table.column_names, table.columns, strict=True))
        read = []
        for feature, kind in zip(self.features, self._kinds, strict=True):
            if feature.name not in by_name:
                raise no_such_column(feature.name, by_name)
            read.append(read_column(feature.name, by_name[feature.name], kind))
        return to_matrix(self.index_categories(read))

    def index_categories(self, read: Sequence[Array | Text]) -> list[Array]:
        """The columns of the features, with each category replaced by its index."""
        return [
            cast(Array, column) if vocabulary is None else vocabulary.find(column)
            for column, vocabulary in zip(read, self._vocabularies, strict=True)
        ]


def to_matrix(values: Sequence[Array]) -> Floats:
    dtype = np.float32 if all(column.itemsize <= 4 for column in values) else np.float64
    matrix = np.empty((len(values[0]), len(values)), dtype)
    n_tile = max(_TILE_BYTES // (matrix.itemsize * len(values)), 2048)
    for start in range(0, len(matrix), n_tile):
        tile = matrix[start : start + n_tile].T
        for index, column in enumerate(values):
            tile[index] = column[start : start + n_tile]
    return cast(Floats, matrix)
