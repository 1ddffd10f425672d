"""Every option, defined once: its type, range, default and help.

The command line, the estimators and the reference page are generated from `Options`.
This module imports nothing heavy, so that `dboost --help` is quick.
"""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dboost.errors import InputError, suggestion

MAX_DEPTH = 64
MAX_LEAVES = 1 << 17
MAX_STAGES = 1_000_000
MIN_MEMORY_LIMIT = 16_000_000
SEARCHABLE = ("max_depth", "min_samples_leaf", "min_samples_split")

Kind = Literal["int", "float", "flag", "choice", "name", "names", "path", "mapping", "other"]


@dataclass(frozen=True)
class Spec:
    """What an option accepts. `low` and `high` are inclusive; `above` is exclusive."""

    group: str
    kind: Kind
    help: str
    low: float | None = None
    above: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()


COLUMNS, ALGORITHM, SIZE = "Columns", "Algorithm", "Size"
REGULARISATION, SAMPLING, VALIDATION = "Regularisation", "Sampling", "Validation"
PLACE, LONG_RUNS = "Where it runs", "Long runs"


def _option(default: Any, group: str, kind: Kind, help: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spec": Spec(group, kind, help, **limits)})


# ruff: noqa: RUF009  # `_option` returns a `dataclasses.field`
# fmt: off
@dataclass(kw_only=True, eq=False, repr=False)  # not frozen: the estimators inherit these fields
class Options:
    """Checked options. None stands for a default that depends on the method or the data."""

    features: Sequence[str] | None = _option(
        None, COLUMNS, "names", "Columns to learn from. Default: all that have no other role.")
    exclude: Sequence[str] | None = _option(None, COLUMNS, "names", "Columns to leave out.")
    categorical: Sequence[str] | None = _option(
        None, COLUMNS, "names", "Numeric columns to treat as categories.")
    weight: str | None = _option(
        None, COLUMNS, "name", "Column of row weights. Rows of weight 0 are left out.")
    offset: str | None = _option(
        None, COLUMNS, "name", "Column added to the raw score, such as the log of an exposure.")
    group: str | None = _option(None, COLUMNS, "name", "Column of query ids, for ranking.")

    method: str = _option(
        "gradient", ALGORITHM, "choice", "Newton boosting, the boosting tree, or AdaBoost.",
        choices=("gradient", "residual", "adaboost"))
    loss: Any = _option(
        None, ALGORITHM, "other",
        "squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie, log_loss, "
        "exponential, lambdarank, or a dboost.Loss. A parameter follows a colon: quantile:0.9. "
        "Default: chosen from the target.")
    criterion: str = _option(
        "error", ALGORITHM, "choice", "What AdaBoost's trees minimise.", choices=("error", "gini"))
    line_search: bool = _option(
        False, ALGORITHM, "flag", "Scale each stage by the step that minimises the training loss.")
    stage_search: Mapping[str, Sequence[int]] | None = _option(
        None, ALGORITHM, "mapping",
        "Values of max_depth, min_samples_leaf and min_samples_split, among which each stage "
        "chooses by cross-validation.")
    stage_folds: int = _option(10, ALGORITHM, "int", "Folds of stage_search.", low=2, high=100)

    n_estimators: int | None = _option(
        None, SIZE, "int",
        "Stages in all. Default: found on held-out rows; 100 for the classic methods.",
        low=1, high=MAX_STAGES)
    learning_rate: float | None = _option(
        None, SIZE, "float",
        "Shrinkage of each stage. Default: 0.1 with n_estimators, else chosen from the data; "
        "1 for the classic methods.", above=0)
    max_depth: int | None = _option(
        None, SIZE, "int",
        "Splits from root to leaf. Default: 6; 3 for residual; 1 for adaboost; "
        "64 with max_leaf_nodes.", low=1, high=MAX_DEPTH)
    max_leaf_nodes: int | None = _option(
        None, SIZE, "int", "Grow best first, up to this many leaves.", low=2, high=MAX_LEAVES)
    max_bins: int = _option(
        255, SIZE, "int", "Bins of a numeric column, besides the one for missing values.",
        low=2, high=65_535)

    min_samples_leaf: int | None = _option(
        None, REGULARISATION, "int",
        "Fewest rows in a leaf. Default: 20, less on small data; 1 for the classic methods.", low=1)
    min_samples_split: int = _option(
        2, REGULARISATION, "int", "Fewest rows in a node that is split.", low=2)
    min_child_weight: float | None = _option(
        None, REGULARISATION, "float",
        "Least sum of Hessians in a leaf. Default: 0.001; 0 for the classic methods.", low=0)
    min_split_gain: float = _option(
        0.0, REGULARISATION, "float", "Gain that a split must exceed.", low=0)
    reg_lambda: float | None = _option(
        None, REGULARISATION, "float",
        "L2 penalty on leaf values. Default: 1; 0 for the classic methods.", low=0)
    reg_alpha: float = _option(0.0, REGULARISATION, "float", "L1 penalty on leaf values.", low=0)
    split_noise: float | None = _option(
        None, REGULARISATION, "float",
        "How much chance may favour one split over another, in units of the gradients' noise. "
        "Default: 0 with n_estimators or a classic method, else 2.", low=0, high=1000)
    monotone_constraints: Mapping[str, int] | None = _option(
        None, REGULARISATION, "mapping",
        'Columns in which the score may only rise (1) or fall (-1): {"age": 1}.')
    interaction_constraints: Sequence[Sequence[str]] | None = _option(
        None, REGULARISATION, "other",
        "Lists of columns that may share a branch. Unlisted columns form one more list.")
    class_weight: Mapping[Any, float] | str | None = _option(
        None, REGULARISATION, "other", 'A weight for each label, or "balanced".')

    subsample: float = _option(
        1.0, SAMPLING, "float", "Share of the rows that each stage learns from.", above=0, high=1)
    sampling: str = _option(
        "uniform", SAMPLING, "choice", "How subsample picks rows: evenly, or by gradient size.",
        choices=("uniform", "mvs"))
    colsample_bytree: float = _option(
        1.0, SAMPLING, "float", "Share of the features open to each stage.", above=0, high=1)
    colsample_bynode: float | None = _option(
        None, SAMPLING, "float", "Share of the stage's features open to each split. Default: 1.",
        above=0, high=1)
    random_state: int = _option(
        0, SAMPLING, "int", "Seed of sampling, folds and held-out rows.", low=0, high=2**63 - 1)

    validation: Any = _option(
        None, VALIDATION, "other", "Data to measure each stage on, or a share of rows to hold out.")
    metrics: Sequence[str] | None = _option(
        None, VALIDATION, "names",
        "Validation metrics; the first one decides early stopping. Default: the loss's own.")
    early_stopping_rounds: int | None = _option(
        None, VALIDATION, "int",
        "Stop after this many stages without a better first metric, and keep the best stage.",
        low=1)

    client: Any = _option(
        None, PLACE, "other",
        "Dask client. Default: the current one, else threads in this process.")
    n_jobs: int | None = _option(
        None, PLACE, "int", "Threads in each process. Default, or -1: all cores, or the worker's.",
        low=-1, high=4096)
    memory_limit: Any = _option(
        None, PLACE, "other",
        'What dboost may hold in each process, as "256MB" or bytes. Default: half of what the '
        "worker's or the container's limit leaves after 300 MB for the interpreter.")
    cache_dir: str | None = _option(
        None, PLACE, "path",
        "Folder for rows that do not fit. Default: the worker's own, or the temporary folder.")
    storage_options: Mapping[str, Any] | None = _option(
        None, PLACE, "mapping", "Passed to fsspec for every URL.")

    checkpoint: str | None = _option(
        None, LONG_RUNS, "path",
        "Folder or URL to save progress to. The same call resumes from it.")
    init_model: Any = _option(None, LONG_RUNS, "other", "A model, or its path, to go on from.")
    callbacks: Sequence[Callable[..., Any]] | None = _option(
        None, LONG_RUNS, "other", "Functions called after each stage. One that returns True stops.")
    progress: bool | None = _option(
        None, LONG_RUNS, "flag", "Report progress on stderr. Default: on a terminal only.")
# fmt: on


SPECS: dict[str, Spec] = {f.name: f.metadata["spec"] for f in dataclasses.fields(Options)}
DEFAULTS: dict[str, Any] = {f.name: f.default for f in dataclasses.fields(Options)}


def parse_options(given: Mapping[str, Any]) -> Options:
    """Check options by name, type and range. None asks for the default."""
    for name in given:
        if name not in SPECS:
            raise InputError(f"Unknown option {name!r}.{suggestion(name, SPECS)}")
    return Options(
        **{name: _checked(name, value) for name, value in given.items() if value is not None}
    )


def _checked(name: str, value: Any) -> Any:
    return _BY_NAME.get(name, _BY_KIND[SPECS[name].kind])(name, value)


def _refusal(name: str, expected: str, value: Any) -> InputError:
    return InputError(f"{name} must be {expected}, not {value!r}.")


def _number(name: str, value: Any) -> float:
    spec = SPECS[name]
    whole = spec.kind == "int"
    if isinstance(value, bool) or not isinstance(
        value, numbers.Integral if whole else numbers.Real
    ):
        raise _refusal(name, "a whole number" if whole else "a number", value)
    number = int(value) if whole else float(value)  # type: ignore[call-overload]
    if not whole and not math.isfinite(number):
        raise _refusal(name, "finite", number)
    if spec.above is not None and number <= spec.above:
        raise _refusal(name, f"above {spec.above}", number)
    if spec.low is not None and number < spec.low:
        raise _refusal(name, f"at least {spec.low}", number)
    if number > (highest := spec.high or (2**62 if whole else math.inf)):
        raise _refusal(name, f"at most {highest:,}", number)
    return number


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise _refusal(name, "True or False", value)
    return bool(value)


def _choice(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in SPECS[name].choices:
        raise _refusal(name, "one of " + ", ".join(SPECS[name].choices), value)
    return value


def _name(name: str, value: Any) -> str:
    if not isinstance(value, str | numbers.Integral):
        raise InputError(f"{name} takes names, not a value of type {type(value).__name__}.")
    return str(value)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _names(name: str, value: Any) -> list[str]:
    return [_name(name, item) for item in _listed(value)]


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise _refusal(name, "a path", value)
    return str(os.fspath(value))


def _mapping(name: str, value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        # The value is not shown: it may hold credentials.
        raise InputError(f"{name} must be a mapping, not a {type(value).__name__}.")
    return dict(value)


def _stage_search(name: str, value: Any) -> dict[str, list[int]]:
    grid = _mapping(name, value)
    if not grid or not set(grid) <= set(SEARCHABLE) or not all(map(_listed, grid.values())):
        raise _refusal(name, "a mapping from " + ", ".join(SEARCHABLE) + " to values", value)
    return {key: sorted({_checked(key, x) for x in _listed(grid[key])}) for key in sorted(grid)}


def _monotone_constraints(name: str, value: Any) -> dict[str, int]:
    directions = _mapping(name, value)
    if any(direction not in (-1, 0, 1) for direction in directions.values()):
        raise _refusal(name, "a mapping from columns to 1, -1 or 0", value)
    return dict(sorted((str(column), int(way)) for column, way in directions.items() if way))


def _interaction_constraints(name: str, value: Any) -> list[list[str]]:
    if any(isinstance(columns, str) for columns in _listed(value)):
        raise _refusal(name, "a list of lists of columns", value)
    return [sorted(_names(name, columns)) for columns in _listed(value)]


def _class_weight(name: str, value: Any) -> Any:
    if isinstance(value, str) and value == "balanced":
        return value
    if not isinstance(value, Mapping) or not all(
        isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf
        for weight in value.values()
    ):
        raise _refusal(name, '"balanced" or a mapping from labels to positive weights', value)
    return {label: float(weight) for label, weight in value.items()}


def _validation(name: str, value: Any) -> Any:
    if not isinstance(value, numbers.Real):
        return value
    if not 0 < float(value) < 1:
        raise _refusal(name, "data, or a share between 0 and 1", value)
    return float(value)


def _n_jobs(name: str, value: Any) -> float | None:
    if _number(name, value) == 0:
        raise _refusal(name, "positive, or -1 for all cores", value)
    return None if value == -1 else int(value)


def _memory_limit(name: str, value: Any) -> int:
    from dask.utils import parse_bytes

    try:
        limit = parse_bytes(value)
    except (ValueError, AttributeError, OverflowError):
        raise _refusal(name, 'a size such as "256MB"', value) from None
    if limit < MIN_MEMORY_LIMIT:
        raise _refusal(name, f"at least {MIN_MEMORY_LIMIT // 10**6}MB", value)
    return limit


def _callbacks(name: str, value: Any) -> list[Any]:
    if not all(map(callable, _listed(value))):
        raise _refusal(name, "a list of functions", value)
    return _listed(value)


_BY_KIND: dict[Kind, Callable[[str, Any], Any]] = {
    "int": _number,
    "float": _number,
    "flag": _flag,
    "choice": _choice,
    "name": _name,
    "names": _names,
    "path": _path,
    "mapping": _mapping,
    "other": lambda name, value: value,
}
_BY_NAME: dict[str, Callable[[str, Any], Any]] = {
    "stage_search": _stage_search,
    "monotone_constraints": _monotone_constraints,
    "interaction_constraints": _interaction_constraints,
    "class_weight": _class_weight,
    "validation": _validation,
    "n_jobs": _n_jobs,
    "memory_limit": _memory_limit,
    "callbacks": _callbacks,
}
