import math

import numpy as np
import pytest
import tensorflow as tf

from multi_component.agents import losses


def advantages(discounts, is_transition):
    rewards, values = tf.constant([[1.0, 2, 3]]), tf.constant([[1.0, 2, 4, 8]])
    found = losses.generalized_advantages(
        rewards, tf.constant([discounts]), values, tf.constant([is_transition]), 0.5
    )
    return found[0].numpy().tolist()


def test_advantages_within_an_episode():
    # The errors are 1 + 1 - 1, 2 + 2 - 2 and 3 + 4 - 4, and a quarter is carried back.
    assert advantages([0.5, 0.5, 0.5], [True, True, True]) == [1.6875, 2.75, 3]


def test_a_time_limit_bootstraps_and_nothing_spills():
    assert advantages([0.5, 0.5, 0.5], [True, False, True]) == [1, 0, 3]


def test_a_termination_does_not_bootstrap():
    assert advantages([0.0, 0.5, 0.5], [True, False, True]) == [0, 0, 3]


def test_clipping_limits_only_the_gain():
    log_ratios = tf.math.log([2.0, 2, 0.5, 0.5])
    found = losses.clipped_surrogate_loss(log_ratios, tf.constant([1.0, -1, 1, -1]), 0.2)
    np.testing.assert_allclose(found, [-1.2, 2, -0.5, 0.8], 1e-6)


def test_the_minimum_is_taken_before_the_expectation():
    q_values = [tf.constant([[0.0, 10]]), tf.constant([[10.0, 0]])]
    assert losses.expected_minimum(q_values, tf.constant([[0.5, 0.5]])) == 0


@pytest.mark.parametrize("branches, tolerance", [(3, 1e-5), (7, 0.05)])
def test_the_expected_minimum_over_branches_is_that_over_joint_actions(branches, tolerance):
    rng = np.random.default_rng(0)
    tables, probabilities = rng.normal(size=(2, branches, 3)), rng.dirichlet([5] * 3, branches)
    joint = np.arange(branches), np.indices([3] * branches).reshape(branches, -1).T
    expected = tables[:, joint[0], joint[1]].sum(-1).min(0) @ probabilities[joint].prod(-1)
    found = losses.expected_minimum(list(tf.constant(tables)), tf.constant(probabilities))
    assert found.numpy() == pytest.approx(expected, abs=tolerance)


def test_policy_change():
    found = losses.policy_change(tf.math.log([2.0, 1.1]), 0.2)
    np.testing.assert_allclose(found["kl"], [0.306853, 0.00469], atol=1e-5)
    assert found["clip_fraction"].numpy().tolist() == [1, 0]


def test_soft_critic_loss():
    q_values = [tf.constant([1.0, 1]), tf.constant([5.0, 3])]
    rewards, discounts, next_values = tf.constant([[1.0, 1], [0.5, 0], [2, 100]])
    # The targets are 2 and 1: (1 + 9) / 2 and (0 + 4) / 2.
    found = losses.soft_critic_loss(q_values, rewards, discounts, next_values)
    assert found.numpy().tolist() == [5, 2]


def test_temperature_falls_while_entropy_is_in_excess():
    log_temperature = tf.Variable(math.log(0.5))
    with tf.GradientTape() as tape:
        loss = losses.temperature_loss(log_temperature, tf.constant(3.0))
    assert float(loss) == pytest.approx(-2.0794415)
    assert float(tape.gradient(loss, log_temperature)) == 3


def test_rows_of_weight_zero_do_not_count():
    values, weights = tf.constant([1.0, 3, 1000]), tf.constant([1.0, 1, 0])
    assert losses.standardized(values, weights)[:2].numpy().tolist() == [-1, 1]
    assert float(losses.weighted_mean(values, 0 * weights)) == 0
