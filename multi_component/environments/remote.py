"""A batch of environments that Ray workers step. The learner acts, so the data is on-policy."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.trajectories import TimeStep

from multi_component.environments import loading
from multi_component.errors import UserError
from multi_component.harness.workers import Workers, seed_globals

_Flat = list[np.ndarray]  # Nests travel flat: mapping over them would slow every step.


class RemoteEnvironment(PyEnvironment):
    """Splits a batch among workers. If one is lost, its environments start new episodes.

    Args:
      load: A picklable function that makes a batch of a given size. A worker calls it under this
        process's gin settings.
      batch_size: The number of environments in all.
      workers: The number of workers.
      log: Tells the user of a replacement.
    """

    def __init__(
        self,
        load: Callable[[int], TFEnvironment],
        batch_size: int,
        workers: int,
        log: Callable[[str], None],
    ) -> None:
        super().__init__()
        make = functools.partial(_Shard, load, gin.config_str())
        self._workers = Workers(make, batch_size, workers, log)
        self._time_step_spec, self._action_spec = self._workers.call("specs", [()] * workers)[0]
        self._parameters: Mapping[str, float] = {}
        self._successes = np.zeros((batch_size, 2))
        self.seed(0)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._workers.rows[-1].stop

    def time_step_spec(self) -> TimeStep:
        return self._time_step_spec

    def observation_spec(self) -> Any:
        return self._time_step_spec.observation

    def action_spec(self) -> Any:
        return self._action_spec

    def seed(self, seed: int) -> None:
        self._seeds = ((seed, start) for start in itertools.count())

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        self._parameters = parameters  # They travel with each call, so a new worker has them too.

    def take_successes(self) -> np.ndarray:
        taken, self._successes = self._successes, np.zeros_like(self._successes)
        return taken

    def close(self) -> None:
        self._workers.close()

    def _reset(self) -> TimeStep:
        starts = [self._start(index)[1] for index in range(len(self._workers.rows))]
        return self._concatenate(self._workers.call("start", starts))

    def _step(self, action: Any) -> TimeStep:
        parts = tf.nest.flatten(action)
        shards = [([part[rows] for part in parts], self._parameters) for rows in self._workers.rows]
        return self._concatenate(self._workers.call("step", shards, restart=self._start))

    def _start(self, _: int) -> tuple[str, tuple]:
        return "start", (next(self._seeds), self._parameters)

    def _concatenate(self, shards: list[_Flat]) -> TimeStep:
        *parts, successes = (np.concatenate(arrays) for arrays in zip(*shards, strict=True))
        self._successes += successes
        return tf.nest.pack_sequence_as(self._time_step_spec, parts)


class _Shard:
    """One worker's environments."""

    def __init__(self, load: Callable[[int], TFEnvironment], settings: str, size: int) -> None:
        gin.parse_config(f"import multi_component.configurables\n{settings}", skip_unknown=True)
        self._environment = load(size)
        if not isinstance(self._environment, TFPyEnvironment):
            raise UserError("An in-graph environment is compiled with the learner: drop --workers.")
        if self._environment.batch_size != size:
            raise UserError(
                "With --workers, a batched environment must take a batch_size, and a VectorEnv "
                "must have the autoreset mode NEXT_STEP."
            )
        self._successes = loading.success_counter(self._environment)
        self._parameters: Mapping[str, float] = {}

    def specs(self) -> tuple[TimeStep, Any]:
        return self._environment.pyenv.time_step_spec(), self._environment.pyenv.action_spec()

    def start(self, seed: tuple[int, ...], parameters: Mapping[str, float]) -> _Flat:
        seed_globals(seed)
        loading.seed(self._environment, *seed)
        return [*tf.nest.flatten(self._with_parameters(parameters).reset()), self._successes()]

    def step(self, parts: _Flat, parameters: Mapping[str, float]) -> _Flat:
        action = tf.nest.pack_sequence_as(self._environment.action_spec(), parts)
        return [*tf.nest.flatten(self._with_parameters(parameters).step(action)), self._successes()]

    def close(self) -> None:
        loading.close(self._environment)

    def _with_parameters(self, parameters: Mapping[str, float]) -> PyEnvironment:
        if parameters != self._parameters:
            loading.set_parameters(self._environment, parameters)
            self._parameters = parameters
        return self._environment.pyenv
