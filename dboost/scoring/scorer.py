"""What a model answers for rows in memory. Dask and Parquet scoring do this a block at a time."""

import uuid
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from dboost.arrays import Array, Floats
from dboost.metrics import likeliest_classes
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor, starting_scores
from dboost.model.shap import Explainer
from dboost.scoring.rows import RowReader, Rows

Answer = Literal["prediction", "probability", "raw", "shap"]

_FEW_TASKS = 16
_MOST_COPIED_NODES = 120_000  # about 9 MB, below where Dask warns of a large graph


class Scorer:
    """An ensemble with what is derived from it, built on first use and never pickled."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.ensemble,)

    def for_tasks(self, n_tasks: int) -> Any:
        """This scorer as an argument of so many Dask tasks.

        As a key of the graph, a worker fetches it once. But Dask starts a few tasks all on the
        worker that has their key, so a small model goes with each task instead.
        """
        is_small = n_tasks <= _FEW_TASKS and n_tasks * self._n_nodes <= _MOST_COPIED_NODES
        return self if is_small else self._delayed

    def work(self, answer: Answer) -> int:
        """What a row costs, counted in values read."""
        n_trees = len(self.ensemble.stages) * self.ensemble.n_outputs
        return self._n_nodes if answer == "shap" else n_trees

    @cached_property
    def _n_nodes(self) -> int:
        return sum(tree.n_nodes for stage in self.ensemble.stages for tree in stage.trees)

    @cached_property
    def _delayed(self) -> Any:
        from dask.delayed import delayed

        return delayed(self, name=f"dboost-model-{uuid.uuid4().hex}", traverse=False)

    @cached_property
    def reader(self) -> RowReader:
        return RowReader(self.ensemble)

    @cached_property
    def labels(self) -> Array:
        classes = self.ensemble.classes or ()
        if all(isinstance(label, int) for label in classes) and max(classes, default=0) >= 2**63:
            return np.array(classes, np.uint64)
        is_number = all(isinstance(label, int | float) for label in classes)
        return np.array(classes, None if is_number else object)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.ensemble.features, self.ensemble.stages)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.ensemble)

    def raw(self, rows: Rows, n_threads: int = 1) -> Floats:
        """[K, n], as losses and metrics take it."""
        raw = starting_scores(self.ensemble, len(rows.values), rows.offset)
        self._predictor.add_scores(rows.values, raw, n_threads)
        return raw

    def answer(self, answer: Answer, rows: Rows, n_threads: int = 1) -> Array:
        """An array with an entry, or a row, for each row."""
        if answer != "shap":
            return self.from_raw(answer, self.raw(rows, n_threads))
        explained = self._explainer.explain(rows.values, n_threads)
        if rows.offset is not None:
            explained[:, :, -1] += rows.offset[:, None]
        return explained[:, 0] if self.ensemble.n_outputs == 1 else explained

    def from_raw(self, answer: Answer, raw: Floats) -> Array:
        loss = self.ensemble.loss
        if answer == "raw":
            return raw[0] if len(raw) == 1 else np.ascontiguousarray(raw.T)
        if answer == "probability" or self.ensemble.classes is None:
            return loss.inverse_link(raw)
        return self.labels.take(likeliest_classes(loss, raw))

    def staged(self, rows: Rows, n_threads: int) -> Iterator[Array]:
        raw = starting_scores(self.ensemble, len(rows.values), rows.offset)
        for stage in self.ensemble.stages:
            Predictor(self.ensemble.features, [stage]).add_scores(rows.values, raw, n_threads)
            yield self.from_raw("prediction", raw.copy())

    def no_rows(self) -> Rows:
        return Rows(np.empty((0, len(self.ensemble.features))), None)

    def column_names(self, answer: Answer) -> list[str]:
        """Names for the columns of an answer, flattened to two dimensions."""
        classes = self.ensemble.classes or ()
        outputs = [f"_{label}" for label in classes] if self.ensemble.n_outputs > 1 else [""]
        if answer == "prediction":
            return ["prediction"]
        if answer == "probability":
            return [f"probability_{label}" for label in classes]
        if answer == "raw":
            return [f"raw{output}" for output in outputs]
        return [
            name
            for output in outputs
            for name in (
                *(f"shap{output}_{feature.name}" for feature in self.ensemble.features),
                f"base_value{output}",
            )
        ]
