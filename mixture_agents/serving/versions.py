"""Earlier policies, to go back to. Each is a run directory, named as its `policy_version`."""

import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import revisions
from mixture_agents.serving.faults import UnknownError
from mixture_agents.serving.saving import SavedRun
from mixture_agents.serving.settings import ServiceSettings
from multi_component.errors import UserError
from multi_component.harness import checkpoints, storage
from multi_component.harness.run_directory import RunDirectory

# Periods, in units of --version_every, and for how many of the latest of them the first is kept.
_SCHEDULE = {1: 6, 6: 24, 144: 7, 1008: 4}
MOST_ON_DEMAND = 20
_NOTES, _PIN = "version.json", "pinned"


class Version(NamedTuple):
    """`time` is in Unix seconds, and `rows` are those that it had learnt."""

    policy_version: str
    time: float
    rows: int
    on_demand: bool


class Versions:
    """Any thread or process may read them. Only the trainer changes them."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self._folder = settings, settings.run.serving / "versions"

    def listed(self) -> list[Version]:
        """The newest first."""
        found = []
        for path in self._folder.glob(f"v*/{_NOTES}"):
            try:
                found.append(Version(path.parent.name, **storage.read_json(path)))
            except FileNotFoundError:  # It has just been thinned out.
                continue
        return sorted(found, key=lambda version: -version.time)

    @property
    def pinned(self) -> str | None:
        try:
            return (self._folder / _PIN).read_text("ascii")
        except FileNotFoundError:
            return None

    def pin(self, name: str | None) -> None:
        if name:
            storage.write_text(self._folder / _PIN, name)
        else:
            storage.discard(self._folder / _PIN)

    def open(self, name: str, unit: str | None) -> SavedRun:
        if name not in (version.policy_version for version in self.listed()):
            raise UnknownError(f"No version {name!r:.80} is kept: GET /v1/versions lists them.")
        return SavedRun(RunDirectory(self._folder / name), unit)

    def beside(self, name: str, present: Learner) -> Learner:
        """That version's learner, with the present arms."""
        return revisions.with_arms_of(self.open(name, present.settings.unit).learner, present)

    def opened(self, unit: str | None) -> Iterator[SavedRun]:
        """Every one, to erase from. Those that are damaged or half written are deleted."""
        for path in self._folder.glob(".*"):
            storage.remove(path)
        for name in (version.policy_version for version in self.listed()):
            try:
                checkpoints.newest_sound(
                    RunDirectory(self._folder / name).checkpoints, lambda _: None
                )
            except UserError as error:
                if name == self.pinned:
                    raise
                logging.getLogger("mixture_agents").warning("%s That version is deleted.", error)
                storage.discard(self._folder / name)
            else:
                yield self.open(name, unit)

    def keep(self, saved: SavedRun, learner: Learner, mark: list[int], on_demand: bool) -> str:
        """Keeps a learner of that run, and thins out the others."""
        folder = self._folder / learner.snapshot.version
        notes = {"time": time.time(), "rows": learner.steps, "on_demand": on_demand}
        if not (folder / _NOTES).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with storage.committing(folder) as partial:
                saved.replace(RunDirectory(partial), learner, mark)
                storage.write_json(partial / _NOTES, notes)
        elif on_demand:
            storage.write_json(folder / _NOTES, notes)
        self._thin(spared={folder.name, self.pinned})
        return folder.name

    def _thin(self, spared: set[str | None]) -> None:
        """Past the limit on their size the oldest go, and those on demand last."""
        listed, room = self.listed(), self._settings.max_versions_mb * 1e6
        wanted = thinned(listed, self._settings.version_every)
        for version in sorted(listed, key=lambda v: (v[0] not in spared, not v.on_demand)):
            folder = self._folder / version.policy_version
            if is_wanted := version in wanted or folder.name in spared:
                room -= _size_of(folder)
            if not is_wanted or (room < 0 and folder.name not in spared):
                storage.discard(folder)


def thinned(versions: Sequence[Version], every: float) -> set[Version]:
    """Those to keep, of versions with the newest first."""
    kept = set([version for version in versions if version.on_demand][:MOST_ON_DEMAND])
    for period, count in _SCHEDULE.items():
        firsts = {v.time // (period * every): v for v in versions if not v.on_demand}
        kept.update(list(firsts.values())[:count])
    return kept


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))
