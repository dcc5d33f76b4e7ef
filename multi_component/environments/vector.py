"""Makes a simulator's own `VectorEnv` step as the adapter's copies do."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from multi_component.environments import wrapper
from multi_component.environments.spaces import conformed
from multi_component.errors import UserError
from multi_component.policies import masks
from multi_component.policies.observations import split_mask

IDLE = "idle_rows"
_Step = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


def adapted(envs: VectorEnv, masked_action: Any) -> VectorEnv:
    """`masked_action` is the action's spec if masks are obeyed, and otherwise None."""
    is_next_step = autoreset_mode(envs) == AutoresetMode.NEXT_STEP
    return (Checked if is_next_step else TwoRowsEach)(envs, masked_action)


def stated_mode(envs: VectorEnv) -> Any:
    # Gymnasium's own vectors write their mode into metadata that all copies of a class share.
    return getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))


def autoreset_mode(envs: VectorEnv) -> AutoresetMode:
    stated = stated_mode(envs)
    try:
        return AutoresetMode(stated)
    except ValueError:
        raise UserError(
            f"{type(envs.unwrapped).__name__} must say when it resets a copy: set its "
            f"metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode; got {stated!r}."
        ) from None


def masks_of(envs: VectorEnv, observation: Any, info: Mapping[str, Any]) -> list[Any]:
    """Each copy's mask, from where `wrapper.mask_of` would take it; None if it has none."""
    given = _given_masks(observation, info, envs.num_envs)
    if any(mask is not None for mask in given):
        return given
    inner: Any = envs.unwrapped
    if owner := next((own for own in (envs, inner) if hasattr(own, wrapper.METHOD)), None):
        every = getattr(owner, wrapper.METHOD)()
        return [_row(every, n) for n in range(envs.num_envs)]
    if has_copies(envs) and all(inner.call("has_wrapper_attr", wrapper.METHOD)):
        return list(inner.call(wrapper.METHOD))
    return given


def has_copies(envs: VectorEnv) -> bool:
    """Whether it holds a `gymnasium.Env` for each copy, as Gymnasium's own vectors do."""
    return hasattr(envs.unwrapped, "set_attr")


