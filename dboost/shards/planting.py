"""Choosing the rows that a new forest learns from, and putting them at its roots."""

import numpy as np

from dboost.kernels.gradients import draw_rows, plant
from dboost.kernels.hashing import salt, uniform
from dboost.protocol import Plan, Planting
from dboost.shards.shard import Shard, targets_of

# A sample this small is copied together, so that the other rows are not read at every level.
_COMPACTED_SHARE = 0.5


def plant_shard(shard: Shard, planting: Planting, plan: Plan) -> None:
    settings = plan.settings
    if settings.subsample < 1 and shard.drawn_for_stage != planting.stage:
        _draw(shard, planting, plan)
    shard.steps_to_leaves = None if shard.is_sampled else 1

    for fold in range(planting.n_folds):
        arrays = shard.open_learning_rows()
        excluded = arrays["excluded"]
        if planting.n_folds > 1:
            draws = uniform(arrays["keys"], salt(settings.random_state, "stage folds"))
            excluded = excluded | ((draws * planting.n_folds).astype(np.uint8) == fold)
        for tree in range(fold * plan.n_trees, (fold + 1) * plan.n_trees):
            plant(excluded, tree, shard.open_learning_rows()["states"][tree])


def _draw(shard: Shard, planting: Planting, plan: Plan) -> None:
    arrays, settings = shard.open(), plan.settings
    n_drawn = draw_rows(
        arrays["keys"],
        salt(settings.random_state, "rows", planting.stage),
        arrays["roles"],
        settings.subsample,
        planting.sampling_threshold,
        arrays["pairs"],
        arrays["excluded"],
    )
    shard.drawn_for_stage = planting.stage
    if settings.subsample > _COMPACTED_SHARE:
        return

    room = n_drawn + n_drawn // 8 + 64  # so that the next stages' draws fit too
    shard.new_sample(
        n_drawn,
        {
            "bins": ((room, arrays["bins"].shape[1]), arrays["bins"].dtype),
            "pairs": ((plan.n_trees, room, 2), np.float64),
            "states": ((len(arrays["states"]), room), np.uint32),
            "target": ((room,), np.float64),
            "keys": ((room,), np.uint64),
            "excluded": ((room,), np.uint8),
        },
    )
    sample = shard.open_learning_rows()
    sample["excluded"][:] = 0
    copies = [(arrays["bins"], sample["bins"]), *zip(arrays["pairs"], sample["pairs"], strict=True)]
    if plan.votes:
        copies.append((targets_of(arrays), sample["target"]))
    if settings.stage_search:
        copies.append((arrays["keys"], sample["keys"]))
    drawn = np.flatnonzero(arrays["excluded"] == 0)
    for source, target in copies:
        np.take(source, drawn, axis=0, out=target, mode="clip")  # "raise" would buffer the copy
