"""Gymnasium's vector environments as batched TF-Agents environments."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector import VectorEnv
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import StepType, TimeStep

from multi_component.environments import vector, wrapper
from multi_component.environments.spaces import fitted, spec_of
from multi_component.errors import UserError, cause, check_count
from multi_component.policies.choices import Choices
from multi_component.policies.masks import flag_count, nest_order
from multi_component.policies.observations import MASK_KEYS, split_mask

_NEXT_STEP = gymnasium.vector.AutoresetMode.NEXT_STEP


@gin.configurable(module="multi_component", denylist=["env", "batch_size"])
class GymnasiumEnvironment(PyEnvironment):
    """A batched `PyEnvironment` of `batch_size` copies of a Gymnasium environment.

    A time limit ends an episode with discount 1 and a termination with discount 0; both show the
    true last observation. The step after that starts a new episode, and ignores its action. If
    the environment has a mask, as `action_mask` in its info or from a method `action_masks`,
    observations are `{observation, legal_actions}`. A flat mask of a `Dict` action comes in the
    space's order, and is passed on in that of `tf.nest`, which sorts the keys.

    A `VectorEnv` is used as it is, with the copies that it has. If its autoreset mode is
    `SAME_STEP` or `DISABLED`, each copy has two rows in the batch, and plays its episodes in them
    by turns. A row that is between episodes repeats `LAST`, and its action is ignored.

    Args:
      env: An id, or a function that makes one `gymnasium.Env` or a `gymnasium.vector.VectorEnv`.
      batch_size: The number of copies, unless that function makes a `VectorEnv`.
      vectorization_mode: "sync" steps the copies in turn, and "async" gives each a process. None
        takes the id's own vector implementation if it has one that fits, and else "sync".
      make_arguments: Keywords for `gymnasium.make`, such as `max_episode_steps`.
      masks: Whether such masks are obeyed. With None they are, if there is one at a reset or after
        a first step; one that comes only later is then an error.

    Attributes:
      frames_per_second: The rate at which `render`'s frames are meant to be shown, if it is known.
      ignores_mask: Whether there is a mask that `masks=False` has turned off.

    Raises:
      ValueError: If Gymnasium cannot make the id, a space has no fixed numeric shape, or
        `batch_size` or `vectorization_mode` is not valid. `reset` and `step` raise it for an
        observation that does not fit its space.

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
        env: str | Callable[[], gymnasium.Env | VectorEnv],
        batch_size: int = 1,
        vectorization_mode: str | None = None,
        make_arguments: Mapping[str, Any] | None = None,
        masks: bool | None = None,
    ) -> None:
        super().__init__()
        check_count("batch_size", batch_size)
        if vectorization_mode not in ("sync", "async", None):
            raise UserError(
                f"vectorization_mode must be 'sync', 'async' or None; got {vectorization_mode!r}."
            )
        make: Any = env
        if isinstance(env, str):
            make = functools.partial(_make, env, make_arguments or {}, batch_size)
        with contextlib.ExitStack() as stack:
            first: Any = stack.enter_context(contextlib.closing(make()))
            self._is_simulator = isinstance(first, VectorEnv)
            observations, self._action_space = _single_spaces(first)
            self._observation_spec = spec_of(observations)
            self._action_spec = spec_of(self._action_space)
            self.frames_per_second = first.metadata.get("render_fps")
            self._mask_key = self._find_mask(first, masks)
            self._masks, self._choices = masks, Choices(self._observation_spec)
            stack.pop_all()
        self._watches_masks = split_mask(self._observation_spec)[1] is None
        masked_action = self._action_spec if self._mask_key else None
        may_vectorize = isinstance(env, str) and not (make_arguments or self._mask_key)
        if self._is_simulator:
            self._envs: Any = vector.adapted(first, masked_action)
        elif may_vectorize and not vectorization_mode and _registers_a_vector(first):
            first.close()  # Before the others open, since each may need a licence or a port.
            own = _own_vector(first, batch_size)
            self._is_simulator = own is not None
            self._envs = own or _copies(make(), make, None, batch_size, "sync")
        else:
            self._envs = _copies(first, make, masked_action, batch_size, vectorization_mode)
        self._seed: int | None = None
        self._info: dict[str, Any] = {}
        self._successes = np.zeros((self.batch_size, 2))

    @property
    def batched(self) -> bool:
        """Always True, even for one copy."""
        return True

    @property
    def batch_size(self) -> int:
        """The rows in a time step: one for each copy, or two."""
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
        envs, has_copies = self._envs.unwrapped, vector.has_copies(self._envs)
        for name, value in parameters.items():
            if has_copies and all(envs.call("has_wrapper_attr", name)):
                envs.set_attr(name, value)
            elif not has_copies and hasattr(envs, name):
                setattr(envs, name, value)
            else:
                raise UserError(f"The environment has no parameter {name!r}.")

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """Draws every copy.

        Args:
          mode: Only "rgb_array".

        Returns:
          `[copies, height, width, 3]` pixels.

        Raises:
          ValueError: If the environment cannot draw in that mode.
        """
        if mode != "rgb_array":
            raise UserError(f"Only the mode 'rgb_array' is drawn; got {mode!r}.")
        if not self._is_simulator:
            return np.stack(self._envs.call("frame"))
        self._envs.unwrapped.render_mode = mode
        if (frames := self._envs.render()) is None or frames[0] is None:
            raise UserError("The VectorEnv draws nothing: make it with render_mode='rgb_array'.")
        return np.stack(frames)

    def get_info(self) -> dict[str, Any]:
        """Returns the latest info, as Gymnasium's vector environments give it."""
        return self._info

    def take_successes(self) -> np.ndarray:
        """Counts the episodes since the last call whose last info had an `is_success`.

        Returns:
          `[batch_size, 2]`: those that succeeded, and all of them.
        """
        taken, self._successes = self._successes, np.zeros_like(self._successes)
        return taken

    def close(self) -> None:
        """Closes every copy, and ends any processes that they ran in."""
        self._envs.close()

    def _reset(self) -> TimeStep:
        observation, info = self._envs.reset(seed=self._seed)
        self._seed = None
        zeros = np.zeros(self.batch_size, np.float32)
        step_types = np.full(self.batch_size, StepType.FIRST)
        step_types[info.get(vector.IDLE, [])] = StepType.LAST
        observation = self._observe(observation, info)
        self._choices.check(observation)
        return TimeStep(step_types, zeros, zeros + 1, observation)

    def _step(self, action: Any) -> TimeStep:
        action = fitted(self._action_space, action)
        observation, reward, terminated, truncated, info = self._envs.step(action)
        step_types = np.where(terminated | truncated, StepType.LAST, StepType.MID)
        step_types[self._current_time_step.step_type == StepType.LAST] = StepType.FIRST
        step_types[info.get(vector.IDLE, [])] = StepType.LAST
        if "is_success" in info:
            ended = (terminated | truncated) & info.get("_is_success", True)
            self._successes += np.stack([ended & info["is_success"].astype(bool), ended], 1)
        discount = (~terminated).astype(np.float32)
        observation = self._observe(observation, info)
        if self._choices:  # Nothing acts on an episode's last, which is often one past the end.
            self._choices.check(observation, step_types != StepType.LAST)
        return TimeStep(step_types, reward.astype(np.float32), discount, observation)

    def _find_mask(self, probe: Any, masks: bool | None) -> str | None:
        """Gives the spec its flags, and returns their key; None if nothing has to be converted."""
        spec, count = self._observation_spec, flag_count(self._action_spec)
        mask_spec = split_mask(spec)[1]
        own = tf.nest.flatten(mask_spec or ())
        is_offered = not own and (_vector_has_mask if self._is_simulator else _has_mask)(probe)
        self.ignores_mask = is_offered and masks is False
        are_flags = all(len(s.shape) == 1 for s in own) and sum(s.shape[0] for s in own) == count
        is_sorted = np.array_equal(nest_order(self._action_spec), np.arange(count))
        is_ready = are_flags and (is_sorted or _are_keyed_alike(mask_spec, self._action_spec))
        if is_ready if own else not (is_offered if masks is None else masks):
            return None
        if not count:
            raise UserError("A legal-action mask needs discrete actions.")
        key = next(key for key in MASK_KEYS if not own or key in spec)
        is_flat = are_flags and own and not tf.nest.is_nested(mask_spec)
        flags = mask_spec if is_flat else spec_of(gymnasium.spaces.MultiBinary(count))
        self._observation_spec = (spec if own else {"observation": spec}) | {key: flags}
        self._is_nested = not own
        return key

    def _observe(self, observation: Any, info: dict[str, Any]) -> Any:
        self._info = info
        if self._mask_key:
            observation = {"observation": observation} if self._is_nested else observation
            observation = {**observation, self._mask_key: info[wrapper.FLAGS]}
        elif self._watches_masks and info and not info.keys().isdisjoint(wrapper.INFO_KEYS):
            self._notice_late_mask(info)
        if isinstance(observation, np.ndarray):
            return observation.astype(self._observation_spec.dtype, copy=False)
        return tf.nest.map_structure(
            lambda spec, value: np.asarray(value, spec.dtype),
            self._observation_spec,
            observation,
            check_types=False,
        )

    def _notice_late_mask(self, info: dict[str, Any]) -> None:
        given = (info[key] for key in wrapper.INFO_KEYS if key in info)
        if any(isinstance(own, dict) or any(m is not None for m in own) for own in given):
            self.ignores_mask, self._watches_masks = True, self._masks is None
        if self.ignores_mask and self._masks is None:
            raise UserError(
                "The environment gave an action mask, and had none at its start. Bind "
                "GymnasiumEnvironment.masks to True in a new run to obey it, or to False."
            )


