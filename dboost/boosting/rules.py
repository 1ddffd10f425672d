"""Stage rules: what a stage's trees are fitted to, what they answer, and their coefficient."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from dboost.arrays import Floats, Integers
from dboost.boosting.forest import Forest, TreeMaker
from dboost.boosting.line_search import best_step
from dboost.boosting.targets import Targets, gradient_targets, scales_for
from dboost.kernels.elementary import log
from dboost.kernels.packing import COUNT, GRADIENT, HESSIAN
from dboost.model.ensemble import Stage
from dboost.model.tree import Tree
from dboost.protocol import Basis, LeafResiduals, Plan, Reading, Reweigh, Routing, Rows

# An error this near to chance is chance: the last stage's own tree comes out so, but for rounding.
_CHANCE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Term:
    """beta * b(x), as the model keeps it and as the rows apply it."""

    trees: Sequence[Tree]
    basis: Basis
    weight: float
    record: dict[str, float | int] = field(default_factory=dict)


class StageRule(Protocol):
    def targets(self, stage: int, reading: Reading) -> Targets:
        """Get the rows ready for trees to be grown on them."""

    def term(self, forest: Forest, earlier: Sequence[Stage]) -> Term | None:
        """The next term, or None if these trees are of no use."""

    def leaf_losses(self, forest: Forest, sums: Integers) -> Floats:
        """For each node, the loss that rows with these sums would have if it were a leaf."""


class GradientRule:
    """Newton boosting. With squared error and no penalties, this fits the residuals."""

    def __init__(self, rows: Rows, plan: Plan, trees: TreeMaker) -> None:
        self._rows, self._plan, self._trees = rows, plan, trees

    def targets(self, stage: int, reading: Reading) -> Targets:
        return gradient_targets(stage, reading, self._plan)

    def term(self, forest: Forest, earlier: Sequence[Stage]) -> Term:
        (order, starts, places), routing = forest.arranged(), forest.routing
        values = forest.nodes["value"][order]
        if self._plan.loss.refits_leaves:
            values = self._refitted(forest, routing, order, places)
        basis = Basis(routing, values[places][None])
        weight = self._plan.settings.learning_rate
        if self._plan.settings.line_search:
            weight *= best_step(self._rows, basis)
        return Term(self._trees.make(forest, order, starts, values), basis, weight)

    def leaf_losses(self, forest: Forest, sums: Integers) -> Floats:
        gradient = sums[:, 0, GRADIENT] / forest.scales[0]
        hessian = sums[:, 0, HESSIAN] / forest.scales[1]
        value = forest.nodes["value"]
        losses: Floats = value * (2 * gradient + hessian * value)
        return losses

    def _refitted(
        self, forest: Forest, routing: Routing, order: Integers, places: Integers
    ) -> Floats:
        summary = self._rows.ask(LeafResiduals(routing, places, len(order)))
        values, nodes = self._plan.loss.leaf_values(summary), forest.nodes.take(order)
        splits = np.flatnonzero(forest.is_split[order])
        lefts, counts = places[nodes["left"][splits]], nodes["count"]
        for depth in range(routing.n_rounds - 1, -1, -1):
            level = nodes["depth"][splits] == depth
            split, left = splits[level], lefts[level]
            total = values[left] * counts[left] + values[left + 1] * counts[left + 1]
            values[split] = total / counts[split]
        if self._plan.settings.monotone_constraints:
            _restore_order(values, splits, lefts, nodes["monotone"])
        return values


def _restore_order(values: Floats, splits: Integers, lefts: Integers, monotone: Integers) -> None:
    """Hold refitted values to the monotone constraints, with bounds halfway between siblings."""
    lower, upper = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    for split, left in zip(splits.tolist(), lefts.tolist(), strict=True):
        pair = slice(left, left + 2)
        lower[pair], upper[pair] = lower[split], upper[split]
        if monotone[split]:
            low, high = (left, left + 1) if monotone[split] > 0 else (left + 1, left)
            middle = (values[left] + values[left + 1]) / 2
            upper[low] = lower[high] = min(max(middle, lower[split]), upper[split])
    np.clip(values, lower, upper, out=values)


class AdaBoostRule:
    """Trees vote for a class, and the coefficient has a closed form. SAMME for more than two."""

    def __init__(self, rows: Rows, plan: Plan, trees: TreeMaker) -> None:
        self._rows, self._plan, self._trees = rows, plan, trees

    def targets(self, stage: int, reading: Reading) -> Targets:
        # Weights come afresh from the scores, less their maximum, so none overflows or is lost.
        largest = self._rows.ask(Reweigh(reading["exponent"].value)).value
        return Targets(stage, scales_for(largest, largest, self._plan))

    def term(self, forest: Forest, earlier: Sequence[Stage]) -> Term | None:
        order, starts, places = forest.arranged()
        n_classes, votes = self._plan.n_classes, forest.nodes["value"][order]
        leaves = order[~forest.is_split[order]]
        total = forest.sums[0].sum(axis=0)
        wrong = total - forest.sums[leaves, forest.nodes["value"][leaves].astype(int)].sum(axis=0)
        if wrong[COUNT] == 0 and self._plan.settings.subsample == 1:
            # The closed form is infinite. A finite weight that outvotes all others decides alike.
            error, weight = 0.0, 1.0 + sum(stage.weight for stage in earlier)
        else:
            error = max(int(wrong[GRADIENT]), 0.5) / max(int(total[GRADIENT]), 1)
            if error >= 1 - 1 / n_classes - _CHANCE_TOLERANCE:
                return None
            odds = np.array([(1 - error) / error * (n_classes - 1)])
            weight = self._plan.settings.learning_rate * float(log(odds)[0])
            weight /= 2 if n_classes == 2 else 1
        values = 2 * votes[None] - 1 if n_classes == 2 else 1.0 * (votes == np.c_[:n_classes])
        (tree,) = self._trees.make(forest, order, starts, values[0])
        basis = Basis(forest.routing, values.take(places, axis=1))
        return Term([replace(tree, value=row) for row in values], basis, weight, {"error": error})

    def leaf_losses(self, forest: Forest, sums: Integers) -> Floats:
        weights = sums[:, :, GRADIENT]
        right = weights[np.arange(len(weights)), forest.nodes["value"].astype(int)]
        losses: Floats = (weights.sum(axis=1) - right) / forest.scales[0]
        return losses
