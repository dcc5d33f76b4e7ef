"""A portfolio in a plain TF-Agents loop, with members that record what they are given."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.metrics.tf_metrics import EnvironmentSteps
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep
from tf_agents.utils import common

from mixture_agents import PortfolioAgent, StaticMixtureAgent
from multi_component import (
    Component,
    ComponentPpoAgent,
    ComponentSacAgent,
    Consume,
    InGraphEnvironment,
    MultiComponentAgentTrainer,
    Sample,
)

ON_POLICY, OFF_POLICY = Component(32, Consume(episodes=True)), Component(8, Sample(64))


class Pay(InGraphEnvironment):
    """Three steps, each of which pays its action."""

    def __init__(self, batch_size=8):
        super().__init__(tf.TensorSpec([1]), BoundedTensorSpec([], tf.float32, 0, 9), batch_size, 3)

    def _start(self, seed):
        return tf.zeros([self.batch_size, 1])

    def _move(self, state, action):
        return state + 1, action, tf.zeros_like(action, tf.bool)

    def _observe(self, state):
        return state


class Fixed(TFPolicy):
    """Its memory counts the steps that it has seen."""

    def __init__(self, specs, value):
        super().__init__(*specs, tf.TensorSpec([]), clip=False)
        self.value = tf.Variable(value)

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(self.value + 0 * time_step.reward, policy_state + 1, ())


class Recording(TFAgent):
    def __init__(self, value, component):
        specs = Pay().time_step_spec(), Pay().action_spec()
        super().__init__(*specs, *[Fixed(specs, value)] * 2, None)
        self.components, self.loss_now = {"agent": component}, tf.Variable(1.0)
        self.rows = tf.Variable(tf.zeros(10))  # By action.

    def _train(self, experience, weights):
        self.rows.assign_add(
            tf.reduce_sum(tf.one_hot(tf.cast(experience.action, tf.int32), 10), [0, 1])
        )
        return LossInfo(tf.debugging.check_numerics(self.loss_now, "The loss."), {"own": 3.0})


class Loop:
    def __init__(self, members, **settings):
        env, self.steps = Pay(), EnvironmentSteps()
        self.agent = PortfolioAgent(
            env.time_step_spec(), env.action_spec(), members, **{"mixer_interval": 32} | settings
        )
        self.buffer = TFUniformReplayBuffer(self.agent.collect_data_spec, env.batch_size)
        self.scheduler = MultiComponentAgentTrainer().create_training_scheduler(
            self.agent, self.buffer
        )
        policy = self.agent.collect_policy
        self.driver = DynamicStepDriver(
            env, policy, [self.buffer.add_batch, self.steps], num_steps=8
        )
        self.carried = env.reset(), policy.get_initial_state(env.batch_size)
        self._collect, self._train = map(
            common.function, (self.driver.run, lambda: self.scheduler.run_due(self.steps))
        )

    def run(self, batches):
        for _ in range(batches):
            self.carried = self._collect(*self.carried)
            progress = self._train()
        return {key.name: float(own.loss) for key, own in progress.items()}


@pytest.fixture(scope="module")
def loop():
    tf.random.set_seed(0)
    members = {"low": Recording(1.0, ON_POLICY), "mid": Recording(2.0, OFF_POLICY)}
    loop = Loop(members | {"top": Recording(3.0, OFF_POLICY)}, exploration=0.3)
    loop.run(120)
    return loop


def test_an_episode_has_one_member_and_every_memory_keeps_up(loop):
    rows = loop.buffer.gather_all()
    episodes = rows.policy_info["member"][:, :156].numpy().reshape(-1, 4)
    assert (episodes == episodes[:, :1]).all()
    assert set(episodes.ravel()) == {0, 1, 2}
    np.testing.assert_array_equal(rows.action, rows.policy_info["member"] + 1)
    assert {float(own[0]) for own in loop.carried[1]["members"].values()} == {3}


def test_the_mixer_learns_each_return_and_trusts_the_best(loop):
    metrics = loop.agent.measure()
    assert [metrics[f"member_return/{n}"] for n in loop.agent.members] == pytest.approx([3, 6, 9])
    assert list(loop.agent.shares().values()) == pytest.approx([0.1, 0.1, 0.8], abs=0.01)
    assert sum(metrics[f"member_episodes/{name}"] for name in loop.agent.members) == 39 * 8


def test_off_policy_members_get_every_row_and_on_policy_ones_their_own(loop):
    seen = {n: np.flatnonzero(own.rows).tolist() for n, own in loop.agent.members.items()}
    assert seen == {"low": [1], "mid": [1, 2, 3], "top": [1, 2, 3]}


def test_a_member_that_is_behind_trains_less_often(loop):
    counts = loop.scheduler.update_counts()
    assert list(counts) == ["mixer", "low", "mid", "top"]
    assert 10 < counts["mid"] < 25 < 85 < counts["top"] < 100


def test_the_stock_saver_exports_the_leader(loop, tmp_path):
    PolicySaver(loop.agent.policy).save(str(tmp_path))
    saved = tf.saved_model.load(str(tmp_path))
    assert (
        saved.action(Pay().reset(), saved.get_initial_state(8)).action.numpy().tolist() == [3] * 8
    )


@pytest.mark.parametrize("spoilt", ["loss", "action"])
def test_a_member_that_diverges_is_retired_unless_it_is_the_last(spoilt):
    loop = Loop({"weak": Recording(1.0, OFF_POLICY), "bad": Recording(5.0, ON_POLICY)})
    loop.run(12)
    bad, weak = loop.agent.members.values()
    (bad.loss_now if spoilt == "loss" else bad.policy.value).assign(np.nan)
    assert loop.run(12) == {"mixer": 0, "weak": 1, "bad": 0}
    assert (loop.agent.retired(), loop.agent.shares()) == (["bad"], {"weak": 1, "bad": 0})
    assert np.isfinite(loop.buffer.gather_all().action).all()
    weak.loss_now.assign(np.nan)
    assert np.isnan(loop.run(1)["weak"])


def test_plain_training_credits_an_episode_that_ends_with_the_rollout():
    loop = Loop({"b": Recording(1.0, ON_POLICY), "a": Recording(1.0, ON_POLICY)})
    for _ in range(3):
        loop.carried = loop.driver.run(*loop.carried)
    loop.agent.train(loop.buffer.gather_all())
    assert sum(loop.agent.measure()[f"member_episodes/{name}"] for name in "ab") == 8
    assert list(loop.agent.members) == ["a", "b"]  # A stored gin file sorts them, so they must be.


def test_an_explorer_has_a_share_of_its_own_but_no_weights_and_no_updates():
    specs = Pay().time_step_spec(), Pay().action_spec()
    members = {"ppo": ComponentPpoAgent(*specs), "sac": ComponentSacAgent(*specs)}
    plain, exploring = (PortfolioAgent(*specs, members, explorers=own) for own in ({}, {"sac": 4}))
    assert exploring.shares() == pytest.approx(dict.fromkeys([*members, "sac_explorer"], 1 / 3))
    assert list(exploring.contenders()) == ["sac", "ppo"]
    assert [key.name for key in exploring.components] == [key.name for key in plain.components]
    assert len(exploring.collect_policy.variables()) == len(plain.collect_policy.variables())
    with pytest.raises(ValueError, match="ppo_explorer needs an off-policy"):
        PortfolioAgent(*specs, members, explorers={"ppo": 4})


def test_a_driver_that_drops_the_state_is_told_so():
    loop = Loop([Recording(1.0, ON_POLICY)])
    for _ in range(4):
        loop.driver.run()
    with pytest.warns(UserWarning, match="give the driver the policy state"):
        loop.agent.train(loop.buffer.gather_all())
    assert loop.agent.measure()["uncredited_episodes"] == 8


@pytest.mark.parametrize(
    "members, message",
    [
        ({}, "needs members"),
        ({"a/b": ComponentSacAgent}, "a word in lower case"),
        ({"a": 3}, "The member a: "),
    ],
)
def test_bad_members_are_refused(members, message):
    with pytest.raises(ValueError, match=message):
        Loop(members)


@pytest.mark.parametrize("kind", [ComponentPpoAgent, ComponentSacAgent])
def test_a_mixture_of_decisions_names_the_portfolio(kind):
    env = Pay()
    agent = StaticMixtureAgent(
        [0.5, 0.5], [kind(env.time_step_spec(), env.action_spec()) for _ in "12"]
    )
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size)
    DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=8).run()
    with pytest.raises(ValueError, match="use PortfolioAgent"):
        agent.train(buffer.gather_all())
