"""Choosing the rows that a new forest learns from, and putting them at its roots."""

import numpy as np

from dboost.kernels.gradients import draw_rows, list_drawn, take_columns
from dboost.kernels.hashing import salt, uniform
from dboost.kernels.packing import pack
from dboost.kernels.routing import plant
from dboost.protocol import Plan, Planting
from dboost.shards.shard import Arrays, Position, Shard, bins_field, targets_of

# A sample this small is copied together, so that the other rows are not read at every level.
_COMPACTED_SHARE = 0.5


def plant_shard(shard: Shard, planting: Planting, plan: Plan) -> None:
    settings = plan.settings
    if shard.packed_for_stage != planting.stage:
        if settings.subsample < 1:
            _draw(shard, planting, plan)
        for tree in range(plan.n_trees):
            _pack(shard.open_learning_rows(), tree, planting, plan)
        shard.packed_for_stage = planting.stage
    shard.position = Position.UNKNOWN if shard.is_sampled else Position.GROWING

    for fold in range(planting.n_folds):
        arrays = shard.open_learning_rows()
        excluded = arrays["excluded"]
        if planting.n_folds > 1:
            draws = uniform(arrays["keys"], salt(settings.random_state, "stage folds"))
            excluded = excluded | ((draws * planting.n_folds).astype(np.uint8) == fold)
        for tree in range(fold * plan.n_trees, (fold + 1) * plan.n_trees):
            plant(excluded, tree, shard.open_learning_rows()["states"][tree, : len(excluded)])


def _pack(arrays: Arrays, tree: int, planting: Planting, plan: Plan) -> None:
    fields, dithers = plan.packing.fields, plan.packing.dithers
    seed = salt("rounding", planting.stage, tree) if dithers else np.uint64(0)
    pack(arrays["pairs"][tree], planting.scales, fields, dithers, arrays["keys"], seed)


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
    if settings.subsample > _COMPACTED_SHARE:
        return

    room = n_drawn + n_drawn // 8 + 64  # so that the next stages' draws fit too
    shard.new_sample(
        n_drawn,
        {
            "bins": bins_field(arrays["bins"], room),
            "pairs": ((plan.n_trees, 2, room), np.float64),
            "states": ((len(arrays["states"]), room), arrays["states"].dtype),
            "target": ((room,), np.float64),
            "keys": ((room,), np.uint64),
            "excluded": ((room,), np.uint8),
        },
    )
    sample = shard.open_learning_rows()
    sample["excluded"][:] = 0
    drawn = list_drawn(arrays["excluded"], n_drawn)
    take_columns(arrays["bins"], drawn, sample["bins"])
    copies = list(zip(arrays["pairs"], sample["pairs"], strict=True))
    if plan.votes:
        copies.append((targets_of(arrays)[None], sample["target"][None]))
    if settings.stage_search or plan.packing.dithers:
        copies.append((arrays["keys"][None], sample["keys"][None]))
    for source, target in copies:
        take_columns(source.view(np.int64), drawn, target.view(np.int64))
