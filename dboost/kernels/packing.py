"""A row's gradient, Hessian and count as integer fields of one or two 64-bit words.

One add then updates several sums. The fields have room for a chunk of rows, after which they are
taken apart and added to sums of full width. A short word is stored in 32 bits, with no such room.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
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

    @property
    def dtype(self) -> type:
        """Of a row's stored words."""
        return np.int32 if self.dithers else np.int64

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

_SHORT_GRADIENT, _SHORT_HESSIAN = SHORT.fields[:2, SHIFT].tolist()
_STORED_GRADIENT = SHORT.hessian_bits + 1  # rounding up can take one more bit


@bare_step
def widened(short: Any) -> Any:
    """A short word as it is added, from how it is stored."""
    gradient, hessian = short >> _STORED_GRADIENT, short & (1 << _STORED_GRADIENT) - 1
    return (gradient << _SHORT_GRADIENT) + (hessian << _SHORT_HESSIAN) + 1


@bare_step
def word_at(words: Array, index: int) -> Any:
    word = np.int64(words[unsigned(index)])
    return widened(word) if words.itemsize < 8 else word


@bare_step
def _around_zero(bits: Any) -> Any:
    """A number in [-0.5, 0.5) from the low half of a word, in a way that vectorises."""
    return np.int64(np.int64(bits << unsigned(32) >> unsigned(12)) | _ONE).view(np.float64) - 1.5


@bare_kernel
def pack(
    pairs: Floats,
    scales: tuple[float, float],
    fields: Integers,
    keys: Words,
    seeds: Words,
    words: Array,
    start: int,
) -> None:
    """Write `pairs[(gradients, Hessians), trees, rows]` to each tree's words, from row `start` on.

    Short words need a seed for each tree, and the rows' `keys` unless those count up from 0.
    """
    gradient_shift, hessian_shift = fields[GRADIENT, SHIFT], fields[HESSIAN, SHIFT]
    n_words = fields[COUNT, WORD] + 1
    for tree in range(len(words)):
        gradients, hessians, own = pairs[0, tree], pairs[1, tree], words[tree, n_words * start :]
        if len(seeds):
            seed = seeds[tree]
            for row in range(len(gradients)):
                bits = mix((keys[row] if len(keys) else unsigned(row)) + seed)
                high = nearest_integer(gradients[row] * scales[0] + _around_zero(bits))
                low = nearest_integer(
                    hessians[row] * scales[1] + _around_zero(bits >> unsigned(32))
                )
                own[row] = (high << _STORED_GRADIENT) + low
            continue
        for row in range(len(gradients)):
            high = nearest_integer(gradients[row] * scales[0]) << gradient_shift
            low = nearest_integer(hessians[row] * scales[1]) << hessian_shift
            if n_words == 1:
                own[row] = high + low
            else:
                own[unsigned(2 * row)], own[unsigned(2 * row + 1)] = high, low + 1
