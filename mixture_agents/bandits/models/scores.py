"""The TensorFlow side of a sub-agent: each arm's score, from an `Estimator`'s parameters."""

import abc
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

Std = Callable[[], tf.Tensor]


class Scores(tf.Module):
    """Holds the parameters in variables of any size, so that they can grow without a new trace.

    Args:
      parameters: The arrays to start from.
      arms: The number of arms.
    """

    def __init__(self, parameters: Mapping[str, np.ndarray], arms: int) -> None:
        super().__init__()
        self.arms = arms
        self.parameters = {
            name: tf.Variable(value, shape=[None] * value.ndim, trainable=False, name=name)
            for name, value in parameters.items()
        }

    @abc.abstractmethod
    def __call__(self, features: tf.Tensor) -> tuple[tf.Tensor, Std]:
        """`[B, A]` standardised means for `[B, D]` features, and a function that gives stds."""


class LinearScores(Scores):
    """A constant and the features that are `used`, times the `[U, A]` `weights`.

    The std is the length of their products with M vectors, which are the `[M * A, U]` `roots`.
    """

    def __call__(self, features: tf.Tensor) -> tuple[tf.Tensor, Std]:
        # Gathering the rows of a matrix is many times faster than gathering its columns.
        x = tf.pad(self._inputs(tf.transpose(features)), [[1, 0], [0, 0]], constant_values=1)

        def std() -> tf.Tensor:
            products = tf.matmul(self.parameters["roots"], x)
            size = tf.shape(products)
            products = tf.reshape(products, [size[0] // self.arms, self.arms, size[1]])
            return tf.transpose(tf.math.reduce_euclidean_norm(products, axis=0))

        return tf.matmul(x, self.parameters["weights"], transpose_a=True), std

    def _inputs(self, columns: tf.Tensor) -> tf.Tensor:
        """`[U - 1, B]`, from `[D, B]` features."""
        return tf.gather(columns, self.parameters["used"])


class RuleScores(LinearScores):
    """`LinearScores` with a further feature for each rule, as in `rules.encode`."""

    def _inputs(self, columns: tf.Tensor) -> tf.Tensor:
        rules = self.parameters
        margins = tf.gather(columns, rules["feature"]) - rules["threshold"]
        holds = tf.reduce_min(margins * rules["sign"], axis=0) > 0
        return tf.concat([super()._inputs(columns), tf.cast(holds, tf.float32)], axis=0)


class KernelScores(Scores):
    """The means of `kernel`. The std is that which an arm's nearest point alone would leave."""

    def __call__(self, features: tf.Tensor) -> tuple[tf.Tensor, Std]:
        known = {name: variable.value() for name, variable in self.parameters.items()}
        x, points = features[:, : tf.size(known["center"])] - known["center"], known["points"]
        lengths = tf.reduce_sum(tf.square(points), 1, True) + tf.reduce_sum(tf.square(x), 1)
        distances = tf.nn.relu(lengths - 2 * tf.matmul(points, x, transpose_b=True))
        kernel = tf.math.reciprocal(1 + known["sharpness"] * distances)
        terms = kernel * tf.expand_dims(known["coefficients"], 1)

        def std() -> tf.Tensor:
            nearest = tf.nn.relu(tf.math.unsorted_segment_max(kernel, known["arm"], self.arms))
            return tf.transpose(tf.sqrt(1 - tf.square(nearest)))

        return tf.transpose(tf.math.unsorted_segment_sum(terms, known["arm"], self.arms)), std
