import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dboost
from dboost.cli import main


@pytest.fixture(scope="session")
def shop():
    random = np.random.default_rng(0)
    age, town = random.uniform(18, 80, 2_000), random.choice(["Ayr", "Ely", "Rye"], 2_000)
    score = (age - 50) / 10 + (town == "Ely") + random.logistic(size=2_000)
    return pd.DataFrame({"id": range(2_000), "age": age, "town": town, "buys": score > 0})


@pytest.fixture
def folder(shop, tmp_path, monkeypatch):
    """The working directory, with the rows in data/."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    shop[:900].to_parquet("data/a.parquet")
    shop[900:].to_parquet("data/b.parquet")
    return tmp_path


@pytest.fixture
def model(folder):
    """Also saved as model.json."""
    trained = dboost.train("data", "buys", exclude=["id"], n_estimators=5)
    trained.save("model.json")
    return trained


@pytest.fixture
def run(folder):
    return lambda words: CliRunner().invoke(main, words, catch_exceptions=False)
