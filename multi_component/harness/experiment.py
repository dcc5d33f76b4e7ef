"""The interface of an experiment, which the loop drives, and the values that it exchanges."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import Problem

if TYPE_CHECKING:
    from multi_component.harness.instruments import Instruments


@dataclasses.dataclass(frozen=True)
class Setup:
    """What an experiment is built from.

    Attributes:
      problem: The table or environment.
      seed: The run's seed. Global generators are already seeded with it.
      steps: The run's total environment steps, or 0 if it goes to the end of its data.
      metadata: `Experiment.metadata` of the run being resumed or started from, else None.
      resumed: Whether `metadata` are this run's own.
      log: Prints a line for the user.
      workers: The number of Ray actors that step the training environments. If it is not 0, Ray
        is connected.
      checkpoint: The one that those `metadata` are from, if there is one.
      open_table: Opens a user's file, given names that its header may have, as a context manager.
    """

    problem: Problem
    seed: int
    steps: int
    metadata: dict[str, Any] | None = None
    resumed: bool = False
    log: Callable[[str], None] = print
    workers: int = 0
    checkpoint: Path | None = None
    open_table: Any = None

    @property
    def horizon(self) -> int:
        """The steps that annealing spans: the run's first total. Experiments put it in metadata."""
        return (self.metadata["horizon"] if self.metadata and self.resumed else 0) or self.steps

    @property
    def continues(self) -> bool:
        """Whether the run's own checkpoint is restored."""
        return self.resumed and self.checkpoint is not None

    @property
    def pretrains(self) -> bool:
        """Whether the learner is yet to learn from demonstrations."""
        return bool(self.problem.demonstrations) and not self.continues

    @property
    def had_demonstrations(self) -> bool:
        """Whether the run that is resumed or started from began with demonstrations."""
        return bool(self.metadata and self.metadata.get("demonstrations"))

    @property
    def is_guided(self) -> bool:
        """Whether it begins or began with demonstrations. Experiments put that in metadata."""
        return bool(self.problem.demonstrations) or self.had_demonstrations


@dataclasses.dataclass(frozen=True)
class Curves:
    """One plot of the report: the metric named `key`, or all those named `key/...`.

    `levels` are drawn as dashed lines, each with its name.
    """

    title: str
    key: str
    stacked: bool = False
    levels: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def with_baseline(self, results: Mapping[str, Any]) -> "Curves":
        """Gives `eval_X` the level of the results' `baseline_X`, or else that of their log."""
        logged = results.get("demonstrations", {}) if self.key == "eval_return" else {}
        levels = {"the demonstrations": logged.get("mean_return")}
        levels["the rule"] = results.get(self.key.replace("eval_", "baseline_"))
        known = {name: level for name, level in levels.items() if level is not None}
        return dataclasses.replace(self, levels=known) if self.key.startswith("eval_") else self


