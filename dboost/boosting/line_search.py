"""The step along a basis that minimises the training loss, from sums over all rows."""

from functools import cache

from dboost.protocol import Basis, LineProbe, Rows

# Where the loss falls for ever, as on separable classes, the search stops at this step.
_LONGEST_STEP = 2.0**40
_TOLERANCE = 1e-10


def best_step(rows: Rows, basis: Basis) -> float:
    """A zero of the loss's slope. It never has a higher loss than no step at all."""
    from scipy.optimize import brentq

    @cache
    def probe(step: float) -> tuple[float, float]:
        loss, slope = rows.ask(LineProbe(basis, step))
        return float(loss), float(slope)

    first_loss, first_slope = probe(0.0)
    if first_slope == 0:
        return 0.0

    def descends(step: float) -> bool:
        return probe(step)[1] / first_slope > _TOLERANCE

    near, far = 0.0, 1.0 if first_slope < 0 else -1.0
    while descends(far) and abs(far) < _LONGEST_STEP:
        near, far = far, 2 * far
    step = far
    if probe(far)[1] / first_slope < 0:
        step = brentq(lambda at: probe(at)[1], near, far, xtol=1e-14, rtol=_TOLERANCE, disp=False)
    # A loss that is not convex can have a zero of its slope on a hill.
    while not probe(step)[0] <= first_loss and step != 0:
        step = step / 2 if abs(step) > _TOLERANCE else 0.0
    return float(step)
