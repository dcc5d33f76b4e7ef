"""How a component gets its experience from a `TFUniformReplayBuffer`.

The buffer is a ring of columns; a column is one `add_batch`, with a row for each environment.
The stock buffer cannot read at chosen places, samples statefully and locks with an op that XLA
lacks, so this module alone reaches into it. TF-Agents is pinned to one version.
"""

import dataclasses
from typing import Any, NamedTuple

import gin
import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories import StepType, Trajectory

from multi_component.errors import check_count
from multi_component.schedule import Turn


class ReplayBuffer(TFUniformReplayBuffer):
    """The stock buffer without its lock, for one writer inside an XLA program."""

    def _increment_last_id(self, increment: int = 1) -> tf.Tensor:
        return self._last_id.assign_add(increment).read_value()

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, tf.Variable]:
        """By position: the stock names of columns depend on what else the process has built."""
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
    """Each run gets `batch_size` random stretches of `num_steps` consecutive rows."""

    batch_size: int = 64
    num_steps: int = 2

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        check_count("num_steps", self.num_steps)

    def read(self, buffer: TFUniformReplayBuffer, seed: tf.Tensor, fixed_shapes: bool) -> Batch:
        """Returns `[batch_size, num_steps]` experience."""
        oldest, end = _stored_columns(buffer)
        starts = end - oldest - self.num_steps + 1
        width = environments(buffer)
        picks = tf.random.stateless_uniform(
            [self.batch_size, 1], seed, 0, tf.maximum(starts, 1) * width, tf.int64
        )
        columns = oldest + picks // width + tf.range(self.num_steps, dtype=tf.int64)
        rows = _rows(buffer, picks % width, columns)
        return Batch(buffer._data_table.read(rows), ready=fixed_shapes or starts > 0)


@gin.configurable(module="multi_component", name_or_fn="ConsumeExperience")
@dataclasses.dataclass(frozen=True)
class Consume:
    """Each turn gets the columns that began in its steps, so each row is learnt from once.

    Rows are found by counting environment steps back from the newest, so the buffer and the
    `EnvironmentSteps` metric must observe the same trajectories. Clearing the buffer is optional.

    Attributes:
      episodes: Whether rows are parts of episodes. A row is then of use only with its successor,
        so each turn also gets the last column of the turn before.
    """

    episodes: bool = False

    def columns(self, steps: Any, width: int, boundaries: bool = True) -> Any:
        """The most columns that `steps` can span. At worst, every other row is a boundary."""
        full = -(-steps // width)
        return 2 * full + 2 if boundaries else full

    def read(self, buffer: TFUniformReplayBuffer, turn: Turn) -> Batch:
        """Returns exactly the turn's columns, `[B, None]`."""
        oldest, end = _stored_columns(buffer)
        span = self.columns(turn.now - turn.since, environments(buffer))
        columns = tf.range(tf.maximum(oldest, end - span), end)
        owed = tf.boolean_mask(columns, self._owed(buffer, columns, turn))
        return Batch(_read_columns(buffer, owed), ready=tf.size(owed) > int(self.episodes))

    def read_fixed(self, buffer: TFUniformReplayBuffer, turn: Turn, steps: int) -> Batch:
        """Returns the newest columns that `steps` can span, with weight 0 on those not owed."""
        oldest, end = _stored_columns(buffer)
        span = self.columns(steps, environments(buffer), self.episodes)
        columns = end + tf.range(-span, 0, dtype=tf.int64)
        return _weighted(buffer, columns, self._owed(buffer, columns, turn) & (columns >= oldest))

    def _owed(self, buffer: TFUniformReplayBuffer, columns: tf.Tensor, turn: Turn) -> tf.Tensor:
        """Which of the newest `columns` belong to the turn."""
        counted = _read_columns(buffer, columns).step_type != StepType.LAST
        steps = tf.reduce_sum(tf.cast(counted, tf.int64), axis=0)
        began = turn.now - tf.cumsum(steps, reverse=True)
        owed = (began >= turn.since) & (began >= 0) & (began < turn.through)
        return owed | tf.concat([owed[1:], [False]], 0) if self.episodes else owed


@gin.configurable(module="multi_component", name_or_fn="AllExperience")
@dataclasses.dataclass(frozen=True)
class Everything:
    """Each run gets all that the buffer holds, as the fit of a model needs."""

    def read(self, buffer: TFUniformReplayBuffer) -> Batch:
        """Returns `[B, max_length]` experience, newest last, with weight 0 where it is empty."""
        oldest, end = _stored_columns(buffer)
        columns = end + tf.range(-buffer._max_length, 0, dtype=tf.int64)
        return _weighted(buffer, columns, columns >= oldest)


def environments(buffer: TFUniformReplayBuffer) -> int:
    """The rows in one column."""
    return int(buffer._batch_size)


def _stored_columns(buffer: TFUniformReplayBuffer) -> tuple[tf.Tensor, tf.Tensor]:
    end = buffer._last_id + 1
    return tf.maximum(end - buffer._max_length, 0), end


def _rows(buffer: TFUniformReplayBuffer, environment: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
    return environment * buffer._max_length + column % buffer._max_length


def _read_columns(buffer: TFUniformReplayBuffer, columns: tf.Tensor) -> Trajectory:
    every_environment = tf.range(environments(buffer), dtype=tf.int64)[:, None]
    return buffer._data_table.read(_rows(buffer, every_environment, columns))


def _weighted(buffer: TFUniformReplayBuffer, columns: tf.Tensor, counts: tf.Tensor) -> Batch:
    weights = tf.tile(tf.cast(counts, tf.float32)[None], [environments(buffer), 1])
    return Batch(_read_columns(buffer, columns), weights)
