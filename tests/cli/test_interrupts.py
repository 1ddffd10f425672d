import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import dboost

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")

# `python -m dboost`, which logs every stage rather than one every few seconds.
PROGRAM = """
import runpy
from dboost.training import progress
progress._SECONDS_BETWEEN_LINES = 0
runpy.run_module("dboost", run_name="__main__", alter_sys=True)
"""


@pytest.mark.parametrize(
    ("stop", "place"),
    [(signal.SIGTERM, ""), (signal.SIGINT, "--workers 1")],
)
def test_a_signal_keeps_the_stages_and_leaves_nothing_running(model, stop, place):
    earlier = Path("model.json").read_bytes()
    Path("model.interrupted.json").write_text("from another run")
    train = "train data --target buys --exclude id"
    words = f"{train} --n-estimators 1000000 --output model.json {place}"
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, *words.split()],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            next(line for line in process.stderr if line.startswith("training 5/"))
            workers = psutil.Process(process.pid).children(recursive=True)
            os.killpg(process.pid, stop)  # As a terminal does: the workers get it too.
            log = process.communicate(timeout=60)[1]
        finally:
            process.kill()

    assert process.returncode == 128 + stop
    assert "Traceback" not in log
    assert "--init-model model.interrupted-2.json" in log
    while any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers):
        time.sleep(0.05)
    assert Path("model.json").read_bytes() == earlier
    assert Path("model.interrupted.json").read_text() == "from another run"
    kept = dboost.load("model.interrupted-2.json").history
    assert kept[: model.n_stages].equals(model.history[: len(kept)])
