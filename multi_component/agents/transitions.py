"""Finds the transitions in experience: the pairs of consecutive rows that can be learnt from.

Row t holds an observation, the action taken there, and the reward and discount that followed. An
episode's true last observation is a boundary row, whose action leads nowhere. The row before it
has discount 0 after a termination, and 1 after a time limit, so that it bootstraps.
"""

import functools
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, Trajectory

from multi_component.errors import UserError
from multi_component.feeds import row_weights


class PolicyInputs(NamedTuple):
    """What a network needs of `[B, T]` rows. `memory` is `()` unless the policy is recurrent."""

    observation: Any
    first: tf.Tensor
    memory: Any

    def during(self, times: slice) -> "PolicyInputs":
        return tf.nest.map_structure(lambda value: value[:, times], self)

    @property
    def starting_memory(self) -> tf.Tensor | None:
        return self.memory[:, 0] if tf.is_tensor(self.memory) else None


class Transitions(NamedTuple):
    """`[B, T]` inputs, and the `[B, T - 1]` transitions between them. Invalid ones weigh 0."""

    inputs: PolicyInputs
    action: tf.Tensor
    info: Any
    reward: tf.Tensor
    discount: tf.Tensor
    weights: tf.Tensor

    @property
    def before(self) -> PolicyInputs:
        return self.inputs.during(slice(None, -1))

    @property
    def after(self) -> PolicyInputs:
        return self.inputs.during(slice(1, None))


def read_transitions(experience: Trajectory, weights: Any, recurrent: bool) -> Transitions:
    """Checks `[B, T]` experience. `weights` is None, a scalar, `[B]` or `[B, T]`."""
    experience = tf.nest.map_structure(tf.convert_to_tensor, experience)
    step_types = experience.step_type
    if step_types.shape.rank != 2 or step_types.shape[1] in (0, 1):
        raise UserError(f"Experience must be [B, T] with T of 2 or more; got {step_types.shape}.")
    is_weighted, weights = weights is not None, row_weights(experience, weights)
    # A row of weight 0 is not a successor either, unless it is only there to end the episode.
    has_successor = (step_types[:, 1:] == StepType.MID) & (weights[:, 1:] > 0)
    is_transition = (step_types[:, :-1] != StepType.LAST) & (
        has_successor | (step_types[:, 1:] == StepType.LAST)
    )
    if is_weighted:
        experience = _with_unused_made_finite(experience, is_transition)
    memory = experience.policy_info["memory"] if recurrent else ()
    fields = (experience.action, experience.policy_info, experience.reward, experience.discount)
    action, info, reward, discount = tf.nest.map_structure(lambda value: value[:, :-1], fields)
    return Transitions(
        PolicyInputs(experience.observation, step_types == StepType.FIRST, memory),
        action,
        info,
        tf.cast(reward, tf.float32),
        tf.cast(discount, tf.float32),
        tf.where(is_transition, weights[:, :-1], 0.0),
    )


def _with_unused_made_finite(experience: Trajectory, is_transition: tf.Tensor) -> Trajectory:
    """A weight of 0 would not keep a NaN out of a sum, nor out of its gradient."""
    starts, ends = (tf.pad(is_transition, [[0, 0], sides]) for sides in ([0, 1], [1, 0]))

    def cleaned(is_used: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        if not value.dtype.is_floating:
            return value
        is_used = is_used[(..., *[None] * (value.shape.rank - 2))]
        return tf.where(is_used | tf.math.is_finite(value), value, tf.zeros_like(value))

    observation, info = tf.nest.map_structure(
        functools.partial(cleaned, starts | ends), (experience.observation, experience.policy_info)
    )
    rest = experience._replace(observation=(), policy_info=())
    rest = tf.nest.map_structure(functools.partial(cleaned, starts), rest)
    return rest._replace(observation=observation, policy_info=info)


def check_specs(part: str, own: tuple[Any, Any], time_step_spec: Any, action_spec: Any) -> None:
    """Refuses an agent's specs unless they are the observation and action specs of its `part`."""
    given = tensor_spec.from_spec((time_step_spec.observation, action_spec))
    if given != own:
        raise UserError(f"The {part} has the specs {own}, and the agent was given {given}.")
    reward = time_step_spec.reward
    if tf.nest.is_nested(reward) or len(reward.shape):
        raise UserError("The reward must be one number.")
