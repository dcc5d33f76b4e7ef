"""The remote batch, with its workers played in this process."""

import functools
import random

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.metrics.tf_metrics import EnvironmentSteps
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.trajectories import StepType

from multi_component.environments import loading, remote
from multi_component.episodes.collector import Collector
from multi_component.errors import UserError


class LocalWorkers:
    def __init__(self, make, batch_size, count, log):
        self.rows = [slice(0, 1), slice(1, batch_size)]
        self.make, self.lost = make, None
        self.held = [make(1), make(batch_size - 1)]

    def call(self, method, arguments, restart=None):
        calls = [(method, own) for own in arguments]
        if self.lost is not None:
            self.held[1], calls[1], self.lost = self.make(2), restart(1), None
        return [getattr(h, name)(*own) for h, (name, own) in zip(self.held, calls, strict=True)]

    def close(self):
        for held in self.held:
            held.close()


@pytest.fixture
def batch(mocker):
    mocker.patch.object(remote, "Workers", LocalWorkers)
    return lambda name: remote.RemoteEnvironment(
        functools.partial(loading.load, name, None), 3, 2, print
    )


def test_a_lost_step_is_not_counted_and_its_episodes_end_as_at_a_time_limit(batch):
    pyenv = batch("Pendulum-v1")
    environment, steps, stored = TFPyEnvironment(pyenv), EnvironmentSteps(), []
    policy = RandomTFPolicy(environment.time_step_spec(), environment.action_spec())
    collector = Collector(environment, policy, stored.append)
    pyenv.set_parameters({"g": 2.0})
    collector.start(truncate=False)
    for lost in (None, 1, None):
        pyenv._workers.lost = lost
        steps(collector.collect(tf.constant([0, 0])))
    first, mid, last = StepType.FIRST, StepType.MID, StepType.LAST
    kinds = [column.step_type.numpy().tolist() for column in stored]
    assert kinds == [[first] * 3, [mid, last, last], [mid, first, first]]
    assert (int(steps.result()), collector.episodes.take()) == (7, {})
    assert pyenv._workers.held[1]._environment.pyenv._envs.get_attr("g") == (2.0, 2.0)
    starts = np.concatenate([stored[0].observation, stored[2].observation[1:]])
    assert len(np.unique(starts, axis=0)) == 5


def test_a_seed_reaches_a_workers_global_generators(batch):
    draws = []
    for seed in (1, 1, 2):
        environment = batch("Pendulum-v1")
        environment.seed(seed)
        environment.reset()
        draws.append((random.random(), np.random.random()))
    assert draws[0] == draws[1]
    assert not set(draws[0]) & set(draws[2])


def test_an_in_graph_task_is_refused(batch):
    with pytest.raises(UserError, match="drop --workers"):
        batch("ingraph:CartPole-v1")
