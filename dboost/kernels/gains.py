"""What a leaf answers, and what each cut of a column scores."""

from typing import Any

import numpy as np

from dboost.arrays import Floats, Integers
from dboost.kernels.hashing import draw
from dboost.kernels.jit import bare_step, unsigned
from dboost.kernels.packing import COUNT, GRADIENT, HESSIAN, MASK, SHIFT

NEWTON, LEAST_ERROR, GINI = 0, 1, 2
_SLACK = 2.0**-28  # of a score, which two formulas round differently where a side is very light

# What a whole tree is grown under, as one record.
RULES = np.dtype(
    [
        ("criterion", np.int64),
        ("max_depth", np.int64),
        ("min_samples_leaf", np.int64),
        ("min_samples_split", np.int64),
        ("min_child_weight", np.float64),
        ("min_split_gain", np.float64),
        ("reg_lambda", np.float64),
        ("reg_alpha", np.float64),
        ("gradient_unit", np.float64),
        ("hessian_unit", np.float64),
        ("min_category_rows", np.int64),  # a category with fewer in a node goes with the missing
        ("category_smoothing", np.float64),  # rows at the node's mean that each category is lent
        ("category_cost", np.float64),  # gain that a category must earn beyond the first two
        ("noise", np.float64),  # the most that chance adds to the root of a cut's gain
        ("seed", np.uint64),
    ]
)


@bare_step
def _shrunk(gradient: float, rules: Any) -> Any:
    return max(abs(gradient) - rules.reg_alpha, 0.0)


@bare_step
def leaf_value(gradient: float, hessian: float, rules: Any, lower: float, upper: float) -> Any:
    """The Newton step, regularised and held within bounds."""
    curvature = hessian + rules.reg_lambda
    size = _shrunk(gradient, rules) / curvature if curvature > 0 else 0.0
    return min(max(-size if gradient > 0 else size, lower), upper)


@bare_step
def _score_at(value: float, gradient: float, hessian: float, rules: Any) -> Any:
    """Twice the fall in the regularised loss that a leaf of this value brings."""
    penalty = (hessian + rules.reg_lambda) * value * value + 2 * rules.reg_alpha * abs(value)
    return -2 * gradient * value - penalty


@bare_step
def node_score(sums: Integers, node: Any, rules: Any) -> Any:
    if rules.criterion == NEWTON:
        gradient = sums[0, GRADIENT] * rules.gradient_unit
        return _score_at(node.value, gradient, sums[0, HESSIAN] * rules.hessian_unit, rules)
    total, largest, squares = 0.0, 0.0, 0.0
    for channel in range(len(sums)):
        weight = sums[channel, GRADIENT] * rules.gradient_unit
        total, largest, squares = total + weight, max(largest, weight), squares + weight * weight
    return squares / total if rules.criterion == GINI else largest


@bare_step
def may_improve(
    gradients: Integers,
    hessians: Integers,
    counts: Integers,
    fields: Integers,
    total: int,
    node: Any,
    rules: Any,
) -> Any:
    """Whether a cut of these running sums could beat the node's best. Most columns end here.

    It leaves out the rules that only lower a score. With curvatures b and a on the two sides, a
    score is then what the node would have at a + b, plus (a + b) / (a b) times the squared distance
    of the left gradient from its share of the total. That is tested in the units of the sums.
    """
    floor = node.own_score + rules.min_split_gain
    lead = max(np.sqrt(max(node.score - floor, 0.0)) - rules.noise, 0.0)
    bar = (floor + lead * lead if rules.noise > 0 else node.score) * (1 - _SLACK)
    bar = bar / rules.gradient_unit * rules.hessian_unit / rules.gradient_unit
    reg_lambda = rules.reg_lambda / rules.hessian_unit
    both = node.hessian + 2 * reg_lambda
    mean = total / both
    limit = (bar - total * mean) / both
    if not limit < np.inf:
        return True
    gradient_shift, hessian_shift = fields[GRADIENT, SHIFT], fields[HESSIAN, SHIFT]
    hessian_mask, count_mask = fields[HESSIAN, MASK], fields[COUNT, MASK]
    span = unsigned(node.count - 2 * rules.min_samples_leaf)
    found, n_rest = False, counts[0] & count_mask
    for side in range(1 + (n_rest > 0)):
        less = (gradients[0] >> gradient_shift) * side
        added = reg_lambda - (hessians[0] >> hessian_shift & hessian_mask) * side
        fewest = rules.min_samples_leaf + n_rest * side
        for cut in range(len(gradients)):
            below = (hessians[cut] >> hessian_shift & hessian_mask) + added
            distance = ((gradients[cut] >> gradient_shift) - less) - mean * below
            is_short = distance * distance <= limit * below * (both - below)
            found |= (unsigned((counts[cut] & count_mask) - fewest) <= span) & (not is_short)
    return found


