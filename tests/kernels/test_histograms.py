import numpy as np
import pytest

from dboost.budget import Budget
from dboost.kernels.histograms import find_calm_rows
from dboost.kernels.listing import BUILT, IS_PACKED, JOB_SIZE, PLANE, TREE, root_job
from dboost.kernels.packing import CHUNK, FULL, SHORT, UNIT_HESSIANS, pack, widened
from dboost.kernels.routing import EXCLUDED, IDLE, NODE_SHIFT
from dboost.shards.adder import Adder
from dboost.shards.sparse import list_if_sparse
from dboost.shards.store import Store

PACKINGS = {"full": FULL, "unit": UNIT_HESSIANS, "short": SHORT}
N_ROWS, N_TREES, N_NODES = 20_000, 2, 6


def packed(pairs, packing):
    """One tree's words. Whole numbers stay as they are, also when dithered."""
    keys = np.arange(pairs.shape[1], dtype=np.uint64)
    seeds = np.array([7] if packing.dithers else [], np.uint64)
    words = np.empty((1, packing.n_words * len(keys)), packing.dtype)
    pack((pairs / [[4], [8]])[:, None], (4.0, 8.0), packing.fields, keys, seeds, words, 0)
    return words


def words_of(sums, packing):
    words = np.zeros((packing.n_words, len(sums[0])), np.int64)
    for values, (word, shift, _) in zip(sums, packing.fields, strict=True):
        words[word] += values << shift
    return words


def calm_rows_of(bins, n_bins):
    calm_rows = np.empty(len(bins), np.int64)
    find_calm_rows(bins, bins.shape[1], n_bins, np.zeros(n_bins.max(), np.int64), calm_rows)
    return np.append(calm_rows, calm_rows.min())


def random_pairs(rng, packing, to_the_brim):
    gradients = rng.integers(-(2**packing.gradient_bits), 2**packing.gradient_bits, N_ROWS)
    if to_the_brim:
        gradients[:] = rng.choice([-1, 1]) * 2 ** min(packing.gradient_bits, 47)
    hessian = 1 if packing is UNIT_HESSIANS else 2**packing.hessian_bits
    return np.array([gradients, np.full(N_ROWS, hessian)])


def random_states(rng):
    """Of each tree's nodes, one has several chunks of rows, one none, and the last is idle."""
    nodes = rng.choice(N_NODES, (N_TREES, N_ROWS), p=[0.1, 0.6, 0, 0.05, 0.15, 0.1])
    flags = IDLE * (nodes == N_NODES - 1) + EXCLUDED * (rng.random(nodes.shape) < 0.1)
    return (nodes + N_NODES * np.c_[:N_TREES]) << NODE_SHIFT | flags


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", PACKINGS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_tuned_kernels_equal_plain_numpy(seed, name, is_sparse):
    rng, packing = np.random.default_rng(seed), PACKINGS[name]
    n_features = int(rng.choice([24, 45] if is_sparse else [1, 3, 5, 13, 70]))
    dtype, most = (np.uint16, 330) if seed % 3 == 0 else (np.uint8, 256)
    n_bins, n_channels = rng.integers(2, most + 1, n_features), [1, 3, 1, 1, 1, 5, 1, 1][seed % 8]
    bins = rng.integers(0, n_bins[:, None], (n_features, N_ROWS)).astype(dtype)
    if seed % 6 < 4:
        bins[0] = 1  # with the largest derivatives, this fills a chunk's fields to the brim
    if is_sparse:
        bins[8:] = np.where(rng.random(bins[8:].shape) < 0.93, bins[8:, :1], bins[8:])
        bins[9] = rng.random(N_ROWS) < 0.45  # its section has a cell that overflows a chunk
    pairs, states = random_pairs(rng, packing, seed % 2), random_states(rng)
    classes = rng.integers(0, n_channels, N_ROWS)
    arrays = {
        "bins": bins,
        "calm_rows": calm_rows_of(bins, n_bins),
        "states": states.astype(np.uint32 if seed % 3 == 0 else np.uint16),
        "words": packed(pairs, packing),
        "channels": classes.astype(np.uint16),
    }
    if is_sparse:
        arrays |= list_if_sparse(bins, N_ROWS, n_bins, Store(Budget(1 << 30, 1), None)).open()
    chosen = np.sort(rng.permutation(n_features)[: max(int(n_features / (1 + seed % 4 / 2)), 1)])
    offsets = np.r_[0, np.cumsum(n_bins[chosen])]
    features = np.column_stack([chosen, n_bins[chosen], offsets[:-1]])

    sums, expected = [*pairs, np.ones(N_ROWS, int)][: len(packing.fields)], []
    jobs = np.zeros((4 * N_TREES, JOB_SIZE), np.int64)
    jobs[:, BUILT] = (np.arange(1, 5) + N_NODES * np.c_[:N_TREES]).ravel()
    for job in jobs:
        job[TREE], job[PLANE] = job[BUILT] // N_NODES, len(expected)
        is_own = states[job[TREE]] == job[BUILT] << NODE_SHIFT
        job[IS_PACKED] = is_own.sum() <= CHUNK
        for channel in range(n_channels):
            rows = np.flatnonzero(is_own & (classes == channel))
            for values in words_of(sums, packing) if job[IS_PACKED] else sums:
                expected.append(np.zeros(offsets[-1], np.int64))
                np.add.at(
                    expected[-1], bins[chosen][:, rows] + offsets[:-1, None], values[None, rows]
                )

    adder = Adder(
        packing,
        n_channels,
        int(n_bins.max()),
        most_entries=(N_ROWS + 1) * (seed % 2 + 1),
        table_bytes=40_000 if seed % 5 == 0 else 1 << 24,
    )
    built = np.full(np.shape(expected), 99)
    for start, stop in (0, 777), (777, N_ROWS):
        adder.add(arrays, start, stop, jobs, features, start == 0, built)
    np.testing.assert_array_equal(built, expected)


