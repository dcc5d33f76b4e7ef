import gin
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories import restart, trajectory

from mixture_agents import AdaptiveMixtureAgent, MixturePolicy, PredictiveMixtureAgent
from multi_component import Component, Consume, MultiComponentAgent, MultiComponentAgentTrainer
from tests.mixture_agents.fakes import (
    ACTION,
    TIME_STEP,
    Always,
    Recorder,
    categorical,
    contexts,
    fixed_arms,
    logged,
    simulator,
)


def f64(value):
    return tf.constant(value, tf.float64)


class Believer(Recorder):
    """Always plays one arm, and predicts fixed rewards."""

    def __init__(self, arm, rewards):
        super().__init__(arm, off_policy=True, compilable=True)
        self._rewards = tuple(rewards)

    def predicted_rewards(self, observation):
        return tf.tile(f64([self._rewards]), [tf.shape(observation)[0], 1])


class Clocked(MultiComponentAgent):
    """Counts the calls of its two components."""

    off_policy, scheduled_components = True, ("refit",)

    def __init__(self):
        tf.Module.__init__(self, name="trees")
        parts = {"store": Component(data=Consume()), "refit": Component(12)}
        super().__init__(TIME_STEP, ACTION, Always(0), Always(0), None, components=parts)
        self.calls = {"store": 0, "refit": 0}

    def _member(self, component_id):
        return component_id

    def _train_component(self, component, experience, weights):
        self.calls[component] += 1
        return LossInfo(tf.zeros([]), ())


def uniform_log(mixture, rewards, rows=100):
    """Teaches it a log in which every arm pays exactly its reward."""
    arm, time_step = tf.range(rows) % 4, restart(tf.ones([rows, 2]), rows)
    info = mixture.collect_policy.replay(
        time_step, arm, tf.fill([rows], 0.25), tf.fill([rows], -1), tf.constant([0, 0])
    )
    reward = tf.gather(tf.constant(rewards, tf.float32), arm)
    steps = trajectory.single_step(time_step.observation, arm, info, reward, 0 * reward)
    mixture.train(tf.nest.map_structure(lambda leaf: leaf[None], steps))
    return mixture.mixture_probabilities().numpy()


def test_predictions_separate_sub_agents_that_play_alike():
    mixture = PredictiveMixtureAgent([Believer(0, [1, 1, 0, 0]), Believer(0, [1, 0, 0, 0.1])])
    assert_allclose(uniform_log(mixture, [1, 0, 0, 0]), 0.5)  # The first rows judge no model.
    assert uniform_log(mixture, [1, 0, 0, 0])[1] > 0.9


def test_an_effect_that_all_arms_share_earns_nothing():
    mixture = PredictiveMixtureAgent([Believer(0, [1, 1, 0, -1]), Believer(0, [8, 7, 7, 7.1])])
    assert [uniform_log(mixture, [1, 0, 0, 0]) for _ in range(2)][-1][1] > 0.9


def test_rewards_overrule_predictions_under_xla():
    probabilities = [0.2, 0.8, 0.5, 0.5]
    mixture = PredictiveMixtureAgent([Believer(0, probabilities), Believer(1, [3, 0, 3, 0])])
    assert mixture.compilable
    assert simulator(mixture)(60, probabilities)[1] > 0.9


def test_without_reward_models_it_is_the_adaptive_mixer():
    kinds = (AdaptiveMixtureAgent, PredictiveMixtureAgent)
    adaptive, predictive = (uniform_log(kind(fixed_arms(3)), [0, 1, 0.9, 0]) for kind in kinds)
    assert adaptive.tolist() == predictive.tolist() != [1 / 3] * 3


def test_a_costly_sub_agent_rests_and_comes_back():
    cheap, costly = Believer(0, [0.5] * 4), Believer(1, [0.5] * 4)
    costly.costly = True
    mixture = PredictiveMixtureAgent([cheap, costly])
    shares = [uniform_log(mixture, [1, 0, 0, 0], 1024)[1] for _ in range(5)]
    assert [share > 0 for share in shares] == [True, False, False, True, False]
    assert (cheap.rows, costly.rows) == (5 * 1024, 3 * 1024)
    assert [uniform_log(mixture, [0, 1, 0, 0], 2560)[1] for _ in range(4)][-1] > 0.9


def test_a_skipped_policy_is_not_asked_and_the_propensity_is_true(mocker):
    skipped = Always(1)
    asked = mocker.spy(skipped, "_action")
    policy = MixturePolicy(
        categorical(0, 1), [skipped, Always(2)], skippable=[0], exploration_floor=0.2
    )
    step = policy.action(contexts(50), seed=1)
    assert asked.call_count == 0
    assert_allclose(step.info["propensity"], np.where(step.action == 2, 0.85, 0.05), rtol=1e-6)
    with pytest.raises(ValueError, match="skippable"):
        MixturePolicy(categorical(1), [skipped], skippable=[0])


def test_a_scheduler_trains_a_sub_agents_component_on_its_own_clock():
    member = Clocked()
    mixture = PredictiveMixtureAgent([Recorder(), member])
    buffer = TFUniformReplayBuffer(mixture.collect_data_spec, 4)
    scheduler = MultiComponentAgentTrainer().create_training_scheduler(mixture, buffer)
    for steps in range(4, 28, 4):
        time_step = contexts(4)
        step, zeros = mixture.collect_policy.action(time_step), tf.zeros(4)
        row = (time_step.observation, step.action, step.info, zeros, zeros)
        buffer.add_batch(trajectory.single_step(*row))
        scheduler.maybe_train(steps)
    assert scheduler.update_counts() == {"mixture": 6, "trees/refit": 2}
    assert member.calls == {"store": 6, "refit": 2}
    mixture.train(logged([0, 1], [0, 1]))
    mixture.train(None, component_id=1)
    assert member.calls == {"store": 7, "refit": 4}
    with pytest.raises(ValueError, match="trees/refit"):
        mixture.train(None, component_id="refit")


def test_the_adaptive_mixers_gin_bindings_apply():
    gin.bind_parameter("AdaptiveMixtureAgent.share_rows", False)
    gin.bind_parameter("AdaptiveMixtureAgent.exploration_floor", 1.0)
    mixture = PredictiveMixtureAgent(fixed_arms(2, off_policy=True))
    assert all(mixture.collect_policy.action(contexts(9)).info["explored"])
    assert [int(part.rows) for part in mixture.train(logged([0], [1])).extra.values()] == [1, 0]


def test_a_mixer_that_overrides_the_update_has_not_promised_to_compile():
    class Own(PredictiveMixtureAgent):
        def _update_mixture_distribution(self, experience):
            pass

    assert not Own(fixed_arms(2)).compilable
