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
_MAX_TORQUE = 2.0
_MAX_ANGULAR_VELOCITY = 8.0
_PENDULUM_SECONDS_PER_STEP = 0.05


@gin.configurable(module="multi_component", denylist=["batch_size"])
class InGraphCartPole(InGraphEnvironment):
    """Gymnasium's CartPole-v1 in TensorFlow: keep a pole upright by pushing its cart.

    The state is (position, velocity, angle, angular velocity).
    Its parameters are `gravity`, `masscart`, `masspole`, `length` and `force_mag`.

    Args:
      batch_size: The number of episodes that run side by side.
      max_episode_steps: The time limit.

    Raises:
      ValueError: If either is not a positive whole number.

    Example:
      >>> import tensorflow as tf
      >>> from multi_component import InGraphCartPole
      >>> env = InGraphCartPole(batch_size=2)
      >>> _ = env.reset()
      >>> env.step(tf.ones([2], tf.int64)).observation.shape
      TensorShape([2, 4])
    """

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
        _, velocity, angle, angular_velocity = tf.unstack(state, axis=1)
        physics = self.parameters
        mass = physics["masscart"] + physics["masspole"]
        pole_moment = physics["masspole"] * physics["length"] / mass
        force_term = physics["force_mag"] * (2 * tf.cast(action, tf.float32) - 1) / mass
        sine, cosine = tf.sin(angle), tf.cos(angle)
        cart_term = force_term + pole_moment * angular_velocity * angular_velocity * sine
        inertia = physics["length"] * 4 / 3 - pole_moment * cosine * cosine
        angular_acceleration = (physics["gravity"] * sine - cart_term * cosine) / inertia
        rates = tf.stack(
            [
                velocity,
                cart_term - pole_moment * angular_acceleration * cosine,
                angular_velocity,
                angular_acceleration,
            ],
            1,
        )
        state += _CART_SECONDS_PER_STEP * rates
        failed = (tf.abs(state[:, 0]) > _TRACK_HALF_LENGTH) | (tf.abs(state[:, 2]) > _FALLEN_ANGLE)
        return state, tf.ones_like(velocity), failed

    def _observe(self, state: tf.Tensor) -> tf.Tensor:
        return state


@gin.configurable(module="multi_component", denylist=["batch_size"])
class InGraphPendulum(InGraphEnvironment):
    """Gymnasium's Pendulum-v1 in TensorFlow: swing a pendulum up, and hold it there.

    The state is (angle from upright, angular velocity).
    Its parameters are `g`, `m` and `l`.

    Args:
      batch_size: The number of episodes that run side by side.
      max_episode_steps: The time limit.

    Raises:
      ValueError: If either is not a positive whole number.

    Example:
      >>> import tensorflow as tf
      >>> from multi_component import InGraphPendulum
      >>> env = InGraphPendulum(batch_size=2)
      >>> _ = env.reset()
      >>> env.step(tf.zeros([2, 1])).observation.shape
      TensorShape([2, 3])
    """

    def __init__(self, batch_size: int = 1, max_episode_steps: int = 200) -> None:
        high = np.array([1, 1, _MAX_ANGULAR_VELOCITY], np.float32)
        super().__init__(
            BoundedTensorSpec([3], tf.float32, -high, high),
            BoundedTensorSpec([1], tf.float32, -_MAX_TORQUE, _MAX_TORQUE),
            batch_size,
            max_episode_steps,
            {"g": 10.0, "m": 1.0, "l": 1.0},
        )

    def _start(self, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([self.batch_size, 2], seed, -1, 1) * [math.pi, 1.0]

    def _move(self, state: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        angle, angular_velocity = tf.unstack(state, axis=1)
        gravity, mass, length = (self.parameters[name] for name in "gml")
        torque = tf.clip_by_value(action[:, 0], -_MAX_TORQUE, _MAX_TORQUE)
        wrapped_angle = (angle + math.pi) % math.tau - math.pi
        reward = -(
            wrapped_angle * wrapped_angle
            + 0.1 * angular_velocity * angular_velocity
            + 0.001 * torque * torque
        )
        angular_acceleration = 1.5 * gravity / length * tf.sin(angle) + 3 * torque / (
            mass * length * length
        )
        angular_velocity += _PENDULUM_SECONDS_PER_STEP * angular_acceleration
        angular_velocity = tf.clip_by_value(
            angular_velocity, -_MAX_ANGULAR_VELOCITY, _MAX_ANGULAR_VELOCITY
        )
        state = tf.stack(
            [wrapped_angle + _PENDULUM_SECONDS_PER_STEP * angular_velocity, angular_velocity], 1
        )
        return state, reward, tf.zeros_like(reward, tf.bool)

    def _observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, angular_velocity = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), angular_velocity], 1)
