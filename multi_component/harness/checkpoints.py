"""Recovery checkpoints: one folder for each, which appears whole or not at all."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from multi_component.errors import UserError, cause
from multi_component.harness import storage
from multi_component.harness.experiment import Experiment

_KEPT = 2


def save(folder: Path, experiment: Experiment, notes: dict[str, Any]) -> None:
    """Saves the experiment with the loop's own `notes`, and drops older checkpoints."""
    folder.mkdir(exist_ok=True)
    with storage.committing(folder / f"step_{experiment.steps:012d}") as partial:
        partial.mkdir()
        _checkpoint(experiment).write(str(partial / "state"))
        storage.write_json(partial / "notes.json", {**notes, "learner": list(experiment.learner)})
    for path in [*newest_first(folder)[_KEPT:], *folder.glob(".step_*")]:
        storage.remove(path)


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step_*"), reverse=True)


def step_of(path: Path) -> int:
    return int(path.name.removeprefix("step_"))


def restore(folder: Path, experiment: Experiment, say: Callable[[str], None]) -> dict[str, Any]:
    """Restores the newest sound checkpoint and returns its notes; `{}` if none was ever saved."""
    path = _newest_sound(folder, say)
    if path is None:
        return {}
    notes = storage.read_json(path / "notes.json")
    if set(notes["learner"]) != set(experiment.learner):
        raise UserError(
            f"The run was saved with the parts {notes['learner']} and the settings now give "
            f"{list(experiment.learner)}: start a new run from it with --init_from."
        )
    _read(_checkpoint(experiment), path)
    return notes


def restore_learner(folder: Path, experiment: Experiment, say: Callable[[str], None]) -> None:
    """Restores those parts of the learner that another run has under the same names."""
    path = _newest_sound(folder, say)
    if path is None:
        raise UserError(f"{folder.parent} has no checkpoint to start from.")
    saved = storage.read_json(path / "notes.json")["learner"]
    parts = {name: part for name, part in experiment.learner.items() if name in saved}
    if not parts:
        raise UserError(f"{folder.parent} has the parts {saved}, and this run has none of them.")
    _read(tf.train.Checkpoint(learner=parts), path)
    new = [name for name in experiment.learner if name not in parts]
    say(f"Starting from {folder.parent}" + (f"; new: {', '.join(new)}." if new else "."))


def _checkpoint(experiment: Experiment) -> tf.train.Checkpoint:
    return tf.train.Checkpoint(learner=experiment.learner, state=experiment.state)


def _read(checkpoint: tf.train.Checkpoint, path: Path) -> None:
    try:
        checkpoint.read(str(path / "state")).expect_partial().assert_existing_objects_matched()
    except (ValueError, AssertionError, tf.errors.InvalidArgumentError) as error:
        raise UserError(f"The settings do not fit {path}: {cause(error)[:300]}") from error


def _newest_sound(folder: Path, say: Callable[[str], None]) -> Path | None:
    paths = newest_first(folder)
    for path in paths:
        try:
            storage.read_json(path / "notes.json")
            reader = tf.train.load_checkpoint(str(path / "state"))
            for name in reader.get_variable_to_shape_map():
                reader.get_tensor(name)  # Verifies the checksum.
            return path
        except (ValueError, OSError, IndexError, RuntimeError, tf.errors.OpError):
            say(f"Warning: {path} is damaged; trying the one before.")
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged.")
    return None
