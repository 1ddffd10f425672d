import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dboost.data.blocks import read_blocks
from dboost.data.encoding import Encoder
from dboost.data.parts import KeptRows
from dboost.data.sketches import MAX_CATEGORIES
from dboost.data.survey import survey_validation
from dboost.errors import InputError, SourceChangedError
from dboost.options import Options
from tests.data.reading import (
    blocks,
    distant_runner,
    essence,
    features,
    joined,
    look,
    pieces,
    runner,
    values,
    write,
)


def mixed_table(n_rows):
    random = np.random.default_rng(0)
    return pa.table(
        {
            "drifting": np.arange(n_rows) / 1e4 + random.normal(size=n_rows),
            "sparse": pa.array(random.random(n_rows, "f4"), mask=random.random(n_rows) < 0.5),
            "rare": (np.arange(n_rows) == 777).astype("i4"),
            "town": pa.array(random.zipf(1.5, n_rows) % 400).cast("string"),
            "id": pa.array(random.zipf(1.1, n_rows)).cast("string"),
            "y": pa.array(random.integers(0, 3, n_rows), mask=random.random(n_rows) < 0.01).cast(
                "string"
            ),
        }
    )


def test_every_source_and_layout_gives_one_survey(tmp_path):
    table = mixed_table(260_000)
    found = look(table)
    expected = essence(found)
    assert found.recipe.binning.thresholds[2].tolist() == [0.5]
    assert found.missing[:4] == tuple((joined(found, "bins") == 0).sum(axis=0)[:4])
    write(tmp_path / "many", pieces(table, 21_000), row_group_size=5_000)
    write(tmp_path / "one", [table.cast(table.schema.set(1, pa.field("sparse", pa.float64())))])
    frame = table.to_pandas()
    for data, on in [
        (tmp_path / "many", runner(3, 2)),
        (str(tmp_path / "many/*.parquet"), runner(1, 2, 10**10)),
        (tmp_path / "one", runner(2, 1, 16_000_000)),
        (frame.set_axis(frame.index[::-1]), runner(5)),
        (
            dd.from_pandas(frame.astype({"town": "category"}), npartitions=7),
            runner(2, 2, 40_000_000),
        ),
        (dd.from_pandas(frame, npartitions=3), distant_runner(n_hosts=2)),
    ]:
        assert essence(look(data, on=on), memory=2_000_000) == expected


def test_bins_agree_with_what_prediction_encodes():
    table = mixed_table(5_000).drop_null()
    found = look(table)
    binning = found.recipe.binning
    (block,) = blocks(found)
    encoded = Encoder(binning.features).encode(table)
    np.testing.assert_array_equal(block.values(), encoded)
    for index, feature in enumerate(binning.features):
        column = encoded[:, index]
        below = binning.thresholds[index].searchsorted(column)
        expected = np.where(np.isnan(column), 0, 1 + (column if feature.categories else below))
        np.testing.assert_array_equal(block.bins[index], expected)


def test_parts_are_even_and_carry_only_their_own_rows():
    table = pa.table({"x": np.arange(30_000.0), "y": np.arange(30_000.0)})
    parts = look(table, on=distant_runner(n_hosts=3)).parts
    assert [part.n_rows for part in parts] == [10_000] * 3
    assert len(pickle.dumps(parts[1])) < table.nbytes / 2
    assert len(pickle.dumps(parts[1].detached())) < 2_000
    assert len(look(table.slice(0, 500), on=runner(3, 4)).parts) == 1


def test_rows_without_target_or_weight_leave_no_trace():
    found = look(
        pa.table({"x": [*"abcde"], "w": [1, None, 0, 2, 1], "y": [1, None, 9, 3, np.nan]}),
        weight="w",
    )
    assert (found.n_rows, found.n_skipped, found.largest_weight) == (2, 3, 2)
    assert found.target.labels == (1, 3)
    assert features(found)["x"].categories == ("a", "d")
    assert joined(found, "keys").tolist() == [0, 3]


def test_mostly_unlabelled_rows_do_not_thin_the_sample():
    rows = np.arange(1_000_000, dtype="f4")
    found = look(pa.table({"x": rows, "y": np.where(rows % 2_000, np.nan, rows)}))
    assert found.recipe.binning.n_bins.tolist() == [256]


