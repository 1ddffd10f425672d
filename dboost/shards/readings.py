"""Passes over a shard's scores: adding a stage, gradients, metrics and line probes."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from dboost.arrays import Flags, Floats
from dboost.kernels.elementary import exp
from dboost.kernels.gradients import N_SIZE_BUCKETS, count_sizes, weigh
from dboost.kernels.routing import NODE_SHIFT, add_leaf_values
from dboost.losses import Exponential, Scored
from dboost.protocol import (
    Advance,
    Basis,
    Largest,
    LeafResiduals,
    LineProbe,
    Measure,
    Plan,
    Reading,
    Reweigh,
    combine,
)
from dboost.shards.derivatives import derive, pack_block, room_for_pairs
from dboost.shards.shard import TRAINING, Arrays, Position, Shard, scored, weights_or_empty
from dboost.sums import ExactSum, integer_scale


def add_basis(
    basis: Basis, arrays: Arrays, start: int, stop: int, n_trees: int, scores: Floats
) -> None:
    for output in range(len(scores)):
        states = arrays["states"][output % n_trees, start:stop]
        add_leaf_values(states, basis.values[output % len(basis.values)], scores[output])


def advance(shard: Shard, request: Advance, plan: Plan, stage: int, is_last: bool) -> Reading:
    """`stage` is the number of the next one."""
    basis = request.basis
    probed: list[Floats] = []
    reading: Reading = {}
    shard.await_scales(stage, plan)
    measured = [holdout.name for holdout in plan.holdouts if is_last or holdout.name != "test"]
    if shard.validation or plan.measures_training_rows:
        measured = ["validation" if shard.validation else "train"]
    for arrays, start, stop in shard.settled_blocks(basis.routing if basis else None):
        if basis is not None:
            add_basis(basis, arrays, start, stop, plan.n_trees, arrays["scores"][:, start:stop])
        block = {} if shard.validation else _derive(shard, arrays, start, stop, plan, probed)
        for name in measured:
            if found := _summaries(shard, arrays, start, stop, Measure(name, plan.metrics), plan):
                block[name] = found
        reading = combine(reading, block)
    if probed:
        gradients, hessians = np.concatenate(probed, axis=2)
        with np.errstate(over="ignore"):  # such gradients are refused by name
            reading["spread"] = ExactSum.of(np.square(gradients)), ExactSum.of(hessians)
    shard.position = Position.UNKNOWN
    return reading


def measure(shard: Shard, request: Measure, plan: Plan) -> Any:
    blocks = shard.settled_blocks(None)
    return reduce(combine, (_summaries(shard, *block, request, plan) for block in blocks), None)


def reweigh(shard: Shard, request: Reweigh, plan: Plan) -> Largest:
    assert isinstance(plan.loss, Exponential)
    largest = Largest(0.0)
    for arrays, start, stop in shard.settled_blocks(None):
        rows = scored(arrays, start, stop)
        # Only held-out rows can exceed the shift, and they weigh nothing.
        weights = exp(np.minimum(plan.loss.exponents(rows) - request.shift, 0.0))
        pairs = np.array([[weights], [weights]])
        largest += Largest(max(weigh(pairs, weights_or_empty(rows))))
        room_for_pairs(arrays, start, stop)[:] = pairs
    return largest


def probe_line(shard: Shard, request: LineProbe, plan: Plan) -> tuple[ExactSum, ExactSum]:
    loss, slope = ExactSum(), ExactSum()
    for arrays, start, stop in shard.settled_blocks(request.basis.routing):
        rows = scored(arrays, start, stop)
        direction, gradients, hessians = np.zeros((3, *rows.raw.shape))
        add_basis(request.basis, arrays, start, stop, plan.n_trees, direction)
        moved = replace(rows, raw=rows.raw + request.step * direction)
        loss += _weighted_sum(plan.loss.derive(moved, gradients, hessians), rows)
        slope += _weighted_sum(gradients * direction, rows)
    return loss, slope


def summarise_leaves(shard: Shard, request: LeafResiduals, plan: Plan) -> Any:
    scale, summary = integer_scale(plan.largest_weight, plan.n_rows, 52), None
    for arrays, start, stop in shard.settled_blocks(request.routing):
        rows = scored(arrays, start, stop)
        leaves = request.leaves[arrays["states"][0, start:stop] >> NODE_SHIFT]
        if plan.holdouts:
            leaves[arrays["roles"][start:stop] != TRAINING] = -1
        if request.shift:
            rows = replace(rows, raw=rows.raw + request.shift)
        summary = combine(summary, plan.loss.leaf_summary(rows, leaves, request.n_leaves, scale))
    return summary


def target_totals(shard: Shard, plan: Plan) -> tuple[ExactSum, ...]:
    totals: Any = None
    for arrays, start, stop in shard.settled_blocks(None):
        rows = scored(arrays, start, stop)
        terms = (rows.target == index for index in range(plan.n_classes))
        sums = [_weighted_sum(term, rows) for term in (terms if plan.n_classes else [rows.target])]
        totals = combine(totals, (_total_weight(rows), *sums))
    return tuple(totals)


def _weighted_sum(values: Any, rows: Scored) -> ExactSum:
    return ExactSum.of(values if rows.weight is None else values * rows.weight)


def _total_weight(rows: Scored) -> ExactSum:
    return (
        ExactSum(0, (len(rows.target), 0, 0)) if rows.weight is None else ExactSum.of(rows.weight)
    )


def _derive(
    shard: Shard, arrays: Arrays, start: int, stop: int, plan: Plan, probed: list[Floats]
) -> Reading:
    """Take the gradients of a block, and read its training loss."""
    rows = scored(arrays, start, stop)
    reading: Reading = {}
    if plan.votes:
        assert isinstance(plan.loss, Exponential)
        exponents = plan.loss.exponents(rows)[arrays["roles"][start:stop] == TRAINING]
        reading["exponent"] = Largest(exponents.max(initial=-np.inf))
        losses = plan.loss.losses(rows)
    else:
        pairs, largest, losses = derive(rows, plan)
        reading["gradient"], reading["hessian"] = map(Largest, largest)
        if shard.packed:
            pack_block(pairs, arrays, start, stop, shard.packed, plan)
        elif plan.packing.n_words == 2:
            room_for_pairs(arrays, start, stop)[:] = pairs
        if shard.probes:
            probed.append(pairs.take(shard.probes[start], axis=2))
        if plan.settings.samples_by_gradient:
            reading["sizes"] = np.zeros(N_SIZE_BUCKETS, np.int64)
            count_sizes(pairs, arrays["roles"][start:stop], reading["sizes"])
    reading["loss"] = _weighted_sum(losses, rows), _total_weight(rows)
    return reading


def _summaries(
    shard: Shard, arrays: Arrays, start: int, stop: int, request: Measure, plan: Plan
) -> tuple[Any, ...] | None:
    """None where the block has none of the rows that are asked for."""
    if (role := shard.role_of(request.rows, plan)) is None:
        return None
    rows = scored(arrays, start, stop, learning=False)
    if not shard.validation:
        rows = _subset(rows, arrays["roles"][start:stop] == role)
    return tuple(metric.summarise(rows) for metric in request.metrics) if len(rows.target) else None


def _subset(rows: Scored, chosen: Flags) -> Scored:
    """Some of the rows. Groups are chosen whole, because their rows share a key."""
    indices, starts = chosen.nonzero()[0], rows.group_starts
    if starts is not None:
        starts = np.concatenate([[0], np.cumsum(np.diff(starts)[chosen[starts[:-1]]])])
    weight = None if rows.weight is None else rows.weight[indices]
    return Scored(rows.target[indices], rows.raw.take(indices, axis=1), weight, starts)
