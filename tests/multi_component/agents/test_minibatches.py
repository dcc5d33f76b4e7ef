import math

import numpy as np
import tensorflow as tf

from multi_component.agents import minibatches


def visits(plan, weights):
    seen = []

    def step(data, weights, seed):
        seen.append(np.where(weights > 0, data, -1))
        return tf.constant(2.0)

    weights = tf.constant(weights, tf.float32)
    data = tf.reshape(tf.range(tf.size(weights)), weights.shape)
    return float(plan.run(step, data, weights, tf.constant([1, 2]))), seen


def test_each_epoch_visits_each_weighted_row_once_in_a_new_order():
    loss, seen = visits(minibatches.Minibatches(2, 5), np.arange(40).reshape(2, 20) % 2)
    first, second = np.reshape(seen, (2, 20)).tolist()
    assert sorted(first) == sorted(second) == list(range(1, 40, 2))
    assert first != second
    assert loss == 2


def test_sequences_stay_whole_and_within_one_environment():
    _, (seen,) = visits(minibatches.Minibatches(1, 15, 3), np.ones((2, 4)))
    assert sorted(seen.tolist()) == [[-1, -1, -1], [0, 1, 2], [3, -1, -1], [4, 5, 6], [7, -1, -1]]


def test_no_weight_means_no_step():
    assert visits(minibatches.Minibatches(3, 4), np.zeros((2, 4))) == (0, [])


def test_strides_are_prime():
    assert len(minibatches._PRIMES) > 100
    assert all((n % np.arange(2, math.isqrt(n) + 1)).all() for n in minibatches._PRIMES)
