"""Checkpoints in the run directory. A version is a run inside it, named as its `policy_version`."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

from mixture_agents.bandits.bandit import say
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.storage import runs
from mixture_agents.serving.archive import Archive, Version
from mixture_agents.serving.saving import Mark, SavedRun
from mixture_agents.serving.settings import ServiceSettings
from multi_component import installs
from multi_component.errors import UserError
from multi_component.harness import checkpoints, metrics, storage
from multi_component.harness.run_directory import RunDirectory

_NOTES, _PIN = "version.json", "pinned"


class FolderRun(SavedRun):
    """Making it reads the newest sound checkpoint."""

    def __init__(self, run: RunDirectory, unit: str | None = None) -> None:
        run.metadata()  # It completes a replacement that a crash has cut short.
        self.run, self._stamp, path = run, _stamp_of(run), runs.newest(run, say)
        super().__init__(functools.partial(runs.read, path, say), runs.config_of(run), unit)
        self.is_newest = path == self._stamp[0]

    @property
    def is_stale(self) -> bool:
        return _stamp_of(self.run) != self._stamp

    def save(self, learner: Learner, mark: Mark) -> None:
        """It writes the summary too. If another has trained the run, it is refused."""
        before = checkpoints.newest_first(self.run.checkpoints)
        try:
            self.write_to(self.run, learner, mark, self._saves)
        except OSError:
            self._stamp = _stamp_of(self.run)
            raise
        except Exception:  # Its checkpoint has whatever broke the rest.
            for path in {*checkpoints.newest_first(self.run.checkpoints)} - {*before}:
                storage.discard(path)
            raise
        self.learner, self.mark, self._stamp = learner, mark, _stamp_of(self.run)

    def with_curve(self, learner: Learner) -> Learner:
        """A copy that has the points which only the run's `metrics.jsonl` has."""
        rows = metrics.read_rows(self.run) if self.run.metrics.exists() else []
        curve = {row.pop(metrics.STEP): row for row in rows} | dict(learner.record.curve)
        (learner := learner.copy()).record.curve = [
            point for point in sorted(curve.items()) if point[0] <= learner.steps
        ]
        return learner

    def replace(self, learner: Learner, mark: Mark) -> None:
        learner = self.with_curve(learner)
        self.write_to(self.run, learner, mark, saves := set[str](), force=True)
        self.learner, self.mark, self._stamp = learner, mark, _stamp_of(self.run)
        self._saves = saves

    def report(self) -> None:
        """Writes the report, and in the full install the export, if they are stale."""
        run = self.run
        times = [p.stat().st_mtime_ns if p.exists() else 0 for p in (run.report, run.summary)]
        if times[0] < times[1] or (installs.is_full() and not run.policy.is_dir()):
            self.write_to(run, self.learner, self.mark, self._saves, is_whole=True)


class FolderArchive(Archive):
    def __init__(self, settings: ServiceSettings) -> None:
        super().__init__(settings)
        self._folder = settings.run.serving / "versions"

    def newest(self) -> FolderRun:
        return FolderRun(self._settings.run, self._settings.unit)

    def listed(self) -> list[Version]:
        found = []
        for path in self._folder.glob(f"v*/{_NOTES}"):
            with contextlib.suppress(FileNotFoundError):  # It has just been thinned out.
                found.append(Version(path.parent.name, **storage.read_json(path)))
        return sorted(found, key=lambda version: -version.time)

    def pinned(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / _PIN).read_text("ascii")
        return None

    def pin(self, name: str | None) -> None:
        if name:
            storage.write_text(self._folder / _PIN, name)
        else:
            storage.discard(self._folder / _PIN)

    def opened(self, unit: str | None) -> Iterator[SavedRun]:
        """Those that are damaged or half written are deleted first."""
        for path in self._folder.glob(".*"):
            storage.remove(path)
        for name in (version.policy_version for version in self.listed()):
            try:
                checkpoints.newest_sound(self._run_of(name).checkpoints, lambda _: None)
            except UserError as error:
                if name == self.pinned():
                    raise
                logging.getLogger("mixture_agents").warning("%s That version is deleted.", error)
                self._discard(name)
        return super().opened(unit)

    def _run_of(self, name: str) -> RunDirectory:
        return RunDirectory(self._folder / name)

    def _open(self, name: str, unit: str | None) -> SavedRun:
        return FolderRun(self._run_of(name), unit)

    def _add(self, version: Version, saved: SavedRun, learner: Learner, mark: Mark) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with storage.committing(self._folder / version.policy_version) as partial:
            saved.write_to(RunDirectory(partial), learner, mark, set(), force=True)
            storage.write_json(partial / _NOTES, _notes(version))

    def _describe(self, version: Version) -> None:
        storage.write_json(self._folder / version.policy_version / _NOTES, _notes(version))

    def _size_of(self, name: str) -> int:
        return sum(path.stat().st_size for path in (self._folder / name).rglob("*"))

    def _discard(self, name: str) -> None:
        storage.discard(self._folder / name)


def _notes(version: Version) -> dict[str, Any]:
    return dict(zip(version._fields[1:], version[1:], strict=True))


def _stamp_of(run: RunDirectory) -> tuple[Any, ...]:
    """The newest checkpoint and its time, which tell whether the run has been saved since."""
    for path in checkpoints.newest_first(run.checkpoints):
        with contextlib.suppress(FileNotFoundError):
            return path, path.stat().st_mtime_ns
    return None, 0
