"""The files of one run, and who may write them."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from multi_component.errors import UserError
from multi_component.harness import storage

FORMAT_VERSION = 3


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
        self.serving = self.root / "serving"  # A service's decisions, which outlast `begin`.
        self._outputs = [self.checkpoints, self.policy, self.summary, self.report]
        self._outputs += [self.metrics, self.tensorboard, self.config]

    @property
    def is_run(self) -> bool:
        return self.marker.exists()

    def metadata(self) -> dict[str, Any]:
        """What the experiment was built from when the run first started."""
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

    @contextlib.contextmanager
    def held(self, reuse: bool) -> Iterator[None]:
        """Keeps other runs out. If no run was begun in the end, nothing is left behind."""
        made = list(itertools.takewhile(lambda p: not p.exists(), [self.root, *self.root.parents]))
        self.root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.root / ".run.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(f"{self.root} is in use by another run.") from None
        try:
            self._check_free(reuse)
            yield
        finally:
            if not self.is_run:
                Path(lock.lock_file).unlink(missing_ok=True)
            lock.release()
            with contextlib.suppress(OSError):  # Not empty: a run, or a neighbour's, is in it.
                for folder in made:
                    folder.rmdir()

    def begin(self, metadata: dict[str, Any]) -> None:
        """Starts a new run, in the place of any old one. It can be resumed once it has `config`."""
        for path in [self.config, *self._outputs, *[self.best_policy] * self.best_record.exists()]:
            storage.discard(path)
        storage.write_json(self.marker, {"format_version": FORMAT_VERSION, "facts": metadata})

    def upgrade(self) -> None:
        """Marks a run that is about to be written to, so that an older release refuses it."""
        stored = storage.read_json(self.marker)
        if stored["format_version"] < FORMAT_VERSION:
            storage.write_json(self.marker, stored | {"format_version": FORMAT_VERSION})

    def _check_free(self, reuse: bool) -> None:
        if self.is_run:
            self.metadata()
            storage.recover(self.policy)
            storage.recover(self.best_policy)
            # One that failed before its first save has nothing to lose.
            if not reuse and (self.policy.exists() or any(self.checkpoints.glob("step_*"))):
                raise UserError(
                    f"{self.root} already holds a run: continue it with --resume, or replace it "
                    "with --force."
                )
        elif taken := [path.name for path in self._outputs if path.exists()]:
            raise UserError(
                f"{self.root} is not a run, but has its own {taken[0]}, which a run would "
                "overwrite: choose another --root_dir."
            )
