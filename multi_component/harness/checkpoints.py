"""Recovery checkpoints: one folder for each, which appears whole or not at all."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multi_component import installs, quiet
from multi_component.errors import UserError
from multi_component.harness import global_state, storage
from multi_component.harness.experiment import Experiment

PLAIN_STATE = "state.npz"
_KEPT = 2


def save(folder: Path, experiment: Experiment, notes: dict[str, Any]) -> None:
    """Saves the experiment with the loop's own `notes`, and drops older checkpoints."""
    folder.mkdir(exist_ok=True)
    with storage.committing(folder / f"step_{experiment.steps:012d}") as partial:
        partial.mkdir()
        notes = {**notes, "learner": list(experiment.learner), "facts": experiment.metadata}
        if experiment.has_plain_state:
            experiment.write_state(partial)
        else:
            from multi_component.harness import trackables

            notes["variables"] = trackables.write(partial, experiment)
        storage.write_json(partial / "notes.json", notes)
    for path in [*newest_first(folder)[_KEPT:], *folder.glob(".step_*")]:
        storage.remove(path)


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step_*"), reverse=True)


def drop_after(folder: Path, step: int) -> None:
    """Removes the checkpoints past the newest sound one, which are damaged."""
    for path in newest_first(folder):
        if step_of(path) > step:
            storage.remove(path)


def step_of(path: Path) -> int:
    return int(path.name.removeprefix("step_"))


def notes_of(path: Path) -> dict[str, Any]:
    return storage.read_json(path / "notes.json")


def newest_sound(folder: Path, log: Callable[[str], None]) -> Path | None:
    """The newest checkpoint that can be read in full; None if none was ever saved."""
    paths = newest_first(folder)
    for path in paths:
        if _is_sound(path):
            return path
        log(f"Warning: {path} is damaged; trying the one before.")
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged.")
    return None


def _is_sound(path: Path) -> bool:
    try:
        notes_of(path)
        if not (path / "state.index").exists():
            with zipfile.ZipFile(path / PLAIN_STATE) as archive:
                return archive.testzip() is None
    except (ValueError, OSError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error):
        return False
    installs.require_full(f"{path}, which TensorFlow wrote,")
    with global_state.environment_restored(), quiet.start_up_muted():
        from multi_component.harness import trackables

    return trackables.is_sound(path)
