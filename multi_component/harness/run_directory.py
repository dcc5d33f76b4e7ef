"""The files of one run, and who may write them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from multi_component.errors import UserError
from multi_component.harness import storage

FORMAT_VERSION = 4


class RunDirectory:
    """A folder that holds a run. `run.json` marks it as one; other files in it are the user's."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser()
        if "[" in str(self.root):  # It takes the path for a pattern.
            raise UserError(f"TensorFlow cannot read from {self.root}, which has a [: rename it.")
        self.marker = self.root / "run.json"
        self.config = self.root / "config.gin"
        self.summary = self.root / "summary.json"
        self.metrics = self.root / "metrics.jsonl"
        self.tensorboard = self.root / "tensorboard"
        self.checkpoints = self.root / "checkpoints"
        self.policy = self.root / "policy"
        self.best_policy = self.root / "best_policy"
        self.best_record = self.best_policy / "assets.extra" / "evaluation.json"
        self.report = self.root / "report.html"
        self.serving = self.root / "serving"  # A service's decisions outlast a replacement.
        self._outputs = [self.checkpoints, self.policy, self.summary, self.report]
        self._outputs += [self.metrics, self.tensorboard, self.config]
        self._lock = self.root / ".run.lock"
        self._unfinished = self.root / ".replacement"
        self._finished = self.root / ".replacement.whole"

    @property
    def name(self) -> str:
        return self.root.resolve().name

    @property
    def has_users_best(self) -> bool:
        """Whether `best_policy` is a folder of the user's own, which no run may touch."""
        return self.best_policy.exists() and not self.best_record.exists()

    @property
    def is_run(self) -> bool:
        return self.marker.exists()

    def metadata(self) -> dict[str, Any]:
        """What the experiment was built from when the run first started."""
        while self._finished.exists():  # A writer is moving it in, or was killed as it did.
            with contextlib.suppress(filelock.Timeout), filelock.FileLock(self._lock, timeout=0.1):
                self._move_in()
        if not self.is_run:
            inner = self.inner()
            hint = f"give one in it, such as {inner[0].root}" if inner else "it has no run.json"
            raise UserError(f"{self.root} holds no run: {hint}.")
        stored = storage.read_json(self.marker)
        if not isinstance(stored, dict) or not {"format_version", "facts"} <= stored.keys():
            raise UserError(f"{self.marker} was not written by mixture-train.")
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self.root} has format version {stored['format_version']} and this release "
                f"reads up to {FORMAT_VERSION}: upgrade mixture-agents."
            )
        return stored["facts"]

    def inner(self) -> list["RunDirectory"]:
        """The runs directly inside this folder, as `--seeds` makes them."""
        return [RunDirectory(path.parent) for path in sorted(self.root.glob("*/run.json"))]

    def exported(self, best: bool = False) -> Path:
        """The folder of the policy, which a run that was killed may not have written."""
        if best:
            if not self.best_record.exists():
                raise UserError(
                    f"{self.root} has no best_policy: only an evaluated run in an environment has."
                )
            return self.best_policy
        if not self.policy.is_dir():
            raise UserError(f"{self.root} has no exported policy yet: finish it with --resume.")
        return self.policy

    def refuse_if_served(self) -> None:
        """Refuses a run that a service is learning in, since it would ignore the changes."""
        if (lock := self.serving / ".lock").exists():
            try:
                filelock.FileLock(lock, timeout=0).acquire().lock.release()
            except filelock.Timeout:
                raise UserError(
                    f"mixture-serve is learning in {self.root}: change its arms with PUT /v1/arms "
                    "and its policy with POST /v1/rollback, or stop it first."
                ) from None

    @contextlib.contextmanager
    def held(self, reuse: bool) -> Iterator[None]:
        """Keeps other runs out. If no run was begun in the end, nothing is left behind."""
        made = list(itertools.takewhile(lambda p: not p.exists(), [self.root, *self.root.parents]))
        self.root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._lock)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(f"{self.root} is in use by another run.") from None
        try:
            self._move_in()
            self._check_free(reuse)
            yield
        finally:
            if not self.is_run:
                self._lock.unlink(missing_ok=True)
            lock.release()
            with contextlib.suppress(OSError):  # Not empty: a run, or a neighbour's, is in it.
                for folder in made:
                    folder.rmdir()

    @contextlib.contextmanager
    def begun(self, metadata: dict[str, Any]) -> Iterator["RunDirectory"]:
        """Yields where to write a new run. Any old one stays as it is until the block has ended."""
        storage.discard(self._unfinished)
        place = Replacement(self).written() if self._has_saved else contextlib.nullcontext(self)
        with place as new:
            new.root.mkdir(exist_ok=True)
            for path in [new.config, *new._own()]:  # With no `config`, it cannot be resumed.
                storage.discard(path)
            storage.write_json(new.marker, {"format_version": FORMAT_VERSION, "facts": metadata})
            yield new

    @contextlib.contextmanager
    def reopened(
        self, log: Callable[[str], None], metadata: dict[str, Any] | None = None
    ) -> Iterator["RunDirectory"]:
        """Yields this run to go on writing, marked so that an older release refuses it.

        Any `metadata` replace what the run was begun with.
        """
        if self._unfinished.exists():
            log(f"Warning: {self.root} keeps its run; an unfinished one to replace it is deleted.")
            storage.discard(self._unfinished)
        stored = storage.read_json(self.marker)
        marked = stored | {"format_version": FORMAT_VERSION, "facts": metadata or stored["facts"]}
        if marked != stored:
            storage.write_json(self.marker, marked)
        yield self

    def to_resume(self) -> "RunDirectory":
        """This run, or else its replacement, if that was cut short after a periodic save."""
        replacement = Replacement(self)
        return replacement if replacement.has_progress else self

    def note_progress(self) -> None:
        """Is called after each checkpoint that is saved on the way to the end."""

    @property
    def _has_saved(self) -> bool:
        """Whether there is a checkpoint or an export, and so anything to lose."""
        return self.policy.exists() or any(self.checkpoints.glob("step_*"))

    def _own(self) -> list[Path]:
        return self._outputs if self.has_users_best else [*self._outputs, self.best_policy]

    def _move_in(self) -> None:
        """Gives a whole replacement the old run's place. After a kill, it can be called again."""
        if not self._finished.exists():
            return
        if (self._finished / self.marker.name).exists():  # So nothing has moved yet.
            for path in self._own():
                if not (self._finished / path.name).exists():
                    storage.discard(path)
        for path in [self.marker, *self._own()]:
            storage.unpack(self._finished / path.name, path)
        storage.discard(self._finished)

    def _check_free(self, reuse: bool) -> None:
        if self.is_run:
            self.metadata()
            storage.recover(self.policy)
            storage.recover(self.best_policy)
            for folder in (self._unfinished, self._finished):  # A kill may cut a deletion short.
                storage.remove(folder.with_name(storage.PARTIAL.format(folder.name)))
            if not reuse and self._has_saved:
                raise UserError(
                    f"{self.root} already holds a run: continue it with --resume, or replace it "
                    "with --force."
                )
        elif taken := [path.name for path in self._outputs if path.exists()]:
            raise UserError(
                f"{self.root} is not a run, but has its own {taken[0]}, which a run would "
                "overwrite: choose another --root_dir."
            )


