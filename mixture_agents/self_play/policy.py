"""A policy whose weights can be swapped while it is in use."""

import copy
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

from multi_component import seeding
from multi_component.errors import UserError


@gin.configurable(module="mixture_agents")
class SelfPlayPolicy(TFPolicy):
    """Acts as `policy` does, with variables of its own.

    Training `policy` does not reach this copy, and `load_weights` does not reach `policy`.

    Args:
      policy: Any `TFPolicy`, ours or stock.
    """

    _enable_functions = False

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            # The copy does these itself.
            clip=False,
            automatic_state_reset=False,
            validate_args=False,
            observation_and_action_constraint_splitter=(
                policy.observation_and_action_constraint_splitter
            ),
        )
        self._action_fn = None
        self.takes_stateless_seed = seeding.takes_stateless_seed(policy)
        self._policy = _independent_copy(policy)

    def get_weights(self) -> list[np.ndarray]:
        """A copy of every variable, a normaliser's included, in the order of `variables()`."""
        return [np.array(variable.numpy()) for variable in self.variables()]

    def load_weights(self, weights: Sequence[Any]) -> None:
        """Assigns the variables in place, so nothing is traced again. It also works in a graph.

        Args:
          weights: From `get_weights`, or the `variables()` of a policy like the original. If any
            does not fit, none is loaded.
        """
        variables, weights = list(self.variables()), list(weights)
        if len(weights) != len(variables):
            raise UserError(f"The policy has {len(variables)} weights; got {len(weights)}.")
        values = [_fitted(i, *pair) for i, pair in enumerate(zip(weights, variables, strict=True))]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value, read_value=False)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return self._policy.action(time_step, policy_state, seed)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return self._policy.distribution(time_step, policy_state)

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self._policy.get_initial_state(batch_size)


def _independent_copy(policy: TFPolicy) -> TFPolicy:
    copies: dict[int, Any] = {}
    twin = copy.deepcopy(policy, copies)
    for part in copies.values():
        if isinstance(part, TFPolicy):
            # Else `action` calls a closure over the original, and acts with its variables.
            part._enable_functions, part._action_fn = False, None
    if {id(v) for v in twin.variables()} & {id(v) for v in policy.variables()}:
        raise UserError(f"A deep copy of {type(policy).__name__} shares variables with it.")
    return twin


def _fitted(index: int, weight: Any, variable: tf.Variable) -> tf.Tensor:
    if not tf.is_tensor(weight):
        weight = np.asarray(weight)
    given = np.dtype(getattr(weight.dtype, "as_numpy_dtype", weight.dtype))
    wanted = np.dtype(variable.dtype.as_numpy_dtype)
    if weight.shape != variable.shape or not np.can_cast(given, wanted, "same_kind"):
        raise UserError(
            f"Weight {index} must be {wanted}{list(variable.shape)}; "
            f"got {given}{list(weight.shape)}."
        )
    # Through NumPy, so that the caller's array is copied and TensorFlow never shares its memory.
    return tf.cast(weight, wanted) if tf.is_tensor(weight) else tf.constant(weight.astype(wanted))
