"""What a run's newest checkpoint holds of its learner, whatever the names that it has there."""

import hashlib
import re
import zlib

import numpy as np
import tensorflow as tf

from multi_component import plain_state
from multi_component.harness.checkpoints import PLAIN_STATE

# What format 4 works out again, and the count of calls, which our sub-agents no longer keep.
_NOT_STORED = re.compile("/_scores/|/groups$|train_step_counter")


def of(run):
    """The bytes of each variable, in order."""
    return sorted(np.asarray(value).tobytes() for value in _variables(_newest(run)).values())


def of_a_bandit(run):
    """A checksum of each array, whatever the order of its numbers."""
    saved = _newest(run)
    if (saved / PLAIN_STATE).exists():
        state = plain_state.loads((saved / PLAIN_STATE).read_bytes())["mixture"]
    else:
        state = {
            name: plain_state.loads(zlib.decompress(value)) if name.endswith("py_state") else value
            for name, value in _variables(saved).items()
        }
    kept = (values for path, values in _arrays(state, "") if not _NOT_STORED.search(path))
    return {hashlib.sha256(np.sort(values, axis=None).tobytes()).hexdigest() for values in kept}


def _newest(run):
    return max(run.glob("checkpoints/step_*"))


def _variables(saved):
    reader = tf.train.load_checkpoint(str(saved / "state"))
    names = [name for name in reader.get_variable_to_shape_map() if name.startswith("learner/")]
    return {name: reader.get_tensor(name) for name in names}


def _arrays(part, path):
    if isinstance(part, np.ndarray | np.generic):
        yield path, np.asarray(part)
    elif isinstance(part, dict | list):
        for key, each in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _arrays(each, f"{path}/{key}")
