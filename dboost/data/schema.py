"""The columns of a source, united by name over files or partitions whose schemas drift."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dboost.data.columns import Kind, kind_of, value_type, widened
from dboost.data.encoding import kind_name, no_such_column, refuse_repeats
from dboost.errors import InputError

MAX_COLUMNS = 20_000
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    origin: str = field(compare=False)  # a file or partition that has it
    categorical: bool = False  # as pandas has it; a dictionary alone is only an encoding
    ordered: bool = False
    implied: bool = False  # read only if asked for by name, like a stored index

    @property
    def kind(self) -> Kind:
        return kind_of(self.type)


Header = tuple[Column, ...]  # the columns of one file or partition


def describe(schema: pa.Schema, origin: str) -> Header:
    """The columns of an Arrow schema, with the fields of structs as columns."""
    notes = json.loads((schema.metadata or {}).get(b"pandas", b"{}"))
    index = {name for name in notes.get("index_columns", ()) if isinstance(name, str)}
    orderings = {
        entry.get("field_name"): bool((entry.get("metadata") or {}).get("ordered"))
        for entry in notes.get("columns", ())
        if entry.get("pandas_type") == "categorical"
    }
    return tuple(
        Column(
            name,
            stored,
            origin,
            categorical=name in orderings,
            ordered=orderings.get(name, False),
            implied=name in index or name.startswith(_INDEX_NAMES),
        )
        for name, stored in _leaves(schema)
    )


def _leaves(fields: Iterable[pa.Field]) -> Iterator[tuple[str, pa.DataType]]:
    for entry in fields:
        if pa.types.is_struct(entry.type):
            yield from _leaves(entry.flatten())
        else:
            yield entry.name, entry.type


class Schema:
    """Columns in order of first appearance. A conflict is an error only once it is used."""

    def __init__(self, headers: Sequence[Header], unread: Sequence[str] = ()) -> None:
        self._headers = [{column.name for column in header} for header in headers]
        self._unread = unread
        self._variants: dict[str, list[Column]] = {}
        for header in headers:
            refuse_repeats([column.name for column in header])
            for column in header:
                variants = self._variants.setdefault(column.name, [])
                if column not in variants:
                    variants.append(column)

    def __contains__(self, name: str) -> bool:
        return name in self._variants

    @property
    def default_names(self) -> list[str]:
        return [name for name, found in self._variants.items() if not all(c.implied for c in found)]

    def expand(self, names: Iterable[str]) -> list[str]:
        """Checked names, with the name of a struct replaced by those of its fields."""
        expanded = []
        for name in names:
            if name in self._variants or name in self._unread:
                expanded.append(name)
            elif fields := [known for known in self._variants if known.startswith(f"{name}.")]:
                expanded += fields
            else:
                raise no_such_column(name, [*self._variants, *self._unread])
        return list(dict.fromkeys(expanded))

    def disputed(self, names: Iterable[str]) -> list[str]:
        """Those of the columns that are of different kinds in different places."""
        return [name for name in names if len(_scales(self._variants.get(name, []))) > 1]

    def settle(self, name: str, with_values: Sequence[Column]) -> None:
        """Forget the places where a disputed column is blank: its type there means nothing."""
        scales = _scales(with_values)
        if len(scales) > 1:
            first, second = list(scales.values())[:2]
            raise _conflict(first, second)
        variants = self._variants[name]
        self._variants[name] = [c for c in variants if widened(c.kind) in scales] or variants[:1]

    def columns(self, names: Sequence[str]) -> list[Column]:
        """The named columns, each with a type that holds its values from every place."""
        for name in names:
            if name not in self._variants:
                raise no_such_column(name, [*self._variants, *self._unread])
        self._refuse_respellings(names)
        return [_united(self._variants[name]) for name in names]

    def _refuse_respellings(self, names: Collection[str]) -> None:
        spellings: dict[str, str] = {}
        for name in names:
            other = spellings.setdefault(name.casefold(), name)
            if other != name and not any({name, other} <= header for header in self._headers):
                raise InputError(
                    f"Column {other!r} in {self._variants[other][0].origin} is spelled {name!r} "
                    f"in {self._variants[name][0].origin}. Rename one, or leave one out."
                )


def _scales(variants: Sequence[Column]) -> dict[Kind, Column]:
    scales: dict[Kind, Column] = {}
    for column in variants:
        if column.kind != "empty":
            scales.setdefault(widened(column.kind), column)
    return scales


def _conflict(first: Column, second: Column) -> InputError:
    return InputError(
        f"Column {first.name!r} holds {kind_name(first.kind)} in {first.origin}, "
        f"but {kind_name(second.kind)} in {second.origin}."
    )


def _united(variants: Sequence[Column]) -> Column:
    typed = [column for column in variants if column.kind != "empty"] or variants[:1]
    if len(typed) == 1:
        return typed[0]
    if len(scales := _scales(typed)) > 1:
        raise _conflict(*list(scales.values())[:2])
    widest = [column for column in typed if column.kind in scales] or typed
    return replace(
        widest[0],
        type=_common_type([column.type for column in widest]),
        categorical=any(column.categorical for column in typed),
        ordered=any(column.ordered for column in typed),
    )


def _common_type(stored: Sequence[pa.DataType]) -> pa.DataType:
    if len(set(stored)) == 1:
        return stored[0]
    plain = [value_type(one) for one in stored]
    if all(map(pa.types.is_integer, plain)) and pa.uint64() not in plain:
        return pa.int64()
    try:
        schemas = [pa.schema([("", one)]) for one in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        widest = {"number": pa.float64(), "timestamp": pa.timestamp("us", "UTC")}
        return {**widest, "text": pa.large_string()}.get(kind_of(plain[0]), plain[0])
