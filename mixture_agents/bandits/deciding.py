"""Decides for encoded rows. A `Bandit`, `mixture-predict` and the export all go through here."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.arms import Arms
from mixture_agents.data import contexts
from mixture_agents.data.reader import Reader
from mixture_agents.data.table_format import AVAILABLE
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
    """A mixture's sub-agents, live or exported. `seed` is a stateless one."""

    def propose(
        self, features: tf.Tensor, legal: tf.Tensor, seed: tf.Tensor, greedy: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`[B, K]` legal arms, and the `[K]` mixture."""

    def advise(self, features: tf.Tensor, legal: tf.Tensor, seed: tf.Tensor) -> Proposals:
        """Everything at once."""


class Choices(NamedTuple):
    """For each of B rows: the arm, its propensity, and the sub-agent that was drawn."""

    arm: Any
    propensity: Any
    agent: Any


def choose(
    proposer: Proposer,
    greedy: bool,
    floor: float,
    features: tf.Tensor,
    legal: tf.Tensor,
    seed: tf.Tensor,
) -> Choices:
    """Draws as `MixturePolicy` does or, if greedy, plays the arm with the most weight behind it."""
    proposals, weights = proposer.propose(features, legal, seed, greedy)
    if greedy:
        agent = routing.vote(proposals, weights)
        arm = tf.gather(proposals, agent, batch_dims=1)
        return Choices(arm, tf.ones_like(arm, tf.float32), agent)
    decision = routing.decide(tf.unstack(proposals, axis=1), weights, legal, floor, seed)
    return Choices(decision.action, decision.propensity, decision.choice)


class Decider:
    """`choose` on arrays of any length, as one graph."""

    def __init__(self, proposer: Proposer, arms: int, greedy: bool, floor: float) -> None:
        self._graph = traced(
            functools.partial(choose, proposer, greedy, floor),
            tf.TensorSpec([None, None]),
            tf.TensorSpec([None, arms], tf.bool),
            tf.TensorSpec([2], tf.int32),
        )

    def __call__(
        self, features: np.ndarray, legal: np.ndarray, seeds: Callable[[], Any]
    ) -> Choices:
        parts = [Choices(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.int32))]
        for rows in batches(*legal.shape):
            inputs = map(tf.convert_to_tensor, (features[rows], legal[rows], seeds()))
            parts.append(Choices(*(part.numpy() for part in self._graph(*inputs))))
        return Choices(*map(np.concatenate, zip(*parts, strict=True)))


class Seeds:
    """Stateless seeds, as a `SeedStream` gives them, but with no call into TensorFlow."""

    def __init__(self, key: int, used: int = 0) -> None:
        self._key, self.used = key, used

    def __call__(self) -> np.ndarray:
        self.used += 1
        return np.array([self._key + (self.used >> 31), self.used]).astype(np.int32)


def legal_arms(reader: Reader, arms: Arms, aliases: dict[str, str]) -> np.ndarray:
    """`[N, A]`: the arms that may be played in each row. Refuses a row that has none."""
    available = contexts.available(reader, aliases)
    legal = arms.offered(available, reader.rows, reader.form)
    if available is not None:
        fault = "the run knows none of the arms in {!r}".format
        reader.refuse(reader.position(AVAILABLE), legal.sum(axis=1) == 0, fault)
    return legal


def most_rows(arms: int) -> int:
    """The largest batch to ask the sub-agents about."""
    return _ROWS_TIMES_ARMS // max(arms, 10)


def batches(rows: int, arms: int) -> Iterator[slice]:
    size = most_rows(arms)
    return (slice(start, start + size) for start in range(0, rows, size))
