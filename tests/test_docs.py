"""The Python in the README and the manual runs, and the generated page is current.

A page's snippets run in order, in a folder of their own, with the names and files that `reader`
provides. Every `Client(...)` joins one loopback cluster, and s3://bucket is on a loopback server.
"""

import json
import re
import runpy
from contextlib import chdir
from pathlib import Path

import dask
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import s3fs
import xgboost
from distributed import Client, LocalCluster

import dboost
from tests.s3 import environment, s3_server  # noqa: F401

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CLIENT = re.compile(r"\bClient\([^()]*\)")
NO_STAND_IN = re.compile(r"\b(?!s3:)\w+://|Cluster\(")  # such snippets are only compiled


def flights(n_rows, seed):
    rng = np.random.default_rng(seed)
    distance = rng.integers(100, 3000, n_rows)
    carrier = rng.choice(["AA", "DL", "UA"], n_rows)
    return pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "carrier": carrier,
            "origin": rng.choice(["EWR", "JFK", "LGA"], n_rows),
            "distance": distance,
            "price": distance / 10 + rng.gamma(2, 20, n_rows),
            "late": distance / 1000 + (carrier == "UA") + rng.logistic(size=n_rows) > 2.5,
        }
    )


@pytest.fixture(scope="module")
def scheduler(s3_server, tmp_path_factory):  # noqa: F811
    """The address of a cluster that, like this process, finds s3://bucket/flights/ on loopback."""
    profiles = tmp_path_factory.mktemp("aws") / "credentials"
    profiles.write_text("[analytics]\naws_access_key_id = test\naws_secret_access_key = test\n")
    files = {"AWS_SHARED_CREDENTIALS_FILE": str(profiles), "AWS_CONFIG_FILE": f"{profiles}.none"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (environment(s3_server) | files).items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # an instance keeps the endpoint that it found
        store = s3fs.S3FileSystem(skip_instance_cache=True)
        store.mkdir("bucket")
        store.pipe("bucket/flights/part.parquet", flights(2000, 0).to_parquet())
        with LocalCluster(
            n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster:
            yield cluster.scheduler_address
        s3fs.S3FileSystem.clear_instance_cache()


def reader(page, scheduler):
    """Write the files that the pages take for granted, and return the names that they do."""
    data, test = flights(2000, 0), flights(300, 1)
    for folder, rows in ("flights", data), ("new_flights", flights(500, 2)):
        Path(folder).mkdir()
        rows.to_parquet(f"{folder}/part.parquet")
    test.to_parquet("test.parquet")
    features = ["carrier" if page.name == "scoring.md" else "origin", "distance"]
    model = dboost.train(data, "late", features=features, n_estimators=5)
    model.save("model.json")
    claims = pd.DataFrame({"age": range(20, 80), "years": 1.5, "n_claims": [0, 1, 2] * 20})
    names = {"data": data, "frame": test, "test": test, "claims": claims, "model": model}
    if page.name == "faults.md":
        names["client"] = Client(scheduler)
    modules = (dask, dboost, json, lightgbm, onnxruntime, xgboost)
    return names | {"np": np, "pd": pd} | {module.__name__: module for module in modules}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if SNIPPET.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_the_snippets_run(page, scheduler, tmp_path):
    text = page.read_text(encoding="utf-8")
    with chdir(tmp_path):
        names = reader(page, scheduler)
        try:
            for snippet in SNIPPET.finditer(text):
                # Blank lines in front make a traceback show the page's own line numbers.
                source = "\n" * text.count("\n", 0, snippet.start(1)) + snippet[1]
                code = compile(CLIENT.sub(f"Client({scheduler!r})", source), page, "exec")
                if not NO_STAND_IN.search(CLIENT.sub("", source)):
                    exec(code, names)
        finally:
            for client in names.values():
                if isinstance(client, Client):
                    client.close()


def test_the_options_page_is_current():
    script = runpy.run_path(str(PROJECT / "docs" / "generate_options.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "Run: python docs/generate_options.py"
