"""Writing one column's bins into a row-major matrix."""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats
from dboost.kernels.jit import kernel, step, unsigned

_LANES = 8


@step
def _descend(tree: Any, node: Any, value: Any) -> Any:
    return node + node + unsigned(tree[node] < value)


@step
def _bin(node: Any, n_leaves: Any, value: Any) -> Any:
    return (node - n_leaves + unsigned(1)) * unsigned(value == value)


@kernel
def place_numbers(values: Array, tree: Floats, depth: int, bins: Array, stride: int) -> None:
    """`bins[row * stride]` becomes 1 + the count of thresholds below the value, or 0 for NaN.

    `tree` holds the thresholds as a complete search tree, the children of i at 2i and 2i + 1.
    Eight searches go in step, without branches, to hide the wait for each load.
    """
    n_leaves, one, gap = unsigned(len(tree)), unsigned(1), unsigned(stride)
    n_in_step = len(values) - len(values) % _LANES
    for row in range(0, n_in_step, _LANES):
        x0 = np.float64(values[unsigned(row)])
        x1 = np.float64(values[unsigned(row + 1)])
        x2 = np.float64(values[unsigned(row + 2)])
        x3 = np.float64(values[unsigned(row + 3)])
        x4 = np.float64(values[unsigned(row + 4)])
        x5 = np.float64(values[unsigned(row + 5)])
        x6 = np.float64(values[unsigned(row + 6)])
        x7 = np.float64(values[unsigned(row + 7)])
        n0 = n1 = n2 = n3 = n4 = n5 = n6 = n7 = one
        for _ in range(depth):
            n0, n1 = _descend(tree, n0, x0), _descend(tree, n1, x1)
            n2, n3 = _descend(tree, n2, x2), _descend(tree, n3, x3)
            n4, n5 = _descend(tree, n4, x4), _descend(tree, n5, x5)
            n6, n7 = _descend(tree, n6, x6), _descend(tree, n7, x7)
        bins[unsigned(row) * gap] = _bin(n0, n_leaves, x0)
        bins[unsigned(row + 1) * gap] = _bin(n1, n_leaves, x1)
        bins[unsigned(row + 2) * gap] = _bin(n2, n_leaves, x2)
        bins[unsigned(row + 3) * gap] = _bin(n3, n_leaves, x3)
        bins[unsigned(row + 4) * gap] = _bin(n4, n_leaves, x4)
        bins[unsigned(row + 5) * gap] = _bin(n5, n_leaves, x5)
        bins[unsigned(row + 6) * gap] = _bin(n6, n_leaves, x6)
        bins[unsigned(row + 7) * gap] = _bin(n7, n_leaves, x7)
    for row in range(n_in_step, len(values)):
        value, node = np.float64(values[unsigned(row)]), one
        for _ in range(depth):
            node = _descend(tree, node, value)
        bins[unsigned(row) * gap] = _bin(node, n_leaves, value)
