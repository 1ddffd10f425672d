"""Which columns of a source are features, and whether each suits its role."""

from collections.abc import Sequence

from dboost.data.batches import role_names
from dboost.data.columns import Kind, widened
from dboost.data.encoding import kind_name, stored_kind
from dboost.data.schema import MAX_COLUMNS, Column
from dboost.data.sources import Source
from dboost.errors import InputError
from dboost.model.features import Feature, Roles
from dboost.options import Options


def role_columns(source: Source, roles: Roles) -> Column:
    """Check the columns that are not features, and return the target."""
    for column in (columns := source.require(role_names(roles))):
        numeric = column.name in (roles.weight, roles.offset)
        if column.kind == "nested" or (numeric and widened(column.kind) not in ("number", "empty")):
            raise InputError(
                f"Column {column.name!r} holds {kind_name(column.kind)}, "
                f"but must hold {'numbers' if numeric else 'numbers or text'}."
            )
    return columns[0]


def choose_features(source: Source, roles: Roles, options: Options) -> list[tuple[Feature, Kind]]:
    """Features without their categories, each with the kind of its column."""
    schema = source.schema
    left_out = {*schema.expand(options.exclude or ()), *role_names(roles)}
    names = schema.default_names
    if options.features is not None:
        names = schema.expand(options.features)
        if roles.target in names:
            raise InputError(f"The target {roles.target!r} cannot also be a feature.")
        left_out = set(schema.expand(options.exclude or ()))
    names = [name for name in names if name not in left_out]
    if not names:
        raise InputError(f"There is no column to learn from in {source.name}.")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{len(names):,} features are too many: the limit is {MAX_COLUMNS:,}.")
    categorical = set(schema.expand(options.categorical or ()))
    columns = source.require([*names, *role_names(roles)])[: len(names)]
    return [(_feature(column, column.name in categorical), column.kind) for column in columns]


def _feature(column: Column, categorical: bool) -> Feature:
    kind = column.kind
    if kind == "nested":
        raise InputError(
            f"Column {column.name!r} has the type {column.type}, which cannot be a feature. "
            f"Leave it out with exclude=[{column.name!r}]."
        )
    if kind == "text" or kind == "empty":
        return Feature(column.name, "category")
    if widened(kind) == "number":
        is_category = categorical or (column.categorical and not column.ordered)
        return Feature(column.name, "category" if is_category else kind)
    if categorical:
        raise InputError(f"categorical takes numbers, but {column.name!r} holds {kind_name(kind)}.")
    return Feature(column.name, kind)


def match_features(source: Source, known: Sequence[Feature]) -> list[tuple[Feature, Kind]]:
    """The features of an earlier model. One that has no categories yet can gain text ones."""
    columns = source.require([feature.name for feature in known])
    return [
        (feature, "text" if kind == "empty" and column.kind == "text" else kind)
        for feature, kind, column in zip(known, map(stored_kind, known), columns, strict=True)
    ]
