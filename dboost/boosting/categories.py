"""How categorical splits are kept from fitting noise."""

from dboost.boosting.targets import Targets
from dboost.protocol import Plan
from dboost.settings import Settings

# Sorting n categories by their gradients finds a gain of about (2 / pi) n spreads in pure noise.
_COST = 0.5
_SMOOTHING = 10.0
_FEWEST_ROWS = 5


def category_rules(plan: Plan, settings: Settings, targets: Targets) -> tuple[int, float, float]:
    """The last three fields of `dboost.kernels.splits.RULES`."""
    if not plan.regularises_categories:
        return 1, 0.0, 0.0
    return min(_FEWEST_ROWS, settings.min_samples_leaf), _SMOOTHING, _COST * targets.spread
