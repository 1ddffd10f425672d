"""The constant that the scores start from."""

import numpy as np

from dboost.boosting.line_search import best_step
from dboost.errors import InputError
from dboost.protocol import Basis, LeafResiduals, Plan, Routing, Rows, TargetTotals

# Each refit of a single leaf gains a few bits on the residuals that the last one left.
_MOST_REFITS = 8


def find_intercept(rows: Rows, plan: Plan, has_offset: bool) -> tuple[float, ...]:
    """The best constant to add to the rows' offsets. The classic methods start from 0."""
    weight, *totals = map(float, rows.ask(TargetTotals()))
    if weight == 0:
        raise InputError("No rows are left to train on once the held-out ones are set aside.")
    loss = plan.loss
    if plan.settings.method != "gradient":
        return (0.0,) * plan.n_outputs
    roots = Routing.room(plan.n_trees, 1, plan.n_trees, 0)
    if loss.refits_leaves:
        shift = 0.0
        for _ in range(_MOST_REFITS):
            request = LeafResiduals(roots, np.zeros(1, np.int64), 1, shift)
            if (step := float(loss.leaf_values(rows.ask(request))[0])) == 0:
                break
            shift += step
        return (shift,)
    if plan.n_outputs == 1 and loss.task != "ranking" and (has_offset or not loss.baseline_is_best):
        return (best_step(rows, Basis(roots, np.ones((1, 1)))),)
    return loss.baseline([total / weight for total in totals])
