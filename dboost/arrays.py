"""Array types, named once."""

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
