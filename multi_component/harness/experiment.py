"""What the loop drives."""

import abc
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multi_component.harness.settings import Problem


@dataclasses.dataclass(frozen=True)
class Setup:
    """What an experiment is built from.

    Attributes:
      problem: The table or environment.
      seed: The run's seed. Global generators are already seeded with it.
      steps: The run's total.
      facts: `Experiment.facts` of the run being resumed or started from, else None.
      resumed: Whether `facts` are this run's own.
      say: Prints a line for the user.
    """

    problem: Problem
    seed: int
    steps: int
    facts: dict[str, Any] | None = None
    resumed: bool = False
    say: Callable[[str], None] = print


@dataclasses.dataclass(frozen=True)
class Curves:
    """One plot of the report: the metric named `key`, or all those named `key/...`."""

    title: str
    key: str
    stacked: bool = False


class Experiment(abc.ABC):
    """A method at work on a problem. Its constructor takes a `Setup`, and the rest from gin.

    The loop builds it, restores `state` or `learner`, then calls `advance`, `measure` and
    `evaluate` on their periods; at the end `export` and `results`; and `close` exactly once. A
    constructor that fails closes what it has opened.

    Attributes:
      state: Trackables by name: with `learner`, everything needed to go on.
      learner: Trackables by name: what `--init_from` carries into a new run.
      facts: JSON values fixed when the run first starts, such as a table's encoding.
      figures: The plots of the report.
    """

    state: dict[str, Any]
    learner: dict[str, Any]
    facts: dict[str, Any]
    figures: list[Curves]

    @property
    @abc.abstractmethod
    def steps(self) -> int:
        """Environment steps so far."""

    @abc.abstractmethod
    def advance(self, to_step: int) -> None:
        """Collects and trains until `to_step`. How a span is cut into calls changes nothing."""

    @abc.abstractmethod
    def measure(self) -> dict[str, float]:
        """The metrics since the last call. What it resets is part of `state`."""

    @abc.abstractmethod
    def evaluate(self) -> dict[str, float]:
        """Scores the learner, and changes nothing that training reads."""

    @abc.abstractmethod
    def export(self, directory: Path) -> None:
        """Writes the learner's SavedModel."""

    @abc.abstractmethod
    def results(self) -> dict[str, Any]:
        """The entries of `summary.json`, `updates` among them."""

    def close(self) -> None:  # noqa: B027 - most experiments hold nothing open.
        """Releases environments and files."""

    @staticmethod
    @abc.abstractmethod
    def judge(policy: Path, setup: Setup, episodes: int | None) -> dict[str, Any]:
        """Scores an export, for `mixture-eval`. Trains nothing and writes nothing."""