@bare_step
def newton_scores(
    gradients: Integers, hessians: Integers, less: Any, total: Any, rules: Any, scores: Floats
) -> None:
    """Score cuts whose left side holds the running sums minus `less`."""
    reg_lambda, reg_alpha, least = rules.reg_lambda, rules.reg_alpha, rules.min_child_weight
    gradient_unit, hessian_unit = rules.gradient_unit, rules.hessian_unit
    for cut in range(len(scores)):
        gradient = (gradients[cut] - less[0]) * gradient_unit
        hessian = (hessians[cut] - less[1]) * hessian_unit
        other = total[1] - hessian
        left = max(abs(gradient) - reg_alpha, 0.0)
        right = max(abs(total[0] - gradient) - reg_alpha, 0.0)
        below, above = hessian + reg_lambda, other + reg_lambda
        score = (left * left * above + right * right * below) / (below * above)
        scores[cut] = score if (min(hessian, other) >= least) & (below * above > 0) else 0.0


@bare_step
def bound_scores(
    gradients: Integers,
    hessians: Integers,
    less: Any,
    total: Any,
    rules: Any,
    scores: Floats,
    node: Any,
    direction: int,
) -> None:
    """Score again with leaves held to the node's bounds, and strike cuts that go the wrong way."""
    lower, upper = node.lower, node.upper
    for cut in range(len(scores)):
        gradient = (gradients[cut] - less[0]) * rules.gradient_unit
        hessian = (hessians[cut] - less[1]) * rules.hessian_unit
        left = leaf_value(gradient, hessian, rules, lower, upper)
        right = leaf_value(total[0] - gradient, total[1] - hessian, rules, lower, upper)
        score = _score_at(left, gradient, hessian, rules)
        score += _score_at(right, total[0] - gradient, total[1] - hessian, rules)
        scores[cut] = score if (scores[cut] > 0) & (direction * (right - left) >= 0) else -np.inf


@bare_step
def vote_scores(
    running: Integers,
    first: int,
    rest_left: bool,
    sums: Integers,
    rules: Any,
    scores: Floats,
) -> None:
    """Score the cuts from `first` on by the class weights on each side."""
    for cut in range(len(scores)):
        score = 0.0
        for side in range(2):
            total, largest, squares = 0.0, 0.0, 0.0
            for channel in range(len(sums)):
                cells = running[channel, GRADIENT]
                left = cells[unsigned(first + cut)] - (0 if rest_left else cells[0])
                weight = (sums[channel, GRADIENT] - left if side else left) * rules.gradient_unit
                total, largest = total + weight, max(largest, weight)
                squares += weight * weight
            if total <= 0 or total < rules.min_child_weight:
                score = -np.inf
            score += squares / total if rules.criterion == GINI and total > 0 else largest
        scores[cut] = score


@bare_step
def blur(scores: Floats, floor: float, noise: float, key: Any, blurred: Floats) -> None:
    """Lift some scores above `floor` by chance, so that trees spread over cuts that are alike."""
    for cut in range(len(scores)):
        chance = draw(unsigned(cut), key)
        root = np.sqrt(max(scores[cut] - floor, 0.0)) + noise * (chance * chance) ** 2
        blurred[cut] = floor + root * root if scores[cut] > floor else scores[cut]
