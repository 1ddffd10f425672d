"""exp and log from additions, products and divisions alone.

The C library's and NumPy's versions differ in their last bit between processors, which would
reach the model file. These round alike everywhere, and have no branch that stops vectorisation.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dboost.arrays import Array, Floats
from dboost.kernels.jit import kernel, step

_LN2 = 0.6931471805599453
# ln 2 in two parts; the first is short, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROOT_2 = 1.4142135623730951
# Adding this rounds to a whole number, which then lies in the lowest bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_SMALLEST_NORMAL = 2.0**-1022
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(11))


@intrinsic  # type: ignore[untyped-decorator]
def _bits_of(_context: Any, _number: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _float_of(_context: Any, _bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), emit


@step
def _reduced_exp(x: float) -> tuple[float, int]:
    """(m, k) such that exp(x) = m * 2**k."""
    rounded = x * (1 / _LN2) + _ROUNDER
    whole = rounded - _ROUNDER
    r = (x - whole * _LN2_HIGH) - whole * _LN2_LOW
    c = _EXP_SERIES
    r2 = r * r
    r4 = r2 * r2
    # Estrin's grouping keeps the chain of dependent operations short.
    low = (c[2] + c[3] * r) + (c[4] + c[5] * r) * r2
    middle = (c[6] + c[7] * r) + (c[8] + c[9] * r) * r2
    high = (c[10] + c[11] * r) + (c[12] + c[13] * r) * r2
    series = low + (middle + high * r4) * r4
    return 1.0 + (r + r2 * series), _bits_of(rounded) - _bits_of(_ROUNDER)


@step
def _power_of_two(exponent: int) -> float:
    power: float = _float_of((exponent + 1023) << 52)
    return power


@step
def _atanh_tail(s: float) -> float:
    """2 atanh(s) / s - 2, for |s| up to 0.172."""
    c = _ATANH_SERIES
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (c[1] + c[2] * z) + (c[3] + c[4] * z) * z2
    middle = (c[5] + c[6] * z) + (c[7] + c[8] * z) * z2
    return z * (low + (middle + (c[9] + c[10] * z) * z4) * z4)


@step
def exp_of_negative(x: float) -> float:
    """exp(x) for x <= 0. It levels off near 1e-304, clear of the slow subnormal numbers."""
    mantissa, exponent = _reduced_exp(-700.0 if x < -700.0 else x)
    return mantissa * _power_of_two(exponent)


@step
def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for x from 0 to 1."""
    halved = x > _ROOT_2 - 1
    s = (x - (1.0 if halved else 0.0)) / (x + (3.0 if halved else 2.0))
    return (_LN2 if halved else 0.0) + s * (2.0 + _atanh_tail(s))


@step
def log_of(x: float) -> float:
    subnormal = x < _SMALLEST_NORMAL
    bits = _bits_of(x * (2.0**54 if subnormal else 1.0))
    exponent = (bits - _bits_of(_ROOT_2 / 2)) >> 52
    f = _float_of(bits - (exponent << 52)) - 1.0
    whole = _float_of(exponent + _bits_of(_ROUNDER)) - _ROUNDER - (54.0 if subnormal else 0.0)
    s = f / (2.0 + f)
    half_square = 0.5 * f * f
    small = s * (half_square + _atanh_tail(s)) + whole * _LN2_LOW
    result: float = whole * _LN2_HIGH + (f - (half_square - small))
    result = result if x < math.inf else x
    result = result if x != 0.0 else -math.inf
    return result if x >= 0.0 else math.nan


@kernel
def _fill_exp(values: Floats, out: Floats) -> None:
    for i in range(len(values)):
        x = values[i]
        x = -746.0 if x < -746.0 else x
        mantissa, exponent = _reduced_exp(710.0 if x > 710.0 else x)
        half = exponent >> 1  # two factors reach the subnormal numbers and infinity
        out[i] = mantissa * _power_of_two(half) * _power_of_two(exponent - half)


@kernel
def _fill_log(values: Floats, out: Floats) -> None:
    for i in range(len(values)):
        out[i] = log_of(values[i])


def read_only(values: Any, dtype: Any = np.float64) -> Array:
    """A contiguous view that cannot be written, so that all inputs share one compiled kernel."""
    view = np.ascontiguousarray(values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def exp(values: Floats) -> Floats:
    out = np.empty(np.shape(values))
    _fill_exp(read_only(values).reshape(-1), out.reshape(-1))
    return out


def log(values: Floats) -> Floats:
    out = np.empty(np.shape(values))
    _fill_log(read_only(values).reshape(-1), out.reshape(-1))
    return out
