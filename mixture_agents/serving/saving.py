"""A run as a service reads and writes it. A checkpoint says how far in the store it has got."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.bandits.storage import runs
from mixture_agents.serving.store import CONSUMED, IDENTITY, Counts
from multi_component.harness.run_directory import RunDirectory

Mark = list[int] | None
_SERVED = "served"


class SavedRun(abc.ABC):
    """A checkpoint or a version that has been read.

    Args:
      read: Reads it under those settings, or with None under its own.
      config: The text of its `config.gin`.
      unit: Takes the place of the run's own.

    Attributes:
      learner: As it was read, or last saved.
      mark: The identity of the store that it learnt from, and its position there; or None.
      pacing: What has been spent of the caps and the budget. The next save has what it is set to.
      is_newest: False if a later checkpoint was damaged.
    """

    def __init__(
        self, read: Callable[[BanditSettings | None], runs.Opened], config: str, unit: str | None
    ) -> None:
        opened, self.config, self.is_newest = read(None), config, True
        if unit not in (None, opened.learner.settings.unit):
            opened = read(dataclasses.replace(opened.learner.settings, unit=unit))
            self.config += f"RunProblem.unit = {unit!r}\n"
        self.learner, self._own, self._saves = opened.with_all_rows(), opened.own, {opened[2]}
        if "table" in self.learner.progress:  # It is saved again as a run on logs.
            self.learner.progress = {}
        self.learner.features.requires_new_columns = False  # Callers differ in what they send.
        self.mark: Mark = opened.own.get(_SERVED)
        self.pacing: dict[str, Any] | None = opened.own.get("pacing")

    @property
    def is_stale(self) -> bool:
        """Whether another program has saved the run since."""
        return False

    def position_in(self, counts: Counts) -> int:
        """The last place that it has learnt, in the store that has those counts."""
        identity, position = self.mark or (None, 0)
        if identity == counts[IDENTITY]:
            return position
        return counts[CONSUMED] * self.is_newest  # Another has written it, after the last of ours.

    @abc.abstractmethod
    def save(self, learner: Learner, mark: Mark) -> None:
        """Writes a checkpoint."""

    def replace(self, learner: Learner, mark: Mark) -> None:
        """Likewise, and leaves no earlier checkpoint, report or export."""
        self.save(learner, mark)

    def own(self, mark: Mark) -> dict[str, Any]:
        """What a checkpoint has beside the learner."""
        return self._own | {"waiting": [], "pacing": self.pacing, _SERVED: mark}

    def write_to(
        self,
        run: RunDirectory,
        learner: Learner,
        mark: Mark,
        saves: set[str],
        force: bool = False,
        is_whole: bool = False,
    ) -> None:
        """The last three arguments are those of `runs.save`."""
        written = runs.BanditRun(learner.copy())
        written.published, written.own = learner, self.own(mark)
        written.exports &= is_whole
        runs.save(run, written, self.config, saves, force, is_whole)
