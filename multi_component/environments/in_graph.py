"""Environments written in TensorFlow, so that collecting and training compile together."""

import abc
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from multi_component import seeding
from multi_component.errors import UserError, check_count


class InGraphEnvironment(TFEnvironment, tf.Module):
    """A batch of episodes whose whole state, randomness included, is in variables.

    A subclass gives three pure functions of a state, which is one `[B, ...]` tensor: `_start`,
    `_move` and `_observe`. Episodes end and restart as those of `GymnasiumEnvironment` do.

    Args:
      observation_spec: Of one observation.
      action_spec: Of one action.
      batch_size: The number of episodes that run side by side.
      max_episode_steps: The time limit.
      parameters: Numbers that a curriculum may change, read as `self.parameters[name]`.
    """

    compilable = True

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        batch_size: int,
        max_episode_steps: int,
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        check_count("batch_size", batch_size)
        check_count("max_episode_steps", max_episode_steps)
        tf.Module.__init__(self)
        TFEnvironment.__init__(self, time_step_spec(observation_spec), action_spec, batch_size)
        self._max_episode_steps = max_episode_steps
        self.parameters = {name: _variable(float(v)) for name, v in (parameters or {}).items()}
        self._seeds = seeding.SeedStream()
        self.state = _variable(self._start(self._seeds()))
        self._age = _variable(tf.zeros([batch_size], tf.int32))
        self._kind = _variable(tf.fill([batch_size], StepType.FIRST))
        self._reward = _variable(tf.zeros([batch_size]))
        self._discount = _variable(tf.ones([batch_size]))

    @abc.abstractmethod
    def _start(self, seed: tf.Tensor) -> tf.Tensor:
        """`batch_size` first states, drawn with stateless ops."""

    @abc.abstractmethod
    def _move(self, state: tf.Tensor, action: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The next states, the `[B]` rewards, and whether each episode has terminated."""

    @abc.abstractmethod
    def _observe(self, state: tf.Tensor) -> Any:
        """The observations."""

    def seed(self, seed: int) -> None:
        self._seeds.restart(seed)

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        for name, value in parameters.items():
            if name not in self.parameters:
                known = ", ".join(self.parameters) or "none"
                raise UserError(f"The environment has no parameter {name!r}; it has {known}.")
            self.parameters[name].assign(value)

    def _current_time_step(self) -> TimeStep:
        values = (self._kind, self._reward, self._discount, self.state)
        kind, reward, discount, state = (variable.read_value() for variable in values)
        return TimeStep(kind, reward, discount, self._observe(state))

    def _reset(self) -> TimeStep:
        nobody = tf.zeros([self.batch_size], tf.bool)
        return self._settle(~nobody, self.state.read_value(), self._reward.read_value(), nobody)

    def _step(self, action: Any) -> TimeStep:
        moved = self._move(self.state.read_value(), action)
        return self._settle(self._kind == StepType.LAST, *moved)

    def _settle(
        self, restart: tf.Tensor, state: tf.Tensor, reward: tf.Tensor, terminated: tf.Tensor
    ) -> TimeStep:
        rows = tf.reshape(restart, [-1] + [1] * (state.shape.rank - 1))
        seed = self._seeds()
        restarted = lambda: tf.where(rows, self._start(seed), state)  # noqa: E731
        self.state.assign(tf.cond(tf.reduce_any(restart), restarted, lambda: state))
        self._age.assign(tf.where(restart, 0, self._age + 1))
        ends = terminated | (self._age >= self._max_episode_steps)
        kind = tf.where(ends, StepType.LAST, StepType.MID)
        self._kind.assign(tf.where(restart, StepType.FIRST, kind))
        self._reward.assign(tf.where(restart, 0.0, reward))
        self._discount.assign(tf.cast(restart | ~terminated, tf.float32))
        return self._current_time_step()


def _variable(value: Any) -> tf.Variable:
    return tf.Variable(value, trainable=False)
