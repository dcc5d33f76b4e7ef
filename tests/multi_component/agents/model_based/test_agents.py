"""MBPO and PETS on the scheduler, and in the episodic experiment."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec

from multi_component import (
    AnnealedValue,
    ComponentSacAgent,
    InGraphEnvironment,
    MultiComponentAgentTrainer,
    feeds,
)
from multi_component.agents.model_based.agent import ModelBasedAgent, ModelComponent
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.mbpo import ComponentMbpoAgent
from multi_component.agents.sac import SacComponent
from multi_component.harness import checkpoints, trackables
from tests.multi_component import tasks
from tests.multi_component.episodes.test_experiment import everything


class Shuttle(InGraphEnvironment):
    """Get from 1 or -1 to 0. A push pays only a step later. The best return is -1; idling, -4."""

    def __init__(self, batch_size):
        super().__init__(
            tf.TensorSpec([1]), BoundedTensorSpec([1], tf.float32, -2, 2), batch_size, 4
        )

    def _start(self, seed):
        return 2 * tasks.coin(seed, [self.batch_size, 1]) - 1

    def _move(self, state, action):
        return state + action / 2, -tf.abs(state[:, 0]), tf.zeros([self.batch_size], tf.bool)

    def _observe(self, state):
        return state


SMALL = [
    "EpisodicSettings.num_environments = 4",
    "EpisodicSettings.replay_steps = 400",
    "DynamicsEnsemble.hidden_sizes = (16,)",
    "DynamicsEnsemble.members = 3",
    "DynamicsEnsemble.elites = 2",
    "DynamicsTrainer.batch_size = 32",
    "DynamicsTrainer.max_updates = 200",
    "model/component_optimizer.learning_rate = 2e-2",
]
SMALL_MBPO = [
    *SMALL,
    "component_optimizer.learning_rate = 5e-3",
    "ComponentMbpoAgent.model_interval = 100",
    "ComponentMbpoAgent.rollouts = 200",
    "ComponentMbpoAgent.retain_steps = 100",
    "ComponentMbpoAgent.real_share = 0",  # So whatever it learns, it learns from the model.
    "rollout_length/AnnealedValue.end = 3",
    "rollout_length/AnnealedValue.steps = 300",
    "ComponentSacAgent.warmup_steps = 100",
    "ComponentSacAgent.updates_per_turn = 3",
    "ComponentSacAgent.actor_interval = 2",
    "ComponentSacAgent.target_interval = 4",
    "ComponentSacAgent.batch_size = 64",
    "ComponentSacAgent.initial_temperature = 0.1",
    "ComponentSacAgent.gamma = 0.7",
    "ComponentSacAgent.tau = 0.1",
]


@pytest.fixture(autouse=True)
def _known_methods(monkeypatch):
    monkeypatch.setattr(tasks, "SMALL", {"mbpo": [], "pets": []})


@pytest.fixture
def without_xla(monkeypatch):
    """Compiling would take longer than the task does. The shipped files' test compiles."""
    monkeypatch.setattr(ModelBasedAgent, "compilable", False)


@pytest.mark.slow
def test_mbpo_learns_in_imagination_counts_exactly_and_resumes_exactly(without_xla, tmp_path):
    whole = tasks.experiment("mbpo", Shuttle, *SMALL_MBPO)
    assert whole.evaluate()["eval_return"] < -3.5
    whole.advance(230)
    checkpoints.save(tmp_path / "part", whole, {})
    whole.advance(320)
    assert whole.evaluate()["eval_return"] > -1.8
    # Updates at 100, 100 + interval, ... up to 320.
    assert whole.results()["updates"] == {
        "model": 3,
        "rollout": 5,
        "critic": 221 * 3,
        "actor": 111 * 3,
        "temperature": 221 * 3,
        "target": 56 * 3,
    }

    resumed = tasks.experiment("mbpo", Shuttle, *SMALL_MBPO)
    trackables.restore(checkpoints.newest_sound(tmp_path / "part", print), resumed)
    resumed.advance(320)
    np.testing.assert_equal(everything(resumed, tmp_path / "a"), everything(whole, tmp_path / "b"))
    metrics = resumed.measure()
    assert (metrics["rollout_length"], metrics["imagined_moves"]) == (3, 2 * 200 * 3)


@pytest.mark.slow
def test_pets_learns(without_xla):
    settings = ["ComponentPetsAgent.warmup_steps = 100", "PlanningPolicy.horizon = 3"]
    experiment = tasks.experiment("pets", Shuttle, *SMALL, *settings)
    assert experiment.evaluate()["eval_return"] < -2.5
    experiment.advance(220)
    assert experiment.evaluate()["eval_return"] > -1.8
    assert experiment.results()["updates"] == {"model": 2}


