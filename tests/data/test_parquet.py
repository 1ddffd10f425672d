import shutil
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileSystem

from dboost.errors import InputError, StorageError
from tests.data.reading import (
    distant_runner,
    essence,
    features,
    joined,
    look,
    runner,
    values,
    write,
)


def row(y, **columns):
    return pa.table({"x": [0], **{name: [value] for name, value in columns.items()}, "y": [y]})


def test_files_are_in_natural_order_and_side_files_are_ignored(tmp_path):
    names = ["a/part.2.parquet", "a/part.10.parquet", "a2/000000_0", "a10/part-0.c000"]
    write(tmp_path, {name: row(y) for y, name in enumerate(names)})
    write(tmp_path, {"_temporary/0/p.parquet": row(9), ".hidden/p.parquet": row(9)})
    write(tmp_path, {"none.parquet": row("other type").slice(0, 0)})
    for name in ("_SUCCESS", "_metadata", "a/.part.2.parquet.crc", "README.md"):
        (tmp_path / name).write_text("not Parquet")
    (tmp_path / "empty.parquet").touch()
    listed = [tmp_path / name for name in reversed(names)]
    for data in (tmp_path, f"{tmp_path}/", f"{tmp_path}/*", f"file://{tmp_path}/**", listed):
        assert joined(look(data), "target").tolist() == [0, 1, 2, 3]


def test_relative_paths_links_and_odd_names_are_read(tmp_path, monkeypatch):
    write(tmp_path, {"real/p.parquet": row(1), "_data [1]/q.parquet": row(2)})
    (tmp_path / "_data [1]/linked").symlink_to(tmp_path / "real")
    (tmp_path / "_data [1]/z.parquet").symlink_to(tmp_path / "real/p.parquet")
    monkeypatch.chdir(tmp_path)
    found = look("_data [1]")
    monkeypatch.chdir("real")
    assert joined(found, "target").tolist() == joined(found, "target").tolist() == [1, 2, 1]


@pytest.mark.parametrize("given", ["", "*/*.parquet", "**/*.parquet"])
def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(tmp_path, monkeypatch, given):
    write(tmp_path, {f"{name}/p.parquet": row(0) for name in ("a", "b", "_logs", "lost+found")})
    list_folder, locked = LocalFileSystem.ls, ["_logs", "lost+found"]

    def list_unless_locked(store, path, **settings):
        if Path(path).name in locked:
            raise PermissionError(13, "Permission denied", path)
        return list_folder(store, path, **settings)

    monkeypatch.setattr(LocalFileSystem, "ls", list_unless_locked)
    assert look(tmp_path / given).n_rows == 2
    locked.append("b")
    with pytest.raises(StorageError, match=r"Permission denied: .*b'"):
        look(tmp_path / given)


def test_a_link_that_leads_nowhere_is_named(tmp_path):
    (write(tmp_path, [row(0)]) / "part.1.parquet").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match=r"No such file.*part\.1\.parquet"):
        look(tmp_path)


def test_a_chained_url_is_read(tmp_path):
    archive = shutil.make_archive(tmp_path / "all", "zip", write(tmp_path / "d", [row(0), row(1)]))
    assert joined(look(f"zip://*.parquet::{archive}"), "target").tolist() == [0, 1]


def test_hive_partitions_are_typed_columns(tmp_path):
    folders = [
        "run=7/month=2/day=2020-01-01/town=a%2Fb%20c/rate=0.5",
        "run=7/month=10/day=2020-01-02/town=__HIVE_DEFAULT_PARTITION__/rate=2",
    ]
    write(tmp_path, {f"{folder}/p.parquet": row(y) for y, folder in enumerate(folders)})
    found = look(tmp_path / "run=7")
    kinds = {name: feature.kind for name, feature in features(found).items()}
    assert list(kinds.values()) == ["number", "number", "date", "category", "number"]
    assert features(found)["town"].categories == ("a/b c",)
    columns = values(found)
    assert (columns["month"].tolist(), columns["rate"].tolist()) == ([2, 10], [0.5, 2])
    assert np.isnan(columns["town"][1])
    assert essence(look(list(tmp_path.rglob("*.parquet")))) == essence(found)
    assert values(look(tmp_path / folders[0], features=["month"]))["month"].tolist() == [2]


def test_a_stored_index_is_no_feature(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [0, 1, 0]}, index=[9, 4, 7])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.rename_axis("id").to_parquet(tmp_path / "b.parquet")
    assert list(features(look(tmp_path))) == ["x"]


