"""Choosing a stage's tree size by cross-validation on the current gradients.

A tree grown to the greatest depth and the least `min_samples_split` holds the trees of all the
others, so only `min_samples_leaf` needs trees of its own. All folds grow in the same rounds.
"""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from dboost.boosting.grower import Grower
from dboost.boosting.rules import StageRule
from dboost.boosting.targets import Targets
from dboost.options import SEARCHABLE
from dboost.protocol import HeldOutSums, Rows
from dboost.settings import Settings


def choose_sizes(
    rows: Rows, grower: Grower, rule: StageRule, targets: Targets, settings: Settings
) -> dict[str, int]:
    """The searched options with the least loss over all held-out folds; the lowest among equals."""
    if not (searched := settings.stage_search):
        return {}
    depths, leaf_sizes, split_sizes = map(settings.candidates, SEARCHABLE)
    losses = {}
    for leaf_size in leaf_sizes:
        widest = replace(
            settings,
            max_depth=max(depths),
            min_samples_leaf=leaf_size,
            min_samples_split=min(split_sizes),
        )
        forest = grower.grow(targets, widest, settings.stage_folds)
        sums = np.array(rows.ask(HeldOutSums(forest.routing)))
        splits = np.flatnonzero(forest.is_split)
        left, depth, count = (forest.nodes[field][splits] for field in ("left", "depth", "count"))
        for level in range(max(depths) - 1, -1, -1):
            children = left[depth == level]
            sums[splits[depth == level]] = sums[children] + sums[children + 1]
        as_leaf = rule.leaf_losses(forest, sums)
        changes = as_leaf[left] + as_leaf[left + 1] - as_leaf[splits]
        for most, fewest in product(depths, split_sizes):
            made = (depth < most) & (count >= fewest)
            losses[most, leaf_size, fewest] = math.fsum(changes[made].tolist())
    best = min(sorted(losses), key=losses.__getitem__)
    return {name: size for name, size in zip(SEARCHABLE, best, strict=True) if name in searched}
