"""The part of a checkpoint that TensorFlow writes: an experiment's `learner` and `state`."""

import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import tensorflow as tf

from multi_component.errors import UserError, cause
from multi_component.harness.experiment import Experiment
from multi_component.harness.storage import read_json

_POLICY_WEIGHT = re.compile(r"learner/.*policy/(network|reader)/(?!.*OPTIMIZER)")


def write(path: Path, experiment: Experiment) -> int:
    """Returns the number of the learner's variables."""
    _checkpoint(experiment).write(str(path / "state"))
    return _variables(experiment)


def is_sound(path: Path) -> bool:
    try:
        reader = tf.train.load_checkpoint(str(path / "state"))
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)  # Verifies the checksum.
    except (ValueError, IndexError, RuntimeError, tf.errors.OpError):
        return False
    return True


def restore(path: Path, experiment: Experiment) -> None:
    notes = read_json(path / "notes.json")
    if set(notes["learner"]) != set(experiment.learner):
        raise UserError(
            f"The run was saved with the parts {notes['learner']} and the settings now give "
            f"{list(experiment.learner)}: start a new run from it with --init_from."
        )
    if mismatch := _read(_checkpoint(experiment), path):
        raise _misfit(path, mismatch)


def check_nothing_dropped(path: Path, experiment: Experiment) -> None:
    """Refuses a resumed learner that has lost a layer or its normaliser, which `restore` allows.

    Call it once training is traced, for only then need a stock optimiser have its variables. A
    learner that has changed its parts since it was restored has done so on purpose.
    """
    notes = read_json(path / "notes.json")
    has_same_parts = set(notes["learner"]) == set(experiment.learner)
    if has_same_parts and (now := _variables(experiment)) < (saved := notes["variables"]):
        raise _misfit(path, f"The learner had {saved} variables, and now has {now}.")


def restore_learner(path: Path, experiment: Experiment, log: Callable[[str], None]) -> None:
    """Restores those parts of the learner that another run has under the same names."""
    root, saved = path.parents[1], read_json(path / "notes.json")["learner"]
    parts = {name: part for name, part in experiment.learner.items() if name in saved}
    if not parts:
        raise UserError(f"{root} has the parts {saved}, and this run has none of them.")
    checkpoint = tf.train.Checkpoint(learner=parts)
    if _read(checkpoint, path) or _drops_policy_weights(checkpoint, path, parts):
        raise UserError(
            f"--init_from copies weights, so it needs the same method and networks as {root}. To "
            "use that run's settings, leave out --gin_file and any --gin_param that changes them."
            + f" To teach its policy to another method or network, give --demonstrations={root}."
            * experiment.takes_demonstrations
        )
    new = [name for name in experiment.learner if name not in parts]
    log(f"Starting from {root}" + (f"; new: {', '.join(new)}." if new else "."))


def _checkpoint(experiment: Experiment) -> tf.train.Checkpoint:
    return tf.train.Checkpoint(learner=experiment.learner, state=experiment.state)


def _variables(experiment: Experiment) -> int:
    learner = tf.train.Checkpoint(learner=experiment.learner)  # The view holds it only weakly.
    parts = tf.train.TrackableView(learner).descendants()
    return sum(isinstance(part, tf.Variable) for part in parts)


def _read(checkpoint: tf.train.Checkpoint, path: Path) -> str | None:
    """Restores the variables, and returns None. If they do not fit, it returns the reason."""
    try:
        checkpoint.read(str(path / "state")).expect_partial().assert_existing_objects_matched()
    except (ValueError, AssertionError, tf.errors.InvalidArgumentError) as error:
        return cause(error)[:300]
    return None


def _drops_policy_weights(
    checkpoint: tf.train.Checkpoint, path: Path, parts: Iterable[str]
) -> bool:
    """A policy with a layer fewer, or no normaliser, would load the rest and act differently."""
    with tempfile.TemporaryDirectory() as folder:
        kept = dict(tf.train.list_variables(checkpoint.write(f"{folder}/state")))
    stored = (key for key, _ in tf.train.list_variables(str(path / "state")))
    return any(
        _POLICY_WEIGHT.match(key) and key.split("/")[1] in parts and key not in kept
        for key in stored
    )


def _misfit(path: Path, detail: str) -> UserError:
    return UserError(
        f"The settings do not fit {path}: a network, a batch or a buffer cannot change its size "
        f"or its parts. {detail}"
    )
