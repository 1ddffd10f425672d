"""`train`, `prepare` and `cv`."""

import numbers
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dboost.errors import InputError
from dboost.losses import resolve_loss
from dboost.metrics import reported_metrics
from dboost.model.ensemble import Ensemble
from dboost.options import Options, parse_options
from dboost.protocol import Holdout
from dboost.scoring import Model, load
from dboost.training.dataset import FIXED_OPTIONS, Dataset
from dboost.training.progress import Reporter
from dboost.training.run import Trainer

if TYPE_CHECKING:
    import pandas as pd

_MOST_FOLDS = 1000


def train(data: Any, target: str | None = None, **options: Any) -> Model:
    """Train boosted trees to predict the column `target`.

    `data` is a Parquet file, folder, glob or list of them (local or any fsspec URL), a Dask or
    pandas DataFrame, an Arrow table, or a `Dataset`. The options are the fields of
    `dboost.options.Options`, which docs/options.md lists.
    """
    started = time.monotonic()
    with _trainer(data, target, options) as (trainer, reporter):
        ensemble = trainer.fit()
        reporter.notice(_summary(ensemble, time.monotonic() - started))
    return Model(ensemble)


def prepare(data: Any, target: str, **options: Any) -> Dataset:
    """Read and bin `data` once, for many calls of `train` and `cv`.

    The columns, `max_bins` and where it runs are fixed here. Any other options become the
    defaults of those calls.
    """
    parsed = parse_options(options)
    dataset = _new_dataset(data, target, parsed, _initial(parsed))
    with ExitStack() as on_failure:
        on_failure.callback(dataset.close)
        with dataset.relay.reporting(parsed.progress):
            dataset.hold()
        on_failure.pop_all()
    return dataset


def cv(data: Any, target: str | None = None, folds: int = 5, **options: Any) -> "pd.DataFrame":
    """Cross-validate: a row for each fold, with its stage count and its metrics.

    A row's fold is a hash of its position, or of its group when ranking. Early stopping uses
    rows held out from the other folds, so it never sees the fold that it is judged on.
    """
    import pandas as pd

    if not isinstance(folds, numbers.Integral) or not 2 <= folds <= _MOST_FOLDS:
        raise InputError(f"folds must be a whole number from 2 to {_MOST_FOLDS}, not {folds!r}.")
    for name in ("checkpoint", "init_model"):
        if options.get(name) is not None:
            raise InputError(f"cv does not take {name}.")
    rows = []
    with _trainer(data, target, options) as (trainer, reporter):
        if not trainer.options.metrics:
            trainer.metrics = reported_metrics(trainer.objective.loss)
        names = [metric.name for metric in trainer.metrics]
        for fold in range(folds):
            reporter.phase("folds", fold, folds)
            stages = trainer.fit(Holdout("test", fold / folds, (fold + 1) / folds)).stages
            if not stages or f"test_{names[0]}" not in stages[-1].record:
                raise InputError(f"Fold {fold} has no rows or no stages. Use fewer folds.")
            figures = {name: stages[-1].record[f"test_{name}"] for name in names}
            rows.append({"n_stages": len(stages)} | figures)
        reporter.phase("folds", folds, folds)
    return pd.DataFrame(rows).rename_axis("fold")


@contextmanager
def _trainer(
    data: Any, target: str | None, given: dict[str, Any]
) -> Iterator[tuple[Trainer, Reporter]]:
    options = parse_options(given)
    if options.loss is not None:
        resolve_loss(options.loss)  # a mistake shows before any data is read
    with ExitStack() as stack:
        if isinstance(data, Dataset):
            dataset, options = data, _on_top_of(data, target, options, given)
            initial = _initial(options)
        else:
            initial = _initial(options)
            dataset = stack.enter_context(_new_dataset(data, target, options, initial))
        stack.enter_context(dataset.lock)
        reporter = stack.enter_context(dataset.relay.reporting(options.progress))
        yield Trainer(dataset, options, initial, reporter), reporter


def _new_dataset(data: Any, target: Any, options: Options, initial: Ensemble | None) -> Dataset:
    if not isinstance(target, str | numbers.Integral):
        raise InputError("target must be the name of the column to predict.")
    return Dataset(data, str(target), options, initial.features if initial else None)


def _on_top_of(
    dataset: Dataset, target: str | None, options: Options, given: dict[str, Any]
) -> Options:
    """The Dataset's options, changed by those of this call."""
    if target is not None and str(target) != (fixed := dataset.survey.recipe.roles.target):
        raise InputError(f"This Dataset was prepared for the target {fixed!r}, not {target!r}.")
    changes = {name: getattr(options, name) for name in given if given[name] is not None}
    for name in FIXED_OPTIONS:
        if name in changes and changes[name] != getattr(dataset.options, name):
            raise InputError(f"{name} is fixed when a Dataset is made: pass it to dboost.prepare.")
    return replace(dataset.options, **changes)


def _initial(options: Options) -> Ensemble | None:
    model = options.init_model
    if isinstance(model, str | os.PathLike):
        model = load(model, storage_options=options.storage_options)
    if model is not None and not isinstance(model, Model):
        raise InputError(f"init_model must be a Model or its path, not a {type(model).__name__}.")
    return None if model is None else model.ensemble


def _summary(ensemble: Ensemble, seconds: float) -> str:
    skipped = ensemble.summary["n_skipped"]
    left_out = f" ({skipped:,} more had no target or no weight)" if skipped else ""
    record = ensemble.stages[-1].record if ensemble.stages else {}
    figures = "".join(f", {name} {value:.6g}" for name, value in record.items())
    return (
        f"Trained on {ensemble.summary['n_rows']:,} rows{left_out} and "
        f"{len(ensemble.features):,} features in {seconds:.1f} s: loss {ensemble.loss.name}, "
        f"{len(ensemble.stages):,} stages at learning rate {ensemble.options['learning_rate']:g}"
        f"{figures}."
    )