def _are_keyed_alike(mask_spec: Any, action_spec: Any) -> bool:
    """Whether each of the action's dicts has a dict of masks, so that `tf.nest` sorts both."""
    if isinstance(action_spec, Mapping):
        return isinstance(mask_spec, Mapping) and all(
            _are_keyed_alike(mask_spec[key], part)
            for key, part in action_spec.items()
            if key in mask_spec
        )
    if isinstance(action_spec, tuple) and isinstance(mask_spec, tuple):
        return all(map(_are_keyed_alike, mask_spec, action_spec))
    return not tf.nest.is_nested(action_spec)


def _has_mask(env: gymnasium.Env) -> bool:
    """The environment goes on to be used, so it gets its own random numbers back."""
    generator = env.np_random
    found = _shows_mask(env)
    env.np_random = generator
    return found


def _shows_mask(probe: gymnasium.Env) -> bool:
    if wrapper.mask_of(probe, *wrapper.Checked(probe).reset(seed=0)) is not None:
        return True
    if probe.has_wrapper_attr(wrapper.METHOD) and flag_count(spec_of(probe.action_space)):
        return True
    space = copy.deepcopy(probe.action_space)
    space.seed(0)
    with contextlib.suppress(Exception):  # If stepping fails, the run will say so.
        if flag_count(spec_of(space)):
            observation, *_, info = probe.step(space.sample())
            return wrapper.mask_of(probe, observation, info) is not None
    return False


