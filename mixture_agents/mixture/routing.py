"""Turns the proposals of K sub-agents into decisions, with exact propensities.

Every exploring decision is made here: a `Bandit`'s, `MixturePolicy`'s and the export's. `weights`
are the `[K]` probabilities of the sub-agents, and `legal` is `[B, A]` booleans.
"""

from typing import Any, NamedTuple

from mixture_agents.mixture.arrays import Array, Namespace


class Decision(NamedTuple):
    """B decisions, or `[B, P]` for rankings of P places.

    Attributes:
      action: What is played.
      propensity: The probability of that action, given the proposals.
      agent: The sub-agent that was drawn.
      explored: Whether the floor overruled it.
    """

    action: Any
    propensity: Array
    agent: Array
    explored: Array


def draw(xp: Namespace, weights: Array, draws: Array) -> Array:
    """Turns `[B]` uniform draws below 1 into indices that follow `[B or 1, K]` weights."""
    edges = xp.cumsum(weights, 1)
    return xp.argmax(edges > draws[:, None] * edges[:, -1:], 1)


def propensity(xp: Namespace, proposal_probability: Array, legal_arms: Any, floor: float) -> Array:
    """`(1 - floor) * (the weight of the sub-agents that propose the arm) + floor / legal arms`."""
    return xp.minimum((1 - floor) * proposal_probability + floor / legal_arms, 1.0)


def decide(
    xp: Namespace, proposals: Array, weights: Array, legal: Array, floor: float, draws: Array
) -> Decision:
    """Plays one of each row's `[B, K]` proposals, or by the floor a uniformly random legal arm.

    The `[3, B]` uniform draws choose the sub-agent, whether to explore, and the random arm.
    """
    agent, explored = draw(xp, weights[None], draws[0]), draws[1] < floor
    rank = xp.cumsum(xp.astype(legal, weights.dtype), 1)
    by_floor = xp.argmax(rank > draws[2][:, None] * rank[:, -1:], 1)
    action = xp.where(explored, by_floor, xp.take_each(proposals, agent))
    proposal_probability = xp.sum(
        (xp.astype(proposals == action[:, None], weights.dtype)) * weights, 1
    )
    return Decision(
        action, propensity(xp, proposal_probability, rank[:, -1], floor), agent, explored
    )


def decide_ranking(
    xp: Namespace, rankings: Array, weights: Array, legal: Array, floor: float, draws: Array
) -> Decision:
    """`decide` for `[B, K, P]` rankings, with `[2 + A, B]` draws.

    One draw settles all of a row's places: it gets one sub-agent's ranking or, by the floor, a
    uniformly random one. So its arms are distinct, and `propensity` is each one's in its place.
    """
    agent, explored = draw(xp, weights[None], draws[0]), (draws[1] < floor)[:, None]
    shuffled = xp.largest(xp.where(legal, xp.transpose(draws[2:]), -1.0), xp.size(rankings, 2))
    action = xp.where(explored, shuffled, xp.take_each(rankings, agent))
    proposal_probability = xp.sum(
        xp.astype(rankings == action[:, None], weights.dtype) * weights[:, None], 1
    )
    legal_arms = xp.sum(xp.astype(legal, weights.dtype), 1)[:, None]
    chance = propensity(xp, proposal_probability, legal_arms, floor)
    return Decision(action, chance, agent[:, None] + 0 * action, explored | (action < 0))


def vote(xp: Namespace, proposals: Array, weights: Array) -> Array:
    """`[B]` indices into `[B, K]` proposals: the first of those whose arm has the most weight."""
    agree = xp.astype(proposals[:, :, None] == proposals[:, None], weights.dtype)
    return xp.argmax(xp.sum(agree * weights, 2), 1)


def propensities(
    xp: Namespace, proposals: Array, weights: Array, legal: Array, floor: float
) -> Array:
    """`[B, A]`: the propensity of every arm, for `[B, K]` proposals."""
    is_proposed = proposals[:, :, None] == xp.arange(xp.size(legal, 1))
    proposal_probability = xp.sum(xp.astype(is_proposed, weights.dtype) * weights[:, None], 1)
    allowed = xp.astype(legal, weights.dtype)
    return allowed * propensity(xp, proposal_probability, xp.sum(allowed, 1)[:, None], floor)
