"""An agent's state as values by path, which can be kept, stored and moved into a larger agent."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component.errors import UserError

Values = Mapping[str, Any]  # Tensors or arrays. Python state is an array of bytes.
_PythonState = tf.train.experimental.PythonState


class Holder:
    """Lets many sets of values take turns with the variables of one agent.

    An empty set stands for the values that the agent was built with.
    """

    def __init__(self, agent: Any) -> None:
        self.agent, self._parts, self._lock = agent, dict(_leaves(agent)), threading.RLock()
        self._held: Values | None = None
        self._initial = self.changed()

    @contextlib.contextmanager
    def holding(self, values: Values) -> Iterator[None]:
        values = values or self._initial
        with self._lock:
            try:
                if values is not self._held:
                    self._held = None
                    for path, part in self._parts.items():
                        _assign(part, values[path])
                    self._held = values
                yield
            except BaseException:  # It may have changed some of them.
                self._held = None
                raise

    def changed(self) -> Values:
        """The values as they are now. Call it within `holding`, after changing any."""
        self._held = {path: _read(part) for path, part in self._parts.items()}
        return self._held

    def check_fit(self, values: Values, name: str) -> None:
        """Refuses stored values that an agent with other settings has learnt."""
        for path in sorted(values.keys() | self._parts.keys()) if values else ():
            if not (path in values and path in self._parts and self._fits(path, values[path])):
                raise UserError(
                    f"The settings do not fit what {name} has learnt: a model cannot change its "
                    f"size or its parts ({path})."
                )

    def grown(self, values: Values, widths: tuple[int, int]) -> Values:
        """The values of an agent with fewer arms or features, filled up with the initial ones.

        `widths` are the features of that agent and of this one.
        """
        found = dict(self._initial)
        for path in found.keys() & values.keys():
            old = values[path]
            found[path] = old if self._fits(path, old) else _merged(old, found[path], *widths)
        return found

    def _fits(self, path: str, value: Any) -> bool:
        part = self._parts[path]
        return not isinstance(part, tf.Variable) or part.shape.is_compatible_with(value.shape)


def as_arrays(values: Values) -> dict[str, np.ndarray]:
    return {path: np.asarray(value) for path, value in values.items()}


def _merged(old: Any, new: Any, before: int, after: int) -> np.ndarray:
    """An axis that has grown as the features have holds those, and after them perhaps a bias."""
    sources, targets = [], []
    for had, has in zip(old.shape, new.shape, strict=True):
        places = np.arange(min(had, has))
        is_features = has - had == after - before and had >= before
        sources.append(places)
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
