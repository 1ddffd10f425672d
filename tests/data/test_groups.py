from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from tests.data.reading import blocks, look, pieces, runner, write


def rows_by_group(found, memory):
    groups = {}
    for block in blocks(found, memory):
        for start, stop in pairwise(block.group_starts):
            assert len(set(block.keys[start:stop])) == 1
            assert block.keys[start] not in groups
            groups[block.keys[start]] = block.target[start:stop].tolist()
            assert block.values()[start:stop, 0].tolist() == groups[block.keys[start]]
    return groups


@pytest.mark.parametrize("order", ["neighbours", "one huge group", "scattered", "one stray row"])
@pytest.mark.parametrize("stored", [pa.int64(), pa.string()])
def test_groups_come_whole_and_in_source_order(tmp_path, order, stored):
    random = np.random.default_rng(0)
    ids = np.repeat(random.permutation(300), random.integers(1, 40, 300)) + 2**60
    if order == "scattered":
        random.shuffle(ids)
    elif order == "one huge group":
        ids[500:-500] = 1
    elif order == "one stray row":
        ids[-1] = ids[0]
    rows, kept = np.arange(len(ids), dtype=float), random.random(len(ids)) < 0.9
    kept[[0, -1]] = True
    table = pa.table({"x": rows, "q": pa.array(ids).cast(stored), "y": pa.array(rows, mask=~kept)})
    expected = rows_by_group(look(table, group="q"), 10**7)
    assert sorted(expected.values()) == sorted(
        rows[kept & (ids == group)].tolist() for group in np.unique(ids[kept])
    )
    found = look(write(tmp_path, pieces(table, 701)), group="q", on=runner(5, 1, 200_000))
    assert len(found.parts) > 1
    assert rows_by_group(found, 30_000) == expected
    if order in ("neighbours", "one huge group"):
        assert sum(part.span.n_rows for part in found.parts) <= len(table)


def test_group_keys_do_not_depend_on_the_number_type():
    keys = [
        rows_by_group(look(pa.table({"x": [0, 1], "q": ids, "y": [0, 1]}), group="q"), 10**6)
        for ids in ([-3, 4], [-3.0, 4.0], pa.array([-3, 4], pa.int8()).dictionary_encode())
    ]
    assert keys[0] == keys[1] == keys[2]
