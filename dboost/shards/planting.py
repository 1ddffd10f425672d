"""Choosing the rows that a new forest learns from, and putting them at its roots."""

import numpy as np

from dboost.arrays import Floats
from dboost.kernels.gradients import draw_rows, list_drawn, take_columns
from dboost.kernels.hashing import salt, uniform
from dboost.kernels.packing import CHUNK
from dboost.kernels.routing import plant
from dboost.protocol import Plan, Planting
from dboost.shards.derivatives import derive, pack_block, room_for_pairs
from dboost.shards.shard import Position, Scaling, Shard, bins_field, keys_of, scored

# A sample this small is copied together, so that the other rows are not read at every level.
_COMPACTED_SHARE = 0.5
_NO_PAIRS: Floats = np.empty((2, 0, 0))


def plant_shard(shard: Shard, planting: Planting, plan: Plan) -> None:
    if not shard.is_drawn:
        _draw_and_pack(shard, planting, plan)
    shard.position = Position.UNKNOWN if shard.is_sampled else Position.GROWING

    for fold in range(planting.n_folds):
        arrays = shard.open_learning_rows() if shard.is_sampled else shard.open()
        excluded = arrays["excluded"]
        if planting.n_folds > 1:
            keys = keys_of(arrays, 0, len(excluded))
            draws = uniform(keys, salt(plan.settings.random_state, "stage folds"))
            excluded = excluded | ((draws * planting.n_folds).astype(np.uint8) == fold)
        for tree in range(fold * plan.n_trees, (fold + 1) * plan.n_trees):
            plant(excluded, tree, shard.open_learning_rows()["states"][tree, : len(excluded)])


def _draw_and_pack(shard: Shard, planting: Planting, plan: Plan) -> None:
    settings, scaling = plan.settings, Scaling(planting.stage, planting.scales)
    share, packs, n_drawn = settings.subsample, shard.packed != scaling, 0
    for arrays, start, stop in shard.settled_blocks(None) if packs or share < 1 else ():
        pairs = _NO_PAIRS
        if packs and plan.packing.n_words == 2:
            pairs = room_for_pairs(arrays, start, stop).copy()
        elif packs:
            pairs = derive(scored(arrays, start, stop), plan)[0]
        if share < 1:
            n_drawn += draw_rows(
                keys_of(arrays, start, stop),
                salt(settings.random_state, "rows", planting.stage),
                arrays["roles"][start:stop],
                share,
                planting.sampling_threshold,
                pairs,
                arrays["excluded"][start:stop],
            )
        if packs:
            pack_block(pairs, arrays, start, stop, scaling, plan)
    shard.packed, shard.is_drawn = scaling, True
    if share <= _COMPACTED_SHARE:
        _compact(shard, n_drawn, plan)


def _compact(shard: Shard, n_drawn: int, plan: Plan) -> None:
    arrays, n_words = shard.open(), plan.packing.n_words
    room = n_drawn + n_drawn // 8 + 64  # so that the next stages' draws fit too
    shard.new_sample(
        n_drawn,
        {
            "bins": bins_field(arrays["bins"], room),
            "calm_rows": (arrays["calm_rows"].shape, np.int64),
            "words": ((plan.n_trees, n_words * room), plan.packing.dtype),
            "states": ((len(arrays["states"]), room), arrays["states"].dtype),
            "channels": ((room * plan.votes,), arrays["channels"].dtype),
            "keys": ((room * bool(plan.settings.stage_search),), np.uint64),
            "excluded": ((room,), np.uint8),
        },
    )
    sample = shard.open_learning_rows()
    sample["excluded"][:], sample["calm_rows"][:] = 0, CHUNK
    drawn = list_drawn(arrays["excluded"], n_drawn)
    take_columns(arrays["bins"], drawn, 1, sample["bins"])
    take_columns(arrays["words"], drawn, n_words, sample["words"])
    if plan.votes:
        sample["channels"][:] = arrays["channels"][drawn]
    if plan.settings.stage_search:
        sample["keys"][:] = keys_of(arrays, 0, shard.n_rows)[drawn]
