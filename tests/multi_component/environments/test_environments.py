import ctypes.util
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.specs import array_spec, from_spec

from multi_component import GymnasiumEnvironment, InGraphCartPole, InGraphPendulum
from multi_component.environments import loading


@pytest.mark.parametrize("mode", ["sync", None])
@pytest.mark.parametrize(
    "ours, env_id, parameters, ending",
    [
        (InGraphCartPole, "CartPole-v1", {"gravity": 9.8}, 0),
        (InGraphCartPole, "CartPole-v1", {"gravity": 3.0, "force_mag": 4.0}, 0),
        (InGraphPendulum, "Pendulum-v1", {"g": 10.0}, 1),
        (InGraphPendulum, "Pendulum-v1", {"g": 5.0, "m": 0.5, "l": 0.8}, 1),
    ],
)
def test_in_graph_tasks_match_gymnasium_step_for_step(ours, env_id, parameters, ending, mode):
    in_graph, outside = ours(), GymnasiumEnvironment(env_id, vectorization_mode=mode)
    rules = getattr(outside._envs, "envs", [outside._envs])[0].unwrapped
    for environment in (in_graph, outside):
        environment.seed(0)
        environment.set_parameters(parameters)
        environment.reset()
    assert in_graph.action_spec() == from_spec(outside.action_spec())
    step, draws, endings = tf.function(in_graph.step), np.random.RandomState(0), []
    for _ in range(410):
        # The pendulum is chaotic, so float32 would drift: each step starts from the same state.
        in_graph.state.assign(np.float32(rules.state).reshape(1, -1))
        action = array_spec.sample_spec_nest(outside.action_spec(), draws, (1,))
        found, expected = step(action), outside.step(action)
        assert found.step_type == expected.step_type
        assert found.discount == expected.discount
        np.testing.assert_allclose(found.reward, expected.reward, atol=1e-4)
        if not expected.is_first():
            np.testing.assert_allclose(found.observation, expected.observation, atol=1e-4)
        endings += expected.discount[expected.is_last()].tolist()
    assert len(endings) >= 2
    assert set(endings) == {ending}


def test_in_graph_starts_cover_gymnasiums_ranges():
    for task, high in ((InGraphCartPole, [0.05] * 4), (InGraphPendulum, [np.pi, 1])):
        states = task(2000).state.numpy()
        np.testing.assert_allclose([states.max(0), -states.min(0)], [high, high], rtol=0.02)


class Counter(gymnasium.Env):
    """Counts its steps, and terminates on action 1."""

    observation_space = spaces.Dict(
        count=spaces.Box(0, 9, (1,), np.float64), parts=spaces.Tuple([spaces.Discrete(2)])
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return {"count": np.zeros(1), "parts": (1,)}, {}

    def step(self, action):
        self.count += 1
        return {"count": np.float64([self.count]), "parts": (0,)}, 1.0, action == 1, False, {}


def test_time_limits_and_terminations_show_the_true_last_observation():
    environment = GymnasiumEnvironment(lambda: gymnasium.wrappers.TimeLimit(Counter(), 2), 2)
    environment.reset()
    steps = [environment.step(np.array([0, 1])) for _ in range(3)]
    rows = [[s.step_type, s.reward, s.discount, s.observation["count"][:, 0]] for s in steps]
    limited, terminated = np.transpose(rows, (2, 0, 1)).tolist()
    assert limited == [[1, 1, 1, 1], [2, 1, 1, 2], [0, 0, 1, 0]]
    assert terminated == [[2, 1, 0, 1], [0, 0, 1, 0], [2, 1, 0, 1]]
    assert steps[0].observation["count"].dtype == np.float32


@pytest.mark.slow
def test_copies_in_processes_step_as_those_in_turn_do():
    seen = []
    for mode in ("sync", "async"):
        with GymnasiumEnvironment("Pendulum-v1", 1, mode) as environment:
            environment.seed(3)
            environment.set_parameters({"g": 2.0})
            environment.reset()
            seen.append(environment.step(np.ones((1, 1))).observation.tolist())
            children = getattr(environment._envs, "processes", [])
            assert os.getpgid(0) not in [os.getpgid(child.pid) for child in children]  # Ctrl-C.
    assert seen[0] == seen[1]


def test_a_mask_in_the_info_joins_the_observation():
    (taxi,) = [name for name in gymnasium.registry if name.startswith("Taxi-")]
    environment = GymnasiumEnvironment(taxi, 3)
    seen = environment.reset().observation
    rules = environment._envs.envs[0].unwrapped
    assert seen["legal_actions"].tolist() == [
        list(rules.action_mask(s)) for s in seen["observation"]
    ]


@pytest.mark.parametrize("mask", [[1, 0, 0, 1], (np.int8([1, 0]), np.int8([0, 1])), np.eye(2)])
def test_a_mask_may_be_a_list_or_come_by_branch(mask):
    class Masked(gymnasium.Env):
        observation_space = gymnasium.spaces.Discrete(2)
        action_space = gymnasium.spaces.MultiDiscrete([2, 2])

        def reset(self, seed=None, options=None):
            return 0, {"action_mask": mask}

    seen = GymnasiumEnvironment(Masked, 2).reset().observation
    assert seen["legal_actions"].tolist() == [[1, 0, 0, 1]] * 2


@pytest.mark.parametrize(
    "env_id, message",
    [
        (None, "give one, as in --env=CartPole-v1"),
        ("CartPol-v1", "cannot make 'CartPol-v1'.*Did you mean"),
        ("no_such_module:Task-v0", "cannot make"),
        ("json:Task-v0", "must give that id to gymnasium.register"),
        ("ingraph:Acrobot-v1", "there are ingraph:CartPole-v1, ingraph:Pendulum-v1"),
    ],
)
def test_bad_ids_are_refused(env_id, message):
    with pytest.raises(ValueError, match=message):
        loading.load(env_id, None, 1)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "ingraph:CartPole-v1"])
def test_unknown_parameters_are_refused(env_id):
    with pytest.raises(ValueError, match="no parameter 'gravty'"):
        loading.set_parameters(loading.load(env_id, None, 1), {"gravty": 1.0})


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="OSMesa is not installed.")
def test_mujoco_draws_with_no_display_beside_tensorflow():
    program = """
from multi_component import GymnasiumEnvironment
with GymnasiumEnvironment("Reacher-v5") as env:
    env.reset()
    assert env.render().std() > 1
"""
    environment = os.environ | {"MUJOCO_GL": "osmesa"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
