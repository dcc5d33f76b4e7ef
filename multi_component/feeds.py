"""How a component gets its experience from a `TFUniformReplayBuffer`.

The buffer is a ring of time steps. Each is one `add_batch`, with a row for each environment. The
stock buffer cannot read at chosen places, samples statefully and locks with an op that XLA lacks,
so this module alone uses its private attributes. TF-Agents is pinned to one version.
"""

import dataclasses
from typing import Any, NamedTuple

import gin
import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories import StepType, Trajectory

from multi_component.errors import check_count
from multi_component.schedule import UpdateWindow


class ReplayBuffer(TFUniformReplayBuffer):
    """The stock buffer without its lock, for one writer inside an XLA program."""

    def _increment_last_id(self, increment: int = 1) -> tf.Tensor:
        return self._last_id.assign_add(increment).read_value()

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, tf.Variable]:
        """Keys the variables by position: their stock names depend on what was built before."""
        return {str(index): variable for index, variable in enumerate(self.variables())}

    def _get_last_id(self) -> tf.Tensor:
        return self._last_id.read_value()


class Batch(NamedTuple):
    """`[B, T]` experience, its weights if any, and whether there is anything to learn from."""

    experience: Trajectory
    weights: tf.Tensor | None = None
    ready: Any = True


@gin.configurable(module="multi_component", name_or_fn="SampleExperience")
@dataclasses.dataclass(frozen=True)
class Sample:
    """States that a component trains on random sequences from the replay buffer.

    Args:
      batch_size: The sequences in each training step.
      num_steps: The consecutive time steps in each sequence. A transition needs 2.

    Raises:
      ValueError: If either is not a positive whole number.

    Example:
      >>> from multi_component import Component, Sample
      >>> Component(interval=4, data=Sample(batch_size=32)).data
      Sample(batch_size=32, num_steps=2)
    """

    batch_size: int = 64
    num_steps: int = 2

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        check_count("num_steps", self.num_steps)

    def read(self, buffer: TFUniformReplayBuffer, seed: tf.Tensor, fixed_shapes: bool) -> Batch:
        """Returns `[batch_size, num_steps]` experience."""
        oldest, end = _stored_range(buffer)
        starts = end - oldest - self.num_steps + 1
        width = batch_size_of(buffer)
        indices = tf.random.stateless_uniform(
            [self.batch_size, 1], seed, 0, tf.maximum(starts, 1) * width, tf.int64
        )
        times = oldest + indices // width + tf.range(self.num_steps, dtype=tf.int64)
        rows = _rows(buffer, indices % width, times)
        return Batch(buffer._data_table.read(rows), ready=fixed_shapes or starts > 0)