def mbpo_with_experience(model_settings=None, **settings):
    """An agent, and a stock buffer with room for 8 columns of 4, of which 6 are filled."""
    environment = Shuttle(4)
    specs = environment.time_step_spec(), environment.action_spec()
    sac = ComponentSacAgent(*specs, warmup_steps=8, batch_size=20, updates_per_turn=2)
    model = DynamicsEnsemble(specs[0].observation, specs[1], **(model_settings or {}))
    agent = ComponentMbpoAgent(*specs, sac, model, rollouts=10, **settings)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 4, max_length=8)
    DynamicStepDriver(environment, agent.collect_policy, [buffer.add_batch], num_steps=20).run()
    return agent, buffer


def test_a_refit_that_fell_due_several_times_runs_once_on_all_the_data(mocker):
    agent, buffer = mbpo_with_experience(model_interval=4, rollout_interval=6)
    train = mocker.patch.object(agent, "train", return_value=LossInfo(0.0, ()))
    scheduler = MultiComponentAgentTrainer().create_training_scheduler(agent, buffer)
    scheduler.maybe_train(20)
    assert scheduler.update_counts() == {"model": 1, "rollout": 3} | dict.fromkeys(
        ["critic", "actor", "temperature", "target"], 13 * 2
    )
    order = [call.kwargs["component_id"] for call in train.call_args_list[:3]]
    assert order == [ModelComponent.MODEL, ModelComponent.ROLLOUT, SacComponent.CRITIC]
    fit = train.call_args_list[0]
    assert fit.kwargs["weights"].numpy().tolist() == [[0, 0, 1, 1, 1, 1, 1, 1]] * 4
    np.testing.assert_array_equal(fit.args[0].action[:, 2:], buffer.gather_all().action)


def test_rollouts_follow_their_schedule_stop_at_terminations_and_expire():
    is_doomed = tf.Variable(False)
    rule = {"termination_fn": lambda before, action, after: is_doomed & (action[:, 0] < 9)}
    length = AnnealedValue(1, 4, steps=30)
    agent, buffer = mbpo_with_experience(
        rule, rollout_interval=10, retain_steps=20, rollout_length=length
    )

    def held_after_a_rollout():
        agent.train(buffer.gather_all(), component_id=ModelComponent.ROLLOUT)
        return agent.measure()["imagined_moves"]

    assert held_after_a_rollout() == 0
    agent.model.is_fitted.assign(True)
    assert [held_after_a_rollout() for _ in range(2)] == [30, 30 + 40]
    is_doomed.assign(True)
    assert [held_after_a_rollout() for _ in range(2)] == [40 + 10, 10 + 10]


def test_real_transitions_have_their_share_of_each_update(mocker):
    rule = {"reward_fn": lambda before, action, after: 7 + 0 * action[:, 0]}
    agent, buffer = mbpo_with_experience(rule, real_share=0.25)
    sample = agent.components[SacComponent.CRITIC].data
    assert sample == feeds.Sample(5)
    learner = mocker.patch.object(agent._sac, "train", return_value=LossInfo(0.0, ()))

    def imagined_share():
        agent.train(sample.read(buffer, [1, 2], True).experience, component_id=SacComponent.CRITIC)
        experience, weights = learner.call_args.args
        assert experience.reward.shape == (20, 2)
        return np.average(experience.reward[:, 0] == 7, weights=weights)

    assert imagined_share() == 0
    agent.model.is_fitted.assign(True)
    agent.train(buffer.gather_all(), component_id=ModelComponent.ROLLOUT)
    assert imagined_share() == pytest.approx(0.75)


@gin.configurable
def numpy_reward(before, action, after):
    return np.cos(after[:, 0])


@pytest.mark.parametrize(
    "method, problem, setting, message",
    [
        ("mbpo", "CartPole-v1", "", "needs continuous actions, and these are discrete"),
        ("pets", "CartPole-v1", "", "needs continuous actions, and these are discrete"),
        ("mbpo", tasks.Look, "", "these observations are images"),
        ("pets", tasks.Copy, "", "needs continuous observations"),
        ("mbpo", Shuttle, "ComponentPolicy.memory_size = 4", "set memory_size to 0"),
        ("mbpo", Shuttle, "ComponentMbpoAgent.rollout_length = 0", "rollout_length must be"),
        ("mbpo", Shuttle, "ComponentMbpoAgent.real_share = 5", "real_share must be"),
        ("mbpo", Shuttle, "ComponentMbpoAgent.retain_steps = 10_000_000", "GiB, and the limit"),
        ("pets", Shuttle, "DynamicsEnsemble.members = 3", "include the elites, must be .* 5 or"),
        ("pets", Shuttle, "DynamicsEnsemble.reward_fn = @numpy_reward", "^reward_fn must map"),
        ("pets", Shuttle, "PlanningPolicy.horizon = 0", "horizon must be"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(method, problem, setting, message):
    with pytest.raises(ValueError, match=message):
        tasks.experiment(method, problem, setting)
