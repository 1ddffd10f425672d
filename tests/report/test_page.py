import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.image import imread

import dboost
from dboost.data.sources import open_source
from dboost.data.tasks import Capacity
from dboost.data.threads import ThreadRunner
from dboost.report import draw_tables

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], {}
        self.tag = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tag = tag
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.tag, []).append(text)


def report(model, data, folder):
    model.report(folder / "report.html", data)
    return (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("kind", "fit"),
    [
        ("regression", {"Residuals by prediction", "Spread of residuals"}),
        ("binary", {"ROC", "Calibration"}),
        ("ranking", set()),
    ],
)
@pytest.mark.filterwarnings("error")
def test_data_adds_metrics_fit_and_shap(fitted, tmp_path, kind, fit):
    model, data = fitted[kind]
    page = Page(report(model, data, tmp_path))
    assert fit | {"SHAP values", "Importance by gain", "Options"} <= set(page.texts["h3"])
    assert ("Fit" in page.texts["h2"]) == bool(fit)
    shown = dict(zip(page.texts["dt"], map(float, page.texts["dd"]), strict=True))
    assert shown == pytest.approx(model.evaluate(data), rel=1e-3)
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)


def test_a_model_alone_always_gives_the_same_page(fitted, tmp_path):
    model, _ = fitted["classes"]
    html = report(model, None, tmp_path)
    model.save(tmp_path / "model.json")
    assert html == report(dboost.load(tmp_path / "model.json"), None, tmp_path)
    assert Page(html).texts["dt"] == ["train_loss", "validation_log_loss"]


@pytest.mark.filterwarnings("error")
def test_a_model_with_no_split_on_one_row(tmp_path):
    data = pd.DataFrame({"x": [1.0] * 4, "y": [0.5, 1.5, 2.5, 3.5]})
    page = Page(report(dboost.train(data, "y", n_estimators=1), data[:1], tmp_path))
    assert "Partial dependence" not in page.texts["h2"]
    assert "4 rows" in page.texts["text"]


def test_the_sample_is_spread_over_the_data_whatever_its_layout(tmp_path):
    rows = pd.DataFrame({"row": np.arange(300_000)})
    rows[:1_000].to_parquet(tmp_path / "0.parquet")
    rows[1_000:].to_parquet(tmp_path / "1.parquet", row_group_size=70_000)
    runners = (ThreadRunner(Capacity(1, 1, 10**9)), ThreadRunner(Capacity(1, 3, 16 * 10**6)))
    first, second = (
        pa.concat_tables(draw_tables(open_source(data, None, runner), runner, ["row"]))["row"]
        for data, runner in zip((rows, tmp_path), runners, strict=True)
    )
    assert first.equals(second)
    assert len(first.unique()) == 100_000
    np.testing.assert_allclose(np.bincount(first.to_numpy() // 30_000), 10_000, rtol=0.05)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_shows_the_plots_and_keeps_names_as_text(fitted, tmp_path):
    model, data = fitted["classes"]
    report(model, data, tmp_path)
    command = [
        CHROMIUM,
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--screenshot={tmp_path / 'page.png'}",
        *("--window-size=1200,900", "--enable-logging=stderr", "--dump-dom"),
        (tmp_path / "report.html").as_uri(),
    ]
    browser = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "CONSOLE" not in browser.stderr

    page = Page(browser.stdout)
    assert not page.tags & {"i", "u", "script"}
    assert page.texts["b"] == ["y"]
    names = {*model.features[:2], "line\\nbreak\\x00"}
    assert names <= set(page.texts["th"])
    assert names | {*model.classes, *data[model.features[1]]} <= set(page.texts["text"])
    colours = imread(tmp_path / "page.png")[300:, :, :3]
    assert (np.ptp(colours, axis=2) > 0.3).sum() > 1_000
