"""The fitted model. Each member hands its work to the module that does it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from dboost import report
from dboost.arrays import Array, Floats
from dboost.data import storage
from dboost.data.storage import StorageOptions, Url
from dboost.data.tasks import OnProgress
from dboost.errors import InputError
from dboost.model import tables
from dboost.model.ensemble import Ensemble
from dboost.model.format import dumps, loads
from dboost.options import parse_options
from dboost.scoring import inputs, reporting, summary
from dboost.scoring.dependence import partial_dependence
from dboost.scoring.evaluation import evaluate, open_labelled
from dboost.scoring.parquet import write_predictions
from dboost.scoring.scorer import Scorer

if TYPE_CHECKING:
    from distributed import Client
    from matplotlib.axes import Axes

Importance = Literal["gain", "split", "cover"]


class Model:
    """A fitted model, from `dboost.train` or `dboost.load`. It can be shared between threads.

    Wherever a member takes `data`, columns are matched by name and extra ones are ignored:

    - a pandas DataFrame, an Arrow table, or Parquet paths or URLs;
    - one row as a dict, or a list of such rows;
    - a NumPy array with the `features` in order, then the offset if the model has one;
    - a Dask DataFrame or array, for which predictions are lazy Dask collections.

    `n_jobs` limits the threads (default: all cores), and `storage_options` go to fsspec.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self._scorer = Scorer(ensemble)

    @property
    def ensemble(self) -> Ensemble:
        """The trees and all else that a model file holds, as plain values."""
        return self._scorer.ensemble

    @property
    def features(self) -> list[str]:
        """Names of the columns that the model learned from."""
        return [feature.name for feature in self.ensemble.features]

    @property
    def classes(self) -> list[Any] | None:
        """The sorted labels, or None unless the model classifies."""
        return None if self.ensemble.classes is None else list(self.ensemble.classes)

    @property
    def n_stages(self) -> int:
        """Terms in the sum. Each has one tree, or one for each class if there are three or more."""
        return len(self.ensemble.stages)

    @property
    def stage_weights(self) -> Floats:
        """The coefficient by which each stage's trees are multiplied."""
        return np.array([stage.weight for stage in self.ensemble.stages], np.float64)

    @property
    def history(self) -> pd.DataFrame:
        """A row for each stage, from 1: the training loss, validation metrics, and choices made."""
        return tables.history(self.ensemble)

    def predict(
        self, data: Any, *, n_jobs: int | None = None, storage_options: StorageOptions = None
    ) -> Any:
        """Each row's predicted value, likeliest label, or ranking score."""
        return inputs.answer(self._scorer, "prediction", data, n_jobs, storage_options)

    def predict_proba(
        self, data: Any, *, n_jobs: int | None = None, storage_options: StorageOptions = None
    ) -> Any:
        """Probabilities, with a column for each of `classes`."""
        if self.ensemble.classes is None:
            raise InputError(
                f"A model with the {self.ensemble.loss.name} loss has no classes. Use predict."
            )
        return inputs.answer(self._scorer, "probability", data, n_jobs, storage_options)

    def predict_raw(
        self, data: Any, *, n_jobs: int | None = None, storage_options: StorageOptions = None
    ) -> Any:
        """The additive score, offset included, with a column a class if there are three or more."""
        return inputs.answer(self._scorer, "raw", data, n_jobs, storage_options)

    def explain(
        self, data: Any, *, n_jobs: int | None = None, storage_options: StorageOptions = None
    ) -> Any:
        """Exact SHAP values, which add up to `predict_raw`.

        The shape is [rows, features + 1], or [rows, classes, features + 1] for three or more
        classes. The last column is the base value, which includes the row's offset.
        """
        return inputs.answer(self._scorer, "shap", data, n_jobs, storage_options)

    def staged_predict(
        self, data: Any, *, n_jobs: int | None = None, storage_options: StorageOptions = None
    ) -> Iterator[Array]:
        """Yield what `predict` would give after each stage. The rows are read into memory."""
        rows = inputs.in_memory(self._scorer, data, n_jobs, storage_options)
        return self._scorer.staged(rows, inputs.count_threads(n_jobs))

    def predict_parquet(
        self,
        data: Any,
        output: Url,
        keep: Sequence[str] | None = None,
        *,
        explain: bool = False,
        on_progress: OnProgress | None = None,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        storage_options: StorageOptions = None,
    ) -> int:
        """Score Parquet paths, a DataFrame or a table into a Parquet folder. Returns the row count.

        Rows keep their order. The columns are those in `keep`, `prediction`, `probability_<class>`
        and, with `explain`, `shap_<feature>` and `base_value`. The folder must be new, empty, or
        hold only earlier predictions, which are replaced once the new ones are whole.
        `on_progress` is called with a phase's name, its finished tasks, and their total.
        `client`, `n_jobs` and `memory_limit` are as for `dboost.train`.
        """
        place = {"client": client, "n_jobs": n_jobs, "memory_limit": memory_limit}
        options = parse_options(place | {"storage_options": storage_options})
        names = [] if keep is None else list(map(str, keep if is_list_like(keep) else [keep]))
        return write_predictions(self._scorer, data, output, names, explain, options, on_progress)

    def evaluate(
        self,
        data: Any,
        metrics: Sequence[str] | None = None,
        *,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        storage_options: StorageOptions = None,
    ) -> dict[str, float]:
        """Metrics over Parquet paths, a DataFrame or a table that has the target.

        The default is the loss's own metric, then the usual ones of its task. Rows with no target
        are left out, and the model's weight column counts if the data has it.
        `client`, `n_jobs` and `memory_limit` are as for `dboost.train`.
        """
        place = {"client": client, "n_jobs": n_jobs, "memory_limit": memory_limit}
        options = parse_options(place | {"metrics": metrics, "storage_options": storage_options})
        return evaluate(self._scorer, *open_labelled(self._scorer, data, options), options.metrics)

    def feature_importances(self, kind: Importance = "gain") -> "pd.Series[float]":
        """For each of `features`, the total gain of its splits, their number, or their cover."""
        return tables.importances(self.ensemble, kind)

    def trees_to_frame(self) -> pd.DataFrame:
        """A row for each node of each tree.

        A row goes `left` if its value is at most `threshold`, or is among `categories`. `missing`
        is the way of missing and unseen values, and `score` is what a leaf adds to the raw score.
        """
        return tables.nodes(self.ensemble)

    def partial_dependence(
        self,
        feature: str,
        data: Any = None,
        *,
        grid: Any = None,
        n_points: int = 50,
        n_jobs: int | None = None,
        storage_options: StorageOptions = None,
    ) -> pd.DataFrame:
        """The mean raw score when `feature` is set to each value of `grid`, which is the index.

        The mean is over the rows of `data`, read into memory. With no data, it follows the training
        rows' counts in the trees. The default grid has up to `n_points` typical values.
        """
        scorer = self._scorer
        rows = None if data is None else inputs.in_memory(scorer, data, n_jobs, storage_options)
        n_threads = inputs.count_threads(n_jobs)
        return partial_dependence(scorer, feature, rows, grid, n_points, n_threads)

    def plot_history(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Learning curves of a validation metric (default: the first), or of "train_loss"."""
        return report.plot_history(self.ensemble, metric, ax=ax)

    def plot_importances(
        self, kind: Importance = "gain", *, top: int = 20, ax: "Axes | None" = None
    ) -> "Axes":
        """Bars for the `top` features' shares of `feature_importances(kind)`."""
        return report.plot_importances(self.ensemble, kind, top=top, ax=ax)

    def plot_shap(
        self,
        data: Any,
        *,
        label: Any = None,
        top: int = 20,
        ax: "Axes | None" = None,
        storage_options: StorageOptions = None,
    ) -> "Axes":
        """SHAP values of random rows. `label` picks one of three or more classes."""
        sample = reporting.sample_features(self._scorer, data, storage_options)
        return report.plot_shap(self.ensemble, sample, label=label, top=top, ax=ax)

    def plot_partial_dependence(
        self,
        feature: str,
        data: Any = None,
        *,
        label: Any = None,
        ax: "Axes | None" = None,
        storage_options: StorageOptions = None,
    ) -> "Axes":
        """The raw score along one feature: over its range in `data`, or else over its splits."""
        sample = None
        if data is not None:
            sample = reporting.sample_features(self._scorer, data, storage_options)
        return report.plot_partial_dependence(self.ensemble, feature, sample, label=label, ax=ax)

    def plot_tree(
        self, stage: int = 1, *, label: Any = None, max_depth: int = 3, ax: "Axes | None" = None
    ) -> "Axes":
        """The top levels of a stage's tree. Stages count from 1."""
        return report.plot_tree(self.ensemble, stage, label=label, max_depth=max_depth, ax=ax)

    def report(
        self,
        url: Url,
        data: Any = None,
        *,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write one self-contained HTML page. `data`, as for `evaluate`, adds metrics and SHAP."""
        place = {"client": client, "n_jobs": n_jobs, "memory_limit": memory_limit}
        options = parse_options(place | {"storage_options": storage_options})
        page = reporting.page(self._scorer, data, options)
        storage.write_bytes(url, page.encode(), storage_options)

    def save(self, url: Url, storage_options: StorageOptions = None) -> None:
        """Write the model as JSON. A reader sees the old file or the new one, never a part."""
        storage.write_bytes(url, dumps(self.ensemble), storage_options)

    def export(
        self,
        url: Url,
        format: Literal["xgboost", "lightgbm", "onnx"],
        storage_options: StorageOptions = None,
    ) -> None:
        """Write the model for another runtime. Raises InputError if that format cannot hold it."""
        from dboost.export import export_bytes

        storage.write_bytes(url, export_bytes(self.ensemble, format), storage_options)

    def __repr__(self) -> str:
        return summary.one_line(self.ensemble)

    def _repr_html_(self) -> str:
        return summary.html_table(self.ensemble)


def load(url: Url, storage_options: StorageOptions = None) -> Model:
    """Read a model that `Model.save` wrote. All of the file is checked, and none of it is run."""
    return Model(loads(storage.read_bytes(url, storage_options), storage.redact(url)))
