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
        notes = {**notes, "learner": list(experiment.learner), "facts": experiment.metadata}
        storage.write_json(partial / "notes.json", notes | {"variables": _variables(experiment)})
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


def restore(path: Path, experiment: Experiment) -> None:
    notes = notes_of(path)
    if set(notes["learner"]) != set(experiment.learner):
        raise UserError(
            f"The run was saved with the parts {notes['learner']} and the settings now give "
            f"{list(experiment.learner)}: start a new run from it with --init_from."
        )
    _read(_checkpoint(experiment), path)


def check_nothing_dropped(path: Path, experiment: Experiment) -> None:
    """Refuses a resumed learner that has lost a layer or its normaliser, which `restore` allows.

    Call it once training is traced, for only then need a stock optimiser have its variables. A
    learner that has changed its parts since it was restored has done so on purpose.
    """
    notes = notes_of(path)
    has_same_parts = set(notes["learner"]) == set(experiment.learner)
    if has_same_parts and (now := _variables(experiment)) < (saved := notes["variables"]):
        raise _misfit(path, f"The learner had {saved} variables, and now has {now}.")


def restore_learner(path: Path, experiment: Experiment, log: Callable[[str], None]) -> None:
    """Restores those parts of the learner that another run has under the same names."""
    root, saved = path.parents[1], notes_of(path)["learner"]
    parts = {name: part for name, part in experiment.learner.items() if name in saved}
    if not parts:
        raise UserError(f"{root} has the parts {saved}, and this run has none of them.")
    _read(tf.train.Checkpoint(learner=parts), path)
    new = [name for name in experiment.learner if name not in parts]
    log(f"Starting from {root}" + (f"; new: {', '.join(new)}." if new else "."))


def _checkpoint(experiment: Experiment) -> tf.train.Checkpoint:
    return tf.train.Checkpoint(learner=experiment.learner, state=experiment.state)


def _variables(experiment: Experiment) -> int:
    learner = tf.train.Checkpoint(learner=experiment.learner)  # The view holds it only weakly.
    parts = tf.train.TrackableView(learner).descendants()
    return sum(isinstance(part, tf.Variable) for part in parts)


def _read(checkpoint: tf.train.Checkpoint, path: Path) -> None:
    try:
        checkpoint.read(str(path / "state")).expect_partial().assert_existing_objects_matched()
    except (ValueError, AssertionError, tf.errors.InvalidArgumentError) as error:
        raise _misfit(path, cause(error)[:300]) from error


def _misfit(path: Path, detail: str) -> UserError:
    return UserError(
        f"The settings do not fit {path}: a network, a batch or a buffer cannot change its size "
        f"or its parts. {detail}"
    )


def newest_sound(folder: Path, log: Callable[[str], None]) -> Path | None:
    """The newest checkpoint that can be read in full; None if none was ever saved."""
    paths = newest_first(folder)
    for path in paths:
        try:
            notes_of(path)
            reader = tf.train.load_checkpoint(str(path / "state"))
            for name in reader.get_variable_to_shape_map():
                reader.get_tensor(name)  # Verifies the checksum.
            return path
        except (ValueError, OSError, IndexError, RuntimeError, tf.errors.OpError):
            log(f"Warning: {path} is damaged; trying the one before.")
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged.")
    return None