def test_labels_are_united_over_files(tmp_path):
    write(tmp_path, [pa.table({"x": [1, 2], "y": labels}) for labels in ([0, 2], [2, 1])])
    target = look(tmp_path).target
    assert (repr(target.labels), target.counts, target.is_integer) == ("(0, 1, 2)", (1, 1, 2), True)


def test_id_like_text_costs_no_bins_and_common_words_survive_the_limit():
    ids = [f"id{row}" for row in range(3 * MAX_CATEGORIES)]
    words = ["common" if row % 10 == 0 else word for row, word in enumerate(ids)]
    found = look(pa.table({"id": ids, "word": words, "y": np.zeros(len(ids))}), on=runner(3))
    assert [feature.categories for feature in features(found).values()] == [(), ("common",)]
    assert found.recipe.binning.dtype == np.uint8


def test_numbers_are_categories_only_when_declared(tmp_path):
    frame = pd.DataFrame(
        {
            "declared": pd.Categorical([5, 3]),
            "ordered": pd.Categorical([5, 3], ordered=True),
            "named": [2.0, 0.5],
            "y": [0, 1],
        }
    )
    frame.to_parquet(tmp_path / "frame.parquet")
    for data in (frame, tmp_path, pa.Table.from_pandas(frame)):
        found = features(look(data, categorical=["named"])).values()
        assert repr([feature.categories for feature in found]) == "[(3, 5), (), (0.5, 2)]"


def test_known_features_keep_their_order_and_indices():
    known = look(pa.table({"a": ["m", "z"], "b": [1, 2], "y": [0, 1]})).recipe.binning.features
    found = look(pa.table({"c": [0, 0], "b": [3, 4], "a": ["z", "c"], "y": [0, 1]}), known=known)
    assert features(found)["a"].categories == ("m", "z", "c")
    assert joined(found, "bins").tolist() == [[2, 1], [3, 2]]


def test_validation_rows_follow_the_training_recipe():
    training = look(pa.table({"x": [1, 3], "y": ["no", "yes"]}))
    found = survey_validation(pa.table({"y": ["yes"], "x": [2.5]}), training, Options(), runner())
    assert [(part.id, part.validation) for part in found.parts] == [(1, True)]
    assert (joined(found, "target").tolist(), joined(found, "bins").tolist()) == ([1], [[2]])
    for data, message in [
        ({"x": [1], "y": ["maybe"]}, "'maybe'"),
        ({"x": ["1"], "y": ["no"]}, "'x' holds text"),
        ({"y": ["no"]}, "no column 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            survey_validation(pa.table(data), training, Options(), runner())


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y": [1, np.inf]}, {}, r"'y' has an infinite target, in row 1 of .*part.0.parquet"),
        ({"w": [1, -1]}, {"weight": "w"}, "'w' has a negative weight"),
        ({"w": [1, None]}, {"weight": "w"}, "'w' has a missing weight"),
        ({"w": ["a", "b"]}, {"weight": "w"}, "'w' holds text"),
        ({"o": [np.inf, 1]}, {"offset": "o"}, "'o' has an infinite offset"),
        ({"g": [1, None]}, {"group": "g"}, "'g' has a missing group id"),
        ({"y": [None, None]}, {}, "No row of .* has a value for 'y'"),
        ({"size": [], "y": []}, {}, "no rows"),
        ({}, {"exclude": ["sise"]}, "no column 'sise'. Did you mean 'size'"),
        ({}, {"exclude": ["size"]}, "no column to learn from"),
        ({}, {"features": ["y"]}, "cannot also be a feature"),
        ({"size": [2**60, 2**60 + 1]}, {"categorical": ["size"]}, "'size'.*Convert it to text"),
        ({"tags": [[1], [2]]}, {}, r"exclude=\['tags'\]"),
        ({"size": range(3000), "y": map(str, range(3000))}, {}, "more than 2,000 distinct"),
    ],
)
def test_bad_input_is_named(tmp_path, changes, options, message):
    columns = {name: list(column) for name, column in changes.items()}
    write(tmp_path, [pa.table({"size": [1, 2], "y": [0, 1], **columns})])
    with pytest.raises(InputError, match=message):
        look(tmp_path, **options)


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="limit is 20,000"):
        look(pa.table(dict.fromkeys(["y", *map(str, range(20_001))], pa.array([1]))))


