"""The TensorFlow side of a sub-agent: each arm's score, from an `Estimator`'s parameters."""

import abc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.bandits.models.link import MOST_LOG

Std = Callable[[], tf.Tensor]


class Scores(tf.Module):
    """Holds the parameters in variables of any size, so that they can grow without a new trace.

    Args:
      parameters: The arrays to start from.
      arms: The number of arms; None if each request brings its own.
    """

    def __init__(self, parameters: Mapping[str, np.ndarray], arms: Any) -> None:
        super().__init__()
        self.arms = arms
        self.parameters = {
            name: tf.Variable(value, shape=[None] * value.ndim, trainable=False, name=name)
            for name, value in parameters.items()
        }

    @abc.abstractmethod
    def __call__(self, features: tf.Tensor) -> tuple[tf.Tensor, Std]:
        """`[B, A]` standardised means for `[B, D]` features, and a function that gives stds."""

    def rewards(self, features: Any) -> tf.Tensor:
        """`[B, A]` float64: the means, in the rewards' units."""
        offset, scale = tf.unstack(self.parameters["units"], 2)
        rewards = offset + scale * tf.cast(self(features)[0], tf.float64)
        return tf.ensure_shape(rewards, [None, self.arms])

    def played(self, features: Any, action: tf.Tensor) -> list[tf.Tensor]:
        """The features and the arms of the estimator's `Batch`."""
        return [features, action]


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


class BilinearScores(Scores):
    """Those of `bilinear`, for `PerArm` features. Each parameter has a mean and a variance."""

    def __call__(self, features: PerArm) -> tuple[tf.Tensor, Std]:
        known = self.parameters
        size = tf.shape(known["weights"])
        context = tf.pad(features.context[:, : size[0] - 1], [[0, 0], [1, 0]], constant_values=1)
        biases = _own(known["keys"], known["biases"], features.key)
        slopes = _own(known["slope_keys"], known["slopes"], features.key)
        used = tf.gather(features.context, known["used"], axis=1)

        def moment(index: int, power: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
            weights = tf.matmul(power(context), known["weights"][:, index])
            room = tf.shape(features.arm)[2] + 1 - size[2]
            by_arm = tf.linalg.matvec(
                power(features.arm), tf.pad(weights[:, 1:], [[0, 0], [0, room]])
            )
            own = biases[:, :, index, 0] + tf.linalg.matvec(slopes[:, :, index], power(used))
            return weights[:, :1] + by_arm + own

        predictor = moment(0, tf.identity)
        means = tf.where(known["is_log"], tf.exp(tf.minimum(predictor, MOST_LOG)), predictor)
        return means, lambda: tf.sqrt(moment(1, tf.square)) * tf.where(known["is_log"], means, 1.0)

    def rewards(self, features: PerArm) -> tf.Tensor:
        return tf.clip_by_value(super().rewards(features), *tf.unstack(self.parameters["range"], 2))

    def played(self, features: PerArm, action: tf.Tensor) -> list[tf.Tensor]:
        arm, key = (tf.gather(v, action, batch_dims=1) for v in (features.arm, features.key))
        return [tf.concat([features.context, arm], axis=1), key]


def _own(keys: tf.Variable, table: tf.Variable, wanted: tf.Tensor) -> tf.Tensor:
    """`[B, C, ...]`: each arm's row of the table, or its last."""
    places = tf.reshape(tf.searchsorted(keys, tf.reshape(wanted, [-1])), tf.shape(wanted))
    return tf.gather(table, tf.where(tf.gather(keys, places) == wanted, places, tf.size(keys) - 1))
