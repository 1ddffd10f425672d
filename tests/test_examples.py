"""The examples run as scripts, and print the known answers."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

PROJECT = Path(__file__).parents[1]


def output_of(*arguments):
    command = [sys.executable, *arguments]
    run = subprocess.run(command, cwd=PROJECT, stdout=subprocess.PIPE, text=True, check=True)
    return run.stdout


def table_of(script):
    return pd.read_csv(io.StringIO(output_of(script)), sep=r"\s+", index_col="stage")


def test_the_books_adaboost_table():
    expected = [
        [2.5, 1, -1, 3 / 10, 0.423649, 3],
        [8.5, 1, -1, 3 / 14, 0.649641, 3],
        [5.5, -1, 1, 2 / 11, 0.752039, 0],
    ]
    np.testing.assert_allclose(table_of("examples/book_adaboost.py"), expected, atol=1e-5)


def test_the_books_boosting_tree_table():
    expected = [
        [6.5, 6.236667, 8.912500, 1.930008],
        [3.5, -0.513333, 0.220000, 0.800675],
        [6.5, 0.146667, -0.220000, 0.478008],
        [4.5, -0.160833, 0.107222, 0.305559],
        [6.5, 0.071481, -0.107222, 0.228915],
        [2.5, -0.150648, 0.037662, 0.172178],
    ]
    np.testing.assert_allclose(table_of("examples/book_boosting_tree.py"), expected, atol=1e-5)


def test_boston_has_a_low_test_error():
    assert float(output_of("examples/boston.py").partition("Test MSE: ")[2]) <= 18


def test_tuning_finds_a_useful_model():
    output = output_of("examples/tuning.py", "--trials=7", "--rows=5000")
    assert float(output.partition("Test AUC: ")[2]) > 0.65


def test_the_classic_benchmark_runs_both_races():
    output = output_of("-m", "benchmarks.classic", "--stages=1", "--stumps=3", "--rows=2000")
    assert output.count("times as fast") == 2
