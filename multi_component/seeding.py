"""Randomness that XLA respects and a checkpoint restores.

XLA on CPU ignores global and op seeds, and no checkpoint holds a stateful op's position. So our
code draws only through stateless ops, from int32[2] seeds. Learners and collectors own a
`SeedStream`. Policies own no random state, or every replica of an export would explore alike:
they are handed a seed, or draw a fresh one.
"""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context


def seed_everything(seed: int, step: int = 0) -> None:
    """Seeds Python, NumPy, TensorFlow and Keras. A resumed run passes its step, for new draws."""
    mixed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0] >> 1)
    random.seed(mixed)
    tf.keras.utils.set_random_seed(mixed)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """After the block, the generators that `seed_everything` seeds go on from where they were."""
    # TensorFlow and Keras have public ways to set a seed, but none to read a generator's position.
    eager = context.context()
    keras = sys.modules[tf.keras.backend.clear_session.__module__]._SEED_GENERATOR
    python_state, numpy_state = random.getstate(), np.random.get_state()
    tf_seed, tf_generator = eager._seed, getattr(eager, "_rng", None)
    keras_generator = getattr(keras, "generator", None)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        tf.random.set_seed(tf_seed)
        eager._rng, keras.generator = tf_generator, keras_generator


def fresh(op_seed: int | None = None) -> tf.Tensor:
    """A new seed on every execution; it follows `tf.random.set_seed`."""
    return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32, seed=op_seed)


def derive(seed: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """The `index`th independent child of `seed`. A new key suffices: the cipher does the mixing."""
    return seed * tf.constant([1664525, 1]) + (index + 1) * tf.constant([1, 0])


def held(copies: tf.Tensor, seed: tf.Tensor, mean_steps: int) -> tf.Tensor:
    """Keeps the previous seed, and takes the new `seed` once in `mean_steps` on average.

    `copies` has `[..., 2]` copies of the previous seed. A copy is zeros where an episode starts. If
    all are, it is `seed` too.
    """
    rows = tf.reshape(copies, [-1, 2])
    previous = tf.gather(rows, tf.argmax(tf.math.count_nonzero(rows, 1)))
    renews = tf.random.stateless_uniform([], derive(seed, 0)) * mean_steps < 1
    return tf.where(renews | tf.reduce_all(previous == 0), seed, previous)


def resolve(seed: Any) -> tf.Tensor:
    """Turns the `seed` argument of `TFPolicy.action` into a stateless seed.

    A tensor is used as it is. An integer fixes an eager call's draws. In a graph the integer is
    frozen, so there it seeds a stream, as in stock policies, and calls do not all draw alike.
    """
    if tf.is_tensor(seed):
        return seed
    if seed is not None and tf.executing_eagerly():
        return tf.constant([seed % tf.int32.max, 0])
    return fresh(None if seed is None else seed % tf.int32.max)


@runtime_checkable
class StatelessSeeded(Protocol):
    """A policy whose `action` accepts a tensor seed if it sets `takes_stateless_seed = True`."""

    takes_stateless_seed: bool


def takes_stateless_seed(policy: Any) -> bool:
    """Whether `policy.action` accepts a tensor seed. Stock policies do not."""
    return isinstance(policy, StatelessSeeded) and policy.takes_stateless_seed


class SeedStream(tf.Module):
    """A checkpointable sequence of seeds. With no `key`, it follows `tf.random.set_seed`."""

    def __init__(self, key: int | None = None) -> None:
        super().__init__()
        start = fresh() * [1, 0] if key is None else np.array([key % tf.int32.max, 0], np.int32)
        self._position = tf.Variable(start, trainable=False, name="seed")

    def __call__(self) -> tf.Tensor:
        return self._position.assign_add([0, 1]).read_value()

    def peek(self) -> tf.Tensor:
        """The next seed, which is not used up."""
        return self._position + [0, 1]  # noqa: RUF005 - it is a sum of vectors.

    def restart(self, key: int) -> None:
        """Starts the sequence that `key` names."""
        self._position.assign([key % tf.int32.max, 0])
