import shutil
from contextlib import suppress
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_array_equal

import dboost
from dboost.errors import InputError, StorageError
from dboost.model.features import Roles
from dboost.scoring.folder import OutputFolder
from tests.model.random_models import random_ensemble, random_values
from tests.scoring.frames import frame_of

MODEL = dboost.Model(random_ensemble(classes=("no", "yes")))
FRAME = frame_of(random_values(180_000)).assign(id=np.arange(180_000))
SMALL = FRAME[:50]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_rows_keep_their_order_for_any_reader(tmp_path):
    FRAME.to_parquet(tmp_path / "data.parquet", row_group_size=7000)
    output = tmp_path / "new" / "scores"
    n_rows = MODEL.predict_parquet(
        tmp_path / "data.parquet", output, ["id", "colour"], n_jobs=2, memory_limit="16MB"
    )
    assert n_rows == len(FRAME)
    assert len(contents(output)) == 2
    for scored in (
        pd.read_parquet(output),
        pl.read_parquet(output).to_pandas(),
        duckdb.read_parquet(f"{output}/*").df(),
    ):
        assert list(scored) == ["id", "colour", "prediction", "probability_no", "probability_yes"]
        assert_array_equal(scored["id"], FRAME["id"])
        assert_array_equal(scored["prediction"], MODEL.predict(FRAME))
        assert_array_equal(scored.iloc[:, 3:], MODEL.predict_proba(FRAME))


@pytest.mark.parametrize("classes", [None, (1, 2**63), (date.min, date(2020, 1, 1), date.max)])
def test_explanations_are_columns_too(tmp_path, classes):
    model = dboost.Model(random_ensemble(classes=classes))
    model.predict_parquet(pl.from_pandas(SMALL), tmp_path, explain=True)
    scored = pd.read_parquet(tmp_path)
    assert_array_equal(scored["prediction"], model.predict(SMALL))
    explained = scored.filter(regex="^(shap|base_value)")
    assert_array_equal(explained, model.explain(SMALL).reshape(len(SMALL), -1))


def test_kept_columns_have_one_type_where_files_drift(tmp_path):
    drifts = [
        {"key": pa.array([1], pa.int8()), "note": [np.nan]},
        {"key": [2**40], "note": pa.array(["x"]).dictionary_encode(), "tags": [[1, 2]]},
    ]
    for month, columns in enumerate(drifts):
        folder = tmp_path / "data" / f"month={month}"
        folder.mkdir(parents=True)
        row = pa.Table.from_pandas(SMALL[month : month + 1])
        pq.write_table(pa.table({name: row[name] for name in SMALL} | columns), folder / "0")
    kept = ["key", "note", "tags", "month"]
    MODEL.predict_parquet(tmp_path / "data", tmp_path / "scores", keep=kept)
    assert pq.read_table(tmp_path / "scores", columns=kept).to_pydict() == {
        "key": [1, 2**40],
        "note": [None, "x"],
        "tags": [None, [1, 2]],
        "month": [0, 1],
    }


@pytest.mark.parametrize("store", ["", "memory://"])
def test_a_second_run_replaces_the_first(tmp_path, store):
    output = f"{store}{tmp_path.as_posix()}/scores"
    MODEL.predict_parquet(FRAME, output, n_jobs=2)
    MODEL.predict_parquet(SMALL, output, keep="id")
    assert_array_equal(pd.read_parquet(output)["id"], SMALL["id"])


def test_drafts_of_a_killed_run_are_cleared(tmp_path):
    (tmp_path / f"_dboost-{'0' * 16}-{'1' * 16}.tmp").write_bytes(b"PAR1")
    MODEL.predict_parquet(SMALL, tmp_path)
    assert [path.suffix for path in tmp_path.iterdir()] == [".parquet"]


