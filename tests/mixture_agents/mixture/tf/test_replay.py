"""Training on decisions that were made elsewhere."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import PolicyStep

from mixture_agents import AdaptiveMixtureAgent, Exp3MixtureAgent, StaticMixtureAgent
from tests.mixture_agents.fakes import Recorder, contexts, played


def replay(mixture, actions, rewards, propensities, ids=-1):
    time_step, actions = contexts(len(actions)), tf.constant(actions, tf.int32)
    logged = (tf.constant(propensities, tf.float32), ids + tf.zeros_like(actions))
    info = mixture.collect_policy.replay(time_step, actions, *logged, tf.constant([0, 0]))
    mixture.train(played(time_step, PolicyStep(actions, (), info), tf.constant(rewards, "float32")))


def test_who_learns_from_which_rows():
    agents = [Recorder(0, off_policy=True), Recorder(1, off_policy=True), Recorder(1)]
    mixture = StaticMixtureAgent([1, 0, 0], agents)
    replay(mixture, [0, 1, 1, 3], [1, 2, 3, 4], [0.5] * 4, [-1, -1, 0, 2])
    assert [agent.rewards() for agent in agents] == [[[[1, 2, 3]]], [[[1, 2]]], [[[2]]]]


def test_exp3_divides_each_proposer_s_loss_by_the_logged_propensity():
    mixture = Exp3MixtureAgent([Recorder(0), Recorder(0), Recorder(1)], forgetting=1)
    replay(mixture, [0, 1, 2], [0, 0.5, 0], [0.25, 0.5, 0.1])
    assert mixture._variable_collection.reward_aggregates.numpy().tolist() == [-3, -3, 0]


@pytest.mark.parametrize(("propensities", "best"), [([0.9, 0.1, 0.5], 1), ([0.5] * 3, 0)])
def test_the_adaptive_mixer_weighs_rows_by_the_logged_propensity(propensities, best):
    """Arm 0 pays in 9 rows of 10 that the log favoured it in, and never in the other kind."""
    mixture = AdaptiveMixtureAgent([Recorder(0), Recorder(1)])
    columns = (np.repeat(v, [900, 100, 500]) for v in ([0, 0, 1], [1, 0, 0.7], propensities))
    replay(mixture, *columns)
    assert mixture.mixture_probabilities()[best] > 0.9


def test_proposals_are_each_sub_policy_s_own():
    mixture = StaticMixtureAgent([1, 0], [Recorder(2), Recorder(1)])
    steps = mixture.collect_policy.proposals(contexts(2), tf.constant([0, 0]))
    assert [step.action.numpy().tolist() for step in steps] == [[2, 2], [1, 1]]
