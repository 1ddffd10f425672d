"""Hive partitions: folders named `column=value`, as typed columns."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

# What Hive and Spark, and what DuckDB, write for a missing value.
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_DAY = r"\d{4}-\d\d-\d\d"
_TYPES: tuple[tuple[str, pa.DataType, Callable[[str], Any]], ...] = (
    (r"-?\d{1,18}", pa.int64(), int),
    (r"-?(\d+(\.\d*)?([eE][-+]?\d+)?|inf|Infinity|nan|NaN)", pa.float64(), float),
    ("(?i)true|false", pa.bool_(), lambda word: word.lower() == "true"),
    (_DAY, pa.date32(), date.fromisoformat),
    (_DAY + r"[ T]\d\d:.*", pa.timestamp("us"), datetime.fromisoformat),
)


def partition_values(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(name): None if value in _NULLS else unquote(value)
        for name, sign, value in pairs
        if name and sign
    }


def typed(values: Sequence[str | None], as_text: bool) -> pa.Array:
    """One column's values over all files, in the narrowest type that fits every one."""
    words = {value for value in values if value is not None}
    if not words:
        return pa.nulls(len(values))
    for pattern, arrow_type, parse in () if as_text else _TYPES:
        if all(re.fullmatch(pattern, word) for word in words):
            with suppress(ValueError):
                return pa.array([None if v is None else parse(v) for v in values], arrow_type)
    return pa.array(values, pa.string())
