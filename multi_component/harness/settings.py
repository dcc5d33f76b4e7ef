"""The gin settings that every run has. The commands' flags bind some of them."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

import gin

from multi_component.errors import UserError, check_count

SOURCES = ("data", "env", "log")
_FIRST_LOG_PERIOD = 256
_LOG_ROWS_PER_DOUBLING = 32


@gin.configurable("RunProblem", module="multi_component")
@dataclasses.dataclass(frozen=True)
class Problem:
    """What to learn from: a table, an environment or a log. Each field is the flag of its name."""

    data: str | None = None
    label: str | None = None
    env: str | None = None
    opponent: str | None = None
    log: str | None = None
    action: str | None = None
    reward: str | None = None
    propensity: str | None = None
    items: str | None = None
    weight: str | None = None
    unit: str | None = None
    demonstrations: str | None = None

    def __post_init__(self) -> None:
        check_one_source(vars(self))


def check_one_source(problem: Mapping[str, Any]) -> None:
    """Refuses a problem that names more than one of a table, an environment and a log."""
    if len(given := [f"--{name}" for name in SOURCES if problem.get(name)]) > 1:
        raise UserError(f"Give one thing to learn from or evaluate on; got {' and '.join(given)}.")


def check_steps(steps: int | None, demonstrations: Any) -> None:
    if steps == 0 and not demonstrations:
        raise UserError(
            "--steps must be a whole number, 1 or more, unless there are --demonstrations."
        )


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class RunSettings:
    """How long a run lasts and how often it records. Every period is in environment steps.

    Attributes:
      experiment: The `Experiment` class that holds the method.
      steps: The run's total. It ends with the first whole batch that reaches it. None runs to
        the end of the data, for an experiment whose data has an end. 0 learns from
        `--demonstrations` alone.
      seed: Seeds Python, NumPy, TensorFlow and the environment.
      log_every_steps: The period between rows of metrics. By default it grows with the run.
      eval_every_steps: The period between evaluations. None evaluates only at the end.
      save_every_steps: The period between checkpoints.
      target_return: An `eval_return` at which the run ends early.
    """

    experiment: Any = None
    steps: int | None = 10_000
    seed: int = 0
    log_every_steps: int | None = None
    eval_every_steps: int | None = None
    save_every_steps: int = 100_000
    target_return: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.experiment, type):
            raise UserError(
                "The gin files bind no class to RunSettings.experiment: give a shipped file "
                "first, as in --gin_file=mixture.gin --gin_file=YOURS."
            )
        check_count("seed", self.seed, minimum=0)
        check_count("RunSettings.save_every_steps", self.save_every_steps)
        for name, least in (("steps", 0), ("log_every_steps", 1), ("eval_every_steps", 1)):
            if getattr(self, name) is not None:
                check_count(f"RunSettings.{name}", getattr(self, name), least)
        if self.target_return is not None:
            self._check_target()

    def _check_target(self) -> None:
        if not isinstance(self.target_return, numbers.Real) or not math.isfinite(
            self.target_return
        ):
            raise UserError(f"target_return must be a number; got {self.target_return!r}.")
        if not self.experiment.has_returns:
            raise UserError(
                "target_return is for a run in an environment, whose episodes have one."
            )
        if not self.eval_every_steps:
            raise UserError("target_return needs evaluations: set RunSettings.eval_every_steps.")

    def experiment_settings(self) -> dict[str, Any]:
        """Builds from gin the settings that the experiment takes as keywords."""
        reference = gin.get_bindings(RunSettings, resolve_references=False).get("experiment")
        is_reference = isinstance(reference, gin.config.ConfigurableReference)
        with gin.config_scope(reference.scopes if is_reference else None):
            return {name: build() for name, build in self.experiment.configured_by.items()}

    def build_experiment(self, setup: Any) -> Any:
        """Builds the experiment from a `Setup` and its own settings."""
        return self.experiment(setup, **self.experiment_settings())

    def next_log(self, step: int) -> int:
        return next_log_step(step, self.log_every_steps)

    def next_eval(self, step: int) -> float:
        period = self.eval_every_steps
        return _next_multiple(step, period) if period else float("inf")

    def next_save(self, step: int) -> int:
        return _next_multiple(step, self.save_every_steps)


def next_log_step(step: int, every: int | None) -> int:
    """The next step to log at. It depends on `step` alone, so a resume does not shift it."""
    period = every or _FIRST_LOG_PERIOD
    while not every and step >= 2 * _LOG_ROWS_PER_DOUBLING * period:
        period *= 2
    return _next_multiple(step, period)


def _next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period
