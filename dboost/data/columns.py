"""What an Arrow column means, whatever type stores it: numbers, or coded text.

Arrays cross between Arrow and NumPy through their buffers here, because Arrow's own
conversions import pandas.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import types

from dboost.arrays import Array, Flags

# "empty" is the type of a column with nothing but nulls; "nested" stands for all we cannot read.
Kind: TypeAlias = Literal[
    "number", "boolean", "timestamp", "date", "time", "duration", "text", "empty", "nested"
]

_DTYPES = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"))
}
# By id, which is quicker to hash than a type.
_PLAIN = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ("f4", "f8", "i1", "i2", "u1", "u2"))
}
_EXAMPLES: dict[Kind, list[pa.DataType]] = {
    "number": [
        *_DTYPES,
        *(pa.decimal32(1), pa.decimal64(1), pa.decimal128(1), pa.decimal256(1)),
    ],
    "text": [
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
    ],
    "boolean": [pa.bool_()],
    "timestamp": [pa.timestamp("s")],
    "date": [pa.date32(), pa.date64()],
    "time": [pa.time32("s"), pa.time64("us")],
    "duration": [pa.duration("s")],
    "empty": [pa.null()],
}
_KINDS = {example.id: kind for kind, examples in _EXAMPLES.items() for example in examples}
_WIDER: dict[Kind, Kind] = {"boolean": "number", "date": "timestamp"}
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1.0}
EXACT_INTEGERS = 2**53  # float64 tells all integers apart below this


@dataclass(frozen=True)
class Text:
    """A text column. A missing value has the code `len(words)`. Words may be unused or repeat."""

    codes: Array
    words: pa.Array  # large_string, without nulls

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "Text":
        return Text(self.codes[rows], self.words)

    @property
    def nbytes(self) -> int:
        return int(self.codes.nbytes + self.words.nbytes)

    def narrowed(self) -> "Text":
        return Text(self.codes.astype(np.min_scalar_type(len(self.words))), self.words)


def value_type(stored: pa.DataType) -> pa.DataType:
    """The type of the values, under any dictionary, run or extension encoding."""
    if isinstance(stored, pa.BaseExtensionType):
        return value_type(stored.storage_type)
    if types.is_dictionary(stored) or types.is_run_end_encoded(stored):
        return value_type(stored.value_type)
    return stored


def kind_of(stored: pa.DataType) -> Kind:
    return _KINDS.get(stored.id) or _KINDS.get(value_type(stored).id, "nested")


def widened(kind: Kind) -> Kind:
    """Kinds with the same widening are on one scale, and can stand in for each other."""
    return _WIDER.get(kind, kind)


def to_arrow(values: Array) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_words(words: list[str]) -> pa.Array:
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(words), buffers)


def stored_values(array: pa.Array, dtype: np.dtype | str | None = None) -> Array:
    """A view of the values of a fixed-width array. What lies under a null is arbitrary."""
    dtype = _DTYPES[array.type] if dtype is None else np.dtype(dtype)
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def as_floats(values: Array) -> Array:
    """Float32 where that loses nothing, else float64."""
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def word_offsets(words: pa.Array) -> Array:
    if not len(words):
        return np.zeros(1, np.int64)
    return np.frombuffer(words.buffers()[1], np.int64, len(words) + 1, 8 * words.offset)


def filled(array: pa.Array, values: Array, filler: float) -> Array:
    """`values`, with `filler` where the array is null."""
    if array.null_count:
        # Unlike `where`, this has no branch for each value.
        values = values.copy()
        values[np.flatnonzero(~_bits(array, 0))] = filler
    return values


def _bits(array: pa.Array, buffer: int) -> Flags:
    first_byte, first_bit = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first_byte:]
    bits = np.unpackbits(packed, count=first_bit + len(array), bitorder="little")
    return bits[first_bit:].view(np.bool_)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as one array, without extension or run encoding."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return whole(column.storage)
    if isinstance(column, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        return whole(pc.run_end_decode(column))
    return column


def is_blank(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether no value is there. Such a column fits any kind: writers type it by chance."""
    if column.null_count == len(column):
        return True
    return bool(types.is_floating(column.type) and np.isnan(numbers(column)).all())


def numbers(column: pa.Array | pa.ChunkedArray) -> Array:
    """A column that is not text, as float32 where that loses nothing, else float64.

    Missing values are NaN, and times are microseconds.
    """
    array = whole(column)
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32)
    if isinstance(array, pa.DictionaryArray):
        return numbers(array.dictionary_decode())
    return filled(array, _floats(array), np.nan)


def plain_numbers(column: pa.ChunkedArray) -> Array | None:
    """The stored values, if they are floats or short integers and none is null."""
    if (dtype := _PLAIN.get(column.type.id)) is None or column.null_count:
        return None
    return stored_values(column.chunk(0) if column.num_chunks == 1 else whole(column), dtype)


def _floats(array: pa.Array) -> Array:
    stored = array.type
    if (dtype := _DTYPES.get(stored)) is not None:
        return as_floats(stored_values(array, dtype))
    if types.is_boolean(stored):
        return _bits(array, 1).astype(np.float32)
    if types.is_decimal(stored):
        return _decimals(array)
    ticks = stored_values(array, f"i{stored.byte_width}")
    if types.is_date(stored):
        return ticks * (86_400e6 if types.is_date32(stored) else 1e3)
    ticks = ticks // 1000 if stored.unit == "ns" else ticks
    return ticks * _MICROSECONDS[stored.unit]


def _decimals(array: pa.Array) -> Array:
    """The nearest floats, which Arrow's direct cast can miss by one step."""
    if array.type.precision <= 18 and 0 <= array.type.scale <= 18:
        unscaled = stored_values(array.cast(pa.decimal64(18, array.type.scale)), "i8")
        if np.abs(unscaled).max() < EXACT_INTEGERS:
            quotients: Array = unscaled / 10.0**array.type.scale
            return quotients
    return stored_values(array.cast(pa.string()).cast(pa.float64()))


def text(column: pa.Array | pa.ChunkedArray) -> Text:
    """A text or binary column as codes."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks > 1:
        # Arrow cannot join every pair of dictionaries: narrow indices overflow, nulls are refused.
        column = column.cast(pa.large_binary()) if types.is_dictionary(column.type) else column
    array = whole(column)
    if is_blank(array):
        return Text(np.zeros(len(array), np.int32), to_words([]))
    if isinstance(array, pa.DictionaryArray):
        dictionary = whole(array.dictionary)
        if len(dictionary) > len(array) or dictionary.null_count:
            array = dictionary.cast(pa.large_binary()).take(array.indices).dictionary_encode()
    else:
        array = array.dictionary_encode()
    indices, words = array.indices, _decoded(whole(array.dictionary))
    codes = stored_values(indices).astype(np.int32, copy=False)
    return Text(filled(indices, codes, len(words)), words)


def _decoded(words: pa.Array) -> pa.Array:
    if words.type == pa.large_string():
        return words
    try:
        return words.cast(pa.large_string())
    except pa.ArrowInvalid:
        return to_words([word.decode(errors="backslashreplace") for word in words.to_pylist()])


def flattened(table: pa.Table) -> pa.Table:
    """The table with each field of a struct as a column named `struct.field`."""
    while any(map(types.is_struct, table.schema.types)):
        table = table.flatten()
    return table
