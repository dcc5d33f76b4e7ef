"""Advances any experiment: collect, count steps, run the scheduler, as one compiled stretch."""

import math
from collections.abc import Callable

import tensorflow as tf
from tf_agents.metrics.tf_metrics import EnvironmentSteps
from tf_agents.trajectories import Trajectory

from multi_component.errors import UserError
from multi_component.harness.averages import Averages
from multi_component.schedule import TFTrainingScheduler, component_name
from multi_component.seeding import SeedStream


class Stepper(tf.Module):
    """The inner loop. Its checkpoint holds the step count, the schedule and the seeds.

    Args:
      collect: Takes a stateless seed, makes one batch of steps, stores it and returns it.
      scheduler: Runs after every batch.
      jit_compile: Whether a stretch is one XLA program, or else one graph.
    """

    def __init__(
        self,
        collect: Callable[[tf.Tensor], Trajectory],
        scheduler: TFTrainingScheduler,
        jit_compile: bool,
    ) -> None:
        super().__init__()
        self._collect = collect
        self._scheduler = scheduler
        self._steps = EnvironmentSteps()
        self._seeds = SeedStream()
        self._losses = Averages(scheduler.update_counts())
        self._stretch = tf.function(self._run_until, jit_compile=jit_compile, autograph=False)

    @property
    def steps(self) -> int:
        return int(self._steps.environment_steps)

    def advance(self, to_step: int) -> None:
        """Runs whole batches until `to_step`. Raises `UserError` if a loss was not finite."""
        self._stretch(tf.constant(to_step, tf.int64))
        for name, loss in self._losses.peek().items():
            if not math.isfinite(loss):
                raise UserError(f"The loss of {name} became {loss} by step {self.steps:,}.")

    def measure(self) -> dict[str, float]:
        """Each component's mean loss since the last call, and its updates in all."""
        losses = {f"loss/{name}": loss for name, loss in self._losses.take().items()}
        return losses | {f"updates/{name}": n for name, n in self.update_counts().items()}

    def update_counts(self) -> dict[str, int]:
        return self._scheduler.update_counts()

    def _run_until(self, to_step: tf.Tensor) -> None:
        tf.while_loop(
            lambda steps: steps < to_step,
            lambda _: [self._run_batch()],
            [self._steps.result()],
            parallel_iterations=1,
        )

    def _run_batch(self) -> tf.Tensor:
        self._steps(self._collect(self._seeds()))
        for component, (loss, runs) in self._scheduler.run_due(self._steps).items():
            self._losses.add(component_name(component), loss * tf.cast(runs, tf.float32), runs)
        return self._steps.result()
