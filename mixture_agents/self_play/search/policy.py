"""A policy and a value on one network, which convolves a board if the observation has one."""

import math
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

from multi_component.errors import UserError, check_count
from multi_component.policies.actions import DiscreteActions
from multi_component.policies.networks import Architecture, Dense
from multi_component.policies.observations import as_vector, split_mask

_SMALLEST_BOARD = 25  # In cells. On a smaller one, dense layers soon see every pattern everywhere.
_KERNEL_SIDE = 3
INFO_SPEC = {"value": tf.TensorSpec([]), "is_random": tf.TensorSpec([], tf.bool)}


@gin.configurable(module="mixture_agents", allowlist=["hidden_sizes", "filters"])
class PolicyValuePolicy(TFPolicy):
    """Plays without search. Its info has the form of a search's findings, which training reads.

    Args:
      time_step_spec: The game's time step spec.
      action_spec: That of one choice, which counts from 0.
      board_shape: The `[planes, rows, columns]` with which a flat observation begins. Otherwise a
        board is an array of `[rows, columns]` or `[rows, columns, planes]`.
      hidden_sizes: The units of each dense layer.
      filters: Those of each convolution of the board. With none, the board is only a vector.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        board_shape: Sequence[int] | None = None,
        hidden_sizes: Sequence[int] = (256, 128),
        filters: Sequence[int] = (16, 16),
    ) -> None:
        if not action_spec.dtype.is_integer or action_spec.shape.rank or action_spec.minimum != 0:
            raise UserError("Search needs a Discrete action that counts from 0.")
        observed, mask_spec = split_mask(time_step_spec.observation)
        actions = DiscreteActions(action_spec, mask_spec)
        info_spec = INFO_SPEC | {"policy": tf.TensorSpec([actions.outputs])}
        super().__init__(time_step_spec, action_spec, (), info_spec)
        self._actions, self._specs = actions, tuple(tf.nest.flatten(observed))
        widths = [as_vector(tf.zeros([1, *s.shape], s.dtype), s).shape[1] for s in self._specs]
        self._board = _find_board(self._specs, widths, board_shape) if filters else None
        # Each is the largest seen so far. Dividing by them leaves a board's 0s and 1s as they are.
        self._scales = tf.Variable(tf.ones([sum(widths)]), trainable=False)
        self.value_scale = tf.Variable(0.0, trainable=False)
        size, self._convolutions = sum(widths), []
        if self._board:
            _, rows, columns, planes, _ = self._board
            for count in filters:
                check_count("PolicyValuePolicy.filters", count)
                self._convolutions.append(Dense(_KERNEL_SIDE**2 * planes, count, math.sqrt(2)))
                planes = count
            size += rows * columns * planes
        self._hidden = []
        for units in Architecture(hidden_sizes).hidden_sizes:
            self._hidden.append(Dense(size, units, math.sqrt(2)))
            size = units
        self._last = Dense(size, actions.outputs + 1, 0.01)

    def outputs(self, observation: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """For `[N, ...]` observations: log probabilities, and values in units of `value_scale`."""
        hidden = self._features(observation) / self._scales
        if self._board:
            hidden = tf.concat([hidden, self._convolved(hidden, *self._board)], 1)
        for layer in self._hidden:
            hidden = tf.nn.relu(layer(hidden))
        outputs = self._last(hidden)
        moves = self._actions.distribution(outputs[:, 1:], split_mask(observation)[1])
        return moves.log_probabilities[:, 0], outputs[:, 0]

    def forecast(self, observation: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """For `[N, ...]` observations: each move's probability, and the mover's future rewards."""
        logits, values = self.outputs(observation)
        return tf.exp(logits), values * self.value_scale

    def update_scales(self, observation: Any, returns: tf.Tensor) -> None:
        largest = tf.reduce_max(tf.abs(self._features(observation)), 0)
        self._scales.assign(tf.maximum(self._scales, largest))
        self.value_scale.assign(tf.maximum(self.value_scale, tf.reduce_max(tf.abs(returns))))

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        logits, values = self.outputs(time_step.observation)
        info = {"policy": tf.exp(logits), "value": values * self.value_scale}
        info["is_random"] = tf.zeros_like(values, tf.bool)
        moves = tfp.distributions.Categorical(logits, dtype=self.action_spec.dtype)
        return PolicyStep(moves, policy_state, info)

    def _features(self, observation: Any) -> tf.Tensor:
        leaves = tf.nest.flatten(split_mask(observation)[0])
        return tf.concat(list(map(as_vector, leaves, self._specs)), 1)

    def _convolved(self, features: tf.Tensor, start: int, *shape: int) -> tf.Tensor:
        rows, columns, planes, has_planes_first = shape
        board = features[:, start : start + rows * columns * planes]
        if has_planes_first:
            board = tf.transpose(tf.reshape(board, [-1, planes, rows * columns]), [0, 2, 1])
        board = tf.reshape(board, [-1, rows, columns, planes])
        for layer in self._convolutions:
            kernel = tf.reshape(layer.kernel, [_KERNEL_SIDE, _KERNEL_SIDE, board.shape[-1], -1])
            board = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(board, kernel, 1, "SAME"), layer.bias))
        return tf.reshape(board, [-1, rows * columns * board.shape[-1]])


def _find_board(specs: Any, widths: list[int], stated: Any) -> tuple[int, ...] | None:
    """The board's first feature, its rows, columns and planes, and whether planes come first."""
    boards = [(0, stated[1], stated[2], stated[0], True)] if stated else []
    for index, (spec, width) in enumerate(zip(specs, widths, strict=True)):
        if spec.shape.rank in (2, 3):
            rows, columns = spec.shape[:2]
            boards.append((sum(widths[:index]), rows, columns, width // (rows * columns), False))
    large = (own for own in boards if own[1] * own[2] >= _SMALLEST_BOARD and min(own[1:3]) > 2)
    return next(large, None)
