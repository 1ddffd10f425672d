"""Class labels and categories in a model file, where JSON lacks most of their types."""

import math
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from dboost.errors import InputError

# JSON has no token for these three.
Number = float | Literal["inf", "-inf", "nan"]


def spelled(number: float) -> Any:
    """A number as strict JSON can hold it. `float` reads it back."""
    return number if math.isfinite(number) else str(number)


class Labels(msgspec.Struct, forbid_unknown_fields=True):
    """Distinct values of one type."""

    type: str
    values: list[Any]


class _Codec(NamedTuple):
    python_type: type
    json_type: Any
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _read_datetime(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.isoformat() == text:
        return moment
    import pandas as pd  # It alone keeps nanoseconds, and is slow to import.

    return pd.Timestamp(text)


_MICROSECOND = timedelta(microseconds=1)
# A subclass comes before its base: bool before int, and datetime before date.
_CODECS = {
    "text": _Codec(str, str, str, str),
    "boolean": _Codec(bool, bool, bool, bool),
    "integer": _Codec(int, int, int, int),
    "float": _Codec(float, Number, lambda label: spelled(float(label)), float),
    "decimal": _Codec(Decimal, str, str, Decimal),
    "datetime": _Codec(datetime, str, lambda label: label.isoformat(), _read_datetime),
    "date": _Codec(date, str, date.isoformat, date.fromisoformat),
    "time": _Codec(time, str, time.isoformat, time.fromisoformat),
    "duration": _Codec(timedelta, int, lambda d: d // _MICROSECOND, lambda n: n * _MICROSECOND),
}


def write_labels(labels: Sequence[Any]) -> Labels:
    types = set(map(type, labels))
    if types == {int, float}:
        types = {float}
    for name, codec in _CODECS.items():
        if all(issubclass(found, codec.python_type) for found in types):
            return Labels(name, list(map(codec.write, labels)))
    names = " and ".join(sorted(found.__name__ for found in types))
    raise InputError(f"A model file cannot hold labels of type {names}.")


def read_labels(labels: Labels) -> tuple[Any, ...]:
    """Raises ValueError or ArithmeticError unless they are distinct and of the stated type."""
    if labels.type not in _CODECS:
        raise ValueError(f"{labels.type[:40]!r} is not a type of label")
    codec = _CODECS[labels.type]
    list_type: Any = list
    values = tuple(map(codec.read, msgspec.convert(labels.values, list_type[codec.json_type])))
    if any(value != value for value in values) or len(set(values)) < len(values):
        raise ValueError("a class or category is repeated, or is not a value")
    return values
