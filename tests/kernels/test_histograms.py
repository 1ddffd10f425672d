import numpy as np
import pytest

from dboost.budget import Budget
from dboost.kernels.histograms import build_histograms
from dboost.kernels.packing import FULL, SHORT, UNIT_HESSIANS, pack
from dboost.shards.bands import dense_layout, sparse_layout
from dboost.shards.sparse import list_if_sparse
from dboost.shards.store import Store

PACKINGS = {"full": FULL, "unit": UNIT_HESSIANS, "short": SHORT}


def packed(pairs, packing, dithers=False):
    words, keys = pairs / [[4], [8]], np.arange(pairs.shape[1], dtype=np.uint64)
    pack(words, (4.0, 8.0), packing.fields, dithers, keys, np.uint64(7))
    return words.view(np.int64)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("name", PACKINGS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_tuned_kernel_equals_plain_numpy(seed, name, is_sparse):
    rng, packing = np.random.default_rng(seed), PACKINGS[name]
    n_rows, n_features = 7000, int(rng.choice([16, 70] if is_sparse else [1, 3, 8, 13, 70, 131]))
    dtype, most = (np.uint16, 300) if seed % 3 == 0 else (np.uint8, 256)
    n_bins = rng.integers(2, most + 1, n_features)
    bins = rng.integers(0, n_bins, (n_rows, n_features)).astype(dtype)
    bins[:, 0] = 1  # with the largest derivatives, this fills a chunk's fields to the brim
    gradients = rng.integers(-(2**packing.gradient_bits), 2**packing.gradient_bits, n_rows)
    if seed % 2:
        gradients[:] = (-1) ** (seed // 2) * 2 ** min(packing.gradient_bits, 48)
    pairs = np.array([gradients, np.full(n_rows, 1 if name == "unit" else 2**packing.hessian_bits)])
    features = np.sort(rng.permutation(n_features)[: max(int(n_features / (1 + seed % 4 / 2)), 1)])
    offsets = np.r_[0, np.cumsum(n_bins[features])]
    rows, starts = rng.permutation(n_rows).astype(np.uint32), np.array([0, 9, 9, 500, 6500])
    slots, sparse = np.array([2, 0, 3, 1]), (rows[:0], rows[:0], bins[0, :0])
    groups = np.c_[starts[:-1], starts[1:], slots * len(packing.fields), [0, 0, 0, 0]]
    if is_sparse:
        bins = np.where(rng.random(bins.shape) < 0.9, bins[0], bins)
        sparse = tuple(
            list_if_sparse(bins, n_bins, Store(Budget(1 << 30, 1), None)).open().values()
        )
    bands, tables, n_cells = (sparse_layout if is_sparse else dense_layout)(n_bins, features)

    built, cells = np.full((4, len(packing.fields), offsets[-1]), 99), np.zeros(n_cells, np.int64)
    for overwrite in (True, False):
        build_histograms(
            bins, sparse, packed(pairs, packing), packing.fields, rows, groups,
            bands, tables, overwrite, cells, built.reshape(-1, offsets[-1]),
        )  # fmt: skip

    expected = np.zeros_like(built)
    for slot, start, stop in zip(slots, starts, starts[1:], strict=False):
        these = rows[start:stop]
        places = bins[these][:, features] + offsets[:-1]
        for kind, values in enumerate([*pairs[:, these, None], 1][: len(packing.fields)]):
            np.add.at(expected[slot, kind], places, 2 * values)
    np.testing.assert_array_equal(built, expected)
    assert not cells.any()


def test_dithered_rounding_has_no_bias():
    words = packed(np.tile([[-2.3], [0.04]], 100_000), SHORT, dithers=True)[0]
    means = [np.mean(words >> shift & mask) for _, shift, mask in SHORT.fields]
    np.testing.assert_allclose(means, [-2.3, 0.04, 1], atol=0.005)
