import numpy as np
import pandas as pd
import pytest

from dboost.errors import InputError
from dboost.model import tables
from tests.model.random_models import plain_raw, random_ensemble, random_values
from tests.scoring.frames import frame_of

ENSEMBLE = random_ensemble(classes=("a", "b", "c"))


def test_the_node_table_is_enough_to_score_rows():
    nodes = tables.nodes(ENSEMBLE).set_index(["stage", "output", "node"]).to_dict("index")
    values = random_values(20)
    raw = np.tile(ENSEMBLE.intercept, (len(values), 1))
    for scores, row in zip(raw, frame_of(values).to_dict("records"), strict=True):
        for stage, output in np.ndindex(len(ENSEMBLE.stages), 3):
            node = nodes[stage + 1, output, 0]
            while not pd.isna(node["feature"]):
                value = row[node["feature"]]
                if pd.isna(value):
                    way = node["missing"]
                elif node["categories"] is not None:
                    way = "left" if value in node["categories"] else "right"
                else:
                    way = "left" if value <= node["threshold"] else "right"
                node = nodes[stage + 1, output, node[way]]
            scores[output] += node["score"]
    np.testing.assert_array_equal(raw.T, plain_raw(ENSEMBLE, values))


def test_importances_total_the_splits_of_each_feature():
    splits = tables.nodes(ENSEMBLE).groupby("feature", observed=False)
    totals = {"gain": splits["gain"].sum(), "cover": splits["cover"].sum(), "split": splits.size()}
    for kind, expected in totals.items():
        assert tables.importances(ENSEMBLE, kind).to_dict() == pytest.approx(expected.to_dict())
    with pytest.raises(InputError, match="gain, split, cover"):
        tables.importances(ENSEMBLE, "weight")


def test_history_has_a_row_for_each_stage():
    assert tables.history(ENSEMBLE)["train_loss"].to_dict() == {n: 1 / n for n in range(1, 6)}


def test_a_model_with_no_stages_has_empty_tables():
    empty = random_ensemble(n_stages=0)
    assert tables.nodes(empty).empty
    assert tables.history(empty).empty
    assert tables.importances(empty, "gain").tolist() == [0] * 6
