"""Draws among K alternatives and combines them, row by row. Pure functions on `[B, ...]`."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow_probability import distributions as tfd
from tf_agents.specs import BoundedTensorSpec

from multi_component import seeding


def is_arm(action_spec: Any) -> bool:
    """Whether an action is one integer that counts from 0."""
    return (
        isinstance(action_spec, BoundedTensorSpec)
        and action_spec.dtype.is_integer
        and action_spec.shape.rank == 0
        and action_spec.minimum == 0
    )


def probabilities(distribution: tfd.Categorical) -> tf.Tensor:
    """The distribution's `[K]` probabilities now, in float32 and summing to 1."""
    weights = tf.cast(distribution.probs_parameter(), tf.float32)
    return weights / tf.reduce_sum(weights)


def draw(weights: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Turns `[B]` uniform draws into indices that follow `[B or 1, K]` weights."""
    edges = tf.cumsum(weights, axis=1)
    passed = edges[:, :-1] <= draws[:, None] * edges[:, -1:]
    return tf.reduce_sum(tf.cast(passed, tf.int32), axis=1)


def select(choice: tf.Tensor, options: Sequence[Any]) -> Any:
    """Row b of the result is row b of the nest `options[choice[b]]`."""

    def pick(*leaves: tf.Tensor) -> tf.Tensor:
        picked = leaves[0]
        for index, leaf in enumerate(leaves[1:], 1):
            rank = max(len(leaf.shape), len(picked.shape), 1)
            picked = tf.where(tf.reshape(choice == index, [-1] + [1] * (rank - 1)), leaf, picked)
        return picked

    return tf.nest.map_structure(pick, *options)


def vote(proposals: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """`[B]` indices into `[B, K]` proposals: the first of those whose arm has the most weight."""
    agree = tf.cast(proposals[:, :, None] == proposals[:, None], tf.float32)
    return tf.argmax(tf.reduce_sum(agree * weights, axis=2), axis=1, output_type=tf.int32)


class Decision(NamedTuple):
    """B decisions among the proposals of K sub-policies.

    Attributes:
      choice: `[B]`, the sub-policy that was drawn.
      action: The nest of actions that are played.
      explored: `[B]`, whether the floor overruled the sub-policy.
      proposed: `[B, K]`, which sub-policies proposed the played action.
      propensity: `[B]`, the probability of the played action, given the proposals.
    """

    choice: tf.Tensor
    action: Any
    explored: tf.Tensor
    proposed: tf.Tensor
    propensity: tf.Tensor


def decide(
    proposals: Sequence[Any],
    weights: tf.Tensor,
    legal: tf.Tensor | None,
    floor: Any,
    seed: tf.Tensor,
) -> Decision:
    """Plays the proposal of a sub-policy drawn by `[K]` weights, or by the floor a random arm.

    Every exploring decision is made here. `legal` is `[B, A]` booleans, or None with no floor.
    """
    rows = tf.shape(tf.nest.flatten(proposals)[0])[0]
    draws = tf.unstack(tf.random.stateless_uniform([3, rows], seed))
    choice, explored = draw(weights[None], draws[0]), draws[1] < floor
    action = select(choice, proposals)
    if legal is not None:
        random_arm = draw(tf.cast(legal, tf.float32), draws[2])
        action = tf.where(explored, tf.cast(random_arm, action.dtype), action)
    return account(choice, action, explored, proposals, weights, legal, floor)


def decide_ranking(
    rankings: tf.Tensor, weights: tf.Tensor, legal: tf.Tensor, floor: Any, seed: tf.Tensor
) -> Decision:
    """`decide` for P places at once, given `[B, K, P]` rankings. Each result gains an axis for P.

    One draw settles all of a row's places: it gets one sub-policy's ranking or, by the floor, a
    uniformly random one. So its arms are distinct, and `propensity` is each one's in its place.
    """
    rows, places = tf.shape(rankings)[0], tf.shape(rankings)[2]
    first = decide(tf.unstack(rankings[:, :, 0], axis=1), weights, legal, floor, seed)
    order = tf.random.stateless_uniform(tf.shape(legal), seeding.derive(seed, -1))
    shuffled = tf.math.top_k(tf.where(legal, order, -1.0), places).indices
    drawn = tf.gather(rankings, first.choice, batch_dims=1)
    action = tf.where(first.explored[:, None], shuffled, drawn)
    proposed = tf.transpose(rankings == action[:, None], [0, 2, 1])
    backing = tf.reduce_sum(tf.where(proposed, weights, 0.0), axis=2)
    by_floor = tf.reduce_max(uniform(legal), axis=1, keepdims=True)
    choice, explored = (
        tf.broadcast_to(v[:, None], [rows, places]) for v in (first.choice, first.explored)
    )
    return Decision(choice, action, explored, proposed, propensity(backing, by_floor, floor))


def account(
    choice: tf.Tensor,
    action: Any,
    explored: tf.Tensor,
    proposals: Sequence[Any],
    weights: tf.Tensor,
    legal: tf.Tensor | None,
    floor: Any,
) -> Decision:
    """Completes the record of a played action. The last four arguments are those of `decide`."""
    proposed = tf.stack([same(action, other) for other in proposals], axis=1)
    backing = tf.reduce_sum(tf.where(proposed, weights, 0.0), axis=1)
    by_floor = 0.0 if legal is None else tf.reduce_max(uniform(legal), axis=1)
    return Decision(choice, action, explored, proposed, propensity(backing, by_floor, floor))


def propensity(backing: tf.Tensor, by_floor: Any, floor: Any) -> tf.Tensor:
    """`(1 - floor) * (the weight that proposes the arm) + floor * (its uniform probability)`."""
    return tf.minimum((1 - floor) * backing + floor * by_floor, 1.0)


def propensities(
    proposals: tf.Tensor, weights: tf.Tensor, legal: tf.Tensor, floor: Any
) -> tf.Tensor:
    """`[B, A]`: the propensity of every arm, for `[B, K]` proposals."""
    backing = tf.reduce_sum(tf.one_hot(proposals, tf.shape(legal)[1]) * weights[:, None], axis=1)
    return propensity(backing, uniform(legal), floor)


def uniform(legal: tf.Tensor) -> tf.Tensor:
    """`[B, A]`: equal probabilities for the legal arms."""
    legal = tf.cast(legal, tf.float32)
    return tf.math.divide_no_nan(legal, tf.reduce_sum(legal, axis=1, keepdims=True))


def same(one: Any, other: Any) -> tf.Tensor:
    """Which rows of two nests are equal throughout."""
    pairs = zip(tf.nest.flatten(one), tf.nest.flatten(other), strict=True)
    equal = [tf.reduce_all(a == b, axis=list(range(1, len(a.shape)))) for a, b in pairs]
    return functools.reduce(tf.logical_and, equal)


def arm_probabilities(
    parts: Sequence[tfd.Distribution], weights: tf.Tensor, action_spec: BoundedTensorSpec
) -> tf.Tensor:
    """`[B, arms]`: the sum over k of `weights[k] * parts[k].prob(arm)`."""
    arms = tf.range(int(action_spec.maximum) + 1, dtype=action_spec.dtype)[:, None]
    # Stock Exp3 wraps its rows up as one event.
    parts = [part.distribution if isinstance(part, tfd.Independent) else part for part in parts]
    tables = tf.stack([tf.cast(part.prob(arms), tf.float32) for part in parts])
    return tf.einsum("k,kab->ba", weights, tables)


def mix(parts: Sequence[Any], weights: tf.Tensor, rows: Any) -> tfd.Distribution:
    """The mixture of distributions over any one action tensor."""
    if not all(isinstance(part, tfd.Distribution) for part in parts):
        raise NotImplementedError("A mixture over nested actions has no distribution per entry.")
    try:
        whole_rows = [
            tfd.Independent(part, len(part.batch_shape) - 1) if part.batch_shape[1:].rank else part
            for part in parts
        ]
        return tfd.Mixture(tfd.Categorical(probs=tf.tile(weights[None], [rows, 1])), whole_rows)
    except ValueError as error:  # PolicySaver passes over NotImplementedError, and nothing else.
        raise NotImplementedError(f"These distributions do not mix: {error}") from error