@dataclasses.dataclass(frozen=True)
class HeatMap:
    """A table of the report, in colour: `values[row][column]` from 0 to 1, or NaN if unknown."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float]]


@dataclasses.dataclass(frozen=True)
class Overview:
    """The report's first figures, as HTML, and the keys of the `Curves` that they replace.

    With a `lead`, which is HTML too, that opens the page, and the results follow the figures.
    """

    figures: str = ""
    replaces: Sequence[str] = ()
    lead: str = ""


class Experiment(abc.ABC):
    """A learning method applied to a problem. Its constructor takes a `Setup`, and its settings.

    The loop builds it, restores `state` or `learner`, then calls `advance`, `measure` and
    `evaluate` on their periods; at the end `export` and `results`; and `close` exactly once. A
    constructor that fails closes what it has opened.

    Attributes:
      state: Trackables by name. With `learner`, they are all that a resume needs.
      learner: Trackables by name, which `--init_from` carries into a new run.
      metadata: JSON values that the experiment is rebuilt from, such as a table's encoding. Each
        checkpoint holds them as they were when it was saved.
      public_metadata: What `run.json` holds in its place, if `metadata` has any of the user's data.
      figures: The curves of the report.
      instruments: What records its agents' statistics and its speed, if anything does.
      takes_workers: Whether it makes use of `Setup.workers`.
      takes_demonstrations: Whether `restored` learns from `Problem.demonstrations`.
      has_plain_state: Whether it restores itself from `Setup.checkpoint`, and saves with
        `write_state`. It then needs no TensorFlow, and `learner` has only the parts' names.
      exports: Whether the run ends with an export.
      has_returns: Whether `evaluate` gives an `eval_return`. It then needs `snapshot` and
        `score_export`.
      export_follows_evaluation: Whether `evaluate` chooses what `export` writes.
      evaluated_with: The starts of the gin keys that `evaluate_export` reads, besides the seed and
        the environment. A change to any other is refused. None leaves them unchecked.
      default_parts: A shipped gin file, and its bindings that choose the learner's parts.
      configured_by: Settings classes by keyword. The harness builds each from gin, and passes it
        to the constructor and to `evaluate_export`.
    """

    state: dict[str, Any]
    learner: dict[str, Any]
    metadata: dict[str, Any]
    public_metadata: dict[str, Any] | None = None
    figures: Sequence[Curves]
    instruments: "Instruments | None" = None
    takes_workers = has_returns = export_follows_evaluation = has_plain_state = False
    takes_demonstrations, exports = False, True
    evaluated_with: ClassVar[Sequence[str] | None] = None
    default_parts: ClassVar[tuple[str, Sequence[str]] | None] = None
    configured_by: ClassVar[Mapping[str, Callable[[], Any]]] = {}

    @property
    @abc.abstractmethod
    def steps(self) -> int:
        """Environment steps so far."""

    @abc.abstractmethod
    def advance(self, to_step: int) -> None:
        """Collects and trains until `to_step`. The result does not depend on the chunk sizes."""

    @abc.abstractmethod
    def measure(self) -> dict[str, float]:
        """Returns the metrics since the last call. The sums that it resets are in `state`."""

    @abc.abstractmethod
    def evaluate(self) -> dict[str, float]:
        """Scores the learner, and changes nothing that training reads."""

    @abc.abstractmethod
    def export(self, directory: Path) -> None:
        """Writes the learner's SavedModel."""

    @abc.abstractmethod
    def results(self) -> dict[str, Any]:
        """The entries of `summary.json`, `updates` among them."""

    def write_state(self, folder: Path) -> None:
        """Writes `checkpoints.PLAIN_STATE` there, if it `has_plain_state`."""
        raise NotImplementedError

    @staticmethod
    def evaluated(run: RunDirectory, is_best: bool) -> Path:
        """What `evaluate_export` is given."""
        return run.exported(is_best)

    def snapshot(self) -> Callable[[Path], None] | None:
        """Returns a function that does later what `export` would do now."""
        return None

    def score_export(self, directory: Path) -> float:
        """The `eval_return` of an export of this run."""
        raise NotImplementedError

    @staticmethod
    def earlier_defaults(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        """By gin key, the values that keep a run which is older than a setting as it was made."""
        return {}

    def restored(self) -> None:  # noqa: B027 - most experiments have nothing to do.
        """Is called once, after any checkpoint is restored and before `last_step`."""

    def last_step(self, requested: int | None) -> int:
        """Returns the step at which the run ends, given `RunSettings.steps`. It is called once."""
        if requested is None:
            raise UserError("This method has no end of its own: give --steps.")
        return requested

    def overview(self) -> Overview:
        """What the report shows before `figures`."""
        return Overview()

    def heat_maps(self) -> Sequence[HeatMap]:
        """The tables that the report draws after `figures`."""
        return ()

    def close(self) -> None:  # noqa: B027 - most experiments hold nothing open.
        """Releases environments and files."""

    @staticmethod
    @abc.abstractmethod
    def evaluate_export(*args: Any, **settings: Any) -> dict[str, Any]:
        """Scores an export, given `(policy: Path, setup, episodes)`. Trains and writes nothing."""
