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
      observation_spec: The spec of one observation.
      action_spec: The spec of one action.
      batch_size: The number of episodes that run side by side.
      max_episode_steps: The time limit.
      parameters: Numbers that a curriculum may change, read as `self.parameters[name]`.

    Raises:
      ValueError: If `batch_size` or `max_episode_steps` is not a positive whole number.

    Example:
      >>> import tensorflow as tf
      >>> from multi_component import InGraphEnvironment
      >>> class Homing(InGraphEnvironment):
      ...     def _start(self, seed):
      ...         return tf.ones([self.batch_size])
      ...     def _move(self, state, action):
      ...         return state + action, -tf.abs(state + action), state + action == 0
      ...     def _observe(self, state):
      ...         return state
      >>> env = Homing(tf.TensorSpec([]), tf.TensorSpec([]), batch_size=2, max_episode_steps=10)
      >>> env.step(tf.constant([-1.0, 1.0])).is_last().numpy().tolist()
      [True, False]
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
        # Checkpoints are keyed by these attributes' names. `_kind` is the step type.
        self._age = _variable(tf.zeros([batch_size], tf.int32))
        self._kind = _variable(tf.fill([batch_size], StepType.FIRST))
        self._reward = _variable(tf.zeros([batch_size]))
        self._discount = _variable(tf.ones([batch_size]))

    @abc.abstractmethod
    def _start(self, seed: tf.Tensor) -> tf.Tensor:
        """Returns `batch_size` initial states, sampled with stateless ops."""

    @abc.abstractmethod
    def _move(self, state: tf.Tensor, action: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the next states, the `[B]` rewards, and whether each episode has terminated."""

    @abc.abstractmethod
    def _observe(self, state: tf.Tensor) -> Any:
        """Returns the observations of the states."""

    def seed(self, seed: int) -> None:
        """Seeds the episodes that start from now on.

        Args:
          seed: A whole number.
        """
        self._seeds.restart(seed)

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Changes parameters at once, in the episodes under way too.

        Args:
          parameters: The new values, by name.

        Raises:
          ValueError: If the environment has no parameter of that name.
        """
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
        none_ended = tf.zeros([self.batch_size], tf.bool)
        return self._enter(
            ~none_ended, self.state.read_value(), self._reward.read_value(), none_ended
        )

    def _step(self, action: Any) -> TimeStep:
        moved = self._move(self.state.read_value(), action)
        return self._enter(self._kind == StepType.LAST, *moved)

    def _enter(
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
