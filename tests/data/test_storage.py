import sys
import traceback
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dboost.data import storage
from dboost.errors import InputError, SourceChangedError, StorageError
from tests.data.reading import blocks, essence, joined, look, pieces, runner, write
from tests.proxy import proxy
from tests.s3 import bucket, s3_server  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host/a?sig=secret&x=1", "https://host/a"),
        ("https://token@host/a@b", "https://host/a@b"),
        ("abfs://box@account.example/part-?.parquet", "abfs://box@account.example/part-?.parquet"),
        ("zip://a::s3://key:secret@bucket/b", "zip://a::s3://bucket/b"),
    ],
)
def test_secrets_are_cut_from_urls(url, shown):
    assert storage.redact(url) == shown


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "new/model.json"
    storage.write_bytes(path, b"old")
    with pytest.raises(StorageError):
        storage.write_bytes(path, "not bytes")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]
    with pytest.raises(InputError, match="is a folder"):
        storage.write_bytes(tmp_path, b"")


def test_small_files_go_to_any_store_and_back(tmp_path, bucket):
    for url in (tmp_path / "a", f"{bucket.url}/a/b", f"memory://{tmp_path.name}/a"):
        assert not storage.exists(url, bucket.storage_options)
        for content in (b"one", b"second"):
            storage.write_bytes(url, content, bucket.storage_options)
            assert storage.read_bytes(url, bucket.storage_options) == content
        assert storage.exists(url, bucket.storage_options)


def test_a_missing_extra_and_a_missing_bucket_are_named(bucket, monkeypatch):
    with pytest.raises(InputError, match="No such bucket: s3://absent/data"):
        look("s3://absent/data", storage_options=bucket.storage_options)
    with pytest.raises(InputError, match="No such bucket"):
        storage.write_bytes("s3://absent/model.json", b"", bucket.storage_options)
    with pytest.raises(InputError, match="No such file or folder"):
        look(f"{bucket.url}/data", storage_options=bucket.storage_options)
    monkeypatch.setitem(sys.modules, "adlfs", None)
    with pytest.raises(StorageError, match=r"\[azure\]"):
        look("abfs://box/data")


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pa.table({name: random.random(40_000) for name in ("a", "unused", "b", "y")})


def test_a_bucket_is_read_like_a_folder_and_only_where_needed(tmp_path, bucket, s3_server, table):
    write(tmp_path, pieces(table, 19_990), row_group_size=5_000)
    bucket.store.put(f"{tmp_path}/", f"{bucket.url}/data/", recursive=True)
    with proxy(s3_server) as between:
        options = {**bucket.storage_options, "endpoint_url": between.endpoint}
        on = runner(2, 2, 16_000_000)
        found = look(f"{bucket.url}/data", storage_options=options, exclude=["unused"], on=on)
        assert essence(found) == essence(look(table, exclude=["unused"]))
    assert "testsecret" not in repr((found, found.parts[0].span))
    for name in ("part.0.parquet", "part.1.parquet"):
        times = np.zeros((tmp_path / name).stat().st_size, int)
        for start, stop in between.ranges(name):
            times[start:stop] += 1
        footer = pq.read_metadata(tmp_path / name)
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(4)):
                read = times[chunk.dictionary_page_offset :][: chunk.total_compressed_size]
                assert set(read) == ({0} if chunk.path_in_schema == "unused" else {2})


def test_throttling_errors_and_dropped_connections_are_retried(bucket, s3_server, tmp_path, table):
    bucket.store.put(str(write(tmp_path, [table]) / "part.0.parquet"), f"{bucket.url}/p")
    with proxy(s3_server, faults=[503, None, 500, None, "drop", None, "cut"]) as between:
        options = {**bucket.storage_options, "endpoint_url": between.endpoint}
        found = look(f"{bucket.url}/p", storage_options=options, on=runner(memory=16_000_000))
        assert essence(found) == essence(look(table))
        assert not between.faults


@pytest.mark.parametrize("given", [("key", "secret"), ()], ids=["options", "environment"])
def test_refused_credentials_are_named_but_not_shown(bucket, s3_server, given):
    with proxy(s3_server, faults=[403] * 100, methods=("GET", "HEAD")) as between:
        options = {name: bucket.storage_options[name] for name in given}
        options["endpoint_url"] = between.endpoint
        with pytest.raises(StorageError, match=r"refused.*credentials") as caught:
            look(f"{bucket.url}/data", storage_options=options)
    shown = "".join(traceback.format_exception(caught.value))
    assert not any(bucket.storage_options[name] in shown for name in ("key", "secret"))


def test_listings_are_whole_and_fresh_and_a_rewrite_is_noticed(bucket, tmp_path, table):
    write(tmp_path, pieces(table, 20_000))
    store, folder = bucket.store, f"{bucket.url}/data"
    store.pipe({f"{folder}/_logs/{index}": b"" for index in range(1_001)})
    store.pipe(folder, b"")
    for count in (1, 2):
        store.put(str(tmp_path / f"part.{count - 1}.parquet"), f"{folder}/p{count}")
        found = look(folder, storage_options=bucket.storage_options, on=runner(memory=16_000_000))
        assert found.n_rows == 20_000 * count
    store.copy(f"{folder}/p1", f"{folder}/p2")
    with pytest.raises(SourceChangedError, match="p2"):
        blocks(found)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*/*.parquet", [0, 1, 4]),
        ("a?/p*", [0, 1]),
        ("[ab]1", [0, 2, 4]),
        ("*/deep/*", [2]),
        ("**", [0, 2, 1, 4, 3]),
        ("**/q.parquet", [2, 4]),
        ("a*/**/deep", [2]),
    ],
)
def test_globs_match_alike_in_a_folder_and_a_bucket(tmp_path, bucket, pattern, expected):
    names = ["a1/p.parquet", "a2/p.parquet", "a1/deep/q.parquet", "r.parquet", "b1/q.parquet"]
    write(tmp_path, {name: pa.table({"x": [0], "y": [y]}) for y, name in enumerate(names)})
    bucket.store.put(f"{tmp_path}/", f"{bucket.url}/", recursive=True)
    for place in (tmp_path, bucket.url):
        found = look(f"{place}/{pattern}", storage_options=bucket.storage_options)
        assert sorted(joined(found, "target")) == sorted(expected)


def test_a_listing_that_fails_under_a_glob_loses_no_files(bucket, s3_server, tmp_path):
    write(tmp_path, {f"{name}/p": pa.table({"x": [0], "y": [0]}) for name in "ab"})
    bucket.store.put(f"{tmp_path}/", f"{bucket.url}/data/", recursive=True)
    for n_served in range(6):
        with proxy(s3_server, faults=[None] * n_served + [403]) as between:
            options = {**bucket.storage_options, "endpoint_url": between.endpoint}
            with suppress(StorageError):
                assert look(f"{bucket.url}/data/*/p", storage_options=options).n_rows == 2