def test_a_run_killed_at_any_step_is_read_as_one_whole_run_or_not_at_all(tmp_path, monkeypatch):
    output, moments = tmp_path / "scores", []
    MODEL.predict_parquet(FRAME, output, "id", n_jobs=2)

    def after_a_snapshot(step):
        def watched(*arguments):
            moments.append(shutil.copytree(output, tmp_path / str(len(moments))))
            return step(*arguments)

        return watched

    monkeypatch.setattr("dboost.scoring.folder.N_REQUESTS", 1)
    for name in ("mv", "rm_file"):
        monkeypatch.setattr(LocalFileSystem, name, after_a_snapshot(getattr(LocalFileSystem, name)))
    monkeypatch.setattr(OutputFolder, "publish", after_a_snapshot(OutputFolder.publish))
    MODEL.predict_parquet(FRAME.assign(id=-1), output, "id", n_jobs=2)
    monkeypatch.undo()

    assert len(moments) > 5
    readers = (pd.read_parquet, pl.read_parquet, lambda at: duckdb.read_parquet(f"{at}/*").df())
    for folder in moments:
        for read in readers:
            with suppress(pa.ArrowException, pl.exceptions.PolarsError, duckdb.Error):
                assert list(read(folder)["id"]) in (list(FRAME["id"]), [-1] * len(FRAME))
        MODEL.predict_parquet(SMALL, folder)
        assert len(contents(folder)) == 1


def test_a_swap_that_fails_half_way_leaves_no_part_to_be_taken_for_the_whole(tmp_path, monkeypatch):
    MODEL.predict_parquet(FRAME, tmp_path, n_jobs=2)
    stuck, remove = max(tmp_path.iterdir()), LocalFileSystem.rm_file

    def remove_unless_stuck(store, path):
        if path.endswith(stuck.name):
            raise PermissionError(path)
        remove(store, path)

    monkeypatch.setattr(LocalFileSystem, "rm_file", remove_unless_stuck)
    with pytest.raises(StorageError):
        MODEL.predict_parquet(SMALL, tmp_path)
    with pytest.raises(pa.ArrowInvalid, match="incomplete"):
        pd.read_parquet(tmp_path)


def test_a_task_that_outlives_its_run_leaves_no_draft(tmp_path):
    folder = OutputFolder(tmp_path, None)
    with suppress(KeyError), folder.filling():
        raise KeyError
    with pytest.raises(StorageError, match="missing"), folder.draft() as (_, file):
        file.write(b"late")
    assert not contents(tmp_path)


@pytest.mark.parametrize("output", [".", "part-0.parquet"])
def test_files_of_others_are_never_touched(tmp_path, output):
    MODEL.predict_parquet(SMALL, tmp_path)
    SMALL.to_parquet(tmp_path / "part-0.parquet")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"did not write|not a folder"):
        MODEL.predict_parquet(SMALL, tmp_path / output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("data", "output"), [("a", "a"), ("a/*.parquet", "a"), (".", "b")])
def test_the_output_may_not_be_part_of_the_data(tmp_path, data, output):
    MODEL.predict_parquet(SMALL, tmp_path / "a", keep=MODEL.features)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="part of the data"):
        MODEL.predict_parquet(tmp_path / data, tmp_path / output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("output", ["earlier", "new/scores"])
def test_a_late_failure_changes_nothing(tmp_path, output):
    model = dboost.Model(random_ensemble(roles=Roles("y", offset="offset")))
    model.predict_parquet(SMALL.assign(offset=0), tmp_path / "earlier")
    before = contents(tmp_path)
    frame = FRAME.assign(offset=np.where(FRAME["id"] < len(FRAME) - 1, 0, np.nan))
    with pytest.raises(InputError, match="'offset'"):
        model.predict_parquet(frame, tmp_path / output, n_jobs=2, memory_limit="16MB")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("data", "keep", "message"),
    [
        (SMALL, ["ID"], "Did you mean 'id'"),
        (SMALL.assign(prediction=1), ["prediction"], "two columns named 'prediction'"),
        (SMALL.drop(columns="a"), [], "no column 'a'"),
        (SMALL[:0], [], "no rows"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, data, keep, message):
    with pytest.raises(InputError, match=message):
        MODEL.predict_parquet(data, tmp_path / "scores", keep)
    assert not contents(tmp_path)


def test_few_rows_that_are_costly_to_explain_use_every_thread(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((3000, 3)), columns=["a", "b", "y"])
    model = dboost.train(frame, "y", n_estimators=10, max_depth=6, min_samples_leaf=1)
    for explain, n_files in (False, 1), (True, 2):
        model.predict_parquet(frame, tmp_path, explain=explain, n_jobs=2)
        assert len(list(tmp_path.iterdir())) == n_files
