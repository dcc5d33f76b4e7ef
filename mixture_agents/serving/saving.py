"""A run as a service reads and writes it. A checkpoint says how far in the store it has got."""

import contextlib
import dataclasses
import logging
from typing import Any

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.storage import runs
from multi_component import installs
from multi_component.harness import checkpoints, metrics, storage
from multi_component.harness.run_directory import RunDirectory

_SERVED = "served"


class SavedRun:
    """Making it reads the newest sound checkpoint. A `unit` takes the place of the run's own.

    Attributes:
      learner: As it was read, or last saved.
      mark: The identity of the store that it learnt from, and its position there; or None.
    """

    def __init__(self, run: RunDirectory, unit: str | None = None) -> None:
        run.metadata()  # It completes a replacement that a crash has cut short.
        self.run, self._stamp, path = run, stamp_of(run), runs.newest(run, _say)
        opened, self._config = runs.read(path, _say), runs.config_of(run)
        if unit not in (None, opened.learner.settings.unit):
            opened = runs.read(path, _say, dataclasses.replace(opened.learner.settings, unit=unit))
            self._config += f"RunProblem.unit = {unit!r}\n"
        self.learner, self.is_newest = opened.with_all_rows(), path == self._stamp[0]
        if "table" in self.learner.progress:  # It is saved again as a run on logs.
            self.learner.progress = {}
        self.learner.features.requires_new_columns = False  # Callers differ in what they send.
        self._own: dict[str, Any] = opened.own | {"waiting": []}
        self._saves = {opened.fingerprint}

    @property
    def mark(self) -> list[int] | None:
        return self._own.get(_SERVED)

    @property
    def pacing(self) -> dict[str, Any] | None:
        """What has been spent of the caps and the budget. The next save has what it is set to."""
        return self._own.get("pacing")

    @pacing.setter
    def pacing(self, state: dict[str, Any]) -> None:
        self._own["pacing"] = state

    @property
    def is_stale(self) -> bool:
        """Whether another has saved the run since."""
        return stamp_of(self.run) != self._stamp

    def save(self, learner: Learner, mark: list[int] | None) -> None:
        """Writes a checkpoint and the summary. If another has trained the run, it is refused."""
        before = checkpoints.newest_first(self.run.checkpoints)
        try:
            self._write(self.run, learner, mark, self._saves)
        except OSError:
            self._stamp = stamp_of(self.run)
            raise
        except Exception:  # Its checkpoint has whatever broke the rest.
            for path in {*checkpoints.newest_first(self.run.checkpoints)} - {*before}:
                storage.discard(path)
            raise
        self._note(learner, mark)

    def replace(self, run: RunDirectory, learner: Learner, mark: list[int] | None) -> None:
        """Writes that run afresh, all or nothing, with no earlier checkpoint, report or export."""
        rows = metrics.read_rows(run) if run.metrics.exists() else []
        curve = {row.pop(metrics.STEP): row for row in rows} | dict(learner.record.curve)
        (learner := learner.copy()).record.curve = [
            point for point in sorted(curve.items()) if point[0] <= learner.steps
        ]
        self._write(run, learner, mark, saves := set[str](), force=True)
        if run.root == self.run.root:
            self._saves = saves
            self._note(learner, mark)

    def report(self) -> None:
        """Writes the report, and in the full install the export, if they are stale."""
        run = self.run
        times = [p.stat().st_mtime_ns if p.exists() else 0 for p in (run.report, run.summary)]
        if times[0] < times[1] or (installs.is_full() and not run.policy.is_dir()):
            self._write(run, self.learner, self.mark, self._saves, is_whole=True)

    def _write(
        self,
        run: RunDirectory,
        learner: Learner,
        mark: list[int] | None,
        saves: set[str],
        force: bool = False,
        is_whole: bool = False,
    ) -> None:
        written = runs.BanditRun(learner.copy())
        written.published, written.own = learner, self._own | {_SERVED: mark}
        written.exports &= is_whole
        runs.save(run, written, self._config, saves, force, is_whole)

    def _note(self, learner: Learner, mark: list[int] | None) -> None:
        self.learner, self._own[_SERVED], self._stamp = learner, mark, stamp_of(self.run)


def stamp_of(run: RunDirectory) -> tuple[Any, ...]:
    """The newest checkpoint and its time, which tell whether the run has been saved since."""
    for path in checkpoints.newest_first(run.checkpoints):
        with contextlib.suppress(FileNotFoundError):
            return path, path.stat().st_mtime_ns
    return None, 0


def _say(line: str) -> None:
    level = logging.WARNING if line.startswith("Warning: ") else logging.INFO
    logging.getLogger("mixture_agents").log(level, "%s", line.strip().removeprefix("Warning: "))
