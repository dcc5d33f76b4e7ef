import numpy as np
import pytest
import tensorflow as tf
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
from tf_agents.trajectories import PolicyStep, restart

from mixture_agents import RidgeBanditAgent
from mixture_agents.bandits.tf import ridge
from tests.mixture_agents.fakes import ACTION, TIME_STEP, contexts, played, values

SCORES = ("predicted_rewards_mean", "predicted_rewards_optimistic")


def random_experience(agent, rows, reward=None):
    time_step = contexts(rows)
    action = tf.random.uniform([rows], 0, 4, tf.int32)
    step = PolicyStep(action, (), agent.collect_policy.action(time_step).info)
    paid = reward(time_step.observation, action) if reward else tf.random.normal([rows])
    return played(time_step, step, paid)


@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0.3, "gamma": 0.8, "tikhonov_weight": 0.5, "add_bias": True}]
)
def test_scores_agree_with_stock_linucb(settings):
    ours, stock = (
        kind(TIME_STEP, ACTION, emit_policy_info=SCORES, **settings)
        for kind in (RidgeBanditAgent, LinearUCBAgent)
    )
    for rows in (20, 7, 33):
        experience, weights = random_experience(ours, rows), tf.random.uniform([rows])
        losses = [agent.train(experience, weights).loss for agent in (ours, stock)]
        np.testing.assert_allclose(*losses, rtol=1e-3)
    time_step = contexts(20)
    actual, expected = (agent.collect_policy.action(time_step) for agent in (ours, stock))
    for name in SCORES:
        np.testing.assert_allclose(
            getattr(actual.info, name), getattr(expected.info, name), 0, 1e-4
        )
    np.testing.assert_array_equal(actual.action, expected.action)


def test_a_million_rank_one_updates_match_a_direct_solve():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1_000_000, 8)) * np.logspace(-2, 2, 8) + 3
    arm = generator.integers(0, 2, len(x), np.int32)
    inverse = tf.function(ridge.absorb, jit_compile=True)(
        tf.eye(8, batch_shape=[2], dtype=tf.float64), *map(tf.constant, (x, arm, len(x)))
    )
    for index in range(2):
        direct = np.linalg.inv(x[arm == index].T @ x[arm == index] + np.eye(8))
        np.testing.assert_allclose(inverse[index], direct, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("gamma", [0.01, 0.5, 0.9999])
def test_forgetting_keeps_the_prior(gamma):
    data = np.array([[50.0, 7.0], [7.0, 2.0]])
    faded = ridge.forget(tf.constant(np.linalg.inv(data + 2 * np.eye(2))[None]), gamma, 2.0)
    np.testing.assert_allclose(faded[0], np.linalg.inv(gamma * data + 2 * np.eye(2)), rtol=1e-10)


@pytest.mark.parametrize(("features", "low", "high"), [(64, 0.9, 1), (0, 0, 0.7)])
def test_only_random_features_learn_exclusive_or(features, low, high):
    right = lambda x: tf.cast(x[:, 0] * x[:, 1] > 0, tf.int32)  # noqa: E731
    agent = RidgeBanditAgent(TIME_STEP, ACTION, random_features=features, add_bias=True)
    agent.train(random_experience(agent, 2000, lambda x, a: tf.cast(a == right(x), tf.float32)))
    time_step = contexts(500)
    assert (
        low < np.mean(agent.policy.action(time_step).action == right(time_step.observation)) < high
    )


def test_thompson_samples_with_the_posterior_s_deviation():
    agent = RidgeBanditAgent(
        TIME_STEP,
        ACTION,
        exploration="thompson",
        alpha=0.5,
        emit_policy_info=["predicted_rewards_sampled"],
    )
    time_step = restart(tf.tile([[3.0, 4.0]], [2000, 1]), batch_size=2000)
    step = agent.collect_policy.action(time_step)
    assert np.std(step.info.predicted_rewards_sampled) == pytest.approx(2.5, rel=0.05)
    np.testing.assert_array_equal(step.action, np.argmax(step.info.predicted_rewards_sampled, 1))
    assert len(set(agent.policy.action(time_step).action.numpy())) == 1


def test_zero_weights_change_nothing_even_with_forgetting():
    agent = RidgeBanditAgent(TIME_STEP, ACTION, gamma=0.5)
    agent.train(random_experience(agent, 8))
    before = values(agent)
    assert agent.train(random_experience(agent, 8), tf.zeros([8, 1])).loss == 0
    assert values(agent) == before


def test_a_graph_takes_any_number_of_rows():
    eager, traced = (RidgeBanditAgent(TIME_STEP, ACTION) for _ in range(2))
    experience = random_experience(eager, 5)
    signature = tf.nest.map_structure(
        lambda t: tf.TensorSpec([None, None, *t.shape[2:]], t.dtype), experience
    )
    tf.function(lambda rows: traced.train(rows), input_signature=[signature])(experience)
    eager.train(experience)
    for actual, expected in zip(values(traced), values(eager), strict=True):
        np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    "settings",
    [{"gamma": 0}, {"alpha": -1}, {"exploration": "greedy"}, {"tikhonov_weight": 0}],
    ids=str,
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        RidgeBanditAgent(TIME_STEP, ACTION, **settings)


def test_a_model_too_large_is_refused_before_it_is_allocated():
    with pytest.raises(ValueError, match="too many for a ridge model"):
        RidgeBanditAgent(TIME_STEP, ACTION, random_features=100_000)


def test_absorbing_by_arm_matches_a_direct_solve_for_few_rows_and_many():
    x, arm = np.random.default_rng(0).normal(size=(43, 5)), np.int32([2] * 3 + [0] * 40)
    prior = 10 * tf.eye(5, batch_shape=[3], dtype=tf.float64)
    direct = [np.linalg.inv(x[arm == a].T @ x[arm == a] + np.eye(5) / 10) for a in range(3)]
    np.testing.assert_allclose(ridge.absorb_by_arm(prior, x, tf.constant(arm)), direct, atol=1e-10)


def test_arm_features_give_the_joint_ridge_regression():
    """Over features x for the arm's own weights and z x for the shared. Arm 3 has no rows."""
    generator = np.random.default_rng(0)
    z, time_step = generator.normal(size=(4, 2)), contexts(30)
    agent = RidgeBanditAgent(TIME_STEP, ACTION, tikhonov_weight=0.5, arm_features=z)
    arm, reward = np.arange(30, dtype=np.int32) % 3, np.float32(generator.normal(size=30))
    info = agent.collect_policy.action(time_step).info
    agent.train(played(time_step, PolicyStep(tf.constant(arm), (), info), tf.constant(reward)))
    x, described = time_step.observation.numpy(), np.hstack([np.eye(4), np.ones((4, 1)), z])
    design = np.einsum("nf,nd->nfd", described[arm], x).reshape(30, -1)
    weights = np.linalg.solve(design.T @ design + 0.5 * np.eye(14), design.T @ reward)
    expected = x @ (described @ weights.reshape(7, 2)).T
    np.testing.assert_allclose(agent.predicted_rewards(x), expected, atol=1e-5)
