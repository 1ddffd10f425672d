"""A row's gradient, Hessian and count as integer fields of one or two 64-bit words.

One add then updates several sums. The fields have room for a chunk of rows, after which they are
taken apart and added to sums of full width.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dboost.arrays import Floats, Integers, Words
from dboost.kernels.hashing import mix
from dboost.kernels.jit import bare_kernel, bare_step, unsigned
from dboost.kernels.sums import nearest_integer

# The kinds of sum. Where every Hessian is 1 there are only two, and the Hessian is the count.
GRADIENT, HESSIAN, COUNT = 0, 1, -1
WORD, SHIFT, MASK = 0, 1, 2  # the columns of `Packing.fields`
CHUNK = 4095
_CHUNK_BITS = CHUNK.bit_length()
_ONE = int(np.float64(1).view(np.int64))


@dataclass(frozen=True, eq=False)
class Packing:
    gradient_bits: int  # the most that one row may take
    hessian_bits: int
    dithers: bool  # whether to round up or down by a hash, which keeps short fields unbiased
    fields: Integers  # [kinds, 3]

    @cached_property
    def n_words(self) -> int:
        return int(self.fields[COUNT, WORD]) + 1

    def n_planes(self, n_channels: int) -> tuple[int, int]:
        """Of a node's histogram: (unpacked, packed)."""
        return n_channels * len(self.fields), n_channels * self.n_words

    @cached_property
    def formats(self) -> Integers:
        """The fields of planes that are taken as they are, and those of packed words."""
        return np.array([[_field(kind, 0) for kind in range(len(self.fields))], self.fields])


def _field(word: int, shift: int, row_bits: int | None = None) -> list[int]:
    """With no `row_bits`, it is the word's highest field, which may be negative."""
    return [word, shift, -1 if row_bits is None else (1 << (row_bits + _CHUNK_BITS)) - 1]


FULL = Packing(50, 39, False, np.array([_field(0, 0), _field(1, 12), _field(1, 0, 0)]))
UNIT_HESSIANS = Packing(39, 1, False, np.array([_field(0, 12), _field(0, 0, 0)]))
SHORT = Packing(15, 12, True, np.array([_field(0, 36), _field(0, 12, 12), _field(0, 0, 0)]))


@bare_step
def _around_zero(bits: Any) -> Any:
    """A number in [-0.5, 0.5) from the low half of a word, in a way that vectorises."""
    return np.int64(np.int64(bits << unsigned(32) >> unsigned(12)) | _ONE).view(np.float64) - 1.5


@bare_kernel
def pack(
    pairs: Floats,
    scales: tuple[float, float],
    fields: Integers,
    dithers: bool,
    keys: Words,
    seed: np.uint64,
) -> None:
    """Replace `pairs[(gradients, Hessians), rows]` by the rows' words, in place."""
    first, second = pairs[0], pairs[1]
    gradient_shift, hessian_shift = fields[GRADIENT, SHIFT], fields[HESSIAN, SHIFT]
    count, is_one_word = len(fields) - 2, fields[COUNT, WORD] == 0
    for row in range(len(keys)):
        gradient, hessian = first[row] * scales[0], second[row] * scales[1]
        if dithers:
            bits = mix(keys[row] + seed)
            gradient += _around_zero(bits)
            hessian += _around_zero(bits >> unsigned(32))
        high = nearest_integer(gradient) << gradient_shift
        low = (nearest_integer(hessian) << hessian_shift) + count
        if is_one_word:
            first[row] = np.int64(high + low).view(np.float64)
        else:
            first[row] = np.int64(high).view(np.float64)
            second[row] = np.int64(low).view(np.float64)
