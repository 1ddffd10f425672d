"""From raw scores to predictions."""

from typing import Literal

import numpy as np

from dboost.arrays import Floats
from dboost.kernels.elementary import exp

# With more than two classes, both kinds of logit mean softmax.
Link = Literal["identity", "log", "logit", "half_logit"]


def apply_link(link: Link, raw: Floats) -> Floats:
    """Raw scores [outputs, rows] as values [rows], or probabilities [rows, classes]."""
    if link == "identity":
        return np.array(raw[0], dtype=np.float64)
    if link == "log":
        return exp(raw[0])
    scores = class_scores(link, raw)
    powers = exp(scores - scores.max(axis=0))
    powers /= sum_over_outputs(powers)
    return np.ascontiguousarray(powers.T)


def class_scores(link: Link, raw: Floats) -> Floats:
    """Scores [classes, rows] whose softmax is the probabilities."""
    if len(raw) > 1:
        return raw
    return np.stack([-raw[0] if link == "half_logit" else np.zeros(raw.shape[1]), raw[0]])


def sum_over_outputs(values: Floats) -> Floats:
    """Adds in order: NumPy's own sum changes its grouping when there is a single row."""
    total = np.array(values[0], dtype=np.float64)
    for output in values[1:]:
        total += output
    return total