def _vector_has_mask(envs: VectorEnv) -> bool:
    """Only a reset is looked at, since a random action may be illegal in some copy."""
    return any(mask is not None for mask in vector.masks_of(envs, *envs.reset()))


def _single_spaces(env: Any) -> tuple[Any, Any]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def _wrapped(make: Callable[[], gymnasium.Env], masked_action: Any) -> gymnasium.Env:
    env = make()
    return wrapper.Checked(env) if masked_action is None else wrapper.Masked(env, masked_action)


def _make_in_child(make: Callable[[], gymnasium.Env], parent: int, settings: str) -> gymnasium.Env:
    """Gives a child process its parent's gin `settings`, which `make` may depend on."""
    if os.getpid() != parent:
        os.setpgid(0, 0)  # So that Ctrl-C reaches only the run, which must save.
        with gin.unlock_config():
            gin.parse_config(settings, skip_unknown=True)
    return make()


def _make(env_id: str, arguments: Mapping[str, Any], count: int) -> gymnasium.Env | VectorEnv:
    """One copy; or `count`, if the id has only a vector implementation."""
    try:
        try:
            return gymnasium.make(env_id, **arguments)
        except gymnasium.error.Error:  # By now it has imported the module that the id names.
            spec = gymnasium.registry.get(env_id.rpartition(":")[2])
            if not spec or spec.entry_point:
                raise
        return gymnasium.make_vec(spec, count, **arguments)
    except (gymnasium.error.Error, ImportError) as error:
        reason = cause(error)
        if ":" in env_id and isinstance(error, gymnasium.error.NameNotFound):
            reason += " The module must give that id to gymnasium.register."
        raise UserError(f"Gymnasium cannot make {env_id!r}: {reason}") from error


def _copies(
    first: gymnasium.Env, make: Any, masked_action: Any, count: int, mode: str | None
) -> VectorEnv:
    """`first` becomes one of the copies, or else is closed."""
    make = functools.partial(_wrapped, make, masked_action)
    if mode != "async":
        makers = [lambda: _wrapped(lambda: first, masked_action), *[make] * (count - 1)]
        return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=_NEXT_STEP)
    first.close()
    # A forked copy of a process that has started TensorFlow's threads can deadlock.
    return gymnasium.vector.AsyncVectorEnv(
        [functools.partial(_make_in_child, make, os.getpid(), gin.config_str())] * count,
        context="spawn",
        autoreset_mode=_NEXT_STEP,
    )


def _registers_a_vector(single: gymnasium.Env) -> bool:
    spec = single.spec
    return bool(spec and spec.vector_entry_point and not spec.additional_wrappers)


def _own_vector(single: Any, count: int) -> VectorEnv | None:
    """The id's own vector implementation, unless it may be another task than `single`."""
    envs = gymnasium.make_vec(single.spec.id, count, "vector_entry_point")
    spaces = envs.single_observation_space, envs.single_action_space
    is_alike = spaces == (single.observation_space, single.action_space)
    if is_alike and vector.stated_mode(envs) == _NEXT_STEP:
        return envs
    envs.close()
    return None
