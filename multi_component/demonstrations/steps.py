"""Whole episodes as arrays, whatever they were read from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory


class Steps(NamedTuple):
    """`[N, ...]` arrays with a row for each action, in order. The last row ends an episode.

    Attributes:
      observation: Nested as its spec is.
      action: The one that was taken.
      label: The one to imitate. It differs where a rule's was replaced by a random one.
      reward: None if it is not known.
      terminated: Whether the episode ends there for good.
      ends: Whether it ends there in any way.
      final_observation: `[episodes, ...]`, those after each episode's last action.
    """

    observation: Any
    action: Any
    label: Any
    reward: np.ndarray | None
    terminated: np.ndarray
    ends: np.ndarray
    final_observation: Any

    @property
    def episode(self) -> np.ndarray:
        """Each row's, counting from 0."""
        return np.cumsum(self.ends) - self.ends

    @property
    def next_observation(self) -> Any:
        def following(values: np.ndarray, final: np.ndarray) -> np.ndarray:
            values = np.roll(values, -1, 0)
            values[self.ends] = final
            return values

        return tf.nest.map_structure(following, self.observation, self.final_observation)

    def summary(self) -> dict[str, Any]:
        counts = {"episodes": int(self.ends.sum()), "steps": len(self.ends)}
        if self.reward is None:
            return counts
        return counts | {"mean_return": float(self.reward.sum(dtype=float) / counts["episodes"])}

    def trajectory(self) -> Trajectory:
        """As a driver stores them, with a boundary after each episode. The info is the label."""
        places = np.flatnonzero(self.ends) + 1

        def bounded(values: Any, last: Any = 0) -> Any:
            return tf.nest.map_structure(lambda own: np.insert(own, places, last, 0), values)

        kind = np.where(np.roll(self.ends, 1), StepType.FIRST, StepType.MID)
        kind = bounded(kind.astype(np.int32), StepType.LAST)
        reward = np.zeros(len(self.ends)) if self.reward is None else self.reward
        return Trajectory(
            kind,
            tf.nest.map_structure(bounded, self.observation, self.final_observation),
            bounded(self.action),
            bounded(self.label),
            np.roll(kind, -1),
            bounded(reward.astype(np.float32)),
            bounded(np.float32(~self.terminated), 1),
        )


def episode(observations: Any, actions: Any, rewards: Any, terminated: bool) -> Steps:
    """One episode, from nests of arrays. `observations` has one row more than the others."""
    ends = np.arange(len(rewards)) == len(rewards) - 1
    before, final = (rows(observations, own) for own in (slice(-1), slice(-1, None)))
    return Steps(
        before, actions, actions, np.asarray(rewards, np.float32), ends & terminated, ends, final
    )


def rows(nest: Any, index: Any) -> Any:
    return tf.nest.map_structure(lambda values: values[index], nest)


def stacked(nests: Sequence[Any]) -> Any:
    return tf.nest.map_structure(lambda *values: np.stack(values), *nests)


def joined(episodes: Sequence[Steps]) -> Steps:
    return tf.nest.map_structure(lambda *values: np.concatenate(values), *episodes)