@pytest.mark.parametrize("name", PACKINGS)
@pytest.mark.parametrize("most_bins", [3, 256])
def test_roots_with_few_gaps_in_their_rows(name, most_bins):
    rng, packing, n_bins = np.random.default_rng(0), PACKINGS[name], np.full(11, most_bins)
    bins = rng.integers(0, most_bins, (11, N_ROWS)).astype(np.uint8)
    pairs, is_in = random_pairs(rng, packing, False), np.ones(N_ROWS, bool)
    is_in[[0, 1, 2, 9000]] = False
    arrays = {
        "bins": bins,
        "calm_rows": calm_rows_of(bins, n_bins),
        "states": (EXCLUDED * ~is_in[None]).astype(np.uint16),
        "words": packed(pairs, packing),
        "channels": np.empty(0, np.uint16),
    }
    features = np.column_stack([np.arange(11), n_bins, np.arange(11) * most_bins])
    built, expected = np.zeros((2, len(packing.fields), 11 * most_bins), np.int64)
    for plane, values in zip(expected, [*pairs, np.ones(N_ROWS, int)], strict=False):
        np.add.at(plane, bins[:, is_in] + features[:, 2:], values[None, is_in])
    adder = Adder(packing, 1, most_bins, most_entries=N_ROWS + 1, table_bytes=1 << 24)
    for start, stop in (0, 8000), (8000, N_ROWS):
        adder.add(arrays, start, stop, np.array([root_job(0)]), features, start == 0, built)
    np.testing.assert_array_equal(built, expected)


@pytest.mark.parametrize("seed", range(3))
def test_no_stretch_of_calm_rows_overflows_a_bin(seed):
    rng, n_bins = np.random.default_rng(seed), np.array([256, 256, 256, 100, 40, 2])
    bins = rng.integers(0, n_bins[:, None], (6, 1_200_000)).astype(np.uint8)
    bins[1, rng.integers(2000, 1_190_000) :][:5000] = 7  # a run that the first rows do not show
    bins[2, 65_536 * rng.integers(1, 18) - 1500 :][:3000] = 7  # across two counted stretches
    calm_rows = calm_rows_of(bins, n_bins)
    assert calm_rows[0] > 500_000
    assert calm_rows[1] == calm_rows[5] == CHUNK
    for column, n_rows in zip(bins, calm_rows, strict=False):
        order = np.argsort(column, kind="stable")
        overflows = column[order[CHUNK:]] == column[order[:-CHUNK]]
        assert (order[CHUNK:] - order[:-CHUNK])[overflows].min() >= n_rows


def test_dithered_rounding_has_no_bias():
    words = widened.py_func(packed(np.tile([[-2.3], [0.04]], 100_000), SHORT).astype(np.int64))
    means = [np.mean(words >> shift & mask) for _, shift, mask in SHORT.fields]
    np.testing.assert_allclose(means, [-2.3, 0.04, 1], atol=0.005)
