"""Moves what has been learnt into a larger agent, or puts an agent back as it was."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_PythonState = tf.train.experimental.PythonState


def snapshot(root: Any) -> Callable[[], None]:
    """Returns a function that gives everything under `root` the values that it has now."""
    parts = tf.train.TrackableView(root).descendants()
    variables = [(part, part.read_value()) for part in parts if isinstance(part, tf.Variable)]
    states = [(part, part.serialize()) for part in parts if isinstance(part, _PythonState)]

    def restore() -> None:
        for variable, value in variables:
            variable.assign(value)
        for state, text in states:
            state.deserialize(text)

    return restore


def copy(source: Any, target: Any, widths: tuple[int, int] = (0, 0)) -> None:
    """Copies each value to the one at the same path. What `target` has more of stays as it is.

    Args:
      source: A trackable.
      target: One that is built alike, with more arms or with more features.
      widths: The features of each, if they differ. An axis that has grown by as much holds the
        features and then, say, a bias, so its new entries come after the old features.
    """
    pending, seen = [(source, target)], {}
    while pending:
        old, new = pending.pop()
        if id(new) in seen:
            continue
        seen[id(new)] = new
        if isinstance(new, tf.Variable):
            new.assign(
                _merged(old, new, widths) if new.shape.is_fully_defined() else old.read_value()
            )
        elif isinstance(new, _PythonState):
            new.deserialize(old.serialize())
        else:
            known, children = map(tf.train.TrackableView.children, (old, new))
            pending += [(known[name], child) for name, child in children.items() if name in known]


def _merged(old: tf.Variable, new: tf.Variable, widths: tuple[int, int]) -> Any:
    if old.shape == new.shape:
        return old.read_value()
    before, after = widths
    sources, targets = [], []
    for had, has in zip(old.shape, new.shape, strict=True):
        places = np.arange(min(had, has))
        sources.append(places)
        is_features = has - had == after - before and had >= before
        targets.append(places + (places >= before) * (after - before) * is_features)
    values = new.numpy().copy()
    values[np.ix_(*targets)] = old.numpy()[np.ix_(*sources)]
    return values
