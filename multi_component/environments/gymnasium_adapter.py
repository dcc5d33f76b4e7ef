"""Gymnasium's vector environments as batched TF-Agents environments."""

import functools
import os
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

_NEXT_STEP = gymnasium.vector.AutoresetMode.NEXT_STEP


@gin.configurable(module="multi_component", denylist=["env", "batch_size"])
class GymnasiumEnvironment(PyEnvironment):
    """A batched `PyEnvironment` of `batch_size` copies of a Gymnasium environment.

    A time limit ends an episode with discount 1 and a termination with discount 0; both show the
    true last observation. The step after that starts a new episode, and ignores its action. If
    the environment's info has an `action_mask`, observations are `{observation, legal_actions}`.

    Args:
      env: An id, or a function that makes one `gymnasium.Env`.
      batch_size: The number of copies.
      vectorization_mode: "sync" steps the copies in turn, and "async" gives each a process. None
        takes the id's own vector implementation if it has one that fits, and else "sync".
      make_arguments: Keywords for `gymnasium.make`, such as `max_episode_steps`.

    Raises:
      ValueError: If Gymnasium cannot make the id, a space has no fixed numeric shape, or
        `batch_size` or `vectorization_mode` is not valid.

    Example:
      >>> from multi_component import GymnasiumEnvironment
      >>> env = GymnasiumEnvironment("CartPole-v1", batch_size=2)
      >>> _ = env.reset()
      >>> env.step([0, 1]).reward.tolist()
      [1.0, 1.0]
      >>> env.close()
    """

    def __init__(
        self,
        env: str | Callable[[], gymnasium.Env],
        batch_size: int = 1,
        vectorization_mode: str | None = None,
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
        self._masked = mask is not None and not _has_mask(self._observation_spec)
        if self._masked:
            legal = spec_of(gymnasium.spaces.MultiBinary(len(_flags(mask))))
            self._observation_spec = {"observation": self._observation_spec, "legal_actions": legal}
        own = None
        if vectorization_mode is None and isinstance(env, str):
            own = _own_vector(probe, batch_size, make_arguments or {})
        self._envs: Any = own or _copies(make, batch_size, vectorization_mode or "sync")
        self._seed: int | None = None

    @property
    def batched(self) -> bool:
        """Always True, even for one copy."""
        return True

    @property
    def batch_size(self) -> int:
        """The number of copies."""
        return self._envs.num_envs

    def observation_spec(self) -> Any:
        """Returns the spec of one observation, with its mask if it has one."""
        return self._observation_spec

    def action_spec(self) -> Any:
        """Returns the spec of one action."""
        return self._action_spec

    def seed(self, seed: int) -> None:
        """Seeds the next reset.

        Args:
          seed: A whole number.
        """
        self._seed = seed

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Sets attributes that the environment or one of its wrappers already has.

        Args:
          parameters: The new values, by name.

        Raises:
          ValueError: If the environment has no attribute of that name.
        """
        for name, value in parameters.items():
            is_copies = hasattr(self._envs, "set_attr")
            if is_copies and all(self._envs.call("has_wrapper_attr", name)):
                self._envs.set_attr(name, value)
            elif not is_copies and hasattr(self._envs, name):
                setattr(self._envs, name, value)
            else:
                raise UserError(f"The environment has no parameter {name!r}.")

    def close(self) -> None:
        """Closes every copy, and ends any processes that they ran in."""
        self._envs.close()

    def _reset(self) -> TimeStep:
        observation, info = self._envs.reset(seed=self._seed)
        self._seed = None
        zeros = np.zeros(self.batch_size, np.float32)
        step_types = np.full(self.batch_size, StepType.FIRST)
        return TimeStep(step_types, zeros, zeros + 1, self._observe(observation, info))

    def _step(self, action: Any) -> TimeStep:
        if self._action_dtype is not None:
            action = np.asarray(action, self._action_dtype)
        observation, reward, terminated, truncated, info = self._envs.step(action)
        step_types = np.where(terminated | truncated, StepType.LAST, StepType.MID)
        step_types[self._current_time_step.step_type == StepType.LAST] = StepType.FIRST
        discount = (~terminated).astype(np.float32)
        return TimeStep(
            step_types, reward.astype(np.float32), discount, self._observe(observation, info)
        )

    def _observe(self, observation: Any, info: dict[str, Any]) -> Any:
        if self._masked:
            # An environment may give no mask with an episode's last observation.
            legal = np.ones((self.batch_size, *self._observation_spec["legal_actions"].shape))
            given = info.get("_action_mask", ["action_mask" in info] * self.batch_size)
            for index in np.flatnonzero(given):
                legal[index] = _flags(info["action_mask"][index])
            observation = {"observation": observation, "legal_actions": legal}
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


def _flags(mask: Any) -> np.ndarray:
    """A mask is an array or a list, or one of those for each branch of the action."""
    return mask if isinstance(mask, np.ndarray) and mask.ndim == 1 else np.hstack(mask)


def _make_in_own_group(make: Callable[[], gymnasium.Env], parent: int) -> gymnasium.Env:
    """A child leaves the process group, so that Ctrl-C reaches only the run, which must save."""
    if os.getpid() != parent:
        os.setpgid(0, 0)
    return make()


def _make(env_id: str, arguments: Mapping[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id, **arguments)
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(f"Gymnasium cannot make {env_id!r}: {cause(error)}") from error


def _copies(make: Callable[[], gymnasium.Env], count: int, mode: str) -> gymnasium.vector.VectorEnv:
    if mode == "sync":
        return gymnasium.vector.SyncVectorEnv([make] * count, autoreset_mode=_NEXT_STEP)
    if mode != "async":
        raise UserError(f"vectorization_mode must be 'sync', 'async' or None; got {mode!r}.")
    # A forked copy of a process that has started TensorFlow's threads can deadlock.
    return gymnasium.vector.AsyncVectorEnv(
        [functools.partial(_make_in_own_group, make, os.getpid())] * count,
        context="spawn",
        autoreset_mode=_NEXT_STEP,
    )


def _own_vector(
    single: gymnasium.Env, count: int, arguments: Mapping[str, Any]
) -> gymnasium.vector.VectorEnv | None:
    """The id's own vector implementation, unless it may be another task than `single`."""
    if arguments or not single.spec or not single.spec.vector_entry_point:
        return None
    if single.spec.additional_wrappers:
        return None
    envs = gymnasium.make_vec(single.spec.id, count, "vector_entry_point")
    spaces = envs.single_observation_space, envs.single_action_space
    is_alike = spaces == (single.observation_space, single.action_space)
    if is_alike and envs.metadata.get("autoreset_mode") == _NEXT_STEP:
        return envs
    envs.close()
    return None
