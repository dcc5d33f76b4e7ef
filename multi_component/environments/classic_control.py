"""Gymnasium's CartPole-v1 and Pendulum-v1 in TensorFlow. Parameters keep Gymnasium's names."""

import math

import gin
import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from multi_component.environments.in_graph import InGraphEnvironment

_TRACK_HALF_LENGTH = 2.4
_FALLEN_ANGLE = math.radians(12)
_CART_SECONDS_PER_STEP = 0.02
_LARGEST_TORQUE = 2.0
_LARGEST_SPIN = 8.0
_PENDULUM_SECONDS_PER_STEP = 0.05


@gin.configurable(module="multi_component", denylist=["batch_size"])
class InGraphCartPole(InGraphEnvironment):
    """Keep a pole upright by pushing its cart. The state is (position, speed, angle, spin)."""

    def __init__(self, batch_size: int = 1, max_episode_steps: int = 500) -> None:
        high = np.array([2 * _TRACK_HALF_LENGTH, np.inf, 2 * _FALLEN_ANGLE, np.inf], np.float32)
        super().__init__(
            BoundedTensorSpec([4], tf.float32, -high, high),
            BoundedTensorSpec([], tf.int64, 0, 1),
            batch_size,
            max_episode_steps,
            {"gravity": 9.8, "masscart": 1.0, "masspole": 0.1, "length": 0.5, "force_mag": 10.0},
        )

    def _start(self, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([self.batch_size, 4], seed, -0.05, 0.05)

    def _move(self, state: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        _, speed, angle, spin = tf.unstack(state, axis=1)
        given = self.parameters
        mass = given["masscart"] + given["masspole"]
        lever = given["masspole"] * given["length"] / mass
        push = given["force_mag"] * (2 * tf.cast(action, tf.float32) - 1) / mass
        sine, cosine = tf.sin(angle), tf.cos(angle)
        shove = push + lever * spin * spin * sine
        inertia = given["length"] * 4 / 3 - lever * cosine * cosine
        turning = (given["gravity"] * sine - shove * cosine) / inertia
        rates = tf.stack([speed, shove - lever * turning * cosine, spin, turning], 1)
        state += _CART_SECONDS_PER_STEP * rates
        failed = (tf.abs(state[:, 0]) > _TRACK_HALF_LENGTH) | (tf.abs(state[:, 2]) > _FALLEN_ANGLE)
        return state, tf.ones_like(speed), failed

    def _observe(self, state: tf.Tensor) -> tf.Tensor:
        return state


@gin.configurable(module="multi_component", denylist=["batch_size"])
class InGraphPendulum(InGraphEnvironment):
    """Swing a pendulum up and hold it there. The state is (angle from upright, spin)."""

    def __init__(self, batch_size: int = 1, max_episode_steps: int = 200) -> None:
        high = np.array([1, 1, _LARGEST_SPIN], np.float32)
        super().__init__(
            BoundedTensorSpec([3], tf.float32, -high, high),
            BoundedTensorSpec([1], tf.float32, -_LARGEST_TORQUE, _LARGEST_TORQUE),
            batch_size,
            max_episode_steps,
            {"g": 10.0, "m": 1.0, "l": 1.0},
        )

    def _start(self, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([self.batch_size, 2], seed, -1, 1) * [math.pi, 1.0]

    def _move(self, state: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        angle, spin = tf.unstack(state, axis=1)
        gravity, mass, length = (self.parameters[name] for name in "gml")
        torque = tf.clip_by_value(action[:, 0], -_LARGEST_TORQUE, _LARGEST_TORQUE)
        tilt = (angle + math.pi) % math.tau - math.pi
        reward = -(tilt * tilt + 0.1 * spin * spin + 0.001 * torque * torque)
        turning = 1.5 * gravity / length * tf.sin(angle) + 3 * torque / (mass * length * length)
        spin += _PENDULUM_SECONDS_PER_STEP * turning
        spin = tf.clip_by_value(spin, -_LARGEST_SPIN, _LARGEST_SPIN)
        state = tf.stack([tilt + _PENDULUM_SECONDS_PER_STEP * spin, spin], 1)
        return state, reward, tf.zeros_like(reward, tf.bool)

    def _observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], 1)
