"""Spilled rows are private, vanish however a run ends, and survive a damaged file."""

import multiprocessing
import os
import signal
import stat
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

import dboost
from dboost.errors import StorageError
from tests.samples import FEATURES, mixed_frame, model_bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds nameless files in /proc")

FRAME = mixed_frame(160_000)[[*FEATURES, "amount"]]


def open_files_in(folder):
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if link.readlink().is_relative_to(folder):
                found.append(link)
    return found


def train(folder, *callbacks):
    return dboost.train(
        FRAME, "amount", n_estimators=4, memory_limit="16MB", cache_dir=folder, callbacks=callbacks
    )


@pytest.mark.parametrize("ending", [None, RuntimeError, KeyboardInterrupt])
def test_spilled_rows_are_private_and_go_at_the_end(ending, tmp_path):
    seen = []

    def look(report):
        seen.extend(link.stat() for link in open_files_in(tmp_path))
        if ending:
            raise ending

    with pytest.raises(ending) if ending else nullcontext():
        train(tmp_path, look)
    assert seen[0].st_size > 1_000_000
    assert {(stat.S_IMODE(file.st_mode), file.st_nlink) for file in seen} == {(0o600, 0)}
    assert open_files_in(tmp_path) == list(tmp_path.iterdir()) == []


def test_a_spill_file_cut_short_is_rebuilt(tmp_path):
    cuts = []

    def cut(report):
        if report.stage == 2:
            cuts.extend(os.truncate(link, 4096) for link in open_files_in(tmp_path))

    assert model_bytes(train(tmp_path, cut)) == model_bytes(train(tmp_path))
    assert cuts


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_trains_on_its_own_copy(tmp_path):
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def fit(rate, *callbacks):
        return model_bytes(
            dboost.train(rows, n_estimators=3, learning_rate=rate, callbacks=callbacks)
        )

    def let_the_child_run(report):
        if report.stage == 1:
            go.set()
            found.append(results.get(timeout=60))

    with dboost.prepare(FRAME, "amount", n_jobs=2, memory_limit="16MB", cache_dir=tmp_path) as rows:
        expected, found, go = [fit(0.5), fit(0.1)], [], context.Event()
        child = context.Process(target=lambda: go.wait(60) and results.put(fit(0.5)), daemon=True)
        child.start()
        found.append(fit(0.1, let_the_child_run))
        child.join()
    assert found == expected


def test_no_room_to_spill_is_a_clear_error(tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(StorageError, match=r"Cannot spill.*cache_dir"):
            train(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert open_files_in(tmp_path) == []
