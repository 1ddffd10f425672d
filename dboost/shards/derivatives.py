"""A block's gradients and Hessians, on their way from its scores to its words.

The scales of the words depend on the largest derivatives of all rows. Where a row has two words,
its pair waits in their place. One word has no such room, but its losses are cheap to derive and
scales seldom change: so it is packed at the last stage's, and again if those turn out wrong.
"""

from functools import lru_cache

import numpy as np

from dboost.arrays import Floats, Words
from dboost.kernels.gradients import weigh
from dboost.kernels.hashing import salt
from dboost.kernels.packing import pack
from dboost.losses import Scored
from dboost.protocol import Plan
from dboost.shards.shard import Arrays, Scaling, keys_of, weights_or_empty

_NO_KEYS = np.empty(0, np.uint64)


def derive(rows: Scored, plan: Plan) -> tuple[Floats, tuple[float, float], Floats]:
    """Weighted pairs [(gradients, Hessians), trees, rows], the largest of each, and the losses."""
    pairs = np.empty((2, *rows.raw.shape))
    losses = plan.loss.derive(rows, pairs[0], pairs[1])
    return pairs, weigh(pairs, weights_or_empty(rows)), losses


def room_for_pairs(arrays: Arrays, start: int, stop: int) -> Floats:
    room = arrays["words"].view(np.float64)[:, 2 * start : 2 * stop]
    return room.reshape(len(room), 2, -1).transpose(1, 0, 2)


def pack_block(
    pairs: Floats, arrays: Arrays, start: int, stop: int, scaling: Scaling, plan: Plan
) -> None:
    keys = seeds = _NO_KEYS
    if plan.packing.dithers:
        keys, seeds = arrays.get("keys", keys)[start:stop], _seeds(scaling.stage, plan.n_trees)
        if not len(keys):
            seeds = seeds + keys_of(arrays, start, start + 1)
    pack(pairs, scaling.scales, plan.packing.fields, keys, seeds, arrays["words"], start)


@lru_cache(maxsize=4)
def _seeds(stage: int, n_trees: int) -> Words:
    return np.array([salt("rounding", stage, tree) for tree in range(n_trees)])
