"""Runs each component's training step at its own interval of environment steps."""

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component.errors import UserError, check_count
from multi_component.keyed import as_graph_result
from multi_component.loss_info import was_skipped


class UpdateWindow(NamedTuple):
    """The environment steps `(start, end]` that one update covers, and the step count `now`."""

    start: Any
    end: Any
    now: Any


class Progress(NamedTuple):
    """A component's mean loss (0 if it gave none) and its calls of `train_step`, in one call."""

    loss: tf.Tensor
    runs: tf.Tensor


@runtime_checkable
class _StepMetric(Protocol):
    """A counter of environment steps, such as TF-Agents' `EnvironmentSteps`."""

    def result(self) -> Any: ...


def component_name(component: Hashable) -> str:
    """Returns the string that stands for a component in checkpoints, metrics and gin files."""
    return component.name.lower() if isinstance(component, enum.Enum) else str(component)


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class TrainingDefinition:
    """When and how one component trains.

    Args:
      interval: The environment steps between updates.
      train_step: A function of no arguments. It returns a `LossInfo`, or None if it has no loss.
      repeats: The calls of `train_step` in each update.
      first_step: The environment step of the first update. The default is `interval`.
      catch_up: Whether every missed update is made up. Otherwise they collapse into one.

    Raises:
      ValueError: If `interval` or `repeats` is not a positive whole number, or `first_step` is
        negative.

    Example:
      >>> from multi_component import TFTrainingScheduler, TrainingDefinition
      >>> definition = TrainingDefinition(10, lambda: print("update"), first_step=0)
      >>> _ = TFTrainingScheduler({"model": definition}).maybe_train(15)
      update
      update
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

    def _run(self, window: UpdateWindow) -> LossInfo | None:
        return self.train_step()

    def _takes_turn(self) -> Any:
        return True


@dataclasses.dataclass(frozen=True)
class WindowedDefinition(TrainingDefinition):
    """A definition whose `train_step` is given the `UpdateWindow` that it covers.

    An update that falls due is left out if `takes_turn` returns false.
    """

    takes_turn: Callable[[], Any] = lambda: True

    def _takes_turn(self) -> Any:
        return self.takes_turn()

    def _run(self, window: UpdateWindow) -> LossInfo | None:
        return self.train_step(window)


@dataclasses.dataclass(frozen=True)
class _Cadence:
    """Computes when a definition's updates fall due, on NumPy integers or on tensors."""

    interval: int
    first_step: int
    catch_up: bool

    @classmethod
    def of(cls, definition: TrainingDefinition) -> "_Cadence":
        first = definition.interval if definition.first_step is None else definition.first_step
        return cls(int(definition.interval), int(first), definition.catch_up)

    def due_after(self, step: Any) -> Any:
        periods = (step - self.first_step) // self.interval + 1
        return self.first_step + (periods + abs(periods)) // 2 * self.interval  # max(periods, 0)

    def window_after(self, step: Any, now: Any) -> UpdateWindow:
        return UpdateWindow(step, self.due_after(step) if self.catch_up else now, now)


@dataclasses.dataclass
class _Entry:
    component: Hashable
    name: str
    definition: TrainingDefinition
    cadence: _Cadence
    gives_loss: bool = False


