"""Acts for all the players of one behaviour, with the weights that each call gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, StepType, TimeStep

from mixture_agents.self_play.policy import SelfPlayPolicy
from mixture_agents.self_play.training.packer import allocate


class Actor:
    """One policy and one trace serve the learner and every snapshot, however large the pool.

    Args:
      policy: The learner's policy, which is copied.
      players: The number of players whose recurrent states are kept.
    """

    def __init__(self, policy: TFPolicy, players: int) -> None:
        self._policy = SelfPlayPolicy(policy)
        self._states = allocate(policy.policy_state_spec, players)
        self._input_specs = policy.time_step_spec.observation, policy.policy_state_spec
        leaves = tf.nest.flatten(self._input_specs)
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in leaves]
        self._graph = tf.function(self._act, autograph=False).get_concrete_function(
            tf.TensorSpec([2], tf.int32),
            tf.TensorSpec([None], tf.bool),
            *(tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in leaves),
            *(tf.TensorSpec(v.shape, v.dtype) for v in self._policy.variables()),
        )
        # Ours is a plain chain of small ops, which costs less than handing them between threads.
        self._executor = "SINGLE_THREADED_EXECUTOR" if self._policy.takes_stateless_seed else ""

    def act(
        self,
        weights: Sequence[tf.Tensor],
        players: np.ndarray,
        first: np.ndarray,
        observation: Any,
        seed: np.ndarray,
    ) -> PolicyStep:
        """Returns the step of `[N]` players, as arrays. `first` resets a player's state."""
        leaves = [*tf.nest.flatten(observation), *(state[players] for state in self._states)]
        inputs = [np.asarray(*pair) for pair in zip(leaves, self._dtypes, strict=True)]
        tensors = [*map(tf.convert_to_tensor, (seed, first, *inputs)), *weights]
        with tf.experimental.function_executor_type(self._executor):
            outputs = self._graph(*tensors)
        step = tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)
        for state, value in zip(self._states, tf.nest.flatten(step.state), strict=True):
            state[players] = value
        return step

    def _act(self, seed: tf.Tensor, first: tf.Tensor, *leaves: tf.Tensor) -> PolicyStep:
        inputs, weights = leaves[: len(self._dtypes)], leaves[len(self._dtypes) :]
        self._policy.load_weights(weights)
        observation, state = tf.nest.pack_sequence_as(self._input_specs, inputs)
        zeros = tf.zeros_like(first, tf.float32)
        kinds = tf.where(first, StepType.FIRST, StepType.MID)
        seed = seed if self._policy.takes_stateless_seed else None
        return self._policy.action(TimeStep(kinds, zeros, zeros + 1, observation), state, seed)