@pytest.mark.parametrize(
    "rewritten",
    [
        {"x": [1.0, 2.5], "t": ["a", "b"], "y": ["p", "q"]},
        {"x": [1.0, 2.0], "t": ["a", "c"], "y": ["p", "q"]},
        {"x": [2.0, 1.0], "t": ["b", "a"], "y": ["q", "p"]},
        {"x": [1.0, 2.0], "t": ["a", "b"], "y": ["p", "r"]},
        {"x": ["1", "2"], "t": ["a", "b"], "y": ["p", "q"]},
        {"x": [1.0], "t": ["a"], "y": ["p"]},
        None,
    ],
)
def test_a_changed_file_is_named(tmp_path, rewritten):
    found = look(write(tmp_path, [pa.table({"x": [1.0, 2.0], "t": ["a", "b"], "y": ["p", "q"]})]))
    first = joined(found, "bins")
    np.testing.assert_array_equal(joined(found, "bins"), first)
    (tmp_path / "part.0.parquet").unlink()
    write(tmp_path, [pa.table(rewritten)] if rewritten else [])
    with pytest.raises(SourceChangedError, match=r"part\.0\.parquet"):
        blocks(found)


def test_a_partition_that_recomputes_differently_is_named():
    frame = dd.from_pandas(pd.DataFrame({"y": np.arange(100_000.0)}), npartitions=2)
    noisy = frame.map_partitions(lambda rows: rows.assign(x=np.random.random(len(rows))))
    with pytest.raises(SourceChangedError, match="partition 0 of the Dask DataFrame"):
        blocks(look(noisy, on=distant_runner()))


def test_a_shuffled_frame_is_computed_once_in_this_process():
    computed_rows = []
    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(900), "y": 1.0}), npartitions=9)
    counted = frame.map_partitions(_counting(computed_rows), meta=frame._meta)
    assert len(joined(look(counted.shuffle("x"), on=runner(memory=50_000)), "keys")) == 900
    assert sum(computed_rows) == 900


@pytest.mark.parametrize("max_bins", [255, 1000])
def test_rows_that_fit_only_when_compact_are_kept_and_binned_alike(max_bins):
    random, n_rows = np.random.default_rng(0), 10_000
    rare = random.normal(size=(12, n_rows)) * (random.random((12, n_rows)) < 0.05)
    rare[0, ::97], rare[1, 300:] = np.nan, 1.5
    columns = {f"x{index}": column for index, column in enumerate(rare)}
    columns |= {kind: random.integers(-99, 999, n_rows).astype(kind) for kind in ("i1", "u2")}
    columns |= {"t": random.integers(0, 300, n_rows).astype(str), "y": random.random(n_rows)}
    table = pa.table(columns)
    wide = pa.table({**columns, **{kind: columns[kind].astype("f8") for kind in ("i1", "u2")}})

    def kept():
        return look(table, on=runner(memory=32 * 80 * n_rows), max_bins=max_bins)

    read_twice = look(wide, on=distant_runner(), max_bins=max_bins)
    assert isinstance(kept().parts[0].inputs[0], KeptRows)
    assert essence(kept()) == essence(read_twice)
    np.testing.assert_equal(values(kept()), values(read_twice))


@pytest.mark.parametrize(
    ("labels", "reason"),
    [([0, 2**53], "too large"), ([-(2**53), 1], "too large"), (range(3000), "too many")],
)
def test_a_target_says_why_it_cannot_be_classes(labels, reason):
    target = look(pa.table({"x": labels, "y": labels})).target
    with pytest.raises(InputError, match=f"'y' has .*{reason}"):
        target.require_labels("y")


def _counting(lengths):
    return lambda rows: lengths.append(len(rows)) or rows


def test_empty_partitions_and_excluded_objects_are_harmless():
    frame = pd.DataFrame({"x": np.arange(40), "y": np.arange(40) % 2})
    lazy = dd.from_pandas(frame, npartitions=4)
    expected = essence(look(frame[frame.x > 25].assign(odd=object()), exclude=["odd"]))
    assert essence(look(lazy[lazy.x > 25].assign(odd=1), exclude=["odd"])) == expected


def test_blocks_do_not_share_memory_with_the_source():
    column = np.arange(1.0, 5.0)
    found = look(pa.table(dict.fromkeys("xwoy", column)), weight="w", offset="o")
    (block,) = read_blocks(found.parts[0], found.parts[0].inputs, found.recipe, 10**6)
    for array in (block.target, block.weight, block.offset):
        assert array.flags.writeable
        assert not np.shares_memory(array, column)
