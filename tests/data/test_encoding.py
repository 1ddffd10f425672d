from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dboost.data.encoding import Encoder, to_table
from dboost.errors import InputError
from dboost.model.features import Feature

NOON = datetime(2020, 5, 17, 12, tzinfo=UTC)
NOON_MICROSECONDS = NOON.timestamp() * 1e6


def encoded(feature, column):
    return Encoder([feature]).encode(pa.table({feature.name: column}))[:, 0]


@pytest.mark.parametrize(
    ("value", "stored", "kind", "expected"),
    [
        (True, pa.bool_(), "boolean", 1),
        (-7, pa.int8(), "number", -7),
        (20180131, pa.int32(), "number", 20180131),
        (2**63, pa.uint64(), "number", 2.0**63),
        (np.float16(1.5), pa.float16(), "number", 1.5),
        (Decimal("1.15"), pa.decimal32(5, 2), "number", 1.15),
        (Decimal("1.15"), pa.decimal128(18, 4), "number", 1.15),
        (Decimal("1.15"), pa.decimal256(60, 30), "number", 1.15),
        (date(2020, 5, 17), pa.date32(), "date", NOON_MICROSECONDS - 43_200e6),
        (date(2020, 5, 17), pa.date64(), "timestamp", NOON_MICROSECONDS - 43_200e6),
        (time(0, 0, 2), pa.time32("s"), "time", 2e6),
        (time(0, 0, 2), pa.time64("ns"), "time", 2e6),
        (timedelta(seconds=-3), pa.duration("ms"), "duration", -3e6),
        (NOON, pa.timestamp("s"), "timestamp", NOON_MICROSECONDS),
        (NOON, pa.timestamp("ns", "Asia/Tokyo"), "timestamp", NOON_MICROSECONDS),
    ],
)
def test_every_flat_type_becomes_its_number(value, stored, kind, expected):
    column = pa.array([None] * 9 + [value, None, value], stored).slice(9)
    for layout in (column, pa.chunked_array([column[:1], column[1:]])):
        np.testing.assert_array_equal(
            encoded(Feature("x", kind), layout), [expected, np.nan, expected]
        )


@pytest.mark.parametrize(
    "stored",
    [
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
        pa.dictionary(pa.int8(), pa.string()),
    ],
)
def test_categories_are_matched_by_value_and_unseen_ones_are_missing(stored):
    column = pa.chunked_array([pa.array(["b", None], stored), pa.array(["z", "a", "b"], stored)])
    feature = Feature("x", "category", ("a", "b"))
    np.testing.assert_array_equal(encoded(feature, column), [1, np.nan, np.nan, 0, 1])
    np.testing.assert_array_equal(encoded(feature, column.chunk(1)[1:]), [0, 1])


def test_numeric_categories_keep_their_order_in_the_model():
    found = encoded(Feature("x", "category", (7, 2.5, 0)), [-0.0, 2.5, 7, 8, None, np.inf])
    np.testing.assert_array_equal(found, [2, 1, 0, np.nan, np.nan, np.nan])


def test_columns_are_matched_by_name_and_faults_are_named():
    encoder = Encoder([Feature("age", "number"), Feature("town", "category", ("a",))])
    table = pa.table({"town": ["a"], "other": [[1]], "age": [30]})
    assert encoder.encode(table).tolist() == [[30, 0]]
    assert encoder.encode(table.slice(0, 0)).shape == (0, 2)
    with pytest.raises(InputError, match=r"no column 'age'.*'Age'"):
        encoder.encode(pa.table({"town": ["a"], "Age": [30]}))
    with pytest.raises(InputError, match="'age' holds text, but held numbers"):
        encoder.encode(pa.table({"town": ["a"], "age": ["30"]}))
    blank = pa.table({"town": [np.nan], "age": pa.array([None], pa.string())})
    assert np.isnan(encoder.encode(blank)).all()


def test_pandas_columns_convert_and_the_index_does_not():
    frame = pd.DataFrame(
        {
            0: pd.array([1, None], "Int64"),
            "cut": pd.cut([1, 9], [0, 5, 10]),
            "sparse": pd.arrays.SparseArray([0, 4]),
            "nested": [{"a": 1}, {"a": 2}],
            "mixed": [1, "a"],
        },
        index=pd.Index([5, 6], name="id"),
    )
    table = to_table(frame, ["0", "cut", "sparse", "nested.a", "id"])
    assert table.to_pylist()[1] == {
        "0": None,
        "cut": "(5, 10]",
        "sparse": 4,
        "nested.a": 2,
    }
    with pytest.raises(InputError, match="'mixed'"):
        to_table(frame)
    with pytest.raises(InputError, match="More than one column is named '1'"):
        to_table(pd.DataFrame({1: [0], "1": [0]}))
