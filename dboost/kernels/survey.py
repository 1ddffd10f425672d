"""One pass over a column: its hash, its missing values and its distinct values."""

from typing import Any

import numpy as np

from dboost.arrays import Array, Floats, Integers, Words
from dboost.kernels.hashing import mix
from dboost.kernels.jit import bare_kernel, kernel, step, unsigned

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NAN_BITS = np.uint64(0x7FF8000000000000)


@step
def _bits(value: Any) -> Any:
    """The same for equal values of any width, for both zeros, and for every NaN."""
    return np.float64(np.float64(value) + 0.0).view(np.uint64) if value == value else _NAN_BITS


@kernel
def scramble(words: Words) -> Words:
    """A hash of each word. No two words have the same."""
    hashes = np.empty(len(words), np.uint64)
    for row in range(len(words)):
        hashes[row] = mix(words[row] + _GOLDEN)
    return hashes


@bare_kernel
def hash_column(values: Array, row_hashes: Words) -> tuple[int, int]:
    """The sum of a hash of each (row, value) modulo 2**64, and the count of NaN."""
    total, n_missing = np.uint64(0), 0
    for row in range(len(values)):
        value = values[unsigned(row)]
        total += mix(_bits(value) ^ row_hashes[unsigned(row)])
        n_missing += value != value
    return total, n_missing  # type: ignore[return-value]


@kernel
def hash_words(data: Array, offsets: Integers) -> Words:
    """A hash of each byte string `data[offsets[i] : offsets[i + 1]]`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for word in range(len(hashes)):
        state = _GOLDEN
        for place in range(offsets[word], offsets[word + 1]):
            state = (state ^ (state >> np.uint64(29)) ^ np.uint64(data[unsigned(place)])) * _GOLDEN
        hashes[word] = mix(state)
    return hashes


@bare_kernel
def find_distinct(values: Array, slots: Words, found: Floats) -> int:
    """Write the distinct values to `found` and count them, stopping when it is full.

    `slots` is scratch for a hash table: a power of two long, and longer than `found`.
    """
    for place in range(len(slots)):
        slots[place] = _NAN_BITS
    mask, n_found = unsigned(len(slots) - 1), 0
    for row in range(len(values)):
        value = values[unsigned(row)]
        bits = _bits(value)
        slot = (((bits ^ (bits >> np.uint64(32))) * _GOLDEN) >> np.uint64(40)) & mask
        while (slots[slot] != bits) & (bits != _NAN_BITS):
            if slots[slot] == _NAN_BITS:
                slots[slot] = bits
                found[n_found] = value + 0.0
                n_found += 1
                if n_found == len(found):
                    return n_found
            else:
                slot = (slot + unsigned(1)) & mask
    return n_found
