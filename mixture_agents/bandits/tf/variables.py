"""An agent's state as values by path, which can be kept, stored and moved into a larger agent."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component.errors import UserError

Values = Mapping[str, Any]  # Tensors or arrays. Python state is an array of bytes.
_PythonState = tf.train.experimental.PythonState


class Holder:
    """Lets many sets of values take turns with the variables under `root`.

    Attributes:
      initial: The values that it was built with, for which an empty set stands.
    """

    def __init__(self, root: Any, lock: Any) -> None:
        self._parts, self._lock = dict(_leaves(root)), lock
        self.initial = self.changed()

    @contextlib.contextmanager
    def holding(self, values: Values) -> Iterator[None]:
        with self._lock:
            held, self._held = self._held, None
            if (values := values or self.initial) is not held:
                for path, part in self._parts.items():
                    _assign(part, values[path])
            self._held = values
            try:
                yield
            except BaseException:  # It may have changed some of them.
                self._held = None
                raise

    def changed(self) -> Values:
        """The values as they are now. Call it within `holding`, after changing any."""
        self._held: Values | None = {path: _read(part) for path, part in self._parts.items()}
        return self._held


def as_arrays(values: Values) -> dict[str, np.ndarray]:
    return {path: np.asarray(value) for path, value in values.items()}


def check_fit(values: Values, initial: Values, name: str) -> None:
    """Refuses stored values that an agent with other settings cannot take."""
    for path in values.keys() | initial.keys() if values else ():
        own, wanted = values.get(path), initial.get(path)
        is_state = isinstance(wanted, np.ndarray) or "/_scores/" in path
        if own is None or wanted is None or not (is_state or own.shape == tuple(wanted.shape)):
            raise UserError(
                f"The settings do not fit what {name} has learnt: a model cannot change its size "
                f"or its parts ({path})."
            )


def merged(old: Values, new: Values, widths: tuple[int, int]) -> Values:
    """`new`, of an agent with more arms or features, with all that `old` has at the same paths.

    `widths` are the features of each. An axis that has grown by as much holds the features and
    then, say, a bias, so its new entries come after the old features.
    """
    return {p: _merged(old[p], value, widths, p) if p in old else value for p, value in new.items()}


def _merged(old: Any, new: Any, widths: tuple[int, int], path: str) -> Any:
    if tuple(old.shape) == tuple(new.shape) or isinstance(new, np.ndarray) or "/_scores/" in path:
        return old
    (before, after), sources, targets = widths, [], []
    for had, has in zip(old.shape, new.shape, strict=True):
        sources.append(places := np.arange(min(had, has)))
        is_features = has - had == after - before and had >= before
        targets.append(places + (places >= before) * (after - before) * is_features)
    values = np.array(new)
    values[np.ix_(*targets)] = np.asarray(old)[np.ix_(*sources)]
    return values


def _leaves(root: Any) -> Iterator[tuple[str, Any]]:
    """Each variable and Python state, by the shortest path to it."""
    pending, seen = [("", root)], {id(root): root}
    for path, part in pending:
        if isinstance(part, tf.Variable | _PythonState):
            yield path, part
            continue
        for name, child in sorted(tf.train.TrackableView.children(part).items()):
            if id(child) not in seen:
                seen[id(child)] = child
                pending.append((f"{path}/{name}", child))
        if isinstance(part, tf.keras.optimizers.legacy.Optimizer):  # Its slots are no children.
            pending += [(f"{path}/slot_{n}", v) for n, v in enumerate(part.variables()[1:])]


def _read(part: Any) -> Any:
    if isinstance(part, tf.Variable):
        return part.read_value()
    return np.frombuffer(part.serialize(), np.uint8)


def _assign(part: Any, value: Any) -> None:
    if isinstance(part, tf.Variable):
        part.assign(value, read_value=False)
    else:
        part.deserialize(value.tobytes())
