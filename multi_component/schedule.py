"""Runs each component's training step on its own clock of environment steps."""

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component.errors import UserError, check_count


class Turn(NamedTuple):
    """One turn of a component: it answers for the environment steps in `(since, through]`."""

    since: Any
    through: Any
    now: Any


class Progress(NamedTuple):
    """What one call did for a component: its mean loss (0 if it gave none) and its runs."""

    loss: tf.Tensor
    runs: tf.Tensor


def component_name(component: Hashable) -> str:
    """The string that stands for a component in checkpoints, metrics and gin files."""
    return component.name.lower() if isinstance(component, enum.Enum) else str(component)


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class TrainingDefinition:
    """When and how one component trains.

    Attributes:
      interval: Environment steps between turns.
      train_step: Takes no arguments and returns a `LossInfo`, or None if it has no loss.
      repeats: Calls of `train_step` in each turn.
      first_step: The environment step of the first turn; by default `interval`.
      catch_up: Whether every missed turn is made up. Otherwise they collapse into one.
    """

    interval: int
    train_step: Callable[..., LossInfo | None]
    _: dataclasses.KW_ONLY
    repeats: int = 1
    first_step: int | None = None
    catch_up: bool = True

    def __post_init__(self) -> None:
        check_count("interval", self.interval)
        check_count("repeats", self.repeats)
        if self.first_step is not None:
            check_count("first_step", self.first_step, minimum=0)

    def _run(self, turn: Turn) -> LossInfo | None:
        return self.train_step()


class TurnDefinition(TrainingDefinition):
    """A definition whose `train_step` is told which steps its `Turn` answers for."""

    def _run(self, turn: Turn) -> LossInfo | None:
        return self.train_step(turn)


@dataclasses.dataclass(frozen=True)
class _Clock:
    """The arithmetic of a definition's turns, on NumPy integers or on tensors."""

    interval: int
    first_step: int
    catch_up: bool

    @classmethod
    def of(cls, definition: TrainingDefinition) -> "_Clock":
        first = definition.interval if definition.first_step is None else definition.first_step
        return cls(int(definition.interval), int(first), definition.catch_up)

    def due_after(self, step: Any) -> Any:
        turns = (step - self.first_step) // self.interval + 1
        return self.first_step + (turns + abs(turns)) // 2 * self.interval  # max(turns, 0)

    def turn_after(self, step: Any, now: Any) -> Turn:
        return Turn(step, self.due_after(step) if self.catch_up else now, now)


@dataclasses.dataclass
class _Entry:
    component: Hashable
    name: str
    definition: TrainingDefinition
    clock: _Clock
    gives_loss: bool = False


