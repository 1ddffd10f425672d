"""Rows that are read and binned once, and then serve any number of runs."""

import threading
import weakref
from dataclasses import replace
from typing import Any, Self

from dboost import cluster
from dboost.data.survey import Survey, survey, survey_validation
from dboost.data.threads import local_capacity
from dboost.errors import InputError
from dboost.model.features import Feature, Roles
from dboost.options import COLUMNS, PLACE, SPECS, Options
from dboost.protocol import Site
from dboost.training.local import LocalSite
from dboost.training.progress import Relay

# The options that decide what is held, and where.
FIXED_OPTIONS = (
    *(name for name, spec in SPECS.items() if spec.group in (COLUMNS, PLACE)),
    "max_bins",
)


class Dataset:
    """Binned rows, held in this process or on a cluster. Made by `dboost.prepare`.

    Use it as a context manager, or call `close`, to free their memory and files.
    Runs on one Dataset take turns.
    """

    def __init__(
        self, data: Any, target: str, options: Options, known: tuple[Feature, ...] | None
    ) -> None:
        self.options = options
        self.lock = threading.Lock()
        self.relay = Relay()
        self._site = _open_site(options, self.relay)
        self._close = weakref.finalize(self, self._site.close)
        self._source = data, Roles(target, options.weight, options.offset, options.group), known
        self._survey: Survey | None = None
        self._validations: dict[str, Survey] = {}
        self._is_held = False

    @property
    def n_rows(self) -> int:
        return self.survey.n_rows

    @property
    def features(self) -> list[str]:
        return [feature.name for feature in self.survey.recipe.binning.features]

    @property
    def site(self) -> Site:
        if not self._close.alive:
            raise InputError("This Dataset is closed. Call dboost.prepare again.")
        return self._site

    @property
    def survey(self) -> Survey:
        if self._survey is None:
            data, roles, known = self._source
            self._survey = survey(data, roles, self.options, self.site, known)
        return self._survey

    def hold(self) -> None:
        """Bin the training rows, unless that is done."""
        if not self._is_held:
            self.site.hold(self.survey.parts, self.survey.recipe)
            self._is_held = True

    def survey_validation(self, data: Any) -> Survey:
        """Other rows under the same bins. Rows that were seen before are not held twice."""
        found = survey_validation(data, self.survey, self.options, self.site)
        if found.fingerprint not in self._validations:
            n_earlier = sum(len(other.parts) for other in self._validations.values())
            parts = tuple(replace(part, id=part.id + n_earlier) for part in found.parts)
            self.site.hold(parts, found.recipe)
            self._validations[found.fingerprint] = replace(found, parts=parts)
        return self._validations[found.fingerprint]

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "" if self._close.alive else ", closed"
        return f"<dboost.Dataset: {self.n_rows:,} rows, {len(self.features):,} features{state}>"


def _open_site(options: Options, relay: Relay) -> Site:
    if (client := cluster.current_client(options.client)) is None:
        capacity = local_capacity(options.n_jobs, options.memory_limit)
        return LocalSite(capacity, options.cache_dir, relay.phase)
    return cluster.ClusterSite(
        client, options.n_jobs, options.memory_limit, options.cache_dir, relay.phase, relay.notice
    )
