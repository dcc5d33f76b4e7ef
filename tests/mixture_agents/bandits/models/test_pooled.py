"""The mathematics of the pooled regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from mixture_agents.bandits.models import evidence, forgetting, hurdle, pooled, relevance


def test_two_arms_by_hand():
    # Two rows each, with means 1 and 0. Each mean has the variance 1 + 1/2 around the shared one,
    # which is then (1 / 1.5) / (1 + 2 / 1.5) = 2/7. An arm moves 2/3 of the way from there.
    gram, moment = np.full((2, 1, 1), 2.0), np.array([[2.0], [0.0]])
    fit = pooled.posterior(gram, moment, 1.0, np.ones((2, 1)), np.ones(1), np.ones((1, 1)))
    assert_allclose(fit.weights, [[16 / 21], [2 / 21]])
    assert_allclose(fit.root**2, 1 / 3)


@pytest.mark.parametrize("arm_features", [0, 2])
def test_it_equals_one_dense_regression(arm_features):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4, 9, 3)), rng.normal(size=(4, 9))
    z = np.column_stack([np.ones(4), rng.normal(size=(4, arm_features))])
    own, shared = np.array([0.5, 0, 2]), np.tile([1, 0.3, 0], (1 + arm_features, 1))
    gram, moment = np.einsum("and,ane->ade", x, x), np.einsum("and,an->ad", x, y)
    fit = pooled.posterior(gram, moment, 0.7, z, own, shared)

    prior = np.kron(np.eye(4), np.diag(own)) + np.kron(z @ z.T, np.diag(shared[0]))
    rows = block_diag(*x)
    inverse = np.linalg.inv(rows @ prior @ rows.T + 0.7 * np.eye(36))
    assert_allclose(fit.weights.ravel(), prior @ rows.T @ inverse @ y.ravel(), atol=1e-4)
    assert_allclose(fit.own[1].ravel(), rows.T @ inverse @ y.ravel(), atol=1e-3)
    if not arm_features:
        assert_allclose(fit.own[0].ravel(), np.diag(rows.T @ inverse @ rows))


def test_the_evidence_by_hand():
    sparsity, quality = relevance.leave_out(np.array([[0.5]]), np.array([[1.0]]), np.ones(1))
    assert (sparsity.item(), quality.item()) == (1, 2)
    logs = relevance.log_evidence(sparsity, quality, np.array([[0.0, 1.0, 3.0]]))
    assert_allclose(logs, [[0, 1 - np.log(2) / 2, 1.5 - np.log(2)]])


def test_weak_evidence_counts_for_less_among_many_useless_groups():
    weak, useless = np.zeros(len(relevance.SHARES)), -1e5 * relevance.SHARES
    alone, crowded = (
        relevance.expected_shares(np.array([weak] + [useless] * n), np.zeros(n + 1, bool))[0]
        for n in (0, 100)
    )
    assert crowded < alone / 20


def test_the_noise_and_the_groups_that_matter_are_found():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.ones((3, 2000, 1)), rng.normal(size=(3, 2000, 6))], axis=2)
    y = np.array([[-1], [0], [1]]) * x[..., 1] + x[..., 2] + rng.normal(size=(3, 2000))
    design = evidence.Design(np.einsum("and,ane->ade", x, x), np.ones((3, 1)), np.arange(7))
    target = evidence.Target(np.einsum("and,an->ad", x, y), np.sum(y**2))
    shares, noise = evidence.fit(design, target, evidence.first_prior(), steps=20).prior
    assert noise * y.var() == pytest.approx(1, abs=0.05)
    assert np.flatnonzero(shares[evidence.OWN] > 1e-3).tolist() == [1]
    assert shares[evidence.SHARED, 2] > 0.3 > 5e-3 > shares[evidence.SHARED, 3:].max()


def test_sizes_by_hand():
    # The variance is 8 within the arms and (36 - 8) / 4 = 7 between them: a prior of 8/7 rows.
    totals, events = np.array([6.0, 18, 0]), np.array([2.0, 2, 0])
    assert_allclose(hurdle.mean_sizes(totals, events, 1 + 25 + 49 + 121), [45 / 11, 87 / 11, 6])
    assert_allclose(hurdle.mean_sizes(totals, events, 1000), 6)


@pytest.mark.parametrize(("sizes", "parts"), [([1, 9], 2), ([5, 5], 1)], ids=["revenue", "clicks"])
def test_only_rewards_whose_sizes_vary_are_split(sizes, parts):
    y, x = np.tile([*sizes, 0, 0, 0], 20), np.column_stack([np.ones(100), np.arange(100)])
    design = evidence.Design((x.T @ x)[None], np.ones((1, 1)), np.arange(2))
    whole = evidence.Target(((y - 3) @ x)[None], np.sum((y - 3.0) ** 2))
    split = hurdle.split(design, whole, 3, ((y != 0) @ x)[None])
    assert len(split) == parts
    assert_allclose(sum(part.moment for part in split), whole.moment)
    if parts == 2:
        assert [part.squares for part in split] == [40 * 25, 20 * (49 + 1 + 3 * 9)]


def test_cusum_by_hand():
    assert forgetting.cusum(1, np.array([2, -5, 1, 1, -1])).tolist() == [3, 0, 1, 2, 1]
