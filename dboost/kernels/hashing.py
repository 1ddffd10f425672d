"""Randomness as a pure function of a key, so that no layout or restart can change it."""

import hashlib
from typing import Any

import numpy as np

from dboost.arrays import Floats, Words
from dboost.kernels.jit import kernel, step


def salt(*purpose: int | str) -> np.uint64:
    """The seed of one independent stream, such as `salt(random_state, "rows", stage)`."""
    digest = hashlib.blake2b(repr(purpose).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


@step
def mix(key: Any) -> Any:
    """The SplitMix64 finaliser: each input bit changes about half of the output bits."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@step
def draw(key: Any, seed: Any) -> Any:
    """A number in [0, 1) for one unsigned key."""
    return np.int64(mix(key * np.uint64(0x9E3779B97F4A7C15) + seed) >> np.uint64(11)) * 2.0**-53


@kernel
def uniform(keys: Words, seed: np.uint64) -> Floats:
    """A number in [0, 1) for each key."""
    draws = np.empty(len(keys))
    for row in range(len(keys)):
        draws[row] = draw(keys[row], seed)
    return draws