class Checked(VectorWrapper):
    """Refuses observations that do not fit, and puts any masks into the info as flat flags."""

    def __init__(self, envs: VectorEnv, masked_action: Any) -> None:
        super().__init__(envs)
        self._masked_action = masked_action
        self._space = batch_space(envs.single_observation_space, envs.num_envs)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self._checked(*self.env.reset(**options))

    def step(self, actions: Any) -> _Step:
        observation, *outcome, info = self.env.step(actions)
        observation, info = self._checked(observation, info)
        reward, terminated, truncated = map(np.array, outcome, (np.float32, bool, bool))
        if {reward.shape, terminated.shape, truncated.shape} != {(self.env.num_envs,)}:
            raise UserError(
                f"A step of {self.env.num_envs} copies needs as many rewards, terminations and "
                f"truncations; got shapes {reward.shape}, {terminated.shape} and {truncated.shape}."
            )
        return observation, reward, terminated, truncated, info

    def _checked(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        # A simulator may write its next step into the same arrays.
        observation, info = copy.deepcopy(conformed(self._space, observation)), dict(info)
        if self._masked_action is not None:
            info[wrapper.FLAGS] = self._flags(masks_of(self.env, observation, info))
        return observation, info

    def _flags(self, given: list[Any]) -> np.ndarray:
        return np.stack([masks.flags(self._masked_action, mask) for mask in given])


class TwoRowsEach(Checked):
    """For a simulator that spends no step on a reset: its mode is `SAME_STEP` or `DISABLED`.

    TF-Agents gives the end of an episode a time step of its own, and one copy of a simulator cannot
    wait that out while the others move. So copy `n` of `N` plays its episodes in rows `n` and
    `N + n` by turns. One row shows the last observation just as the other shows the next episode's
    first. The info's `IDLE` marks the rows that are between episodes, whose actions are ignored.
    """

    def __init__(self, envs: VectorEnv, masked_action: Any) -> None:
        super().__init__(envs, masked_action)
        self._resets_itself = autoreset_mode(envs) == AutoresetMode.SAME_STEP
        self._size, self._playing = envs.num_envs, np.arange(envs.num_envs)

    @property
    def num_envs(self) -> int:
        return 2 * self._size

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(**options)
        self._playing = np.arange(self._size)
        seen = observation, self._flags_in(info)
        return self._shown(seen, seen, info)

    def step(self, actions: Any) -> _Step:
        played = self._playing
        observation, *outcome, info = super().step(
            tf.nest.map_structure(lambda rows: rows[played], actions)
        )
        now = last = observation, self._flags_in(info)
        ended, last_info = outcome[1] | outcome[2], info
        if ended.any() and self._resets_itself:
            last_info = info.get("final_info", {})
            last = self._final(now, ended, info.get("final_obs"), last_info)
        elif ended.any():
            first, first_info = super().reset(options={"reset_mask": ended.copy()})
            now = _where(ended, (first, self._flags_in(first_info)), last)
        self._playing = np.where(ended, (played + self._size) % self.num_envs, played)
        observation, shown = self._shown(now, last, info)
        known = ended & last_info.get("_is_success", "is_success" in last_info)
        shown["is_success"] = self._in_rows(played, known & np.bool_(last_info.get("is_success")))
        shown["_is_success"] = self._in_rows(played, known)
        reward, terminated, truncated = (self._in_rows(played, own) for own in outcome)
        return observation, reward, terminated, truncated, shown

    def _flags_in(self, info: Mapping[str, Any]) -> np.ndarray:
        return info.get(wrapper.FLAGS, np.zeros((self._size, 0)))

    def _final(self, now: Any, ended: np.ndarray, final: Any, final_info: Any) -> tuple[Any, Any]:
        """The observations and flags with which episodes ended, in a copy of the present ones."""
        if final is None or not isinstance(final_info, Mapping):
            raise UserError(
                "In the autoreset mode SAME_STEP, a step that ends an episode must give its last "
                "observation as info['final_obs'], and any info['final_info'] must be a dict."
            )
        observation, flags = copy.deepcopy(now)
        for index in np.flatnonzero(ended):
            own = conformed(self.single_observation_space, _row(final, index))
            for rows, value in zip(*map(tf.nest.flatten, (observation, own)), strict=True):
                rows[index] = value
        if self._masked_action is not None:
            flags = self._flags(_given_masks(observation, final_info, self._size))
        return observation, flags

    def _shown(self, now: Any, last: Any, info: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        is_playing = self._in_rows(self._playing, np.ones(self._size, bool))
        doubled = tf.nest.map_structure(lambda rows: np.concatenate([rows, rows]), (now, last))
        observation, flags = _where(is_playing, *doubled)
        return observation, {**info, wrapper.FLAGS: flags, IDLE: ~is_playing}

    def _in_rows(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        spread = np.zeros(self.num_envs, values.dtype)
        spread[rows] = values
        return spread


def _given_masks(observation: Any, info: Mapping[str, Any], count: int) -> list[Any]:
    """A vector's info has `_KEY` beside `KEY`, to say which copies gave it."""
    if (every := split_mask(observation)[1]) is not None:
        return [_row(every, n) for n in range(count)]
    for key in (key for key in wrapper.INFO_KEYS if key in info):
        gave = info.get(f"_{key}", [True] * count)
        return [_row(info[key], n) if gave[n] else None for n in range(count)]
    return [None] * count


def _row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        marks = {f"_{key}" for key in batch}
        return {key: _row(part, index) for key, part in batch.items() if key not in marks}
    return tuple(_row(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


def _where(rows: np.ndarray, chosen: Any, others: Any) -> Any:
    return tf.nest.map_structure(lambda a, b: np.where(rows, a.T, b.T).T, chosen, others)
