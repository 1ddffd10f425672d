import json
import math
from dataclasses import fields, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from dboost.errors import InputError
from dboost.model import tables
from dboost.model.format import dumps, loads
from dboost.model.predictor import Predictor, starting_scores
from dboost.model.shap import Explainer
from dboost.model.tree import Tree
from tests.model.random_models import plain_raw, random_ensemble, random_values

ENSEMBLE = random_ensemble(n_stages=2, classes=("no", "yes"), n_leaves=20)
DATA = dumps(ENSEMBLE)


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


@pytest.mark.parametrize("seed", range(5))
def test_a_model_comes_back_exactly_from_strict_json(seed):
    ensemble = random_ensemble(seed, classes=(1, 2, 3), n_leaves=1 + 10 * seed)
    record = {"train_loss": math.inf, "auc": math.nan, "max_depth": 3, "whole": 2.0}
    stages = tuple(replace(stage, record=record) for stage in ensemble.stages)
    ensemble = replace(ensemble, stages=stages, options={"b": [1, 0.1], "a": None})
    data = dumps(ensemble)
    json.loads(data, parse_constant=refuse_constant)
    loaded = loads(data, "model")
    assert dumps(loaded) == data
    assert (loaded.features, loaded.roles) == (ensemble.features, ensemble.roles)
    assert loaded.options == ensemble.options
    assert repr(loaded.stages[0].record) == repr(record)
    pd.testing.assert_frame_equal(tables.nodes(loaded), tables.nodes(ensemble), check_exact=True)
    for field in fields(Tree):
        before, after = (getattr(e.stages[0].trees[0], field.name) for e in (ensemble, loaded))
        assert before.dtype == after.dtype


def test_the_order_in_which_options_were_given_does_not_show():
    one, other = {"a": 1, "b": {"x": 1, "y": 2}}, {"b": {"y": 2, "x": 1}, "a": 1}
    assert dumps(replace(ENSEMBLE, options=one)) == dumps(replace(ENSEMBLE, options=other))


@pytest.mark.parametrize(
    "classes",
    [
        ("", '"\n\0é😀'),
        (False, True),
        (-(2**63), 2**64 - 1),
        (-math.inf, 1.0),
        (Decimal("0.10"), Decimal("1E+30")),
        (date.min, date.max),
        (datetime.min, datetime(2020, 1, 1, microsecond=1)),
        (datetime(2020, 1, 1, tzinfo=UTC), pd.Timestamp("2020-01-01 00:00:00.000000001Z")),
        (time(0), time(12, 30)),
        (timedelta(microseconds=-1), timedelta(days=9)),
    ],
    ids=repr,
)
def test_labels_keep_their_values_and_types(classes):
    data = dumps(replace(ENSEMBLE, classes=classes))
    loaded = loads(data, "model")
    assert loaded.classes == classes
    assert list(map(type, loaded.classes)) == list(map(type, classes))
    assert dumps(loaded) == data


def test_a_model_that_could_not_be_read_again_is_not_written():
    stage = ENSEMBLE.stages[0]
    tree = replace(stage.trees[0], value=stage.trees[0].value * np.inf)
    with pytest.raises(InputError, match="not finite"):
        dumps(replace(ENSEMBLE, stages=(replace(stage, trees=(tree,)),)))


def test_a_file_that_an_editor_saved_again_still_loads():
    text = json.dumps(json.loads(DATA), indent=2, sort_keys=True).replace("\n", "\r\n")
    assert dumps(loads(text.encode("utf-8-sig"), "model")) == DATA


@pytest.mark.parametrize(
    "data", [b"PAR1\xff", b"[]", b'{"learner": {}}', b'{"a":' + b"[" * 100_000, DATA * 2], ids=len
)
def test_other_files_are_refused_by_name(data):
    with pytest.raises(InputError, match=r"^some\.json is not a dboost model file"):
        loads(data, "some.json")


def test_a_file_cut_off_anywhere_is_refused():
    for size in range(0, len(DATA), 37):
        with pytest.raises(InputError, match="cut off"):
            loads(DATA[:size], "model")


def edited(path, value):
    document = place = json.loads(DATA)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return json.dumps(document).encode()


TREE = ("stages", 1, "trees", 0)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("version",), 2, "version 2.*Upgrade"),
        (("version",), 0, "no format version 0"),
        (("loss", "name"), "hinge", "Unknown loss"),
        (("classes",), None, "classes do not suit"),
        (("classes", "values"), ["a", "a"], "repeated"),
        (("intercept",), [0, 0], "intercept does not suit"),
        (("features", 0, "name"), "b", "listed twice"),
        (("features", 1, "categories"), {"type": "date", "values": []}, "text or numbers"),
        (("features", 3, "categories", "values"), list(range(33)), "category that its feature"),
        (("stages", 1, "trees"), [], "stage 2: it has 0 trees"),
        ((*TREE, "left", 1), 1, "stage 2"),
        ((*TREE, "left", 0), 10**6, "do not form a tree"),
        ((*TREE, "left", 0), -1, "do not form a tree"),
        ((*TREE, "feature", 0), 6, "feature that the model lacks"),
        ((*TREE, "feature", 0), -1, "feature that the model lacks"),
        ((*TREE, "count", 3), 0, "do not add up"),
        ((*TREE, "value"), [1.0], "do not match in length"),
        ((*TREE, "threshold", 0), "nan", "threshold"),
        ((*TREE, "sets"), "", "wrong size"),
    ],
)
def test_an_edit_that_breaks_the_model_is_named(path, value, message):
    with pytest.raises(InputError, match=message):
        loads(edited(path, value), "model")


def test_a_tree_past_the_depth_limit_is_refused():
    data = dumps(random_ensemble(n_leaves=70, max_depth=65, lopsided=True))
    with pytest.raises(InputError, match="deeper than 64"):
        loads(data, "model")


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 4)):
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


def test_any_one_edit_is_refused_or_gives_a_model_that_works():
    values = random_values(3)
    for path in paths_in(json.loads(DATA)):
        for value in (None, True, -1, 0, 3, 2**63, 10**400, 0.5, "category", [], {}):
            try:
                ensemble = loads(edited(path, value), "model")
            except InputError:
                continue
            raw = starting_scores(ensemble, len(values))
            Predictor(ensemble.features, ensemble.stages).add_scores(values, raw)
            np.testing.assert_array_equal(raw, plain_raw(ensemble, values))
            assert np.isfinite(Explainer(ensemble).explain(values)).all()
