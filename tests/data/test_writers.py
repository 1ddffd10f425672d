"""One table gives one model, whoever wrote it and however."""

from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dboost
from tests.data.reading import pieces, write

SAMPLES = Path(__file__).parents[3] / "shared/data/parquet-testing"
N_ROWS = 3_000


def model_bytes(data, folder, target="y", **options):
    dboost.train(data, target, n_estimators=4, **options).save(folder / "_model.json")
    return (folder / "_model.json").read_bytes()


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    count, cents, hours, town = random.integers(0, 200, (4, N_ROWS))
    late = np.arange(N_ROWS) >= 1_000
    score = count + cents + hours + 40 * (town % 5) + random.normal(0, 50, N_ROWS)
    return pa.table(
        {
            "count": pa.array(count, mask=count % 9 == 0),
            "price": cents / 100,
            "quarter": count % 8 / 4,
            "when": (1_600_000_000 + 3_600 * hours).astype("M8[s]").astype("M8[us]"),
            "town": pa.array(np.array(["Århus", "b", "c", "", "e"])[town % 5], mask=town < 9),
            "flag": town > 100,
            "y": np.where(score > 380, "late", "on time"),
            "added": pa.array(town.astype(str), mask=~late),
            "month": np.arange(N_ROWS) // 250 + 1,
        }
    )


def retyped(table, **types):
    return pa.table({n: table[n].cast(types.get(n, table[n].type)) for n in table.column_names})


def narrow_types(table, folder):
    prices = [Decimal(str(price)) for price in table["price"].to_pylist()]
    table = table.set_column(1, "price", pa.array(prices, pa.decimal128(9, 2)))
    types = {"count": pa.uint8(), "quarter": pa.float16(), "when": pa.timestamp("ms", "Asia/Tokyo")}
    write(folder, [retyped(table, town=pa.binary(), added=pa.string_view(), **types)])


def drifting(table, folder):
    first, second, third = pieces(table, 1_000)
    write(
        folder,
        [
            retyped(first.drop_columns(["added", "month"]), count=pa.int16()).slice(0, 250),
            first.set_column(7, "added", pa.nulls(1_000, pa.int32())).slice(250),
            retyped(second, town=pa.dictionary(pa.int8(), pa.string())).select(range(8, -1, -1)),
            third.slice(0, 0),
            retyped(third, count=pa.float32(), when=pa.timestamp("ns"), town=pa.large_string()),
        ],
    )
    (folder / "month=1").mkdir()
    # The first file has its month from its folder, and must still come first.
    (folder / "part.0.parquet").rename(folder / "month=1/part.0.parquet")


def by_duckdb(settings):
    def copy(table, folder):
        with duckdb.connect(config={"threads": 1}) as database:
            database.register("rows", table)
            database.execute(f"COPY rows TO '{folder}/out' (FORMAT parquet, {settings})")

    return copy


WRITERS = {
    "pyarrow": lambda table, folder: write(folder, pieces(table, 130), compression="zstd"),
    "pyarrow int96": lambda table, folder: write(
        folder, [table], use_deprecated_int96_timestamps=True, row_group_size=700
    ),
    "pyarrow hive": lambda table, folder: pq.write_to_dataset(
        table, folder, ["month"], use_threads=False
    ),
    "pyarrow narrow types": narrow_types,
    "pyarrow drifting": drifting,
    "pandas": lambda table, folder: (
        table.to_pandas()
        .astype({"town": "category", "count": "Int32"})
        .set_axis(np.arange(N_ROWS) ** 2)
        .to_parquet(folder / "rows")
    ),
    "pandas hive": lambda table, folder: table.to_pandas().to_parquet(
        folder, partition_cols=["month"]
    ),
    "polars": lambda table, folder: (
        pl.from_arrow(table).cast({"town": pl.Categorical}).write_parquet(folder / "rows.parquet")
    ),
    "polars hive": lambda table, folder: pl.from_arrow(table).write_parquet(
        folder, partition_by="month"
    ),
    "duckdb": by_duckdb("PARQUET_VERSION v2"),
    "duckdb hive": by_duckdb("PARTITION_BY month"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer_gives_one_model(table, tmp_path, writer):
    WRITERS[writer](table, tmp_path)
    assert model_bytes(tmp_path, tmp_path) == model_bytes(table, tmp_path)


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs the parquet-testing files")
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.parquet")), ids=lambda path: path.name)
def test_files_of_other_engines_give_the_model_of_their_table(path, tmp_path):
    table = pq.read_table(path)
    if not len(table):
        with pytest.raises(dboost.DboostError, match="no rows"):
            dboost.train(path, table.column_names[0])
        return
    numbers = [field.name for field in table.schema if field.type in ("int32", "int64", "double")]
    target = (numbers or table.column_names)[0]
    options = {"target": target, "loss": "squared_error" if numbers else "log_loss"}
    assert model_bytes(path, tmp_path, **options) == model_bytes(table, tmp_path, **options)
