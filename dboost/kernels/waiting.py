"""Waiting for another thread without going to sleep, and without the GIL."""

import sys

from numba import types

from dboost.arrays import Integers
from dboost.kernels.jit import bare_kernel

_give_way = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


@bare_kernel
def linger(counts: Integers, own: int, value: int, other: int, goal: int, turns: int) -> None:
    """Set `counts[own]`, and wait until `counts[other]` reaches `goal`.

    It gives up after `turns`, in each of which any thread that wants this core gets it.
    """
    counts[own] = value
    while turns > 0 and counts[other] < goal:
        _give_way()
        turns -= 1
