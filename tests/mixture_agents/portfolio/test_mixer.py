import numpy as np
import pytest
import tensorflow as tf

from mixture_agents.portfolio.mixer import ReturnMixer, probability_of_best


def feed(mixer, returns_by_member):
    members = [m for m, own in enumerate(returns_by_member) for _ in own]
    returns = np.float32(np.concatenate(returns_by_member))
    mixer.update(tf.constant(members), tf.constant(returns), tf.ones(len(members), tf.bool))
    return mixer.shares.numpy()


def test_probability_of_best():
    means, errors = tf.constant([[2**0.5, 0, 9], [1, 1, 1]], tf.float64)
    found = probability_of_best(means, errors, tf.constant([True, True, False]))
    np.testing.assert_allclose(found, [0.8413, 0.1587, 0], atol=0.005)  # The normal CDF at 1.


@pytest.mark.parametrize("scale, shift", [(1, 0), (1e-4, 0), (1e5, -1e7)])
def test_the_better_member_gets_all_but_the_floor_at_any_scale(scale, shift):
    returns = np.array([[1.0, 2] * 10, [5, 6] * 10]) * scale + shift
    np.testing.assert_allclose(feed(ReturnMixer(2, 0.2), returns), [0.1, 0.9], atol=1e-3)


@pytest.mark.parametrize("value", [0.0, 500.0])
def test_equal_returns_give_equal_shares(value):
    np.testing.assert_allclose(feed(ReturnMixer(2, 0.2), [[value] * 9] * 2), 0.5, atol=1e-3)


def test_a_member_that_has_not_finished_an_episode_is_not_written_off():
    assert feed(ReturnMixer(2, 0.0), [[5.0, 6, 7], []])[1] == pytest.approx(0.5, abs=1e-3)


def test_a_slow_starter_takes_over_though_its_lifetime_mean_is_lower():
    mixer = ReturnMixer(2, 0.2)
    for episode in range(100):
        shares = feed(mixer, [[5.0], [0.0 if episode < 70 else 8.0]])
    assert shares[1] > 0.85


def test_the_last_member_is_not_retired():
    mixer = ReturnMixer(2, 0.2)
    assert mixer.retire(tf.constant([True, False]))
    assert not mixer.retire(tf.constant([False, True]))
    assert feed(mixer, [[9.0], [1.0]]).tolist() == [0, 1]
