import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from benchmarks import race
from benchmarks.contestants import Job, fit_dboost, fit_lightgbm, fit_xgboost
from benchmarks.shapes import SHAPES, TARGET, generate

PROJECT = Path(__file__).parents[2]


def test_a_seed_fixes_the_data(tmp_path):
    first, again, other = (
        pq.read_table(generate(SHAPES["categories"], tmp_path / name, seed, 0.0002) / "train")
        for name, seed in (("first", 0), ("again", 0), ("other", 1))
    )
    assert first.shape == (600, 21)
    assert first["x1"].null_count > 0
    assert first.equals(again)
    assert not first[TARGET].equals(other[TARGET])


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("small", "monotone"),
        ("small", "interaction"),
        ("small", "leaves255"),
        ("categories", "validation"),
        ("classes", "plain"),
        ("quantile", "plain"),
        ("gamma", "subsample"),
        ("ranking", "plain"),
    ],
)
def test_matched_options_give_like_test_losses(tmp_path, name, variant):
    shape = SHAPES[name]
    folder = generate(shape, tmp_path, scale=0.1 if name == "small" else 0.003)
    options = {**race.MATCHED, **shape.options, "max_depth": 4, **race.VARIANTS[variant]}
    job = Job(folder, options | {"n_estimators": 10}, shape.n_classes, 1, variant == "validation")
    losses = [
        race.held_out_loss(job, fit(job)()) for fit in (fit_dboost, fit_lightgbm, fit_xgboost)
    ]
    np.testing.assert_allclose(losses, losses[0], rtol=0.15)


def test_the_race_prints_a_row_for_each_contestant(tmp_path):
    words = ["tiny", "--contestants", "dboost,lightgbm", "--stages", "3", "--data-dir", tmp_path]
    result = CliRunner().invoke(race.main, list(map(str, words)), catch_exceptions=False)
    rows = [line.strip("| ").split(" | ") for line in result.stdout.splitlines() if "x |" in line]
    assert [row[0] for row in rows] == ["dboost", "lightgbm"]
    assert rows[1][5] == "1.00x"
    assert float(rows[0][4]) == pytest.approx(float(rows[1][4]), rel=0.05)


def test_the_table_takes_median_times_and_mean_losses_and_names_failures():
    runs = {
        "dboost": [race.Result(seconds, 1, 5e6, seconds / 10) for seconds in (1, 9, 2)],
        "xgboost": [race.Result(6, 1, 7e6, 0.5)],
        "lightgbm": [race.Result(1, 1, 7e6, 0.5), "failed"],
    }
    assert race.table(runs).splitlines()[2:] == [
        "| dboost | 2.000 | 1.00 | 5 | 0.40000 | 3.00x | -20.00% |",
        "| xgboost | 6.000 | 1.00 | 7 | 0.50000 | 1.00x | +0.00% |",
        "| lightgbm | failed | | | | | |",
    ]


def test_the_flights_example_prints_a_good_score():
    command = [sys.executable, PROJECT / "examples" / "flights.py"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert float(output.partition("auc: ")[2].split()[0]) > 0.78
