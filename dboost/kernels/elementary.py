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

from dboost.arrays import Array, Floats, frozen
from dboost.kernels.jit import kernel, step

LN2 = 0.6931471805599453
# ln 2 in two parts; the first is short, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROOT_2 = 1.4142135623730951
# Adding this rounds to a whole number, which then lies in the lowest bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_SMALLEST_NORMAL = 2.0**-1022
# (2 atanh(s) / s - 2) / z in powers of z = s * s, interpolated at Chebyshev's nodes on [0, 1/9].
_ATANH_SERIES = (
    0.6666666666666666,
    0.40000000000014585,
    0.2857142856710876,
    0.22222222717427864,
    0.18181789436132859,
    0.15385570064958623,
    0.13314144209654935,
    0.12001072809590713,
    0.08800738486144674,
    0.16164045611943534,
)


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
def _reduced_exp(x: float) -> tuple[float, float, int]:
    """(even, odd, k) such that exp(x) = 2**k * (even + odd) / (even - odd), by Padé's [6/6]."""
    rounded = x * (1 / LN2) + _ROUNDER
    whole = rounded - _ROUNDER
    r = (x - whole * _LN2_HIGH) - whole * _LN2_LOW
    z = r * r
    z2 = z * z
    even = 1.0 + (z * (5 / 44) + z2 * (1 / 792 + z * (1 / 665280)))
    odd = r * (0.5 + (z * (1 / 66) + z2 * (1 / 15840)))
    return even, odd, _bits_of(rounded) - _bits_of(_ROUNDER)


@step
def power_of_two(exponent: int) -> float:
    power: float = _float_of((exponent + 1023) << 52)
    return power


@step
def _atanh_tail(s: float) -> float:
    """2 atanh(s) / s - 2, for |s| up to 1/3. Estrin's grouping keeps the chain short."""
    c = _ATANH_SERIES
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (c[0] + c[1] * z) + (c[2] + c[3] * z) * z2
    middle = (c[4] + c[5] * z) + (c[6] + c[7] * z) * z2
    return z * (low + (middle + (c[8] + c[9] * z) * z4) * z4)


@step
def exp_as_ratio(x: float) -> tuple[float, float]:
    """A numerator and denominator of exp(x) for x <= 0, so that callers can save a division.

    It levels off near 1e-304, clear of the slow subnormal numbers.
    """
    even, odd, exponent = _reduced_exp(-700.0 if x < -700.0 else x)
    return (even + odd) * power_of_two(exponent), even - odd


@step
def twice_atanh(s: float) -> float:
    """log((1 + s) / (1 - s)) for |s| up to 1/3."""
    return s * (2.0 + _atanh_tail(s))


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


@step
def exp_of(x: float) -> float:
    x = -746.0 if x < -746.0 else x
    even, odd, exponent = _reduced_exp(710.0 if x > 710.0 else x)
    mantissa = 1.0 + 2.0 * odd / (even - odd)
    half = exponent >> 1  # two factors reach the subnormal numbers and infinity
    return mantissa * power_of_two(half) * power_of_two(exponent - half)


@kernel
def _fill_exp(values: Floats, out: Floats) -> None:
    for i in range(len(values)):
        out[i] = exp_of(values[i])


@kernel
def _fill_log(values: Floats, out: Floats) -> None:
    for i in range(len(values)):
        out[i] = log_of(values[i])


def read_only(values: Any, dtype: Any = np.float64) -> Array:
    return frozen(np.asarray(values, dtype))


def exp(values: Floats) -> Floats:
    out = np.empty(np.shape(values))
    _fill_exp(read_only(values).reshape(-1), out.reshape(-1))
    return out


def log(values: Floats) -> Floats:
    out = np.empty(np.shape(values))
    _fill_log(read_only(values).reshape(-1), out.reshape(-1))
    return out
