"""The mathematics, with values worked out by hand."""

import math

import numpy as np
import pytest
import tensorflow as tf

from multi_component.demonstrations import iql, steps
from multi_component.demonstrations.cloning import cloning_loss
from multi_component.demonstrations.settings import DemonstrationSettings
from multi_component.episodes.scoring import paired_difference
from multi_component.policies.distributions import Categoricals, Gaussian


def test_labels_are_smoothed_over_legal_choices_towards_the_preferred():
    policy = Categoricals(tf.constant([[-1.0, -2.0, -1e9]]), tf.constant([[True, True, False]]))
    first = tf.constant([1.0, 0, 0])
    assert float(cloning_loss(policy, first)) == 1
    assert float(cloning_loss(policy, first, 0.2)) == pytest.approx(1.1)
    leaning = cloning_loss(policy, first, 0.2, tf.constant([[0.0, 7.0, 99.0]]))
    assert float(leaning) == pytest.approx(1 + 0.2 / (1 + math.exp(-4)))


def test_a_gaussian_is_given_its_deviation():
    policy = Gaussian(tf.constant([0.04]), tf.constant([math.log(0.1) + 1]), False, 0.0)
    assert float(cloning_loss(policy, tf.zeros([1]))) == pytest.approx(0.08)
    assert float(cloning_loss(policy, tf.zeros([1]), 0.1, None, True)) == pytest.approx(1 / 6 + 0.5)
    assert float(cloning_loss(policy, tf.zeros([1]), 0.1)) == pytest.approx(0.08 / 9 + 0.5)


def test_the_expectile_loss_weighs_gains_more():
    assert iql.expectile_loss(tf.constant([2.0, -2.0]), 0.75).numpy().tolist() == [3, 1]


def test_returns_stop_at_an_episodes_end():
    episode = steps.episode(np.zeros(3), np.zeros(2), [1, 2], True)
    returns = iql.discounted_returns(steps.joined([episode] * 2).trajectory(), 0.5)
    assert returns.tolist() == [2, 2, 2, 2]


def test_the_updates_grow_with_the_data():
    counts = map(DemonstrationSettings().updates_for, (10, 102_400, 10**6), ["iql"] * 3)
    assert list(counts) == [10_000, 20_000, 100_000]


def test_the_paired_difference_has_students_interval():
    found = paired_difference([(11, 10), (102, 100), (3, 0)])
    assert found["difference"] == pytest.approx({"value": 2, "low": -0.484, "high": 4.484}, 1e-3)
    assert paired_difference([(2, 1)])["difference"] == {"value": 1, "low": None, "high": None}
