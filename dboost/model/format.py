"""The model file: strict, versioned JSON whose bytes depend on the model alone.

docs/model-format.md describes it. Nothing in a file is trusted or run.
"""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from dboost.arrays import Integers
from dboost.errors import InputError
from dboost.losses import restore_loss
from dboost.model.ensemble import Ensemble, Stage
from dboost.model.features import Feature, FeatureKind, Roles
from dboost.model.labels import Labels, Number, read_labels, spelled, write_labels
from dboost.model.routing import category_counts
from dboost.model.tree_format import StoredTree, read_tree, require, write_tree
from dboost.options import MAX_STAGES

FORMAT = "dboost"
VERSION = 1
# A node takes more than eight bytes, so this also keeps node numbers within 32 bits.
MAX_FILE_BYTES = 16_000_000_000
_CATEGORY_TYPES = ("text", "integer", "float", "boolean", "decimal")


class _Heading(msgspec.Struct):
    """What every version of the format has."""

    format: Any = None
    version: Any = None


class _StoredFeature(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    kind: FeatureKind
    categories: Labels | None = None


class _StoredStage(msgspec.Struct, forbid_unknown_fields=True):
    weight: float
    record: dict[str, int | Number]
    trees: list[StoredTree]


class _StoredModel(msgspec.Struct, forbid_unknown_fields=True):
    format: str
    version: int
    loss: dict[str, Any]
    roles: Roles
    classes: Labels | None
    intercept: list[float]
    options: dict[str, Any]
    summary: dict[str, Any]
    features: list[_StoredFeature]
    # Converted one at a time: as Python numbers, all of them would take many times their size.
    stages: list[msgspec.Raw]


def dumps(ensemble: Ensemble) -> bytes:
    """The bytes of a model file."""
    n_categories = category_counts(ensemble.features)
    try:
        require(all(map(math.isfinite, ensemble.intercept)), "its intercept is not finite")
        stages = [_write_stage(stage, n_categories) for stage in ensemble.stages]
    except ValueError as error:
        raise InputError(f"The model cannot be saved: {error}.") from None
    stored = _StoredModel(
        format=FORMAT,
        version=VERSION,
        loss=dict(ensemble.loss.describe()),
        roles=ensemble.roles,
        classes=None if ensemble.classes is None else write_labels(ensemble.classes),
        intercept=list(map(float, ensemble.intercept)),
        options=dict(ensemble.options),
        summary=dict(ensemble.summary),
        features=[
            _StoredFeature(f.name, f.kind, write_labels(f.categories) if f.categories else None)
            for f in ensemble.features
        ],
        stages=stages,
    )
    data = msgspec.json.encode(stored, order="deterministic")
    _check_size(data, "The model")
    return data


def _write_stage(stage: Stage, n_categories: Integers) -> msgspec.Raw:
    require(math.isfinite(stage.weight), "a stage's weight is not finite")
    record = {
        key: number if isinstance(number, int) else spelled(float(number))
        for key, number in stage.record.items()
    }
    trees = [write_tree(tree, n_categories) for tree in stage.trees]
    # The record keeps its order, which is that of the history's columns.
    text = msgspec.json.encode(_StoredStage(float(stage.weight), record, trees))
    return msgspec.Raw(b"\n" + text)


def loads(data: bytes, name: str) -> Ensemble:
    """Read and check a model file. `name` is what error messages call it."""
    _check_size(data, name)
    # Editors on Windows put a byte order mark first.
    data = data.removeprefix(b"\xef\xbb\xbf")
    with _faults(f"{name} is not a dboost model file, or is cut off"):
        heading = msgspec.json.decode(data, type=_Heading)
    if heading.format != FORMAT:
        raise InputError(f"{name} is not a dboost model file.")
    if isinstance(heading.version, int) and heading.version > VERSION:
        raise InputError(
            f"{name} has format version {heading.version}, and this dboost reads up to "
            f"version {VERSION}. Upgrade dboost."
        )
    with _faults(f"{name} is damaged"):
        stored = msgspec.json.decode(data, type=_StoredModel)
        ensemble = _read_without_stages(stored)
    n_categories = category_counts(ensemble.features)
    stages = []
    for number, text in enumerate(stored.stages, start=1):
        with _faults(f"{name} is damaged at stage {number}"):
            stages.append(_read_stage(text, ensemble.n_outputs, n_categories))
    return dataclasses.replace(ensemble, stages=tuple(stages))


def _check_size(data: bytes, name: str) -> None:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is past the limit of {MAX_FILE_BYTES // 10**9} GB a model file.")


@contextmanager
def _faults(complaint: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError) as error:
        fault = str(error)[:200].rstrip(".")
        raise InputError(f"{complaint}: {fault}{'' if fault.endswith('?') else '.'}") from None


def _read_without_stages(stored: _StoredModel) -> Ensemble:
    require(stored.version == VERSION, f"there is no format version {stored.version}")
    require(len(stored.stages) <= MAX_STAGES, f"it has more than {MAX_STAGES:,} stages")
    features = tuple(map(_read_feature, stored.features))
    require(features, "it has no features")
    require(len({f.name for f in features}) == len(features), "a feature is listed twice")
    loss = restore_loss(stored.loss)
    classes = None if stored.classes is None else read_labels(stored.classes)
    require(
        len(classes or ()) >= 2 if loss.task == "classification" else classes is None,
        "its classes do not suit its loss",
    )
    require(
        len(stored.intercept) == loss.n_outputs(len(classes or ())),
        "its intercept does not suit its loss and classes",
    )
    return Ensemble(
        features=features,
        roles=stored.roles,
        loss=loss,
        classes=classes,
        intercept=tuple(stored.intercept),
        options=stored.options,
        summary=stored.summary,
    )


def _read_feature(stored: _StoredFeature) -> Feature:
    if stored.categories is None:
        return Feature(stored.name, stored.kind)
    require(stored.kind == "category", f"{stored.name!r} has categories but is not categorical")
    require(stored.categories.type in _CATEGORY_TYPES, "categories must be text or numbers")
    categories = read_labels(stored.categories)
    if stored.categories.type != "text":
        distinct = set(map(float, categories))  # as they are matched
        require(len(distinct) == len(categories), f"{stored.name!r} has a category twice")
    return Feature(stored.name, stored.kind, categories)


def _read_stage(text: msgspec.Raw, n_outputs: int, n_categories: Integers) -> Stage:
    stored = msgspec.json.decode(text, type=_StoredStage)
    require(len(stored.trees) == n_outputs, f"it has {len(stored.trees)} trees, not {n_outputs}")
    record = {key: float(x) if isinstance(x, str) else x for key, x in stored.record.items()}
    trees = tuple(read_tree(tree, n_categories) for tree in stored.trees)
    return Stage(trees, stored.weight, record)
