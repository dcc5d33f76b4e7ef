"""Where a bandit's checkpoint is kept, and its versions: earlier policies, to go back to."""

import abc
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import revisions
from mixture_agents.serving.faults import UnknownError
from mixture_agents.serving.saving import Mark, SavedRun
from mixture_agents.serving.settings import ServiceSettings

# Periods, in units of --version_every, and for how many of the latest of them the first is kept.
_SCHEDULE = {1: 6, 6: 24, 144: 7, 1008: 4}
MOST_ON_DEMAND = 20


class Version(NamedTuple):
    """`time` is in Unix seconds, and `rows` are those that it had learnt."""

    policy_version: str
    time: float
    rows: int
    on_demand: bool


class Archive(abc.ABC):
    """Any thread or server may read it. Only the trainer changes it."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings

    @abc.abstractmethod
    def newest(self) -> SavedRun:
        """The newest checkpoint that is sound."""

    @abc.abstractmethod
    def listed(self) -> list[Version]:
        """The newest first."""

    @abc.abstractmethod
    def pinned(self) -> str | None: ...

    @abc.abstractmethod
    def pin(self, name: str | None) -> None: ...

    def open(self, name: str, unit: str | None) -> SavedRun:
        if name not in (version.policy_version for version in self.listed()):
            raise UnknownError(f"No version {name!r:.80} is kept: GET /v1/versions lists them.")
        return self._open(name, unit)

    def beside(self, name: str, present: Learner) -> Learner:
        """That version's learner, with the present arms."""
        return revisions.with_arms_of(self.open(name, present.settings.unit).learner, present)

    def opened(self, unit: str | None) -> Iterator[SavedRun]:
        """Every version, to erase from."""
        return (self._open(version.policy_version, unit) for version in self.listed())

    def keep(self, saved: SavedRun, learner: Learner, mark: Mark, on_demand: bool) -> str:
        """Keeps a learner of that run as a version, and thins out the others."""
        version = Version(name := learner.snapshot.version, time.time(), learner.steps, on_demand)
        if name not in (each.policy_version for each in self.listed()):
            self._add(version, saved, learner, mark)
        elif on_demand:
            self._describe(version)
        self._thin(spared={name, self.pinned()})
        return name

    def _thin(self, spared: set[str | None]) -> None:
        """Past the limit on their size the oldest go, and those on demand last."""
        listed, room = self.listed(), self._settings.max_versions_mb * 1e6
        wanted = thinned(listed, self._settings.version_every)
        for version in sorted(listed, key=lambda v: (v[0] not in spared, not v.on_demand)):
            name = version.policy_version
            if is_wanted := version in wanted or name in spared:
                room -= self._size_of(name)
            if not is_wanted or (room < 0 and name not in spared):
                self._discard(name)

    @abc.abstractmethod
    def _open(self, name: str, unit: str | None) -> SavedRun: ...

    @abc.abstractmethod
    def _add(self, version: Version, saved: SavedRun, learner: Learner, mark: Mark) -> None: ...

    @abc.abstractmethod
    def _describe(self, version: Version) -> None: ...

    @abc.abstractmethod
    def _size_of(self, name: str) -> int: ...

    @abc.abstractmethod
    def _discard(self, name: str) -> None: ...


def thinned(versions: Sequence[Version], every: float) -> set[Version]:
    """Those to keep, of versions with the newest first."""
    kept = set([version for version in versions if version.on_demand][:MOST_ON_DEMAND])
    for period, count in _SCHEDULE.items():
        firsts = {v.time // (period * every): v for v in versions if not v.on_demand}
        kept.update(list(firsts.values())[:count])
    return kept
