"""From scikit-learn's X and vectors to the one table that `train` takes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from dboost.arrays import Array
from dboost.errors import InputError
from dboost.scoring.lazy import is_lazy

_BLOCK_BYTES = 1 << 22  # of a matrix's rows, when they are made dense a few at a time
_TILE_BYTES = 1 << 17


def is_frame(X: Any) -> bool:
    """Whether X has named columns: a pandas or Dask DataFrame, or an Arrow table."""
    return isinstance(X, pd.DataFrame | pa.Table) or (is_lazy(X) and hasattr(type(X), "columns"))


def column_names(X: Any) -> list[str]:
    """An array's columns are named by position."""
    return [str(label) for label in _labels(X)]


def _labels(X: Any) -> Any:
    if isinstance(X, pa.Table):
        return X.column_names
    return X.columns if is_frame(X) else range(X.shape[1])


def header(X: Any) -> Any:
    """Something with X's columns that scikit-learn can look at without computing anything."""
    if len(X.shape if isinstance(X, pa.Table) else range(X.ndim)) != 2:
        raise InputError(f"X must have two dimensions, not {X.ndim}.")
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(np.empty((0, len(_labels(X)))), columns=_labels(X))


def renamed(frame: Any, names: list[str]) -> Any:
    if column_names(frame) == names:
        return frame
    if isinstance(frame, pa.Table):
        return frame.rename_columns(names)
    return frame.rename(columns=dict(zip(frame.columns, names, strict=True)))


def as_vector(values: Any, name: str) -> Any:
    """A Dask Series or array of one dimension, or else values in memory without an index."""
    if is_lazy(values):
        if values.ndim == 2 and len(_labels(values)) == 1:
            return values[values.columns[0]] if is_frame(values) else values[:, 0]
        if values.ndim != 1:
            raise InputError(f"{name} must have one value for each row.")
        return values
    if isinstance(values, pd.Series) and not isinstance(values.dtype, np.dtype):
        return values.array
    array = np.asarray(values)
    if array.dtype.kind == "c" or (array.ndim != 1 and name != "y"):
        raise InputError(f"{name} must have one real value for each row.")
    return array if array.ndim == 1 else column_or_1d(array, warn=True)


def joined(X: Any, names: list[str], vectors: Mapping[str, Any], room: int) -> Any:
    """X under these names, and the vectors beside it. A copy of X takes at most `room` bytes."""
    if is_frame(X):
        X = renamed(X, names)
    is_matrix = sparse.issparse(X) or isinstance(X, np.ndarray)
    if is_lazy(X) or (is_matrix and _copied_bytes(X) > room):
        from dboost.estimators import partitions  # Dask's DataFrames are slow to import

        return partitions.joined(X if is_lazy(X) else list(row_blocks(X)), vectors, _frame, names)
    vectors = {name: np.asarray(v) if is_lazy(v) else v for name, v in vectors.items()}
    return _frame(X, names, vectors)


def with_ones(table: Any, name: str) -> Any:
    if isinstance(table, pa.Table):
        return table.append_column(name, pa.repeat(1.0, len(table)))
    return table.assign(**{name: 1.0})


def row_blocks(matrix: Any) -> Iterator[Any]:
    n_rows = max(_BLOCK_BYTES // (matrix.shape[1] * matrix.dtype.itemsize), 256)
    return (matrix[start : start + n_rows] for start in range(0, matrix.shape[0], n_rows))


def _copied_bytes(matrix: Any) -> int:
    if not sparse.issparse(matrix) and matrix.flags.f_contiguous:
        return 0
    return int(matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize)


def _frame(X: Any, names: list[str], vectors: Mapping[str, Any]) -> Any:
    """Rows in memory, with the vectors as further columns."""
    for name, vector in vectors.items():
        if len(vector) != X.shape[0]:
            raise InputError(f"X has {X.shape[0]:,} rows, but {name} has {len(vector):,}.")
    if isinstance(X, pa.Table):
        for name, vector in vectors.items():
            X = X.append_column(name, pa.array(vector, from_pandas=True))
        return X
    if isinstance(X, pd.DataFrame):
        frame = X.copy(deep=False)
    else:
        matrix = X.toarray(order="F") if sparse.issparse(X) else _column_major(X)
        frame = pd.DataFrame(matrix, columns=names, copy=False)
    for name, vector in vectors.items():
        frame[name] = vector
    return frame


def _column_major(matrix: Array) -> Array:
    """Training reads columns. Tiles that fit the cache turn faster than a whole matrix does."""
    if matrix.flags.f_contiguous:
        return matrix
    turned = np.empty(matrix.shape, matrix.dtype, order="F")
    n_rows = max(_TILE_BYTES // (matrix.shape[1] * matrix.itemsize), 64)
    for start in range(0, len(matrix), n_rows):
        turned[start : start + n_rows] = matrix[start : start + n_rows]
    return turned
