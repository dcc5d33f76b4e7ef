"""Exports a policy as a SavedModel that loads with TensorFlow alone."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep


class _ActionsOnly(TFPolicy):
    """Hides `distribution`, whose saved types would need TensorFlow Probability to load."""

    def __init__(self, policy: TFPolicy, resources: Any) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec, policy.policy_state_spec)
        # Only the methods are kept, so the export tracks the variables and nothing else.
        self._act = policy.action
        self._initial_state = policy.get_initial_state
        self._weights = list(policy.variables())
        self._resources = resources

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return self._act(time_step, policy_state)._replace(info=())

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self._initial_state(batch_size)


def export_policy(
    directory: Path,
    policy: TFPolicy,
    serve: Callable[..., Mapping[str, tf.Tensor]],
    inputs: Mapping[str, tf.TensorSpec],
    resources: Any = (),
) -> None:
    """Writes what `PolicySaver` does, plus the signature `serving_default`.

    Args:
      directory: Where to write.
      policy: The policy to save.
      serve: Takes `inputs` as keywords and returns the signature's outputs by name.
      inputs: The signature's inputs by name, with their batch dimension.
      resources: Trackables that `serve` needs besides the policy, such as lookup tables.
    """
    saver = PolicySaver(_ActionsOnly(policy, resources))
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in inputs.items()]
    saver.signatures["serving_default"] = tf.function(
        lambda *values: serve(**dict(zip(inputs, values, strict=True))),
        input_signature=specs,
        autograph=False,
    )
    saver.save(str(directory))
