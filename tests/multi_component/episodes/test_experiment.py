import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.environments import suite_gym
from tf_agents.trajectories import StepType

from multi_component import ComponentPpoAgent, InGraphPendulum
from multi_component.episodes.evaluation import Episode, score_until_interrupted
from multi_component.errors import UserError
from multi_component.harness import checkpoints, trackables
from tests.multi_component import tasks

LESSONS = [
    "EnvironmentCurriculum.check_every_steps = 100",
    "EnvironmentCurriculum.resample_every_steps = 70",
    "EnvironmentCurriculum.lessons = [{'parameters': {'g': 2.0}, 'until_progress': 0.25},"
    " {'parameters': {'g': (5.0, 9.0)}}]",
]


def everything(experiment, folder):
    """Every array that a checkpoint holds."""
    checkpoints.save(folder, experiment, {})
    reader = tf.train.load_checkpoint(str(checkpoints.newest_first(folder)[0] / "state"))
    names = [name for name in reader.get_variable_to_shape_map() if "OBJECT_GRAPH" not in name]
    return {name: reader.get_tensor(name) for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ppo", "sac"])
def test_an_in_graph_resume_is_exact_and_nothing_retraces(method, tmp_path):
    settings = ["ingraph:Pendulum-v1", *LESSONS, "InGraphPendulum.max_episode_steps = 11"]
    whole = tasks.experiment(method, *settings, steps=1200)
    whole.advance(450)
    checkpoints.save(tmp_path / "half", whole, {})
    before = everything(whole, tmp_path / "before")
    whole.evaluate()
    np.testing.assert_equal(everything(whole, tmp_path / "after"), before)
    whole.advance(1200)

    resumed = tasks.experiment(method, *settings, steps=1200)
    trackables.restore(checkpoints.newest_sound(tmp_path / "half", print), resumed)
    for step in (500, 777, 1200):
        resumed.advance(step)
    np.testing.assert_equal(everything(resumed, tmp_path / "a"), everything(whole, tmp_path / "b"))
    metrics = resumed.measure()
    assert (metrics["lesson"], metrics["episode_length"]) == (1, 11)
    assert 5 < float(resumed._environment.parameters["g"]) < 9
    assert float(resumed._selection._evaluator("")._environment.parameters["g"]) == 7
    assert resumed._stepper._run_chunk.experimental_get_tracing_count() == 1


@pytest.mark.slow
def test_an_outside_resume_keeps_the_buffer_and_cuts_its_episodes(tmp_path, uncompiled):
    settings = ["Pendulum-v1", "ComponentSacAgent.actor_interval = 4"]
    first = tasks.experiment("sac", *settings)
    first.advance(100)
    assert first.results()["updates"] == {
        "critic": 37,
        "actor": 10,
        "temperature": 37,
        "target": 37,
    }
    assert "loss/target" not in first.measure()
    checkpoints.save(tmp_path, first, {})
    stored, last_seen = first.state["buffer"].gather_all(), first._environment.current_time_step()

    second = tasks.experiment("sac", *settings)
    trackables.restore(checkpoints.newest_sound(tmp_path, print), second)
    second.advance(108)
    rows = second.state["buffer"].gather_all()
    np.testing.assert_array_equal(rows.observation[:, :25], stored.observation)
    np.testing.assert_array_equal(rows.observation[:, 25], last_seen.observation)
    assert list(rows.step_type[0, 24:27]) == [StepType.MID, StepType.LAST, StepType.FIRST]
    assert not np.allclose(rows.observation[:, 26], rows.observation[:, 0])
    assert second.results()["updates"]["critic"] == 45


@pytest.mark.parametrize(
    "agent, env_id, own_setting",
    [
        ("stock_ppo_agent", "CartPole-v1", "stock_ppo_agent.rollout_steps = 100"),
        pytest.param(
            "stock_sac_agent",
            "Pendulum-v1",
            "stock_sac_agent.warmup_steps = 180",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_stock_agents_train_and_restore(agent, env_id, own_setting, tmp_path):
    settings = ["dqn", env_id, f"EpisodicSettings.agent = @{agent}", own_setting]
    settings += ["PPOAgent.num_epochs = 1"]
    first = tasks.experiment(*settings)
    untrained = [variable.numpy() for variable in first.agent.policy.trainable_variables]
    first.advance(200)
    trained = [variable.numpy() for variable in first.agent.policy.trainable_variables]
    assert not np.array_equal(trained[0], untrained[0])
    assert first.results()["updates"] == {"agent": 2 if "ppo" in agent else 21}
    saved = everything(first, tmp_path / "first")
    first.export(tmp_path / "policy")
    second = tasks.experiment(*settings)
    trackables.restore(checkpoints.newest_sound(tmp_path / "first", print), second)
    trackables.check_nothing_dropped(checkpoints.newest_first(tmp_path / "first")[0], second)
    np.testing.assert_equal(everything(second, tmp_path / "second"), saved)


def test_stock_dqn_learns_and_obeys_a_mask():
    settings = ["stock_dqn_agent.warmup_steps = 16", "stock_dqn_agent.hidden_sizes = (16,)"]
    experiment = tasks.experiment("dqn", tasks.Look, *settings)
    assert experiment.evaluate()["eval_return"] < 0.8
    experiment.advance(1200)
    assert experiment.evaluate()["eval_return"] == 1
    assert experiment.measure()["train_return"] > 0.2


def test_a_tf_agents_environment_works_through_gin():
    bindings = ["suite_gym.load.environment_name = 'CartPole-v1'"]
    experiment = tasks.experiment("dqn", suite_gym.load, *bindings)
    experiment.advance(300)
    metrics = experiment.measure()
    assert metrics["train_return"] == metrics["episode_length"] > 8


class Poisoned(InGraphPendulum):
    def __init__(self, batch_size):
        super().__init__(batch_size)

    def _move(self, state, action):
        state, reward, ended = super()._move(state, action)
        return state, reward * 1e37, ended


def test_a_bad_reward_stops_the_run_before_any_update_meets_it():
    experiment = tasks.experiment(
        "dqn",
        lambda: gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: np.nan),
    )
    with pytest.raises(ValueError, match=r"^The environment's reward was not finite, by step .\.$"):
        experiment.advance(1)


@pytest.mark.slow
def test_a_bad_loss_or_action_stops_the_run_and_is_named(uncompiled):
    experiment = tasks.experiment("sac", Poisoned, "EpisodicSettings.num_environments = 1")
    with pytest.raises(ValueError, match=r"loss of critic became nan by step 64"):
        experiment.advance(500)
    for variable in experiment.agent.policy.trainable_variables:
        variable.assign(variable * np.nan)
    with pytest.raises(ValueError, match="action was not finite"):
        experiment.advance(500)
    with pytest.raises(ValueError, match="action that is not finite, in evaluation"):
        experiment.evaluate()


def test_an_environments_own_error_is_one_line():
    def broken():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: r / 0)

    with pytest.raises(ValueError, match=r"^The run failed by step .: ZeroDivisionError: [^\n]*$"):
        tasks.experiment("dqn", broken).advance(10)


@pytest.mark.parametrize("method", [pytest.param("ppo", marks=pytest.mark.slow), "dqn"])
def test_nests_inside_nests_are_learnt_from_and_served(method, tmp_path, uncompiled):
    def nested():
        spaces, box = gymnasium.spaces, gymnasium.spaces.Box(-5, 5, (1,))
        space = spaces.Dict([("z", spaces.Tuple([box, box])), ("a", spaces.Dict(b=box))])
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("CartPole-v1"),
            lambda x: {"z": (x[:1], x[1:2]), "a": {"b": x[2:3]}},
            space,
        )

    experiment = tasks.experiment(method, nested)
    experiment.advance(1100)
    assert min(experiment.results()["updates"].values()) > 0
    experiment.export(tmp_path)
    model, inputs = tf.saved_model.load(str(tmp_path)), tf.zeros([3, 1])
    action = model.signatures["serving_default"](a_b=inputs, z_0=inputs, z_1=inputs)["action"]
    assert action.shape == [3]


def test_an_agent_that_does_not_fit_is_refused_with_both_specs():
    def for_pendulum(time_step_spec, action_spec):
        other = InGraphPendulum()
        return ComponentPpoAgent(other.time_step_spec(), other.action_spec())

    gin.external_configurable(for_pendulum, "for_pendulum")
    both = r"agent has observations float32\[3\] .* environment has observations float32\[4\]"
    with pytest.raises(ValueError, match=both):
        tasks.experiment("sac", "CartPole-v1", "EpisodicSettings.agent = @for_pendulum")
    with pytest.raises(ValueError, match=r"DQN takes one discrete .* float32\[1\] from -2 to 2"):
        tasks.experiment("dqn", "Pendulum-v1")


def test_an_agents_own_bug_is_not_called_a_bad_setting():
    def buggy(time_step_spec, action_spec):
        raise ValueError("a bug")

    gin.external_configurable(buggy, "buggy")
    with pytest.raises(ValueError, match="a bug") as caught:
        tasks.experiment("ppo", "CartPole-v1", "EpisodicSettings.agent = @buggy")
    assert not isinstance(caught.value, UserError)
    with pytest.raises(UserError, match="must be a TFAgent"):
        tasks.experiment("ppo", "CartPole-v1", "EpisodicSettings.agent = @ComponentPolicy")


def test_the_export_serves_masks_and_state_at_any_batch_size(tmp_path):
    experiment = tasks.experiment("ppo", tasks.Look, "ComponentPolicy.memory_size = 5")
    experiment.export(tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    served = loaded.signatures["serving_default"](
        image=tf.fill([3, 8, 8, 1], np.uint8(255)),
        legal_actions=tf.eye(3, 5, dtype=tf.bool),
        state=tf.zeros([3, 5]),
    )
    assert served["action"].numpy().tolist() == [0, 1, 2]
    assert np.any(served["state"])


def test_an_interrupted_evaluation_reports_the_finished_episodes():
    def returns():
        yield from map(Episode, (1.0, 3.0))
        raise KeyboardInterrupt

    expected = {"episodes": 2, "eval_return": 2, "standard_error": 1}
    assert score_until_interrupted(returns(), print) == expected | {
        "min_return": 1,
        "max_return": 3,
    }
