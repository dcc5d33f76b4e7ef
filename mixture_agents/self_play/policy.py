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
    """A copy of a policy whose weights can be swapped while it is in use.

    Training `policy` does not change this copy, and `load_weights` does not change `policy`.

    Args:
      policy: Any `TFPolicy`, whether a `ComponentPolicy` or one of TF-Agents' own.

    Raises:
      ValueError: If a deep copy of `policy` shares variables with it.

    Example:
      >>> from mixture_agents import SelfPlayPolicy
      >>> from multi_component import ComponentPolicy, InGraphCartPole
      >>> env = InGraphCartPole(batch_size=2)
      >>> learner = ComponentPolicy(env.time_step_spec(), env.action_spec())
      >>> opponent = SelfPlayPolicy(learner)
      >>> snapshot = opponent.get_weights()
      >>> opponent.load_weights(learner.variables())  # It now plays as the latest learner.
      >>> opponent.load_weights(snapshot)  # It now plays as the learner once did.
      >>> opponent.action(env.reset()).action.shape
      TensorShape([2])
    """

    _enable_functions = False

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            # The copied policy does these three itself.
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
        """Takes a snapshot of the weights.

        Returns:
          A NumPy copy of every variable, a normaliser's included, in the order of `variables()`.
        """
        return [np.array(variable.numpy()) for variable in self.variables()]

    def load_weights(self, weights: Sequence[Any]) -> None:
        """Assigns the variables in place, so nothing is traced again. It also works in a graph.

        Args:
          weights: The result of `get_weights`, or the `variables()` of a policy like the original.

        Raises:
          ValueError: If a weight has the wrong shape or type, or their number is wrong. None is
            then loaded.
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
            # Otherwise `action` calls a closure over the original, and acts with its variables.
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
    # `astype` copies the caller's array, so that TensorFlow never shares its memory.
    return tf.cast(weight, wanted) if tf.is_tensor(weight) else tf.constant(weight.astype(wanted))
