"""How categorical splits are kept from fitting noise."""

from dboost.boosting.targets import Targets
from dboost.protocol import Plan

# Sorting n categories by their gradients finds a gain of about (2 / pi) n spreads in pure noise.
_COST = 0.65
_SMOOTHING = 10.0
_FEWEST_ROWS = 10


def category_rules(plan: Plan, targets: Targets) -> tuple[int, float, float]:
    """The three category fields of `dboost.kernels.gains.RULES`."""
    if not plan.regularises_categories:
        return 1, 0.0, 0.0
    return min(_FEWEST_ROWS, max(plan.n_rows // 100, 1)), _SMOOTHING, _COST * targets.spread
