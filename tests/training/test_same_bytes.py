"""One model file, whatever the threads, partitions, memory limit and interruptions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dboost
from dboost.budget import Budget
from dboost.cluster import local_cluster
from tests.samples import FEATURES, RUNS, mixed_frame, model_bytes

SHORT = {"features": FEATURES, "n_estimators": 4}


def write_parts(frame, folder, cuts, **options):
    folder.mkdir()
    for index, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(frame)], strict=True)):
        frame[start:stop].to_parquet(folder / f"part.{index}.parquet", index=False, **options)
    return folder


@pytest.fixture(scope="module")
def frame():
    return mixed_frame(60_000)


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    return write_parts(
        frame, tmp_path_factory.mktemp("data") / "parts", [7, 20_000, 20_001, 45_000]
    )


@pytest.fixture(scope="module")
def undisturbed(frame):
    return {
        name: model_bytes(dboost.train(frame, target, n_jobs=1, **SHORT, **options))
        for name, (target, options) in RUNS.items()
    }


@pytest.mark.parametrize("name", RUNS)
def test_threads_and_spilling(name, folder, undisturbed, tmp_path, monkeypatch):
    # So few rows would fit even the least limit.
    monkeypatch.setattr(Budget, "resident", property(lambda budget: budget.limit // 20))
    target, options = RUNS[name]
    for place in {"n_jobs": 2}, {"n_jobs": 5, "memory_limit": "16MB", "cache_dir": tmp_path}:
        model = dboost.train(folder, target, **SHORT, **options, **place)
        assert model_bytes(model) == undisturbed[name]


@pytest.mark.parametrize("name", RUNS)
def test_stopping_half_way_and_going_on(name, folder, undisturbed, tmp_path):
    target, options = RUNS[name]
    half = dboost.train(
        folder, target, checkpoint=tmp_path, **SHORT | {"n_estimators": 2}, **options
    )
    for way_on in {"checkpoint": tmp_path}, {"init_model": half}:
        seen = []
        model = dboost.train(folder, target, callbacks=[seen.append], **SHORT, **options, **way_on)
        assert model_bytes(model) == undisturbed[name]
        assert [report.stage for report in seen] == [3, 4]


def test_every_path_on_a_cluster(folder, undisturbed):
    with local_cluster(3, n_threads=1) as client:
        for name, (target, options) in RUNS.items():
            model = dboost.train(folder, target, client=client, **SHORT, **options)
            assert model_bytes(model) == undisturbed[name], name


@pytest.mark.parametrize("options", [{}, {"subsample": 0.3, "colsample_bytree": 0.5}], ids=str)
def test_shards_that_are_sparse_and_shards_that_are_not(options, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30_000, 40))
    values[10_000:] *= rng.random((20_000, 40)) < 0.05
    frame = pd.DataFrame(values).rename(columns=str).assign(y=values[:, :5].sum(axis=1) > 0.1)
    folder = write_parts(frame, tmp_path / "parts", [10_000, 20_000])
    whole = dboost.train(frame, "y", n_estimators=3, n_jobs=1, **options)
    cut = dboost.train(folder, "y", n_estimators=3, n_jobs=8, memory_limit="16MB", **options)
    assert model_bytes(cut) == model_bytes(whole)


def test_data_large_enough_to_be_sampled_for_its_bins(tmp_path):
    frame = mixed_frame(450_000, seed=3)[[*FEATURES, "flag"]]
    cuts = np.sort(np.random.default_rng(0).integers(0, len(frame), 11)).tolist()
    uneven = write_parts(frame, tmp_path / "uneven", cuts)
    single = write_parts(frame, tmp_path / "single", [], row_group_size=70_000)

    def trained(data, **place):
        return model_bytes(dboost.train(data, "flag", n_estimators=3, max_depth=8, **place))

    expected = trained(frame, n_jobs=1)
    assert trained(uneven, n_jobs=2) == expected
    assert trained(single, n_jobs=2, memory_limit="16MB") == expected
    assert trained(dd.from_pandas(frame, npartitions=7)) == expected
    for n_workers, n_threads, data, limit in (
        (1, 2, single, None),
        (2, 1, uneven, "16MB"),
        (3, 1, single, None),
    ):
        with local_cluster(n_workers, n_threads=n_threads) as client:
            assert trained(data, client=client, memory_limit=limit) == expected


@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_words_packed_at_guessed_scales_equal_those_packed_afresh(loss):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 200, (70_000, 16))).add_prefix("x")
    frame["y"] = (frame["x0"] > 99) * 1.0  # so that gradients shrink, and some guesses are wrong
    options = {"loss": loss, "learning_rate": 0.3, "max_depth": 2}
    stepped = None
    for n_stages in range(1, 8):  # a run's first stage has no guess
        stepped = dboost.train(frame, "y", n_estimators=n_stages, init_model=stepped, **options)
    assert model_bytes(stepped) == model_bytes(dboost.train(frame, "y", n_estimators=7, **options))


@pytest.mark.parametrize("is_binary", [False, True])
def test_shards_that_store_their_targets_and_keys_in_different_forms(is_binary):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((150_000, 8))).add_prefix("x")
    noisy = 5 * frame["x0"] + rng.random(len(frame))
    thirds = noisy[:50_000].round(), noisy[50_000:100_000].astype(np.float32), noisy[100_000:]
    frame["y"] = (noisy > 3) * 1.0 if is_binary else np.concatenate(thirds)
    frame.loc[70_000:70_010, "y"] = np.nan  # leaves a gap in the keys
    options = {"n_estimators": 3, "subsample": 0.7}
    whole = dboost.train(frame, "y", n_jobs=1, **options)
    cut_up = dboost.train(frame, "y", n_jobs=3, memory_limit="16MB", **options)
    assert model_bytes(cut_up) == model_bytes(whole)
