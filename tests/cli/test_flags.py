import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

import dboost
from dboost.cli import main
from dboost.cli.flags import PYTHON_ONLY
from dboost.options import SPECS


def parsed(command, words):
    return main.commands[command].make_context(command, list(words)).params


def training_flags(*words):
    return parsed("train", ["data", "--target", "y", "--output", "model.json", *words])


def test_every_option_has_a_flag_under_its_heading():
    help = CliRunner().invoke(main, ["train", "--help"]).stdout
    for name, spec in SPECS.items():
        section = help.partition(f"\n{spec.group}:\n")[2].partition("\n\n")[0]
        assert (f"  --{name.replace('_', '-')} " in section) == (name not in PYTHON_ONLY)


def test_unused_flags_leave_the_defaults_alone():
    given = {name for name, value in training_flags().items() if value is not None}
    assert given == {"data", "target", "output", "progress"}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--exclude", "a,b"], ["a", "b"]),
        (["--exclude", "a", "b", "--exclude=c"], ["a", "b", "c"]),
        (["--exclude", '"a,b",c d'], ["a,b", "c d"]),
        (["--monotone-constraints", "age=1,a=b=-1"], {"age": 1, "a=b": -1}),
        (["--monotone-constraints", '{"age": 1}', "price=-1"], {"age": 1, "price": -1}),
        (
            ["--stage-search", "max_depth=2,3", "min_samples_leaf=5"],
            {"max_depth": [2, 3], "min_samples_leaf": [5]},
        ),
        (["--stage-search", '{"max_depth": [2, 3]}'], {"max_depth": [2, 3]}),
        (["--interaction-constraints", "a,b", "c"], [["a", "b"], ["c"]]),
        (["--class-weight", "balanced"], "balanced"),
        (["--class-weight", "<=50K=1,>50K=2.5"], {"<=50K": 1, ">50K": 2.5}),
        (["--validation", "0.2"], 0.2),
        (["--validation", "held/out"], "held/out"),
        (["--validation", "2024"], "2024"),
        (["--validation", "a.parquet", "b.parquet"], ["a.parquet", "b.parquet"]),
        (["--storage-options", "anon=true", "key=0,1=2"], {"anon": True, "key": "0,1=2"}),
        (["--storage-options", "key=123"], {"key": "123"}),
        (["--n-jobs", "-1"], -1),
        (["--line-search"], True),
    ],
)
def test_values(words, expected):
    assert training_flags(*words)[words[0][2:].replace("-", "_")] == expected


def test_a_list_before_the_arguments_takes_one_word():
    flags = parsed("predict", ["--keep", "id", "model", "a", "b", "--output", "out"])
    assert (flags["keep"], flags["model_url"], flags["data"]) == (["id"], "model", ["a", "b"])


def test_settings_before_the_arguments_are_not_taken_for_paths():
    flags = parsed("evaluate", ["--storage-options", "key=a", "secret=b", "model", "t/month=1"])
    assert flags["storage_options"] == {"key": "a", "secret": "b"}
    assert flags["data"] == "t/month=1"


@pytest.mark.parametrize("word", ["hunter2", '{"secret": "hunter2"'])
def test_unreadable_settings_are_not_repeated(word):
    with pytest.raises(click.BadParameter) as refusal:
        training_flags("--storage-options", word)
    assert "hunter2" not in refusal.value.format_message()
    assert "--storage-options" in refusal.value.format_message()


@pytest.mark.parametrize("word", ["age", "age=1,2", "age=1,age=-1"])
def test_unreadable_mappings(word):
    with pytest.raises(click.BadParameter, match="age"):
        training_flags("--monotone-constraints", word)


def test_version():
    assert CliRunner().invoke(main, ["--version"]).stdout == f"dboost {dboost.__version__}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dboost", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "numba", "dask", "rich", "fsspec"}
