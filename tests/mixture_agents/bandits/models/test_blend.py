"""The blend of the reward models, and what arms that are numbers learn from each other."""

import numpy as np
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents import Bandit
from mixture_agents.bandits.models.blend import BlendModel, non_negative
from mixture_agents.bandits.models.reward_model import Batch


@given(st.integers(0, 10_000), st.integers(1, 12))
def test_its_solver_agrees_with_scipy(seed, size):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(40, size)) + generator.normal(size=(40, 1))
    y = x @ generator.normal(size=size) + generator.normal(size=40)
    expected, _ = scipy.optimize.nnls(x, y)
    np.testing.assert_allclose(non_negative(x.T @ x, x.T @ y), expected, atol=1e-7)


def test_it_predicts_better_than_its_best_member_and_leaves_out_a_wrong_one():
    generator, model = np.random.default_rng(0), BlendModel()
    truth = generator.normal(size=5000)
    members = truth[:, None] * [1, 1, -1] + generator.normal(size=(5000, 3)) * [0.5, 0.7, 0.1]
    reward = truth + generator.normal(size=5000)
    model.learn(Batch(np.hstack([0 * members, members]), np.zeros(5000), reward, np.ones(5000)))
    weights = model.parameters["weights"][3:]
    assert weights[2] == 0
    assert np.mean((members @ weights - truth) ** 2) < 0.7 * np.mean((members[:, 0] - truth) ** 2)


def test_a_price_that_was_never_tried_is_judged_by_its_neighbours():
    prices, generator = np.arange(10, 40), np.random.default_rng(0)
    played = generator.choice(prices[::2], 3000)
    log = {"action": played, "reward": generator.normal(-(((played - 21) / 10) ** 2), 0.5)}
    bandit = Bandit(prices.tolist(), seed=0)
    bandit.learn(log | {"propensity": 1 / 15})
    untried = np.array(list(bandit.scores().values()))[1:-1:2]
    np.testing.assert_allclose(untried, -(((prices[1:-1:2] - 21) / 10) ** 2), atol=0.25)
