"""Array types, named once, and the forms of array that suit kernels."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Words: TypeAlias = NDArray[np.uint64]
# One byte a value while every feature has at most 256 bins, else two.
Bins: TypeAlias = NDArray[np.uint8] | NDArray[np.uint16]

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """A vector that straddles two cache lines takes twice as long to load or store."""
    space = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, space, -space.__array_interface__["data"][0] % CACHE_LINE)


def frozen(values: Array) -> Array:
    """A contiguous, read-only view, as Arrow's are, so that all inputs share a compiled kernel."""
    flags = values.flags
    if flags.c_contiguous and not flags.writeable:
        return values
    view = np.ascontiguousarray(values).view()
    view.setflags(write=False)
    return view


def run_starts(keys: Array) -> Integers:
    """Where each run of equal keys begins."""
    changes = np.ones(len(keys), dtype=np.bool_)
    changes[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(changes)