def test_drifting_schemas_are_united_by_name(tmp_path):
    day, nothing = date(2020, 1, 2), pa.array([None], pa.int32())
    write(
        tmp_path,
        [
            pa.table({"n": pa.array([1], pa.int8()), "t": [np.nan], "when": [day], "y": [0]}),
            pa.table({"y": [1], "t": ["a"], "late": [True], "n": [2.5]}),
            pa.table({"t": nothing, "n": pa.nulls(1), "when": [datetime(2020, 1, 3)], "y": [2]}),
            pa.table({"n": [4]}),
        ],
    )
    expected = {
        "n": [1, 2.5, None, 4],
        "t": [None, "a", None, None],
        "when": [datetime(2020, 1, 2), None, datetime(2020, 1, 3), None],
        "late": [None, True, None, None],
        "y": [0, 1, 2, None],
    }
    assert essence(look(tmp_path)) == essence(look(pa.table(expected)))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"age": "old"}, r"'age' holds numbers in .*part\.0.*, but text in .*part\.1"),
        ({"Age": 3}, r"'age' in .*part\.0.* is spelled 'Age' in .*part\.1"),
    ],
)
def test_a_true_conflict_names_files_and_column_unless_excluded(tmp_path, second, message):
    write(tmp_path, [row(0, age=3), row(1, **second)])
    with pytest.raises(InputError, match=message):
        look(tmp_path)
    assert look(tmp_path, exclude=list(second)).n_rows == 2


@pytest.mark.parametrize("n_rows", [3, 3000])
def test_struct_fields_are_columns(tmp_path, n_rows):
    homes = [{"size": 3, "place": {"town": "a"}, "tags": [1]}, None, {"size": 4}] * (n_rows // 3)
    table = pa.table({"home": homes, "a.b": range(n_rows), "y": range(n_rows)})
    found = look(write(tmp_path, [table], row_group_size=700), exclude=["home.tags"])
    assert list(features(found)) == ["home.size", "home.place.town", "a.b"]
    np.testing.assert_array_equal(values(found)["home.size"][:3], [3, np.nan, 4])
    assert essence(found) == essence(look(table, exclude=["home.tags"]))
    assert list(features(look(tmp_path, exclude=["home"]))) == ["a.b"]


def test_int96_holds_far_dates(tmp_path):
    table = pa.table({"x": [datetime(1, 1, 1), datetime(9999, 12, 31)], "y": [0, 1]})
    write(tmp_path, [table], use_deprecated_int96_timestamps=True, store_schema=False)
    assert essence(look(tmp_path)) == essence(look(table))


def test_wide_row_groups_are_read_in_tiles(tmp_path):
    random = np.random.default_rng(0)
    columns = {f"x{index}": random.random(5_000) for index in range(12)}
    table = pa.table({"t": random.integers(0, 9, 5_000).astype(str), **columns, "y": range(5_000)})
    write(tmp_path, [table], row_group_size=1_700)
    found = look(tmp_path, on=runner(3, memory=400_000))
    assert essence(found, memory=100_000) == essence(look(table))


def test_short_row_groups_are_unpacked_a_few_columns_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("dboost.data.parquet._CACHED_BYTES", 100_000)
    monkeypatch.delattr("dboost.data.storage.scratch_file")
    random = np.random.default_rng(0)
    table = pa.table({name: random.random(40_000, "f4") for name in "abcdey"})
    write(tmp_path, [table], row_group_size=17_000)
    assert essence(look(tmp_path, on=distant_runner(n_hosts=3))) == essence(look(table))


@pytest.mark.parametrize(
    ("marker", "given", "name"),
    [
        ("_delta_log/0.json", "", "Delta Lake"),
        ("_delta_log/0.json", "k=1", "Delta Lake"),
        ("_delta_log/0.json", "*/*.parquet", "Delta Lake"),
        (".hoodie/hoodie.properties", "", "Hudi"),
        (".hoodie/hoodie.properties", "k=1", "Hudi"),
        ("metadata/v1.metadata.json", "", "Iceberg"),
        ("metadata/v1.metadata.json", "data", "Iceberg"),
    ],
)
def test_table_formats_are_refused(tmp_path, marker, given, name):
    write(tmp_path, {"k=1/p.parquet": row(0), "data/p.parquet": row(1), marker: row(2)})
    with pytest.raises(InputError, match=f"{name}.*deleted rows. Pass"):
        look(tmp_path / given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("nowhere", "No such file or folder: .*nowhere"),
        ("*.pq", "No Parquet files"),
        ("rows.csv.gz", r"dask.dataframe.read_csv\('.*rows.csv.gz'\)"),
        ("cut.parquet", "cut.parquet is cut off"),
        ("spoilt.parquet", "spoilt.parquet is cut off, damaged"),
    ],
)
def test_bad_paths_and_files_are_named(tmp_path, given, message):
    table = pa.table({"x": np.arange(20_000.0), "y": np.arange(20_000)})
    whole = (write(tmp_path, [table], write_page_checksum=True) / "part.0.parquet").read_bytes()
    (tmp_path / "cut.parquet").write_bytes(whole[:-20])
    (tmp_path / "spoilt.parquet").write_bytes(whole[:5000] + b"\xff" * 8 + whole[5008:])
    with pytest.raises(InputError, match=message):
        look(tmp_path / given)


def test_parquet_is_read_without_pandas_or_distributed(tmp_path):
    write(tmp_path, [pa.table({"x": [1.5, None] * 900, "t": ["a", "b"] * 900, "y": ["p"] * 1800})])
    script = (
        "import sys; from tests.data.reading import essence, look; essence(look(sys.argv[1]));"
        "assert not {'pandas', 'distributed', 'dask.dataframe'} & set(sys.modules)"
    )
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=root)
