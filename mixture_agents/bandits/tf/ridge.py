"""One ridge regression for each of A arms, stacked, with the inverses kept.

With `C_a` the weighted sum of `x x^T` and `b_a` that of `r x` over arm a's rows, the state is
`P_a = (C_a + lambda I)^-1`, `[A, D, D]`, and `b`, `[A, D]`. It is float64 throughout, because
rank-one updates drift in float32.
"""

import math
from typing import Any

import tensorflow as tf

_SOLVED = 1e-10


def predict(inverse: tf.Tensor, sums: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`[N, A]` means `b^T P x` and standard deviations `sqrt(x^T P x)` for `[N, D]` features."""
    arms, size = sums.shape
    if x.shape[0] is None:  # Outside XLA nothing is fused, and one arm at a time stays in cache.
        variances = tf.map_fn(lambda own: tf.reduce_sum(tf.matmul(x, own) * x, axis=1), inverse)
        return means(inverse, sums, x), tf.sqrt(tf.maximum(tf.transpose(variances), 0))
    flat = tf.matmul(x, tf.reshape(inverse, [arms * size, size]), transpose_b=True)
    solved = tf.reshape(flat, [-1, arms, size])
    variance = tf.reduce_sum(solved * x[:, None], axis=-1)
    return tf.reduce_sum(solved * sums, axis=-1), tf.sqrt(tf.maximum(variance, 0))


def means(inverse: tf.Tensor, sums: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The means of `predict` alone, at a fraction of the cost."""
    return tf.matmul(x, tf.reduce_sum(inverse * sums[:, None], axis=-1), transpose_b=True)


def absorb(inverse: tf.Tensor, x: tf.Tensor, arm: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Adds `x x^T` to each row's arm, for the first `count` rows (Sherman-Morrison).

    Under XLA this loop is several times faster than one Woodbury step for the whole batch.
    """

    def step(row: tf.Tensor, inverse: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Gathers, not slices: XLA takes a slice's index for a constant, and would recompile.
        played, features = tf.gather(arm, row), tf.gather(x, row)
        own = tf.gather(inverse, played)
        solved = tf.reduce_sum(own * features, axis=1)
        scaled = solved / tf.sqrt(1 + tf.reduce_sum(solved * features))
        own -= scaled[:, None] * scaled[None]
        return row + 1, tf.tensor_scatter_nd_update(inverse, [[played]], own[None])

    return tf.while_loop(lambda row, _: row < count, step, (tf.constant(0), inverse))[1]


def absorb_by_arm(inverse: tf.Tensor, x: tf.Tensor, arm: tf.Tensor) -> tf.Tensor:
    """`absorb` with one solve for each arm: the faster for many rows, but not for XLA."""
    size = inverse.shape[-1]
    played = tf.unique(arm).y

    def absorbed(index: tf.Tensor) -> tf.Tensor:
        own, rows = tf.gather(inverse, index), tf.gather(x, tf.where(arm == index)[:, 0])

        def few() -> tf.Tensor:  # Woodbury: P - P X^T (I + X P X^T)^-1 X P.
            solved = tf.matmul(rows, own)
            inner = tf.matmul(solved, rows, transpose_b=True)
            root = tf.linalg.cholesky(inner + tf.eye(tf.shape(rows)[0], dtype=x.dtype))
            scaled = tf.linalg.triangular_solve(root, solved)
            return own - tf.matmul(scaled, scaled, transpose_a=True)

        def many() -> tf.Tensor:  # (I + P X^T X)^-1 P.
            gram = tf.matmul(rows, rows, transpose_a=True)
            return tf.linalg.solve(tf.matmul(own, gram) + tf.eye(size, dtype=x.dtype), own)

        updated = tf.cond(tf.shape(rows)[0] < size, few, many)
        return (updated + tf.transpose(updated)) / 2

    updated = tf.map_fn(absorbed, played, fn_output_signature=tf.TensorSpec([size, size], x.dtype))
    return tf.tensor_scatter_nd_update(inverse, played[:, None], updated)


def fit_shared(
    inverse: tf.Tensor, sums: tf.Tensor, z: tf.Tensor, start: tf.Tensor, penalty: float, steps: Any
) -> tf.Tensor:
    """`[F, D]` weights W that give arm a, with features `z[a]`, the prior mean `W^T z_a`.

    They minimise every arm's squared error plus `lambda (|theta_a - W^T z_a|^2 + |W|^2)`, so an
    arm with few rows is taken to be like those with similar features. With `theta_a` solved for,
    `W + sum z_a ((I - lambda P_a) W^T z_a)^T = sum z_a (P_a b_a)^T`: conjugate gradients on that.
    """

    def apply(weights: tf.Tensor) -> tf.Tensor:
        prior = tf.matmul(z, weights)
        left = prior - penalty * tf.linalg.matvec(inverse, prior)
        return weights + tf.matmul(z, left, transpose_a=True)

    def step(weights: tf.Tensor, residual: tf.Tensor, way: tf.Tensor) -> tuple[tf.Tensor, ...]:
        moved, norm = apply(way), tf.reduce_sum(residual * residual)
        length = tf.math.divide_no_nan(norm, tf.reduce_sum(way * moved))
        after = residual - length * moved
        turn = tf.math.divide_no_nan(tf.reduce_sum(after * after), norm)
        return weights + length * way, after, after + turn * way

    residual = tf.matmul(z, tf.linalg.matvec(inverse, sums), transpose_a=True) - apply(start)
    return tf.while_loop(
        lambda done, _, residual, __: (done < steps) & (tf.norm(residual) > _SOLVED),
        lambda done, *state: (done + 1, *step(*state)),
        (tf.constant(0), start, residual, residual),
    )[1]


def forget(inverse: tf.Tensor, gamma: float, tikhonov_weight: float) -> tf.Tensor:
    """`(gamma C + lambda I)^-1` from `P`: the data fades and the prior stays.

    That is `(I - E)^-1 P` with `E = (1 - gamma)(I - lambda P)`. As `|E| <= 1 - gamma`, the series
    `(I + E)(I + E^2)(I + E^4)...` reaches rounding error in a few products, with no solver.
    """
    identity = tf.eye(inverse.shape[-1], dtype=tf.float64)
    power = (1 - gamma) * (identity - tikhonov_weight * inverse)
    terms = math.log(1e-16) / math.log(1 - gamma)
    for _ in range(max(1, math.ceil(math.log2(terms)))):
        inverse += tf.matmul(power, inverse)
        power = tf.matmul(power, power)
    return (inverse + tf.linalg.matrix_transpose(inverse)) / 2


def fourier_features(x: tf.Tensor, frequencies: tf.Tensor) -> tf.Tensor:
    """`[N, 2F]` features whose products approximate a Gaussian kernel (Rahimi and Recht 2007)."""
    angles = tf.matmul(x, frequencies)
    return tf.concat([tf.cos(angles), tf.sin(angles)], axis=1) / math.sqrt(frequencies.shape[1])
