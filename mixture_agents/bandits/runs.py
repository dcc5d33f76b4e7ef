"""A bandit as a run directory, which the commands can go on with, and the reverse."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mixture_agents.bandits import gin_text
from mixture_agents.bandits.experiment import BanditRun, TableExperiment
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.log_source import LoggedRows
from mixture_agents.bandits.metadata import BanditMetadata
from multi_component import quiet
from multi_component.errors import UserError
from multi_component.harness import checkpoints, global_state, loop, metrics, storage
from multi_component.harness.run_directory import RunDirectory

Curve = Sequence[tuple[int, dict[str, float]]]


class Restored(NamedTuple):
    """A run's learner, its `config.gin`, and the fingerprint of the checkpoint that was read."""

    rows: LoggedRows
    config: str
    fingerprint: str


def restore(run: RunDirectory, log: Callable[[str], None]) -> Restored:
    """From the newest checkpoint that is sound."""
    saved = checkpoints.newest_sound(run.checkpoints, log)
    if saved is None or not run.config.exists():
        raise UserError(f"{run.root} has no checkpoint yet: finish it with --resume.")
    text = run.config.read_text(encoding="utf-8")
    metadata = BanditMetadata.from_json(checkpoints.notes_of(saved)["facts"])
    rows = LoggedRows(Learner(gin_text.read(text), metadata, True, log))
    checkpoints.restore(saved, BanditRun(rows))
    rows.learner.restored()
    return Restored(rows, gin_text.continued(text), _fingerprint(saved))


def save(
    run: RunDirectory,
    rows: LoggedRows,
    config: str,
    curve: Curve,
    own: set[str],
    force: bool,
) -> str:
    """Writes the run, and returns its checkpoint's fingerprint.

    Args:
      run: Where to write.
      rows: What to write.
      config: The text of `config.gin`.
      curve: The metrics that were measured on the way, by step.
      own: The fingerprints of the checkpoints that this learner has gone on from. A save that
        fails after its checkpoint adds that one, so that it can be tried again.
      force: Whether another run in the directory is replaced.
    """
    experiment = BanditRun(rows)
    facts = {"experiment": TableExperiment.__name__, **experiment.public_metadata}
    with run.held(reuse=True), global_state.logging_restored(), quiet.routine_logs_dropped(True):
        latest = checkpoints.newest_sound(run.checkpoints, rows.learner.log)
        notes: dict[str, Any] = {}
        if latest and _fingerprint(latest) in own:
            notes = checkpoints.notes_of(latest)
            opened = run.reopened(rows.learner.log, facts)
            checkpoints.drop_after(run.checkpoints, checkpoints.step_of(latest))
        elif force or not (latest or run.policy.exists()):
            opened = run.begun(facts)
        else:
            raise UserError(
                f"{run.root} holds another run, or one that has changed since this bandit was "
                "loaded or saved: choose another folder, or replace it with force=True."
            )
        with opened as place:
            storage.write_text(place.config, config)
            with contextlib.closing(metrics.MetricsLog(place, notes.get("metrics"))) as curves:
                since = checkpoints.step_of(latest) if latest and notes else -1
                for step, row in (point for point in curve if point[0] > since):
                    curves.append(step, row)
                try:
                    loop.finish(place, experiment, curves)
                finally:
                    own.update(map(_fingerprint, checkpoints.newest_first(place.checkpoints)[:1]))
        return _fingerprint(checkpoints.newest_first(run.checkpoints)[0])


def _fingerprint(checkpoint: Path) -> str:
    """The index holds a checksum of every value."""
    parts = (checkpoint / name for name in ("state.index", "notes.json"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in parts)).hexdigest()
