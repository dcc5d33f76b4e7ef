"""Gymnasium's vector environments as batched TF-Agents environments."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import StepType, TimeStep

from multi_component.environments.spaces import spec_of
from multi_component.errors import UserError, cause, check_count
from multi_component.policies.observations import split_mask


@gin.configurable(module="multi_component", denylist=["env", "batch_size"])
class GymnasiumEnvironment(PyEnvironment):
    """`batch_size` copies of a Gymnasium environment.

    A time limit ends an episode with discount 1 and a termination with discount 0; both show the
    true last observation. The step after that starts a new episode, and ignores its action. If
    the environment's info has an `action_mask`, observations are `{observation, legal_actions}`.

    Args:
      env: An id, or a function that makes one `gymnasium.Env`.
      batch_size: The number of copies.
      asynchronous: Whether each copy has a process of its own, which pays if steps are slow.
      make_arguments: Keywords for `gymnasium.make`, such as `max_episode_steps`.
    """

    def __init__(
        self,
        env: str | Callable[[], gymnasium.Env],
        batch_size: int = 1,
        asynchronous: bool = False,
        make_arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_count("batch_size", batch_size)
        make = functools.partial(_make, env, make_arguments or {}) if isinstance(env, str) else env
        with make() as probe:
            self._observation_spec = spec_of(probe.observation_space)
            self._action_spec = spec_of(probe.action_space)
            self._action_dtype = probe.action_space.dtype
            mask = probe.reset(seed=0)[1].get("action_mask")
        self._masked = isinstance(mask, np.ndarray) and not _has_mask(self._observation_spec)
        if self._masked:
            legal = spec_of(gymnasium.spaces.MultiBinary(len(mask)))
            self._observation_spec = {"observation": self._observation_spec, "legal_actions": legal}
        # A forked copy of a process that has started TensorFlow's threads can deadlock.
        spawned = functools.partial(gymnasium.vector.AsyncVectorEnv, context="spawn")
        self._envs = (spawned if asynchronous else gymnasium.vector.SyncVectorEnv)(
            [make] * batch_size, autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP
        )
        self._seed: int | None = None

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._envs.num_envs

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def seed(self, seed: int) -> None:
        """Seeds the next reset."""
        self._seed = seed

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Sets attributes that the environment or one of its wrappers already has."""
        for name, value in parameters.items():
            if not all(self._envs.call("has_wrapper_attr", name)):
                raise UserError(f"The environment has no parameter {name!r}.")
            self._envs.set_attr(name, value)

    def close(self) -> None:
        self._envs.close()

    def _reset(self) -> TimeStep:
        observation, info = self._envs.reset(seed=self._seed)
        self._seed = None
        zeros = np.zeros(self.batch_size, np.float32)
        kinds = np.full(self.batch_size, StepType.FIRST)
        return TimeStep(kinds, zeros, zeros + 1, self._observe(observation, info))

    def _step(self, action: Any) -> TimeStep:
        if self._action_dtype is not None:
            action = np.asarray(action, self._action_dtype)
        observation, reward, terminated, truncated, info = self._envs.step(action)
        kinds = np.where(terminated | truncated, StepType.LAST, StepType.MID)
        kinds[self._current_time_step.step_type == StepType.LAST] = StepType.FIRST
        discount = (~terminated).astype(np.float32)
        return TimeStep(
            kinds, reward.astype(np.float32), discount, self._observe(observation, info)
        )

    def _observe(self, observation: Any, info: dict[str, Any]) -> Any:
        if self._masked:
            # An environment may give no mask with an episode's last observation.
            legal = np.ones((self.batch_size, *self._observation_spec["legal_actions"].shape))
            observation = {
                "observation": observation,
                "legal_actions": info.get("action_mask", legal),
            }
        if isinstance(observation, np.ndarray):
            return observation.astype(self._observation_spec.dtype, copy=False)
        return tf.nest.map_structure(
            lambda spec, value: np.asarray(value, spec.dtype),
            self._observation_spec,
            observation,
            check_types=False,
        )


def _has_mask(spec: Any) -> bool:
    return split_mask(spec)[1] is not None


def _make(env_id: str, arguments: Mapping[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id, **arguments)
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(f"Gymnasium cannot make {env_id!r}: {cause(error)}") from error
