"""What is asked of each copy of a Gymnasium environment, before a vector merges their infos."""

import ctypes.util
import os
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from multi_component.environments.spaces import conformed
from multi_component.errors import UserError
from multi_component.policies import masks
from multi_component.policies.observations import split_mask

INFO_KEYS = ("action_mask", "action_masks")
METHOD = "action_masks"
FLAGS = "legal_action_flags"

# Loaded by MuJoCo, OSMesa would call TensorFlow's copy of LLVM in place of its own, and crash.
if os.environ.get("MUJOCO_GL") == "osmesa" and (_osmesa := ctypes.util.find_library("OSMesa")):
    ctypes.CDLL(_osmesa, os.RTLD_DEEPBIND)


def mask_of(env: gymnasium.Env, observation: Any, info: Mapping[str, Any]) -> Any:
    """From the observation, the info, or sb3-contrib's method; None if there is none."""
    for mask in (split_mask(observation)[1], *map(info.get, INFO_KEYS)):
        if mask is not None:
            return mask
    own = env.get_wrapper_attr(METHOD) if env.has_wrapper_attr(METHOD) else None
    return own() if callable(own) else own


class Checked(gymnasium.ObservationWrapper):
    """Refuses an observation that does not fit its space."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._space = env.observation_space  # The property asks each wrapper in turn.

    def observation(self, observation: Any) -> Any:
        return conformed(self._space, observation)

    def frame(self) -> np.ndarray:
        """Draws on demand, so that an environment that is never asked to pays nothing."""
        if "rgb_array" not in self.metadata.get("render_modes", ()):
            raise UserError("The environment has no render mode 'rgb_array'.")
        self.unwrapped.render_mode = "rgb_array"
        return np.asarray(self.render())


class Masked(Checked):
    """Puts the mask into the info as flat flags. With none, every action is legal."""

    def __init__(self, env: gymnasium.Env, action_spec: Any) -> None:
        super().__init__(env)
        self._action_spec = action_spec

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(**options)
        return observation, self._with_flags(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, self._with_flags(observation, info)

    def _with_flags(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        flags = masks.flags(self._action_spec, mask_of(self.env, observation, info))
        return {key: value for key, value in info.items() if key not in INFO_KEYS} | {FLAGS: flags}
