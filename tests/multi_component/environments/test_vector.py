"""Simulators that hold many copies, in each autoreset mode."""

import contextlib
import functools
import itertools
from typing import ClassVar

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from multi_component import ComponentPolicy, ComponentPpoAgent, GymnasiumEnvironment
from multi_component.environments import loading
from multi_component.environments.curriculum import EnvironmentCurriculum
from multi_component.episodes.collector import Collector
from multi_component.episodes.evaluation import Evaluator
from multi_component.episodes.experiment import EpisodicExperiment
from multi_component.episodes.settings import EpisodicSettings
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem

every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
FIRST, MID, LAST = range(3)


class Walk(gymnasium.Env):
    """Shows its step, and pays it. A walk of 3 runs out of time, and any other is a success."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, length=2, mask_in="info"):
        self.length, self._mask_in, self.resets, self.steps = length, mask_in, 0, 0
        if mask_in == "method":
            self.action_masks = self._mask

    def reset(self, seed=None, options=None):
        self._at, self.resets = 0, self.resets + 1
        return np.float32([0]), self._info()

    def step(self, action):
        assert self._mask_in is None or self._mask()[action]
        self._at, self.steps = self._at + 1, self.steps + 1
        ends, is_late = self._at == self.length, self.length == 3
        info = self._info() | ({"is_success": not is_late} if ends else {})
        return np.float32([self._at]), self._at, ends and not is_late, ends and is_late, info

    def _mask(self):
        return np.int8([self._at % 2, 1 - self._at % 2])

    def _info(self):
        return {"action_mask": self._mask()} if self._mask_in == "info" else {}


def walks(mode, **options):
    makers = [functools.partial(Walk, length, **options) for length in (1, 2, 3)]
    return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


class Guess(VectorEnv):
    """One step, in which saying the number pays. It cannot reset a single copy when asked."""

    single_observation_space = spaces.Dict(number=spaces.Discrete(3))
    single_action_space = spaces.Discrete(3)

    def __init__(self, num_envs, mode=AutoresetMode.SAME_STEP, final="final_obs"):
        self.num_envs, self.metadata, self._final = num_envs, {"autoreset_mode": mode}, final
        self.prize = 1.0

    def reset(self, seed=None, options=None):
        assert options is None
        super().reset(seed=seed)
        self._seen = {"number": self.np_random.integers(3, size=self.num_envs)}
        return self._seen, {}

    def step(self, actions):
        last, ended = self._seen, np.ones(self.num_envs, bool)
        reward = self.prize * (actions == last["number"])
        return self.reset()[0], reward, ended, ~ended, {self._final: last}


gymnasium.register("OnlyVector-v0", vector_entry_point=Guess)


def policy_for(environment):
    return ComponentPolicy(environment.time_step_spec(), environment.action_spec(), (4,))


@every_mode
@pytest.mark.parametrize("mask_in", ["info", "method", None])
def test_every_step_is_stored_once_with_its_true_successor(mode, mask_in):
    simulator, stored = walks(mode, mask_in=mask_in), []
    environment = loading.load(None, lambda: simulator, 1)
    collector = Collector(environment, policy_for(environment), stored.append)
    collector.start(truncate=False)
    for step in range(13):
        collector.collect(tf.constant([step, 0]))

    def table(read):
        return np.stack([np.reshape(read(own), environment.batch_size) for own in stored], 1)

    seen = table(lambda own: own.observation["observation"] if mask_in else own.observation)
    kinds, rewards, discounts = (
        table(lambda own, name=name: getattr(own, name))
        for name in ("step_type", "reward", "discount")
    )
    columns = seen[:, :-1], rewards[:, :-1], discounts[:, :-1], seen[:, 1:], kinds[:, 1:]
    rows = np.stack(columns, -1)
    found = [
        {tuple(row) for row in rows[copy::3][kinds[copy::3, :-1] != LAST].tolist()}
        for copy in range(3)
    ]
    assert found == [
        {(0, 1, 0, 1, LAST)},
        {(0, 1, 1, 1, MID), (1, 2, 0, 2, LAST)},
        {(0, 1, 1, 1, MID), (1, 2, 1, 2, MID), (2, 3, 1, 3, LAST)},  # A time limit bootstraps.
    ]
    assert np.sum(kinds != LAST) == sum(own.steps for own in simulator.envs)
    assert (table(lambda own: own.next_step_type)[kinds == LAST] == FIRST).all()
    ended = [own.steps // own.length for own in simulator.envs]
    assert collector.episodes.take()["return"] == pytest.approx(np.average([1, 3, 6], None, ended))
    won, known = loading.success_counter(environment)().sum(0)
    assert (won, known) == (sum(ended[:2]), sum(ended))


@every_mode
def test_a_last_observation_has_its_own_mask(mode):
    environment = GymnasiumEnvironment(lambda: walks(mode))
    environment.reset()
    time_step = environment.step(np.ones(environment.batch_size, int))
    assert time_step.step_type[0] == LAST
    assert time_step.observation["legal_actions"][0].tolist() == [1, 0]


@every_mode
def test_evaluation_plays_one_episode_in_each_copy(mode):
    environment = loading.load(None, lambda: walks(mode), 1)
    episodes = Evaluator(environment, policy_for(environment), 0, 100).episodes(6)
    assert [own[:2] for own in episodes] == [(1, True), (3, True), (6, False)] * 2


def test_a_vector_keeps_its_mode_when_another_of_its_class_is_made():
    first, _ = walks(AutoresetMode.NEXT_STEP), walks(AutoresetMode.SAME_STEP)
    assert GymnasiumEnvironment(lambda: first).batch_size == 3


def test_an_id_with_only_a_vector_implementation_takes_parameters():
    environment = GymnasiumEnvironment(f"{__name__}:OnlyVector-v0", 5)
    environment.set_parameters({"prize": 7.0})
    number = environment.reset().observation["number"]
    assert environment.step(number).reward.tolist() == [7] * 5 + [0] * 5


@pytest.mark.parametrize(
    "options, message",
    [({"mode": None}, "must say when it resets"), ({"final": "last"}, r"info\['final_obs'\]")],
)
def test_a_simulator_that_breaks_gymnasiums_rules_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        environment = GymnasiumEnvironment(lambda: Guess(2, **options))
        environment.step(environment.reset().observation["number"])


def experiment(environment, count):
    gin.bind_parameter("ComponentPpoAgent.rollout_steps", 256)
    gin.bind_parameter("ComponentPpoAgent.minibatch_size", 64)
    settings = EpisodicSettings(ComponentPpoAgent, environment, count, eval_episodes=100)
    return EpisodicExperiment(Setup(Problem(), 0, 2000), settings, EnvironmentCurriculum())


def test_ppo_learns_from_a_simulator_whose_every_step_is_a_first_and_a_last(uncompiled):
    run = experiment(Guess, 16)
    run.advance(2000)
    assert run.evaluate()["eval_return"] == 1  # Guessing earns a third.
    assert run.results()["updates"]["actor"] == 7


@pytest.mark.parametrize("count, opened", [(1, 2), (3, 6), (12, 22)])
def test_training_and_evaluation_each_open_no_more_copies_than_the_setting(count, opened):
    made = []
    run = experiment(lambda: made.append(1) or Walk(), count)
    run.evaluate()
    assert len(made) == opened


class Counted(Walk):
    """Notes 1 when it opens and -1 when it closes."""

    events: ClassVar[list] = []

    def __init__(self):
        super().__init__(mask_in=None)
        self.events.append(1)

    def close(self):
        self.events.append(-1)


@every_mode
def test_an_id_with_both_implementations_never_has_a_copy_too_many_open(mode, monkeypatch):
    def make_vector(num_envs):
        return SyncVectorEnv([Counted] * num_envs, autoreset_mode=mode)

    spec = EnvSpec("Both-v0", Counted, vector_entry_point=make_vector)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setattr(Counted, "events", [])
    environment = GymnasiumEnvironment(spec.id, 3)
    assert environment.reset().step_type.tolist() == [FIRST] * 3
    environment.close()
    assert (max(itertools.accumulate(Counted.events)), sum(Counted.events)) == (3, 0)


@gin.configurable
def bound_guess(num_envs):
    return Guess(num_envs)


@gin.configurable
def bound_walk(length=2):
    return Walk(length, mask_in=None)


def test_a_number_of_copies_that_is_bound_on_the_factory_is_not_overruled():
    gin.parse_config("small/bound_guess.num_envs = 2")
    with pytest.raises(ValueError, match=r"would open 16 copies.*num_environments = 2 in its"):
        experiment(bound_guess, 16)
    loading.check_size(bound_guess, 2)


@pytest.mark.slow
def test_a_copy_in_a_process_of_its_own_has_the_factorys_bindings():
    gin.parse_config(["short/bound_walk.length = 1", "bound_walk.length = 5"])
    gin.bind_parameter("GymnasiumEnvironment.vectorization_mode", "async")
    environment = loading.load(None, gin.get_configurable("short/bound_walk"), 1).pyenv
    with contextlib.closing(environment):
        environment.reset()
        assert environment.step(np.int64([0])).step_type.tolist() == [LAST]
