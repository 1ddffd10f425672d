"""The subcommands. Results go to stdout, and all else to stderr."""

import json
import math
import time
from typing import Any

import click

import dboost
from dboost import errors
from dboost.cli import values
from dboost.cli.flags import TRAINING_OPTIONS, Flag, cluster_flags, flag_for
from dboost.cli.outputs import check_output, keep_interrupted
from dboost.cli.place import placed
from dboost.cli.program import Program

_MODEL = click.Argument(["model_url"], metavar="MODEL")
_DATA = click.Argument(
    ["data"], nargs=-1, required=True, callback=lambda _, __, words: values.data(words)
)
_TARGET = Flag(["--target"], required=True, metavar="COLUMN", help="The column to predict.")
_JSON = Flag(["--json", "as_json"], is_flag=True, help="Print JSON.")
_STORAGE = flag_for("storage_options")
_SCORING_PLACE = [flag_for("n_jobs"), flag_for("memory_limit"), _STORAGE, *cluster_flags()]
_NOT_FOR_FOLDS = ("checkpoint", "init_model")


def _output(metavar: str, help: str) -> Flag:
    return Flag(["--output"], required=True, metavar=metavar, help=help)


def _finite(figures: dict[Any, Any]) -> dict[Any, Any]:
    """JSON has no NaN or infinity."""
    return {name: value if math.isfinite(value) else None for name, value in figures.items()}


@click.group(cls=Program, context_settings={"max_content_width": 100})
@click.version_option(dboost.__version__, prog_name="dboost", message="%(prog)s %(version)s")
def main() -> None:
    """Gradient-boosted trees on data bigger than memory, on local cores or Dask.

    DATA is one or more Parquet files, folders or globs. Any path may be a URL, such as s3://.
    """


@main.command(
    params=[
        _DATA,
        _TARGET,
        _output("FILE", "Where to save the model."),
        *map(flag_for, TRAINING_OPTIONS),
        *cluster_flags(),
    ]
)
def train(data: Any, target: str, output: str, **flags: Any) -> None:
    """Train a model on Parquet data.

    Write lists as `--exclude id,notes` and mappings as `--monotone-constraints age=1,price=-1`.
    """
    storage_options = flags["storage_options"]
    check_output(output, storage_options, flags["init_model"])
    with placed(flags) as options:
        try:
            model = dboost.train(data, target, **options)
        except errors.TrainingInterrupted as interruption:
            keep_interrupted(interruption.model, output, storage_options)
            if flags["checkpoint"] is None:
                raise KeyboardInterrupt from None  # Its advice is for callers in Python.
            raise
        model.save(output, storage_options=storage_options)


@main.command(
    params=[
        _MODEL,
        _DATA,
        _output("FOLDER", "The Parquet folder to write."),
        Flag(["--keep"], parse=values.names, metavar="NAME...", help="Columns to copy over."),
        Flag(["--explain"], is_flag=True, help="Add each feature's SHAP value."),
        flag_for("progress"),
        *_SCORING_PLACE,
    ]
)
def predict(
    model_url: str, data: Any, output: str, keep: list[str] | None, explain: bool, **flags: Any
) -> None:
    """Score data into a Parquet folder."""
    from dboost.data.storage import redact
    from dboost.training.progress import Relay

    started = time.monotonic()
    model = dboost.load(model_url, flags["storage_options"])
    with placed(flags) as options, Relay().reporting(options.pop("progress")) as reporter:
        n_rows = model.predict_parquet(
            data, output, keep, explain=explain, on_progress=reporter.phase, **options
        )
        reporter.notice(
            f"Scored {n_rows:,} rows of {len(model.features):,} features into {redact(output)} "
            f"in {time.monotonic() - started:.1f} s."
        )


@main.command(
    params=[
        _MODEL,
        _DATA,
        Flag(["--metrics"], parse=values.names, metavar="NAME...", help="Default: the loss's own."),
        _JSON,
        *_SCORING_PLACE,
    ]
)
def evaluate(model_url: str, data: Any, as_json: bool, **flags: Any) -> None:
    """Print a model's metrics on data that has the target."""
    model = dboost.load(model_url, flags["storage_options"])
    with placed(flags) as options:
        figures = model.evaluate(data, **options)
    if as_json:
        click.echo(json.dumps(_finite(figures)))
        return
    width = max(map(len, figures))
    for name, value in figures.items():
        click.echo(f"{name:{width}}  {value:.6g}")


@main.command(
    params=[
        _DATA,
        _TARGET,
        Flag(["--folds"], type=int, default=5, metavar="N", help="Number of folds. Default: 5."),
        _JSON,
        *(flag_for(name) for name in TRAINING_OPTIONS if name not in _NOT_FOR_FOLDS),
        *cluster_flags(),
    ]
)
def cv(data: Any, target: str, folds: int, as_json: bool, **flags: Any) -> None:
    """Cross-validate, and print the metrics of each fold."""
    with placed(flags) as options:
        table = dboost.cv(data, target, folds=folds, **options)
    if as_json:
        click.echo(json.dumps([_finite(fold) for fold in table.to_dict("records")]))
        return
    click.echo(table.to_string(float_format="{:.6g}".format))


@main.command(
    params=[
        _MODEL,
        _output("FILE", "The HTML page to write."),
        Flag(
            ["--data"],
            parse=values.data,
            metavar="DATA...",
            help="Held-out rows, to add metrics, ROC and calibration or residuals, and SHAP.",
        ),
        _STORAGE,
        *cluster_flags(),
    ]
)
def report(model_url: str, output: str, data: Any, **flags: Any) -> None:
    """Describe a model in one self-contained HTML page."""
    check_output(output, flags["storage_options"], model_url)
    model = dboost.load(model_url, flags["storage_options"])
    with placed(flags) as options:
        model.report(output, data, **options)


@main.command(
    params=[
        _MODEL,
        Flag(
            ["--format"],
            required=True,
            type=click.Choice(["xgboost", "lightgbm", "onnx"]),
            help="The runtime that will load it.",
        ),
        _output("FILE", "The file to write."),
        _STORAGE,
    ]
)
def export(model_url: str, format: Any, output: str, storage_options: Any) -> None:
    """Write a model for XGBoost, LightGBM or ONNX."""
    check_output(output, storage_options, model_url)
    model = dboost.load(model_url, storage_options)
    model.export(output, format=format, storage_options=storage_options)
