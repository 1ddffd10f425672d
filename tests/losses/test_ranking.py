import itertools

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import ndcg_score

from dboost.errors import InputError
from dboost.losses import LambdaRank, Scored
from dboost.metrics import resolve_metrics


def plain_lambdas(relevance, scores, truncation):
    """One group's gradients and Hessians, a pair at a time."""
    gains, order = 2**relevance - 1, np.argsort(-scores, kind="stable")
    discounts = 1 / np.log2(np.arange(len(scores)) + 2)
    ideal = (np.sort(gains)[::-1] * discounts)[:truncation].sum()
    sums, total = np.zeros((2, len(scores))), 0
    for i, j in itertools.combinations(range(len(scores)), 2):
        worse, better = sorted((order[i], order[j]), key=gains.__getitem__)
        if i >= truncation or gains[worse] == gains[better]:
            continue
        lead = scores[better] - scores[worse]
        stake = (gains[better] - gains[worse]) * (discounts[i] - discounts[j]) / ideal
        stake /= 0.01 + abs(lead) if np.ptp(scores) else 1
        wrong = expit(-lead)
        sums[0, [better, worse]] += [-stake * wrong, stake * wrong]
        sums[1, [better, worse]] += stake * wrong * (1 - wrong)
        total += 2 * stake * wrong
    return sums * (np.log2(1 + total) / total if total else 1)


@pytest.mark.parametrize("spread", [0, 1, 80, 5000])
@pytest.mark.parametrize("truncation", [3, 30])
def test_derivatives_equal_a_plain_sum_over_pairs(truncation, spread):
    rng, starts = np.random.default_rng(0), np.cumsum([0, 4, 1, 2, 7, 45])
    relevance, raw = rng.integers(4, size=59) * 1.0, spread * rng.normal(size=(1, 59)).round(1)
    relevance[:4] = 0
    sums = np.empty((2, 1, 59))
    LambdaRank(truncation).derive(Scored(relevance, raw, None, starts), *sums)
    for group in itertools.starmap(slice, itertools.pairwise(starts)):
        expected = plain_lambdas(relevance[group], raw[0, group], truncation)
        np.testing.assert_allclose(sums[:, 0, group], expected, atol=1e-12)


@pytest.mark.parametrize("grade_step", [1, 0.7, 15])
@pytest.mark.parametrize("size", [7, 8, 9, 64, 200, 1100])
def test_a_group_of_any_size_and_grades_is_derived_alike_anywhere(size, grade_step):
    rng, loss = np.random.default_rng(size), LambdaRank(9)
    relevance = rng.integers(4, size=size + 1200) * float(grade_step)
    raw = rng.normal(size=(1, size + 1200)).round(1)
    own = Scored(relevance[-size:], raw[:, -size:], None, np.array([0, size]))
    alone, together = np.empty((2, 1, size)), np.empty((2, *raw.shape))
    losses = loss.derive(own, *alone)
    loss.derive(Scored(relevance, raw, None, np.array([0, 1197, 1200, 1200 + size])), *together)
    np.testing.assert_array_equal(alone, together[:, :, -size:])
    np.testing.assert_allclose(alone[:, 0], plain_lambdas(own.target, own.raw[0], 9), atol=1e-12)
    np.testing.assert_array_equal(losses, loss.losses(own))
    assert 1 - losses[0] == pytest.approx(ndcg_score([2**own.target - 1], own.raw, k=9))


def test_a_huge_group_loses_one_minus_its_ndcg():
    rng, loss = np.random.default_rng(0), LambdaRank()
    size = 300_000  # all of its pairs would take minutes
    rows = Scored(
        rng.integers(4, size=size) * 1.0, rng.random((1, size)), None, np.array([0, size])
    )
    gradients, hessians = np.empty((2, 1, size))
    losses = loss.derive(rows, gradients, hessians)
    (ndcg,) = resolve_metrics(["ndcg@30"], loss)
    assert losses.mean() == pytest.approx(1 - ndcg.finish(ndcg.summarise(rows)))
    assert gradients.sum() == pytest.approx(0, abs=1e-9)


def test_groups_are_required():
    with pytest.raises(InputError, match="group"):
        LambdaRank().losses(Scored(np.zeros(2), np.zeros((1, 2))))
