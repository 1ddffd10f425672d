"""How lists and mappings are written on the command line.

Each parser takes all the words that were given for one flag. Ranges and names are checked
later, by `dboost.options`, as they are for a call from Python.
"""

import csv
import json
from collections.abc import Iterator, Sequence
from typing import Any

import click


def names(words: Sequence[str]) -> list[str]:
    """`a,b c`. A name that holds a comma is quoted, as in CSV."""
    try:
        return [name for word in words for name in next(csv.reader([word]))]
    except csv.Error:
        raise click.BadParameter("put a name that holds a line break in double quotes.") from None


def name_lists(words: Sequence[str]) -> list[list[str]]:
    """`a,b c,d`."""
    return [names([word]) for word in words]


def _number_or_text(text: str) -> Any:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def _json_object(word: str) -> dict[str, Any]:
    try:
        return dict(json.loads(word))
    except (ValueError, RecursionError):
        raise click.BadParameter("the JSON object cannot be read.") from None


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for word in words:
        if word.startswith("{"):
            yield from _json_object(word).items()
            continue
        key = None
        for item in names([word]):
            name, equals, value = item.rpartition("=")
            key = name if equals else key
            if key is None:
                raise click.BadParameter(f"write NAME=VALUE, not {item!r}.")
            yield key, _number_or_text(value)


def grid(words: Sequence[str]) -> dict[str, list[Any]]:
    """`max_depth=2,3 min_samples_leaf=1,5`, or JSON."""
    values: dict[str, list[Any]] = {}
    for key, value in _pairs(words):
        values.setdefault(key, []).extend(value if isinstance(value, list) else [value])
    return values


def mapping(words: Sequence[str]) -> dict[str, Any]:
    """`age=1,price=-1`, or JSON."""
    values = grid(words)
    for key, given in values.items():
        if len(given) != 1:
            raise click.BadParameter(f"give one value for {key!r}.")
    return {key: given[0] for key, given in values.items()}


def class_weights(words: Sequence[str]) -> dict[str, Any] | str:
    return "balanced" if list(words) == ["balanced"] else mapping(words)


def settings(words: Sequence[str]) -> dict[str, Any]:
    """`anon=true region=eu`, or JSON.

    These may be secrets. So no error repeats them, and commas and digits stay as they are.
    """
    values: dict[str, Any] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if word.startswith("{"):
            values |= _json_object(word)
        elif equals:
            values[key] = {"true": True, "false": False}.get(value.lower(), value)
        else:
            raise click.BadParameter("write NAME=VALUE, or a JSON object.")
    return values


def data(words: Sequence[str]) -> str | list[str]:
    return words[0] if len(words) == 1 else list(words)


def data_or_share(words: Sequence[str]) -> Any:
    """A whole number is no share, and may well be the name of a folder."""
    share = _number_or_text(words[0])
    return share if len(words) == 1 and isinstance(share, float) else data(words)
