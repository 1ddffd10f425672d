"""Errors, typed by their remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class DboostError(Exception):
    """Base of every error that dboost raises."""


class InputError(DboostError, ValueError):
    """The data, an option or a model file is at fault: change it."""


class StorageError(DboostError):
    """A disk or an object store failed or refused: repair it and try again."""


class SourceChangedError(DboostError):
    """Rows that were read again differ from the first reading: hold the source still."""


class ClusterError(DboostError):
    """The cluster cannot finish the run: repair it and resume."""


class ShardLostError(DboostError):
    """Spilled rows are gone or damaged: load these parts again from the source."""

    def __init__(self, part_ids: tuple[int, ...], reason: str) -> None:
        super().__init__(part_ids, reason)
        self.part_ids = part_ids
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during training. `model` holds the stages so far, or None if there were none."""

    def __init__(self, message: str, model: Any = None) -> None:
        super().__init__(message)
        self.model = model
