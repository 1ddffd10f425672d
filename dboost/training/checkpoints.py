"""Saving a run's progress. The model is the only state, so a checkpoint is a model file."""

import time
from collections.abc import Mapping
from typing import Any

from dboost.data import storage
from dboost.errors import InputError
from dboost.model import format
from dboost.model.ensemble import Ensemble

_SECONDS_BETWEEN_SAVES = 3.0
_MOST_TIME_SAVING = 0.05  # as a share of the run, where the model is large or the store slow


class Checkpoint:
    def __init__(self, folder: str, name: str, storage_options: Mapping[str, Any] | None) -> None:
        self._url = f"{folder.rstrip('/')}/{name}.json"
        self._storage_options = storage_options
        self._due = 0.0
        self._n_saved = -1

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def resume(self, start: Ensemble) -> Ensemble | None:
        """The saved progress of the run that begins at `start`. Any other run's is refused."""
        if not storage.exists(self._url, self._storage_options):
            return None
        name = storage.redact(self._url)
        saved = format.loads(storage.read_bytes(self._url, self._storage_options), name)
        if difference := _difference(saved, start):
            raise InputError(
                f"The checkpoint {name} comes from a run with {difference}. "
                "It was left as it is: remove it, or give another folder."
            )
        self._n_saved = len(saved.stages)
        return saved

    def save(self, ensemble: Ensemble) -> None:
        if len(ensemble.stages) <= self._n_saved:
            return
        started = time.monotonic()
        storage.write_bytes(self._url, format.dumps(ensemble), self._storage_options)
        self._n_saved, ended = len(ensemble.stages), time.monotonic()
        self._due = ended + max(_SECONDS_BETWEEN_SAVES, (ended - started) / _MOST_TIME_SAVING)


def changed_options(first: Ensemble, second: Ensemble) -> list[str]:
    """The options by which two runs differ, apart from their length."""
    names = sorted({*first.options, *second.options} - {"n_estimators"})
    return [name for name in names if first.options.get(name) != second.options.get(name)]


def _difference(saved: Ensemble, start: Ensemble) -> str:
    if saved.summary.get("fingerprint") != start.summary["fingerprint"]:
        return "other data"
    if (saved.features, saved.roles) != (start.features, start.roles):
        return "other columns"
    if saved.loss.describe() != start.loss.describe():
        return "another loss"
    if changed := changed_options(saved, start):
        was, now = saved.options.get(changed[0]), start.options.get(changed[0])
        return f"other options ({changed[0]} was {was!r}, and is now {now!r})"
    if saved.summary.get("origin") != start.summary.get("origin"):
        return "another init_model"
    return ""
