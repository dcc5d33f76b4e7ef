"""Decides for encoded rows. A `Bandit`, `mixture-predict` and the export all go through here."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from mixture_agents.mixture import routing
from multi_component.tracing import traced

# Sub-agents hold numbers for every row and arm at once, so this bounds their memory.
_ROWS_TIMES_ARMS = 40_960


class Proposals(NamedTuple):
    """What K sub-agents make of B rows with A arms.

    Attributes:
      greedy: `[B, K]`, the arm that each thinks best.
      exploring: `[B, K]`, the arm that each would try.
      probabilities: `[K]`, the mixture.
      rewards: `[B, A]`, predicted, in the units that the sub-agents learn in.
    """

    greedy: tf.Tensor
    exploring: tf.Tensor
    probabilities: tf.Tensor
    rewards: tf.Tensor


class Proposer(Protocol):
    """A mixture's sub-agents, live or exported. `seed` is a stateless one.

    `features` are `[B, D]`, or `PerArm` for a catalogue, and `legal` is `[B, A]` booleans.
    """

    @property
    def specs(self) -> tuple[Any, ...]:
        """Those of `features`, `legal` and `seed`."""

    def propose(self, features: Any, legal: Any, seed: Any, greedy: bool) -> tuple[Any, Any]:
        """`[B, K]` legal arms, and the `[K]` mixture."""

    def prefer(self, features: Any, legal: Any, seed: Any, greedy: bool) -> tuple[Any, Any]:
        """`[B, K, A]` scores, by which each sub-agent ranks the arms; and the mixture."""

    def rewards(self, features: Any) -> tf.Tensor:
        """As in `Proposals`."""

    def advise(self, features: Any, legal: Any, seed: Any) -> Proposals:
        """Both kinds of proposal, and the predicted rewards."""


class Choices(NamedTuple):
    """For each decision: the arm, its propensity, and the sub-agent that was drawn."""

    arm: Any
    propensity: Any
    agent: Any


class Decided(NamedTuple):
    """Decisions in the order of their requests, and of their positions, which count from 1."""

    row: np.ndarray
    position: np.ndarray
    arm: np.ndarray
    propensity: np.ndarray
    agent: np.ndarray


def choose(
    proposer: Proposer, greedy: bool, floor: float, features: Any, legal: Any, seed: Any
) -> Choices:
    """Draws as `MixturePolicy` does or, if greedy, plays the arm with the most weight behind it."""
    proposals, weights = proposer.propose(features, legal, seed, greedy)
    if greedy:
        agent = routing.vote(proposals, weights)
        arm = tf.gather(proposals, agent, batch_dims=1)
        return Choices(arm, tf.ones_like(arm, tf.float32), agent)
    decision = routing.decide(tf.unstack(proposals, axis=1), weights, legal, floor, seed)
    return Choices(decision.action, decision.propensity, decision.choice)


def rank(
    proposer: Proposer, greedy: bool, floor: float, features: Any, legal: Any, seed: Any, top_k: Any
) -> Choices:
    """`choose` for `[B, P]` places. If greedy, the sub-agent that wins the first fills them all."""
    scores, weights = proposer.prefer(features, legal, seed, greedy)
    ranked = rankings(scores, legal, top_k)
    if greedy:
        agent = routing.vote(ranked[:, :, 0], weights)
        arms = tf.gather(ranked, agent, batch_dims=1)
        return Choices(arms, tf.ones_like(arms, tf.float32), agent[:, None] + 0 * arms)
    decision = routing.decide_ranking(ranked, weights, legal, floor, seed)
    return Choices(decision.action, decision.propensity, decision.choice)


def rankings(scores: tf.Tensor, legal: Any, places: Any) -> tf.Tensor:
    """`[B, K, P]`: each sub-agent's best arms. Past a row's legal ones they mean nothing."""
    masked = tf.where(legal[:, None], scores, -np.inf)
    return tf.math.top_k(masked, tf.minimum(places, tf.shape(legal)[1])).indices


def proposal_first(proposals: tf.Tensor, rewards: tf.Tensor) -> tf.Tensor:
    """`[B, K, A]` scores for sub-agents that only propose: then come the best predicted rewards."""
    is_proposed = tf.one_hot(proposals, tf.shape(rewards)[1], True, False)
    return tf.where(is_proposed, np.inf, tf.cast(rewards, tf.float32)[:, None])


class Decider:
    """`choose` and `rank` on any number of requests, each as one graph."""

    def __init__(self, proposer: Proposer, greedy: bool, floor: float) -> None:
        specs, places = proposer.specs, tf.TensorSpec([], tf.int32)
        self._choose = traced(functools.partial(choose, proposer, greedy, floor), *specs)
        self._rank = traced(functools.partial(rank, proposer, greedy, floor), *specs, places)

    def __call__(self, batches: Iterable[Any], seeds: Callable[[], Any], top_k: int = 1) -> Decided:
        """`batches` are those of `requests`. A row with fewer legal arms gets fewer decisions."""
        whole, real = np.empty(0, np.int32), np.empty(0, np.float32)
        parts = [Decided(np.empty(0, int), np.empty(0, int), whole, real, whole)]
        for rows, features, legal in batches:
            inputs = as_tensors((features, legal, seeds()))
            if top_k == 1:
                found = [part.numpy()[:, None] for part in self._choose(*inputs)]
            else:
                found = [part.numpy() for part in self._rank(*inputs, as_tensors(np.int32(top_k)))]
            row, place = np.nonzero(np.arange(found[0].shape[1]) < legal.sum(axis=1)[:, None])
            parts.append(Decided(rows.start + row, place + 1, *(v[row, place] for v in found)))
        return Decided(*map(np.concatenate, zip(*parts, strict=True)))


class Seeds:
    """Stateless seeds, as a `SeedStream` gives them, but with no call into TensorFlow."""

    def __init__(self, key: int, used: int = 0) -> None:
        self._key, self.used = key, used

    def __call__(self) -> np.ndarray:
        self.used += 1
        return np.array([self._key + (self.used >> 31), self.used]).astype(np.int32)


def as_tensors(arrays: Any) -> Any:
    return tf.nest.map_structure(tf.convert_to_tensor, arrays)


def most_rows(arms: int) -> int:
    """The largest batch to ask the sub-agents about."""
    return _ROWS_TIMES_ARMS // max(arms, 10)


def batches(rows: int, arms: int) -> Iterator[slice]:
    size = most_rows(arms)
    return (slice(start, start + size) for start in range(0, rows, size))
