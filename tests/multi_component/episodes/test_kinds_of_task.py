"""Environments that are out of the ordinary."""

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.bandits.environments.bernoulli_py_environment import BernoulliPyEnvironment
from tf_agents.trajectories import StepType

import mixture_agents
from multi_component.episodes.exported import ExportedPolicy
from tests.multi_component import tasks
from tests.multi_component.episodes import awkward  # noqa: F401 - registers its tasks.


class Shot(gymnasium.Env):
    """One step. The side that is shown tells the best weapon and the best aim."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(
        weapon=spaces.Discrete(3, start=1), aim=spaces.Tuple([spaces.Box(0, 4, (1,))])
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.choice([-1, 1])
        return np.float32([self.side]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        is_right = action["weapon"] == 2 + self.side
        reward = is_right - abs(action["aim"][0][0] - 2 - self.side)
        return np.float32([0]), reward, True, False, {"is_success": is_right}


@pytest.mark.slow
@pytest.mark.parametrize("method, steps", [("ppo", 5000), ("sac", 700)])
def test_nested_mixed_actions_are_learnt_through_a_trunk_and_exported(method, steps, tmp_path):
    run = tasks.experiment(
        method,
        Shot,
        "ComponentPolicy.trunk = @dense_trunk",
        "component_optimizer.learning_rate = 5e-3",
    )
    run.advance(steps)
    scores = run.evaluate()
    assert (scores["eval_success"], scores["eval_return"] > 0.6) == (1, True)  # Unlearnt, under 0.
    assert 0.3 < run.measure()["train_success"] < 1
    run.export(tmp_path)
    action = ExportedPolicy(tmp_path).act([1.0])
    assert (Shot.action_space.contains(action), action["weapon"]) == (True, 3)


@gin.configurable
def dense_trunk():
    return tf.keras.layers.Dense(16, "tanh")


@pytest.mark.slow
@pytest.mark.parametrize(
    "method, env, steps, lowest",
    [("ppo", "Oven-v0", 12000, -0.08), ("sac", "Slider-v0", 1200, -0.006)],
)
def test_a_half_bounded_action_and_tiny_rewards_are_learnt(method, env, steps, lowest):
    run = tasks.experiment(method, env, "component_optimizer.learning_rate = 3e-3")
    run.advance(steps)
    assert run.evaluate()["eval_return"] > lowest  # Unlearnt, they give -0.2 and -0.02.


@gin.configurable
def exp3_of_ridges(*specs):
    return mixture_agents.Exp3MixtureAgent([mixture_agents.RidgeBanditAgent(*specs) for _ in "12"])


@pytest.mark.parametrize("agent", ["RidgeBanditAgent", "exp3_of_ridges", "ComponentPpoAgent"])
def test_a_bandit_environment_trains(agent, uncompiled):
    def make(batch_size):
        return BernoulliPyEnvironment([0.0, 0.0, 1.0], batch_size)

    run = tasks.experiment("ppo", make, f"EpisodicSettings.agent = @{agent}")
    run.advance(1024)
    assert (run.steps, run.measure()["episode_length"], run.evaluate()["eval_return"]) == (
        1024,
        1,
        1,
    )


def test_an_environment_that_never_restarts_is_an_error(uncompiled):
    class Stuck(tasks.Aim):
        def _step(self, action):
            return (
                super()._step(action)._replace(step_type=tf.fill([self.batch_size], StepType.LAST))
            )

    run = tasks.experiment("ppo", Stuck)
    with pytest.raises(ValueError, match="steps do not advance past 16"):
        run.advance(100)


class Pad(gymnasium.Env):
    """`walk` must be 2 and `duck` 0. The mask is in the order of `spaces.flatten`."""

    observation_space = spaces.Discrete(7)
    action_space = spaces.Dict([("walk", spaces.Discrete(3)), ("duck", spaces.Discrete(2))])

    def action_masks(self):
        return np.array([0, 0, 1, 1, 0], bool)

    def reset(self, seed=None, options=None):
        return 6, {}

    def step(self, action):
        assert action == {"walk": 2, "duck": 0}
        return 0, 0.0, True, False, {}


@pytest.mark.slow
def test_a_dict_actions_mask_is_obeyed_in_training_and_by_the_export(tmp_path, uncompiled):
    run = tasks.experiment("ppo", Pad, "ComponentPolicy.hidden_sizes = (4,)")
    run.advance(64)
    run.export(tmp_path / "policy")
    assert run.evaluate()["eval_return"] == run.score_export(tmp_path / "policy") == 0
    policy, flat = ExportedPolicy(tmp_path / "policy"), Pad().action_masks()
    for mask in (flat, {"duck": flat[3:], "walk": flat[:3]}):
        assert policy.act(6, mask) == {"walk": 2, "duck": 0}
    served = policy.serve(observation=np.int64([6]), legal_actions=np.int32([flat]))
    assert (served["action_walk"][0], served["action_duck"][0]) == (2, 0)
    with pytest.raises(ValueError, match="must be from 0 to 6"):
        policy.act(7, flat)
