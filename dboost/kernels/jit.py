"""How kernels are compiled.

Kernels are serial and release the GIL; threads are started above them, because numba's own
parallel mode can abort under Dask's threads. `fastmath` stays off, so that a row's result
depends neither on its place in an array nor on the processor.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(function: Function, **options: bool) -> Function:
    njit = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    try:
        return cast(Function, njit(cache=True)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(Function, njit()(function))


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    return _compiled(function)


def step(function: Function) -> Function:
    """A piece of a kernel: compiled into its callers, and not callable from Python."""
    compiled = numba.njit(
        error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )
    return cast(Function, compiled(function))


# Marks an index as not negative, which spares numba's wrap-around test. Apply it to the whole
# index: a sum with a signed integer is signed again.
unsigned: Any = np.uint64


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so needs no reference counts on its slices."""
    return _compiled(function, _nrt=False)


def bare_step(function: Function) -> Function:
    """A piece of a bare kernel. It may not return an array."""
    compiled = numba.njit(
        error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
    )
    return cast(Function, compiled(function))


def on_first_compile(call: Callable[[], None]) -> AbstractContextManager[Any]:
    """While entered, `call` once if a kernel is not on disk and has to be compiled."""
    waiting = [call]

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"].py_func.__module__.startswith("dboost.") and waiting:
                waiting.pop()()

        def on_end(self, ended: Any) -> None:
            pass

    return cast(AbstractContextManager[Any], event.install_listener("numba:compile", Listener()))
