import numpy as np
import pytest

from dboost.kernels.histograms import HESSIAN_BITS, build_histograms, new_scratch


@pytest.mark.parametrize("seed", range(12))
def test_the_tuned_kernel_equals_plain_numpy(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features = 7000, int(rng.choice([1, 3, 8, 13, 70, 131]))
    dtype, most = (np.uint16, 300) if seed % 3 == 0 else (np.uint8, 256)
    n_bins = rng.integers(2, most + 1, n_features)
    bins = rng.integers(0, n_bins, (n_rows + 64, n_features)).astype(dtype)[:n_rows]
    bins[:, 0] = 1  # with the largest Hessians, this fills a chunk's lane to the brim
    pairs = np.c_[rng.integers(-(2**48), 2**48, n_rows), np.full(n_rows, 2**HESSIAN_BITS)]
    features = np.sort(rng.permutation(n_features)[: max(n_features // (1 + seed % 4) ** 2, 1)])
    offsets = np.r_[0, np.cumsum(n_bins[features])]
    rows, starts = rng.permutation(n_rows).astype(np.uint32), np.array([0, 9, 9, 500, 6500])
    slots, scratch = np.array([2, 0, 3, 1]), new_scratch(dtype)

    built = np.full((4, 3, offsets[-1]), 99)
    for overwrite in (True, False):
        build_histograms(
            bins, pairs / [4, 8], (4.0, 8.0), rows, starts, slots, features, offsets, overwrite,
            scratch, built,
        )  # fmt: skip

    expected = np.zeros_like(built)
    for slot, start, stop in zip(slots, starts, starts[1:], strict=False):
        these = rows[start:stop]
        cells = bins[these][:, features] + offsets[:-1]
        for kind, values in enumerate([pairs[these, :1], pairs[these, 1:], 1]):
            np.add.at(expected[slot, kind], cells, 2 * values)
    np.testing.assert_array_equal(built, expected)
