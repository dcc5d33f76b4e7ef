import numpy as np
import pytest
import tensorflow as tf

from mixture_agents import AdaptiveMixtureAgent
from tests.mixture_agents.fakes import fixed_arms, logged, simulator


def f64(value):
    return tf.constant(value, tf.float64)


@pytest.fixture(scope="module")
def three():
    """One compiled mixture of three fixed arms, which each call of the fixture's value resets."""
    agent = AdaptiveMixtureAgent(fixed_arms(3))
    run, start = simulator(agent), [(v, v.numpy()) for v in agent.variables]

    def reset():
        for variable, value in start:
            variable.assign(value)
        return run

    return reset


@pytest.mark.slow
def test_it_finds_the_best(three):
    assert three()(100, [0.3, 0.6, 0.4])[1] > 0.9


@pytest.mark.parametrize(("scale", "shift"), [(1024.0, 0.0), (2.0**-30, 0.0), (3.0, -1e6)])
def test_scale_and_shift_change_nothing(scale, shift):
    plain, moved = (simulator(AdaptiveMixtureAgent(fixed_arms(2))) for _ in range(2))
    np.testing.assert_allclose(moved(30, [0.5, 0.55], scale, shift), plain(30, [0.5, 0.55]), 1e-5)


def test_it_copes_with_rare_clicks(three):
    run = three()
    assert np.mean([run(10, [0.02, 0.02, 0.04])[2] for _ in range(100)]) > 0.8


@pytest.mark.parametrize(
    ("after", "batches"), [([0.3, 0.7, 0.3], 60), ([0.7, 0.95, 0.3], 1500)], ids=["falls", "passed"]
)
def test_it_follows_a_change_after_a_long_calm(three, after, batches):
    run = three()
    assert run(10_000, [0.7, 0.3, 0.3])[0] > 0.95
    assert run(batches, after)[1] > 0.8


def test_a_slow_starter_that_learns_only_from_its_own_rows_is_not_starved():
    agents = fixed_arms(2)
    run = simulator(AdaptiveMixtureAgent(agents))
    for _ in range(60):
        share = run(5, [0.6, min(0.9, 0.1 + float(agents[1].rows) / 600)])
    assert share[1] > 0.9


def test_equal_rewards_leave_equal_shares(three):
    np.testing.assert_allclose(three()(50, [1.0, 1.0, 1.0], 0.1, 7.3), 1 / 3, rtol=1e-6)


def test_a_sub_agent_is_credited_for_actions_that_it_only_proposed():
    agent = AdaptiveMixtureAgent(fixed_arms(3))
    proposed = [[True, False, True], [False, True, False]] * 200
    agent.train(
        logged([0, 1] * 200, [1, 0] * 200, proposed=proposed, propensity=[2 / 3, 1 / 3] * 200)
    )
    first, second, never_chosen = agent.mixture_probabilities().numpy()
    assert never_chosen == pytest.approx(first)
    assert second < 0.1
