"""Experience as flat rows: checked once, then shared out among the sub-agents."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory, Transition, trajectory

from mixture_agents.mixture.tf.policy import MIXTURE_AGENT_ID, REPLAYED, SUBPOLICY_INFO, UNNAMED
from multi_component.errors import UserError

# Carries `train(weights=...)` to the mixer, whose hook is given only the experience.
ROW_WEIGHT = "row_weight"


class FlatExperience(NamedTuple):
    """`N = B * T` decisions. A row that must not be learnt from has weight 0."""

    observation: Any
    action: Any
    reward: Any
    info: Any
    weight: tf.Tensor

    def keep(self, mask: tf.Tensor) -> "FlatExperience":
        indices = tf.where(mask)[:, 0]
        return tf.nest.map_structure(lambda leaf: tf.gather(leaf, indices), self)

    def as_single_steps(self) -> Trajectory:
        """`[1, N]` steps from FIRST to LAST, with discount 0."""
        rows = tf.nest.map_structure(lambda leaf: tf.expand_dims(leaf, 0), self)
        discount = tf.zeros_like(rows.weight)
        return trajectory.single_step(
            rows.observation, rows.action, rows.info, rows.reward, discount
        )


def as_trajectory(experience: Any) -> Trajectory:
    """Accepts what TF-Agents' own agents accept."""
    if isinstance(experience, Transition):
        return trajectory.from_transition(*experience)
    return experience


def flatten(experience: Trajectory, weights: Any = None) -> FlatExperience:
    """Flattens `[B, T]` experience. `weights` may be a scalar, `[B]`, `[B, T]` or `[B * T]`."""
    outer = experience.step_type.shape
    if len(outer) != 2:
        raise UserError(f"Experience must be shaped [B, T, ...]; its step_type is {outer}.")
    count = outer.num_elements() if outer.is_fully_defined() else tf.size(experience.step_type)

    def flat(leaf: Any) -> tf.Tensor:
        leaf = tf.convert_to_tensor(leaf)
        if not leaf.shape[:2].is_compatible_with(outer):
            raise UserError(f"Experience is {outer}, but has a part of shape {leaf.shape}.")
        inner = leaf.shape[2:]
        if inner.num_elements() and not outer.is_fully_defined():
            return tf.reshape(leaf, [-1, *inner])
        inner = inner.as_list() if inner.is_fully_defined() else tf.unstack(tf.shape(leaf)[2:])
        return tf.reshape(leaf, [count, *inner])

    data = tf.nest.map_structure(flat, experience)
    # The step from one episode's end to the next one's start is no decision.
    boundary = (data.step_type == StepType.LAST) & (data.next_step_type == StepType.FIRST)
    weight = _per_row(weights, outer, count)
    if isinstance(data.policy_info, dict) and ROW_WEIGHT in data.policy_info:
        weight *= data.policy_info[ROW_WEIGHT]
    weight = tf.where(boundary, 0.0, weight)
    return FlatExperience(data.observation, data.action, data.reward, data.policy_info, weight)


def _per_row(weights: Any, outer: tf.TensorShape, count: Any) -> tf.Tensor:
    if weights is None:
        return tf.ones([count])
    weights = tf.cast(weights, tf.float32)
    given = weights.shape.num_elements()
    if given is not None and outer.is_fully_defined() and given not in (1, outer[0], count):
        raise UserError(f"Weights of shape {weights.shape} do not fit {outer} experience.")
    column = tf.reshape(weights, [-1, 1])
    repeats = count // tf.maximum(tf.size(column), 1)
    return tf.reshape(tf.tile(column, [1, repeats]), [count])


def screen(
    rows: FlatExperience, agents: int | None = None, arms: int | None = None
) -> tuple[FlatExperience, tf.Tensor]:
    """Refuses a batch that would do harm, before anything has learnt from it.

    XLA drops assertions. So a refused batch also has all its weights set to 0, and the second
    result, 0 for a sound batch and otherwise NaN, is there to be added to the loss.
    """
    ignored = rows.weight == 0
    checks = {
        "a weight is negative or not finite": (rows.weight >= 0) & _finite(rows.weight),
        "a reward is not finite": ignored | _finite(rows.reward),
        "an observation is not finite": ignored | _finite(rows.observation),
    }
    if agents is not None:
        if not isinstance(rows.info, dict) or {MIXTURE_AGENT_ID, SUBPOLICY_INFO} - {*rows.info}:
            raise UserError(f"policy_info needs the keys {MIXTURE_AGENT_ID} and {SUBPOLICY_INFO}.")
        ids, least = rows.info[MIXTURE_AGENT_ID], UNNAMED if REPLAYED in rows.info else 0
        known = (ids >= least) & (ids < agents)
        checks[f"a {MIXTURE_AGENT_ID} is out of range"] = ignored | known
    if arms is not None:
        checks["an action is out of range"] = ignored | ((rows.action >= 0) & (rows.action < arms))
    passed = [_require(tf.reduce_all(check), fault) for fault, check in checks.items()]
    sound = tf.reduce_all(passed)
    weight = tf.where(sound, rows.weight, 0.0)
    return rows._replace(weight=weight), tf.where(sound, 0.0, float("nan"))


def refusal(fault: str) -> str:
    """The message for a batch that has that fault."""
    return f"Experience refused, and nothing was learnt: {fault}."


def _require(condition: tf.Tensor, fault: str) -> tf.Tensor:
    message = refusal(fault)
    if tf.executing_eagerly():
        if not condition:
            raise UserError(message)
        return condition
    if tf.__internal__.get_enclosing_xla_context():  # XLA ignores an assertion, with a warning.
        return condition
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(condition)


def _finite(nest: Any) -> tf.Tensor:
    finite = tf.constant(True)
    for leaf in tf.nest.flatten(nest):
        if leaf.dtype.is_floating:
            finite &= tf.reduce_all(tf.math.is_finite(leaf), list(range(1, len(leaf.shape))))
    return finite