@gin.configurable(module="multi_component", name_or_fn="ConsumeExperience")
@dataclasses.dataclass(frozen=True)
class Consume:
    """States that a component trains once on each row, as on-policy agents and bandits do.

    An update gets the time steps that began since the update before. They are found by counting
    environment steps back from the newest, so the buffer and the `EnvironmentSteps` metric must
    observe the same trajectories. Clearing the buffer is optional.

    Args:
      episodes: Whether rows are parts of episodes. A row is then of use only with its successor,
        so each update also gets the last time step of the update before.

    Example:
      >>> from multi_component import Component, Consume
      >>> Component(interval=2048, data=Consume(episodes=True)).data
      Consume(episodes=True)
    """

    episodes: bool = False

    def max_time_steps(self, steps: Any, width: int, boundaries: bool = True) -> Any:
        """Returns the most time steps that `steps` environment steps can span.

        At worst, every other row is an episode boundary, which does not count as a step.
        """
        full = -(-steps // width)
        return 2 * full + 2 if boundaries else full

    def read(self, buffer: TFUniformReplayBuffer, window: UpdateWindow) -> Batch:
        """Returns exactly the window's time steps, as `[B, None]` experience."""
        oldest, end = _stored_range(buffer)
        span = self.max_time_steps(window.now - window.start, batch_size_of(buffer))
        times = tf.range(tf.maximum(oldest, end - span), end)
        covered = tf.boolean_mask(times, self._covered(buffer, times, window))
        return Batch(_read_time_steps(buffer, covered), ready=tf.size(covered) > int(self.episodes))

    def read_fixed(self, buffer: TFUniformReplayBuffer, window: UpdateWindow, steps: int) -> Batch:
        """Returns the newest time steps that `steps` can span; those outside the window weigh 0."""
        oldest, end = _stored_range(buffer)
        span = self.max_time_steps(steps, batch_size_of(buffer), self.episodes)
        times = end + tf.range(-span, 0, dtype=tf.int64)
        return _weighted(buffer, times, self._covered(buffer, times, window) & (times >= oldest))

    def _covered(
        self, buffer: TFUniformReplayBuffer, times: tf.Tensor, window: UpdateWindow
    ) -> tf.Tensor:
        """Returns which of the newest `times` belong to the window."""
        counted = _read_time_steps(buffer, times).step_type != StepType.LAST
        steps = tf.reduce_sum(tf.cast(counted, tf.int64), axis=0)
        began = window.now - tf.cumsum(steps, reverse=True)
        covered = (began >= window.start) & (began >= 0) & (began < window.end)
        return covered | tf.concat([covered[1:], [False]], 0) if self.episodes else covered


@gin.configurable(module="multi_component", name_or_fn="AllExperience")
@dataclasses.dataclass(frozen=True)
class Everything:
    """States that a component trains on the whole replay buffer, as the fit of a model does.

    The experience has the buffer's full length, and weight 0 where the buffer is still empty.

    Example:
      >>> from multi_component import Component, Everything
      >>> Component(interval=250, data=Everything(), catch_up=False).data
      Everything()
    """

    def read(self, buffer: TFUniformReplayBuffer) -> Batch:
        """Returns `[B, max_length]` experience, newest last, with weight 0 where it is empty."""
        oldest, end = _stored_range(buffer)
        times = end + tf.range(-_max_length(buffer), 0, dtype=tf.int64)
        return _weighted(buffer, times, times >= oldest)


def row_weights(experience: Trajectory, weights: Any) -> tf.Tensor:
    """`[B, T]` weights, from None, a scalar, `[B]` or `[B, T]`."""
    weights = tf.cast(1.0 if weights is None else weights, tf.float32)
    weights = weights[:, None] if weights.shape.rank == 1 else weights
    return tf.broadcast_to(weights, tf.shape(experience.step_type))


def is_uniform_buffer(buffer: Any) -> bool:
    """Whether the buffer has the storage of a `TFUniformReplayBuffer`, which a mock has not."""
    return isinstance(getattr(buffer, "_last_id", None), tf.Variable)


def batch_size_of(buffer: TFUniformReplayBuffer) -> int:
    """Returns the number of environments, which is the rows in one time step."""
    return int(buffer._batch_size)


def _max_length(buffer: TFUniformReplayBuffer) -> int:
    return buffer._max_length  # The public `capacity` is a tensor, and shapes must be static.


def _stored_range(buffer: TFUniformReplayBuffer) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the oldest time step that is held, and the one after the newest."""
    end = buffer._last_id + 1
    return tf.maximum(end - _max_length(buffer), 0), end


def _rows(buffer: TFUniformReplayBuffer, environment: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
    return environment * _max_length(buffer) + time % _max_length(buffer)


def _read_time_steps(buffer: TFUniformReplayBuffer, times: tf.Tensor) -> Trajectory:
    every_environment = tf.range(batch_size_of(buffer), dtype=tf.int64)[:, None]
    return buffer._data_table.read(_rows(buffer, every_environment, times))


def _weighted(buffer: TFUniformReplayBuffer, times: tf.Tensor, is_valid: tf.Tensor) -> Batch:
    weights = tf.tile(tf.cast(is_valid, tf.float32)[None], [batch_size_of(buffer), 1])
    return Batch(_read_time_steps(buffer, times), weights)
