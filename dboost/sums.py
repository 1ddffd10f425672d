"""Sums of floats that come out the same however the rows are divided among workers."""

import math
from dataclasses import dataclass

import numpy as np

from dboost.arrays import Floats
from dboost.kernels.sums import digit_sums, largest_magnitude

_DIGIT_BITS = 32
_LOWEST_PLACE = -30  # keeps the scale a finite float


@dataclass(frozen=True)
class ExactSum:
    """The three leading digits of every term, summed place by place, with no carries.

    A term's digit at a place does not depend on the other terms, so addition is associative.
    What is dropped lies at least 64 bits below the largest term.
    """

    place: int = _LOWEST_PLACE
    digits: tuple[int, ...] = (0, 0, 0)
    not_finite: float = 0.0

    @staticmethod
    def of(values: Floats) -> "ExactSum":
        values = np.ascontiguousarray(values, dtype=np.float64).ravel()
        largest = largest_magnitude(values)
        if largest == 0:
            return ExactSum()
        if not math.isfinite(largest):
            return ExactSum(not_finite=sum(np.unique(values[~np.isfinite(values)]).tolist()))
        place = max(math.frexp(largest)[1] // _DIGIT_BITS, _LOWEST_PLACE)
        return ExactSum(place, digit_sums(values, math.ldexp(1.0, -_DIGIT_BITS * place)))

    def __add__(self, other: "ExactSum") -> "ExactSum":
        high, low = (self, other) if self.place >= other.place else (other, self)
        aligned = (0,) * (high.place - low.place) + low.digits
        digits = tuple(a + b for a, b in zip(high.digits, aligned, strict=False))
        return ExactSum(high.place, digits, self.not_finite + other.not_finite)

    def __float__(self) -> float:
        high, middle, low = self.digits
        total = (high << 2 * _DIGIT_BITS) + (middle << _DIGIT_BITS) + low
        return total * math.ldexp(1.0, _DIGIT_BITS * (self.place - 2)) + self.not_finite


def integer_scale(largest: float, n_terms: int, most_bits: int) -> float:
    """The power of two that keeps a term within `most_bits`, and the sum of all within int64."""
    bits = min(most_bits, 62 - n_terms.bit_length())
    return math.ldexp(1.0, min(bits - math.frexp(largest)[1], 1000))
