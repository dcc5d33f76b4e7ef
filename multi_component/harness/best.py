"""Keeps the policy that was evaluated best, in `best_policy/`, with its score inside it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multi_component.harness import storage
from multi_component.harness.experiment import Experiment
from multi_component.harness.metrics import STEP
from multi_component.harness.run_directory import RunDirectory

SCORE = "eval_return"


class BestPolicy:
    """Exporting takes seconds, so a new best waits in memory until `write` is called."""

    def __init__(self, run: RunDirectory, experiment: Experiment) -> None:
        self._run, self._experiment = run, experiment
        self._record = storage.read_json(run.best_record) if run.best_record.exists() else {}
        self._export: Callable[[Path], None] | None = None
        self._is_blocked = run.has_users_best

    def consider(self, scores: dict[str, float]) -> None:
        """Keeps the present policy if its score is at least the best so far."""
        is_best = SCORE in scores and scores[SCORE] >= self._record.get(SCORE, scores[SCORE])
        if is_best and not self._is_blocked:
            self._export = self._experiment.snapshot()
            self._record = {STEP: self._experiment.steps, SCORE: scores[SCORE]}

    def write(self, is_exported: bool = False) -> None:
        """Writes any new best policy. With `is_exported`, it may copy `policy/`."""
        if not self._export:
            return
        with storage.committing(self._run.best_policy) as partial:
            if is_exported and self._record[STEP] == self._experiment.steps:
                shutil.copytree(self._run.policy, partial)
            else:
                self._export(partial)
            record = partial / self._run.best_record.relative_to(self._run.best_policy)
            record.parent.mkdir(exist_ok=True)
            storage.write_json(record, self._record)
        self._export = None

    def results(self) -> dict[str, Any]:
        return {"best_policy": self._record} if self._run.best_record.exists() else {}


def rescore(run: RunDirectory, score: float) -> None:
    """Replaces the best policy's score, after the run's task or evaluation has changed."""
    storage.write_json(run.best_record, storage.read_json(run.best_record) | {SCORE: score})