@gin.configurable(module="multi_component")
class TFTrainingScheduler(tf.Module):
    """Trains components as they fall due. Put it in a `tf.train.Checkpoint` to resume.

    Turns run in the order they fell due, and ties in the order of `definitions`. So the sequence
    of updates does not depend on how many steps arrive between calls.
    """

    def __init__(self, definitions: Mapping[Any, TrainingDefinition]) -> None:
        super().__init__()
        self._entries = tuple(
            _Entry(component, component_name(component), definition, _Clock.of(definition))
            for component, definition in definitions.items()
        )
        names = [entry.name for entry in self._entries]
        if len(set(names)) < len(names):
            raise UserError(f"Components need distinct names; got {names}.")
        self._done_through = {name: _counter(-1) for name in names}
        self._updates = {name: _counter(0) for name in names}

    def update_counts(self) -> dict[str, int]:
        """How often each component has run, by name."""
        return {name: int(count) for name, count in self._updates.items()}

    def next_due(self) -> tf.Tensor:
        """The environment step of the next turn of any component."""
        steps = [e.clock.due_after(self._done_through[e.name]) for e in self._entries]
        return functools.reduce(tf.minimum, steps, tf.constant(tf.int64.max, tf.int64))

    def gives_loss(self, name: str) -> bool:
        """Whether the component returned a loss when `run_due` ran or traced it."""
        return any(entry.gives_loss for entry in self._entries if entry.name == name)

    def maybe_train(self, environment_steps: Any) -> dict[Any, LossInfo]:
        """Runs what is due; returns the last `LossInfo` of each component that gave one.

        Args:
          environment_steps: The total so far: a number, a tensor or the `EnvironmentSteps` metric.
        """
        if not tf.executing_eagerly():
            raise UserError("maybe_train's keys depend on the step: in a graph, call run_due.")
        # Eager TensorFlow caches each Python number that it meets, for ever, but not NumPy's.
        now = np.int64(_read_steps(environment_steps))
        done = {name: step.numpy() for name, step in self._done_through.items()}
        losses = {}
        while due := [e for e in self._entries if e.clock.due_after(done[e.name]) <= now]:
            entry = min(due, key=lambda e: e.clock.due_after(done[e.name]))
            turn = entry.clock.turn_after(done[entry.name], now)
            for _ in range(entry.definition.repeats):
                info = entry.definition._run(turn)
                if info is not None and info.loss is not None:
                    losses[entry.component] = info
            self._record(entry, turn)
            done[entry.name] = turn.through
        return losses

    def run_due(self, environment_steps: Any) -> dict[Any, Progress]:
        """`maybe_train` for `tf.function` and XLA: every component's mean loss and run count."""
        now = tf.cast(_read_steps(environment_steps), tf.int64)
        # Neighbours on one clock share a branch, and a lone group needs none.
        groups = [list(group) for _, group in itertools.groupby(self._entries, lambda e: e.clock)]

        def due_steps() -> tf.Tensor:
            return tf.stack([g[0].clock.due_after(self._done_through[g[0].name]) for g in groups])

        def run_earliest(due: tf.Tensor, totals: dict[str, Progress]) -> tuple[Any, ...]:
            totals = dict(totals)
            for index, group in enumerate(groups):
                before = {entry.name: totals[entry.name] for entry in group}
                is_due = len(groups) == 1 or due[index] == tf.reduce_min(due)
                totals.update(self._run_group(group, now, before, is_due))
            return due_steps(), totals

        totals = {e.name: Progress(tf.zeros([]), tf.zeros([], tf.int64)) for e in self._entries}
        if groups:
            _, totals = tf.while_loop(
                lambda due, _: tf.reduce_min(due) <= now,
                run_earliest,
                (due_steps(), totals),
                parallel_iterations=1,
            )
        return {entry.component: _mean(totals[entry.name]) for entry in self._entries}

    def _run_group(
        self, group: list[_Entry], now: tf.Tensor, totals: dict[str, Progress], is_due: Any
    ) -> dict[str, Progress]:
        def run() -> dict[str, Progress]:
            return {entry.name: self._run_turn(entry, now, totals[entry.name]) for entry in group}

        return run() if is_due is True else tf.cond(is_due, run, lambda: dict(totals))

    def _run_turn(self, entry: _Entry, now: tf.Tensor, total: Progress) -> Progress:
        turn = entry.clock.turn_after(self._done_through[entry.name].read_value(), now)

        def once(loss: tf.Tensor, runs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            info = entry.definition._run(turn)
            if info is not None and info.loss is not None:
                entry.gives_loss = True
                loss += tf.reduce_mean(tf.cast(info.loss, tf.float32))
            return loss, runs + 1

        if entry.definition.repeats == 1:
            after = once(*total)
        else:
            end = total.runs + entry.definition.repeats
            after = tf.while_loop(
                lambda _, runs: runs < end, once, tuple(total), parallel_iterations=1
            )
        self._record(entry, turn)
        return Progress(*after)

    def _record(self, entry: _Entry, turn: Turn) -> None:
        self._done_through[entry.name].assign(turn.through)
        self._updates[entry.name].assign_add(entry.definition.repeats)


def _counter(value: int) -> tf.Variable:
    return tf.Variable(value, dtype=tf.int64, trainable=False)


def _read_steps(environment_steps: Any) -> Any:
    return environment_steps.result() if hasattr(environment_steps, "result") else environment_steps


def _mean(total: Progress) -> Progress:
    return Progress(total.loss / tf.cast(tf.maximum(total.runs, 1), tf.float32), total.runs)
