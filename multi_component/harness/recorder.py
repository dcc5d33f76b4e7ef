"""Writes what a run leaves behind: its rows, checkpoints, exports, summary and report."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from multi_component.harness import checkpoints, metrics, report, storage
from multi_component.harness.best import SCORE, BestPolicy
from multi_component.harness.experiment import Experiment
from multi_component.harness.interrupts import StopRequest
from multi_component.harness.run_directory import FORMAT_VERSION, RunDirectory

Callback = Callable[[dict[str, Any]], Any]


class Recorder:
    """The loop calls each method on its own period, and `finish` once.

    Attributes:
      scores: Those of this step, if it has been evaluated.
      ended_by: Why the run is to end early, if it is.
    """

    def __init__(
        self,
        run: RunDirectory,
        experiment: Experiment,
        curves: metrics.MetricsLog,
        stop: StopRequest | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        stop = stop or StopRequest()
        self._run, self._experiment, self._curves, self._stop = run, experiment, curves, stop
        self._callbacks, self._best = callbacks, BestPolicy(run, experiment)
        self.scores: dict[str, float] = {}
        self.ended_by, self._told = "", (-1, False)

    def evaluate(self, target: float | None = None) -> None:
        self.scores = _evaluate(self._experiment, self._stop)
        self._best.consider(self.scores)
        if target is not None and self.scores and self.scores[SCORE] >= target:
            self.ended_by = "target_return"

    def record(self) -> None:
        experiment, step = self._experiment, self._experiment.steps
        row = experiment.measure() | (
            experiment.instruments.take() if experiment.instruments else {}
        )
        self._curves.append(step, row | self.scores)
        if self._told < (told := (step, bool(self.scores))):  # The closing row may repeat the last.
            self._told = told
            self._call_back({metrics.STEP: step} | row | self.scores)

    def save(self) -> None:
        self._best.write()
        self._checkpoint()
        self._run.note_progress()

    @contextlib.contextmanager
    def keeping_the_best(self) -> Iterator[None]:
        """If the block fails, writes the best policy so far, which is still sound."""
        try:
            yield
        except Exception:
            with contextlib.suppress(Exception):  # The first failure is the one to tell.
                self._best.write()
            raise

    def finish(self, has_report: bool = True) -> dict[str, Any]:
        if not self._experiment.exports:  # An older one would pass for this run's.
            storage.discard(self._run.policy)
        # Saved before the closing row, which a resumed run then drops and measures afresh.
        self._checkpoint()
        experiment, ended_by = self._experiment, self.ended_by
        if experiment.export_follows_evaluation and not self.scores:
            self.evaluate()
        if experiment.exports:
            with storage.committing(self._run.policy) as partial:
                experiment.export(partial)
        try:
            if not self.scores:
                self.evaluate()
        finally:
            self._best.write(is_exported=True)
        self.record()
        results = self.scores | self._best.results() | ({"ended_by": ended_by} if ended_by else {})
        summary: dict[str, Any] = {"format_version": FORMAT_VERSION, metrics.STEP: experiment.steps}
        summary |= experiment.results() | results | self._stopped_by()
        storage.write_json(self._run.summary, summary)
        if has_report:
            _report(self._run, experiment, summary)
        return summary | self._stopped_by()  # It may be late.

    def _stopped_by(self) -> dict[str, str]:
        return {"stopped_by": self._stop.signal.name} if self._stop.signal else {}

    def _checkpoint(self) -> None:
        notes, instruments = {"metrics": self._curves.mark()}, self._experiment.instruments
        notes |= {"instruments": instruments.get_state()} if instruments else {}
        checkpoints.save(self._run.checkpoints, self._experiment, notes)

    def _call_back(self, row: dict[str, Any]) -> None:
        try:
            answers = [callback(dict(row)) for callback in self._callbacks]
        except Exception:
            self.save()
            raise
        if any(isinstance(answer, bool | np.bool_) and answer for answer in answers):
            self.ended_by = self.ended_by or "callback"


def _evaluate(experiment: Experiment, stop: StopRequest) -> dict[str, float]:
    """Evaluates the experiment. If a stop is requested, it gives up and returns no scores."""
    with stop.skippable():
        if not stop.signal:
            return experiment.evaluate()
    return {}


def _report(run: RunDirectory, experiment: Experiment, summary: dict[str, Any]) -> None:
    overview = experiment.overview()
    curves = [each for each in experiment.figures if each.key not in overview.replaces]
    curves += experiment.instruments.figures() if experiment.instruments else []
    page = report.render(
        run.name,
        summary,
        metrics.read_rows(run),
        [*curves, *experiment.heat_maps()],
        run.config.read_text(encoding="utf-8"),
        overview.figures,
        overview.lead,
    )
    storage.write_text(run.report, page)