@gin.configurable(module="multi_component")
class TFTrainingScheduler(tf.Module):
    """Trains components as they fall due. Put it in a `tf.train.Checkpoint` to resume.

    Updates run in the order in which they fell due, and ties in the order of `definitions`. The
    sequence of updates therefore does not depend on how many steps arrive between calls.

    Args:
      definitions: Each component's `TrainingDefinition`. A key is a string or an enum member.

    Raises:
      ValueError: If two components have the same name.

    Example:
      >>> from multi_component import TFTrainingScheduler, TrainingDefinition
      >>> scheduler = TFTrainingScheduler({
      ...     "critic": TrainingDefinition(1, lambda: None),
      ...     "actor": TrainingDefinition(2, lambda: None),
      ... })
      >>> _ = scheduler.maybe_train(10)
      >>> scheduler.update_counts()
      {'critic': 10, 'actor': 5}
    """

    def __init__(self, definitions: Mapping[Any, TrainingDefinition]) -> None:
        super().__init__()
        self._entries = tuple(
            _Entry(component, component_name(component), definition, _Cadence.of(definition))
            for component, definition in definitions.items()
        )
        names = [entry.name for entry in self._entries]
        if len(set(names)) < len(names):
            raise UserError(f"Components need distinct names; got {names}.")
        # Checkpoints are keyed by these two attributes' names.
        self._done_through = {name: _counter(-1) for name in names}
        self._updates = {name: _counter(0) for name in names}

    def update_counts(self) -> dict[str, int]:
        """Counts each component's calls of `train_step`, but for those that were skipped.

        Returns:
          The counts, by component name.
        """
        return {name: int(count) for name, count in self._updates.items()}

    def next_due(self) -> tf.Tensor:
        """Finds when the next update of any component falls due.

        Returns:
          The environment step, as an int64 scalar.
        """
        steps = [e.cadence.due_after(self._done_through[e.name]) for e in self._entries]
        return functools.reduce(tf.minimum, steps, tf.constant(tf.int64.max, tf.int64))

    def gives_loss(self, name: str) -> bool:
        """Tells whether a component has a loss.

        Args:
          name: The component's name.

        Returns:
          Whether its `train_step` returned a loss when it was run or traced.
        """
        return any(entry.gives_loss for entry in self._entries if entry.name == name)

    @tf.autograph.experimental.do_not_convert
    def maybe_train(self, environment_steps: Any) -> dict[Any, LossInfo]:
        """Runs every update that is due.

        Args:
          environment_steps: The total so far: a number, a tensor or the `EnvironmentSteps` metric.

        Returns:
          The last `LossInfo` of each component that ran and gave a loss.

        Raises:
          ValueError: If it is called in a graph, where `run_due` takes its place.
        """
        if not tf.executing_eagerly():
            raise UserError("maybe_train's keys depend on the step: in a graph, call run_due.")
        # Eager TensorFlow caches each Python number that it meets, for ever, but not NumPy's.
        now = np.int64(_read_steps(environment_steps))
        done = {name: step.numpy() for name, step in self._done_through.items()}
        losses = {}
        while due := [e for e in self._entries if e.cadence.due_after(done[e.name]) <= now]:
            entry = min(due, key=lambda e: e.cadence.due_after(done[e.name]))
            window = entry.cadence.window_after(done[entry.name], now)
            repeats = entry.definition.repeats if entry.definition._takes_turn() else 0
            infos = (entry.definition._run(window) for _ in range(repeats))
            ran = [info for info in infos if not was_skipped(info)]
            for info in (info for info in ran if info is not None and info.loss is not None):
                entry.gives_loss, losses[entry.component] = True, info
            self._record(entry, window, np.int64(len(ran)))
            done[entry.name] = window.end
        return losses

    def run_due(self, environment_steps: Any) -> dict[Any, Progress]:
        """Runs every update that is due, with ops that `tf.function` and XLA can compile.

        Args:
          environment_steps: The total so far: a number, a tensor or the `EnvironmentSteps` metric.

        Returns:
          For every component, its mean `loss` and its number of `runs` in this call.
        """
        now = tf.cast(_read_steps(environment_steps), tf.int64)
        # Neighbours with equal cadences share a branch, and a lone group needs no branch.
        groups = [list(group) for _, group in itertools.groupby(self._entries, lambda e: e.cadence)]

        def due_steps() -> tf.Tensor:
            return tf.stack([g[0].cadence.due_after(self._done_through[g[0].name]) for g in groups])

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
        return as_graph_result({e.component: _mean(totals[e.name]) for e in self._entries})

    def _run_group(
        self, group: list[_Entry], now: tf.Tensor, totals: dict[str, Progress], is_due: Any
    ) -> dict[str, Progress]:
        def run(totals: dict[str, Progress]) -> dict[str, Progress]:
            return {entry.name: self._run_update(entry, now, totals[entry.name]) for entry in group}

        return _repeated(run, totals, 1, is_due)

    def _run_update(self, entry: _Entry, now: tf.Tensor, total: Progress) -> Progress:
        window = entry.cadence.window_after(self._done_through[entry.name].read_value(), now)

        def once(so_far: Progress) -> Progress:
            (loss, runs), info = so_far, entry.definition._run(window)
            if info is not None and info.loss is not None:
                entry.gives_loss = True
                loss += tf.reduce_mean(tf.cast(info.loss, tf.float32))
            skipped = was_skipped(info)
            return Progress(loss, runs + (1 if skipped is None else tf.cast(~skipped, tf.int64)))

        after = _repeated(once, total, entry.definition.repeats, entry.definition._takes_turn())
        self._record(entry, window, after.runs - total.runs)
        return after

    def _record(self, entry: _Entry, window: UpdateWindow, runs: Any) -> None:
        self._done_through[entry.name].assign(window.end)
        self._updates[entry.name].assign_add(runs)


def _repeated(step: Callable[[Any], Any], state: Any, times: int, condition: Any) -> Any:
    """Loops no times rather than branch: XLA would copy every variable that a branch assigns."""
    if condition is True and times == 1:
        return step(state)
    count = times * tf.cast(condition, tf.int32)
    return tf.while_loop(
        lambda turn, _: turn < count,
        lambda turn, state: (turn + 1, step(state)),
        (0, state),
        parallel_iterations=1,
    )[1]


def _counter(value: int) -> tf.Variable:
    return tf.Variable(value, dtype=tf.int64, trainable=False)


def _read_steps(environment_steps: Any) -> Any:
    is_metric = isinstance(environment_steps, _StepMetric)
    return environment_steps.result() if is_metric else environment_steps


def _mean(total: Progress) -> Progress:
    return Progress(total.loss / tf.cast(tf.maximum(total.runs, 1), tf.float32), total.runs)
