"""Columns that are mostly zeros, held as their other values."""

from dataclasses import dataclass

import numpy as np

from dboost.arrays import Array

_PROBED_ROWS = 256
_LEAST_ROWS = 4096  # below this, the calls cost more than the zeros do


@dataclass(frozen=True)
class Sparse:
    n_rows: int
    places: Array
    values: Array

    def __len__(self) -> int:
        return self.n_rows

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + self.values.nbytes


def sparse_if_smaller(column: Array) -> Array | Sparse:
    """`Sparse` where that takes at most about half of the bytes."""
    if len(column) < _LEAST_ROWS:
        return column
    place_type = np.min_scalar_type(len(column) - 1)
    share = column.itemsize / (column.itemsize + place_type.itemsize) / 2
    if np.count_nonzero(column[:_PROBED_ROWS]) > share * _PROBED_ROWS:
        return column
    places = np.flatnonzero(column != 0)
    if len(places) > share * len(column):
        return column
    return Sparse(len(column), places.astype(place_type), column.take(places))


def dense(column: Array | Sparse) -> Array:
    if not isinstance(column, Sparse):
        return column
    values = np.zeros(len(column), column.values.dtype)
    values[column.places] = column.values
    return values
