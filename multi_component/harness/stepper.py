"""Advances any experiment: collects, counts the steps and runs the scheduler."""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf
from tf_agents.metrics.tf_metrics import EnvironmentSteps
from tf_agents.trajectories import Trajectory

from multi_component.errors import UserError
from multi_component.harness.averages import Averages
from multi_component.schedule import TFTrainingScheduler, component_name
from multi_component.seeding import SeedStream
from multi_component.tracing import own_function

_MOST_IDLE_BATCHES = 100
_MOST_IDLE_HOST_BATCHES = 100_000  # In a game, the learner may wait long for its turn.


@runtime_checkable
class HostCollector(Protocol):
    """Collects in Python, for environments whose steps cannot be put into a graph.

    The stepper calls `start` once. Then, for each batch, it calls `collect`, counts the steps,
    calls `flush`, and runs the scheduler.
    """

    def start(self, steps: int) -> None:
        """Prepares to collect, after any checkpoint is restored. `steps` is the count so far."""

    def collect(self) -> int:
        """Takes one batch of steps, and returns how many environment steps it was."""

    def flush(self) -> None:
        """Hands the experience that is complete to whatever learns from it."""


class Stepper(tf.Module):
    """The inner loop. Its checkpoint holds the step count, the schedule and the seeds.

    Each call of `advance` runs one chunk of steps. A chunk is one compiled function, unless
    `collect` is a `HostCollector`: then it is a Python loop, and the scheduler runs eagerly.

    Args:
      collect: A function that takes a stateless seed, and makes, stores and returns one batch of
        steps. Or a `HostCollector`, for which the three options on compiling have no effect.
      scheduler: The scheduler, which runs after every batch.
      jit_compile: Whether a chunk is one XLA program, or else one graph.
      steps: The step count, if something that was built earlier has to read it.
      jit_training: Whether the scheduler is an XLA program inside that graph, for a `collect`
        that XLA cannot compile.
      rare_turns: Whether to collect in a loop of its own until an update is due. It changes no
        result, and is faster if most batches are followed by no update.
      train_every: With `rare_turns`, updates wait for the next multiple of this many steps.
      seeds: The seeds that `collect` gets. By default they follow the global seed.
    """

    def __init__(
        self,
        collect: Callable[[tf.Tensor], Trajectory] | HostCollector,
        scheduler: TFTrainingScheduler,
        jit_compile: bool,
        *,
        steps: EnvironmentSteps | None = None,
        jit_training: bool = False,
        rare_turns: bool = False,
        train_every: int = 1,
        seeds: SeedStream | None = None,
    ) -> None:
        super().__init__()
        self._collect: Any = collect
        self._is_on_host, self._has_started = isinstance(collect, HostCollector), False
        # Checkpoints are keyed by the next four attributes' names.
        self._scheduler = scheduler
        self._steps = steps or EnvironmentSteps()
        self._seeds = seeds or SeedStream()
        self._losses = Averages(scheduler.update_counts())
        self._rare_updates, self._train_every = rare_turns, train_every
        self._train, self._collect_until = self._run_due, self._collect_batches
        if jit_training:
            self._collect_until = functools.partial(_on_one_thread, self._collect_batches)
            self._train = own_function(self._run_due, jit_compile=True)
        self._run_chunk = own_function(self._run_until, jit_compile)

    @property
    def steps(self) -> int:
        return int(self._steps.environment_steps)

    def advance(self, to_step: int) -> None:
        """Runs whole batches until `to_step`. Raises `UserError` if a loss was not finite."""
        if self._is_on_host:
            self._run_on_host(to_step)
        else:
            self._run_chunk(tf.constant(np.int64(to_step)))
        for name, loss in self._losses.peek().items():
            if not math.isfinite(loss):
                raise UserError(f"The loss of {name} became {loss} by step {self.steps:,}.")
        if (steps := self.steps) < to_step:
            raise UserError(
                f"Environment steps do not advance past {steps:,}. After a LAST time step, an "
                "environment must give a FIRST one, and then an episode of at least one step."
            )

    def measure(self) -> dict[str, float]:
        """Returns each component's mean loss since the last call, and its total of updates."""
        means = self._losses.take()
        losses = {f"loss/{name}": means[name] for name in means if self._scheduler.gives_loss(name)}
        return losses | {f"updates/{name}": n for name, n in self.update_counts().items()}

    def update_counts(self) -> dict[str, int]:
        return self._scheduler.update_counts()

    def _run_on_host(self, to_step: int) -> None:
        steps = self.steps
        if not self._has_started:
            self._run_due_on_host(steps)
            self._collect.start(steps)
            self._has_started = True
        idle = 0
        while steps < to_step and idle < _MOST_IDLE_HOST_BATCHES:
            taken = self._collect.collect()
            steps, idle = steps + taken, 0 if taken else idle + 1
            self._steps.environment_steps.assign(np.int64(steps), read_value=False)
            self._collect.flush()
            if steps >= self._next_due:
                self._run_due_on_host(steps)

    def _run_due_on_host(self, steps: int) -> None:
        for component, info in self._scheduler.maybe_train(steps).items():
            self._losses.add(component_name(component), tf.reduce_mean(info.loss), 1)
        self._next_due = int(self._scheduler.next_due())  # Asking costs more than a small batch.

    def _run_until(self, to_step: tf.Tensor) -> None:
        def collect_and_train(steps: tf.Tensor, idle: Any, _: Any) -> tuple[Any, Any, Any]:
            if self._rare_updates:
                due = self._scheduler.next_due()
                due += -due % self._train_every
                self._collect_until(tf.maximum(tf.minimum(to_step, due), steps + 1))
            else:
                self._collect_batch()
            now = self._steps.result()
            if self._train_every == 1:
                is_finite = self._train()
            else:
                is_finite = tf.cond(now >= due, self._train, lambda: tf.constant(True))
            return now, tf.where(now > steps, 0, idle + 1), is_finite

        # Stopping at the first bad loss keeps it from spreading, so the right component is named.
        _repeat(
            lambda steps, idle, is_finite: (
                (steps < to_step) & (idle < _MOST_IDLE_BATCHES) & is_finite
            ),
            collect_and_train,
            [self._steps.result(), 0, tf.constant(True)],
        )

    def _collect_batches(self, limit: tf.Tensor) -> None:
        """Collects up to `limit`, or until two batches in a row have added no step.

        A batch of episode boundaries adds none. `_run_until` counts longer stalls.
        """

        def collect(steps: tf.Tensor, idle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            now = self._collect_batch()
            return now, tf.where(now > steps, 0, idle + 1)

        _repeat(lambda now, idle: (now < limit) & (idle < 2), collect, [self._steps.result(), 0])

    def _collect_batch(self) -> tf.Tensor:
        self._steps.call(self._collect(self._seeds()))  # `__call__` would add a function call.
        return self._steps.result()

    def _run_due(self) -> tf.Tensor:
        """Returns whether every loss was finite."""
        is_finite = tf.constant(True)
        for component, (loss, runs) in self._scheduler.run_due(self._steps).items():
            self._losses.add(component_name(component), loss * tf.cast(runs, tf.float32), runs)
            is_finite &= tf.math.is_finite(loss)
        return is_finite


_repeat = functools.partial(tf.while_loop, parallel_iterations=1)


def _on_one_thread(function: Callable[[tf.Tensor], None], argument: tf.Tensor) -> None:
    """Runs a chain of small ops in order: handing them between threads costs more than they do."""
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        traced = tf.function(function, autograph=False).get_concrete_function(argument)
        bodies = traced.graph.as_graph_def().library.function
        # On one core, this executor would wait for ever on a nested call.
        if not any("PartitionedCall" in node.op for body in bodies for node in body.node_def):
            traced(argument)
            return
    function(argument)
