"""Names, values and splits as a reader would write them."""

import math
import numbers
import unicodedata
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from dboost.model.features import Feature
from dboost.model.tree import NUMERIC, Tree

_EPOCH = datetime(1970, 1, 1)
_MOST_LISTED = 3


def visible(name: Any) -> str:
    """Text in which control characters are spelled out, since no font or page can show them."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in str(name)
    )


def shortened(name: Any, most: int = 32) -> str:
    """Cut in the middle: long names tend to differ at their ends."""
    text = visible(name)
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def class_name(target: str, label: Any) -> str:
    """A label such as True or 1 says nothing without its column."""
    return shortened(label if isinstance(label, str) else f"{target} = {label}", 24)


def figure(value: Any) -> str:
    """An option or a statistic, on one line."""
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{visible(key)}: {_nested(inner)}" for key, inner in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_nested, value))
    return visible(value)


def _nested(value: Any) -> str:
    return f"({figure(value)})" if isinstance(value, Mapping | list | tuple) else figure(value)


def feature_value(feature: Feature, value: float) -> str:
    """A float that the trees see, in the column's own terms."""
    try:
        if feature.kind in ("timestamp", "date", "time"):
            moment = _EPOCH + timedelta(microseconds=value)
            if feature.kind == "timestamp":
                return f"{moment.isoformat(' ')} UTC"
            return str(moment.date() if feature.kind == "date" else moment.time())
        if feature.kind == "duration":
            return ("-" if value < 0 else "") + str(timedelta(microseconds=abs(value)))
    except OverflowError:
        return f"{value:.6g} µs"
    # Thresholds between large numbers, such as 20180131.5, need all their digits.
    return f"{value:.15g}" if abs(value) >= 1e5 else f"{value:.6g}"


def question(feature: Feature, tree: Tree, node: int) -> list[str]:
    """The lines of a split's test, which is true for the rows that go left."""
    name = shortened(feature.name, 24)
    if tree.set_start[node] != NUMERIC:
        left = tree.left_categories(node, len(feature.categories))
        listed = ", ".join(shortened(feature.categories[i], 12) for i in left[:_MOST_LISTED])
        more = [f"or {len(left) - _MOST_LISTED:,} more"] if len(left) > _MOST_LISTED else []
        return [f"{name} is", listed, *more]
    threshold, missing_left = float(tree.threshold[node]), bool(tree.missing_left[node])
    if threshold == math.inf and not missing_left:
        return [name, "is not missing"]
    if threshold == -math.inf and missing_left:
        return [name, "is missing"]
    test = "is false" if feature.kind == "boolean" else f"≤ {feature_value(feature, threshold)}"
    return [name, test + (" or missing" if missing_left else "")]
