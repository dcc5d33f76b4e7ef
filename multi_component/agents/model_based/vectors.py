"""Observations and actions as the float vectors that a dynamics model works on."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from multi_component.errors import UserError


class Vectors:
    """Lays a nest of float arrays out as one float32 vector, and back. Refuses any other spec.

    Args:
      spec: Of one observation or action.
      kind: "observations" or "actions", for messages.

    Attributes:
      size: The length of the vector.
      low: Its `[size]` lower bounds, which may be infinite.
      high: Its upper bounds.
    """

    def __init__(self, spec: Any, kind: str) -> None:
        self.spec = tensor_spec.from_spec(spec)
        self._leaves = tf.nest.flatten(self.spec)
        for leaf in self._leaves:
            _check(leaf, kind)
        self._sizes = [leaf.shape.num_elements() for leaf in self._leaves]
        self.size = sum(self._sizes)
        self.low, self.high = self._bounds("minimum", -np.inf), self._bounds("maximum", np.inf)

    def flatten(self, values: Any) -> tf.Tensor:
        """`[N, size]`, from values with any outer shape."""
        parts = zip(tf.nest.flatten(values), self._sizes, strict=True)
        return tf.concat([tf.reshape(tf.cast(v, tf.float32), [-1, size]) for v, size in parts], 1)

    def unflatten(self, vectors: tf.Tensor) -> Any:
        """The nest, with the outer shape of `[..., size]` vectors."""
        outer = tf.unstack(tf.shape(vectors))[:-1]
        parts = zip(tf.split(vectors, self._sizes, -1), self._leaves, strict=True)
        values = [tf.cast(tf.reshape(v, [*outer, *leaf.shape]), leaf.dtype) for v, leaf in parts]
        return tf.nest.pack_sequence_as(self.spec, values)

    def _bounds(self, name: str, default: float) -> np.ndarray:
        bounds = [np.broadcast_to(getattr(s, name, default), s.shape).ravel() for s in self._leaves]
        with np.errstate(over="ignore"):
            return np.concatenate(bounds).astype(np.float32)


def fingerprint(vectors: tf.Tensor) -> tf.Tensor:
    """Hashes each of `[..., size]` vectors to 24 bits of an int32, the same in every run."""
    mixed = tf.bitcast(vectors, tf.uint32)
    mixed += tf.constant(np.arange(1, vectors.shape[-1] + 1, dtype=np.uint32) * np.uint32(40503))
    for _ in range(3):
        mixed = tf.bitwise.bitwise_xor(mixed, tf.bitwise.right_shift(mixed, 15)) * 0x2C1B3C6D
    parts = tf.cast(tf.bitwise.right_shift(mixed, 8), tf.int64)
    return tf.cast(tf.reduce_sum(parts, -1) % 2**24, tf.int32)


def _check(spec: tf.TensorSpec, kind: str) -> None:
    if spec.shape.rank > 2 or (spec.shape.rank == 2 and spec.dtype == tf.uint8):
        raise UserError(
            f"A dynamics model predicts vectors, and these {kind} are images: use SAC or PPO."
        )
    if not spec.dtype.is_floating:
        raise UserError(
            f"A dynamics model needs continuous {kind}, and these are discrete: use SAC or PPO."
        )
