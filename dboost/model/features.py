"""The columns that a model reads."""

from dataclasses import dataclass
from typing import Any, Literal

# Timestamps and dates are microseconds since 1970 (UTC); times and durations are microseconds.
FeatureKind = Literal["number", "boolean", "timestamp", "date", "time", "duration", "category"]


@dataclass(frozen=True)
class Feature:
    """A column as the trees see it: one float a row, NaN where it is missing.

    A category is its index in `categories`, which are all text or all numbers.
    A value that is not listed counts as missing.
    """

    name: str
    kind: FeatureKind
    categories: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Roles:
    """The columns that are not features."""

    target: str
    weight: str | None = None
    offset: str | None = None
    group: str | None = None