class Replacement(RunDirectory):
    """A new run that is written inside an old one's folder, and takes its place once it is whole.

    One rename decides between them. From then on, whoever opens the folder completes the move.
    """

    def __init__(self, old: RunDirectory) -> None:
        super().__init__(old._unfinished)
        self._old, self._progress = old, self.root / ".resumable"
        if old.has_users_best:
            self.best_policy, self.best_record = old.best_policy, old.best_record

    @property
    def name(self) -> str:
        return self._old.name

    @property
    def has_progress(self) -> bool:
        return self._progress.exists()

    def note_progress(self) -> None:
        storage.write_text(self._progress, "")

    @contextlib.contextmanager
    def reopened(
        self, log: Callable[[str], None], metadata: dict[str, Any] | None = None
    ) -> Iterator[RunDirectory]:
        log(f"Going on with {self.root}, which --force began. At its end it replaces the old run.")
        with self.written(), super().reopened(log, metadata):
            yield self

    @contextlib.contextmanager
    def written(self) -> Iterator[RunDirectory]:
        """If the block fails, the old run stays, and this one too if it can be resumed."""
        try:
            yield self
            storage.seal(self.root, self._old._finished)
        except BaseException as error:
            if self.has_progress or self._old._finished.exists():
                raise
            storage.discard(self.root)
            if not (words := storage.full_disk(error)):
                raise
            raise UserError(
                f"The disk that holds {self._old.root} is full ({words}). The old run is as it "
                "was: make room for both, and try again."
            ) from error
        self._old._move_in()
