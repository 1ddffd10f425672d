"""The fitted model."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from dboost.data import storage
from dboost.data.encoding import Encoder, to_table
from dboost.model.ensemble import Ensemble
from dboost.model.format import dumps, loads
from dboost.model.predictor import Predictor


class Model:
    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble

    @property
    def features(self) -> list[str]:
        return [feature.name for feature in self.ensemble.features]

    @property
    def classes(self) -> list[Any] | None:
        return None if self.ensemble.classes is None else list(self.ensemble.classes)

    @property
    def n_stages(self) -> int:
        return len(self.ensemble.stages)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.ensemble.features, self.ensemble.stages)

    def _raw(self, data: Any) -> Any:
        offset = self.ensemble.roles.offset
        table = to_table(data, self.features + ([offset] if offset else []))
        values = Encoder(self.ensemble.features).encode(table)
        raw = np.repeat(np.array(self.ensemble.intercept)[:, None], len(values), axis=1)
        if offset:
            raw += table[offset].to_numpy()
        self._predictor.add_scores(values, raw)
        return raw

    def predict_raw(self, data: Any) -> Any:
        raw = self._raw(data)
        return raw[0] if len(raw) == 1 else raw.T

    def predict_proba(self, data: Any) -> Any:
        return self.ensemble.loss.inverse_link(self._raw(data))

    def predict(self, data: Any) -> Any:
        response = self.ensemble.loss.inverse_link(self._raw(data))
        return response if self.classes is None else np.array(self.classes)[response.argmax(axis=1)]

    def save(self, url: Any, storage_options: Mapping[str, Any] | None = None) -> None:
        storage.write_bytes(os.fspath(url), dumps(self.ensemble), storage_options)


def load(url: Any, storage_options: Mapping[str, Any] | None = None) -> Model:
    url = os.fspath(url)
    return Model(loads(storage.read_bytes(url, storage_options), storage.redact(url)))
