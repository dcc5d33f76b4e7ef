"""What each of a run's policies, and each baseline, would have played on logged rows."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import arm_encoder, deciding, requests
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.logged import Decisions
from mixture_agents.bandits.models.own_effects import find
from mixture_agents.bandits.requests import RequestBatch
from mixture_agents.bandits.verdict import PolicyRows
from mixture_agents.mixture import routing

MIXTURE, EXPLORING, LOGGING = "mixture", "mixture_exploring", "logging"
UNIFORM, BEST_ARM = "uniform", "best_arm"
HALVES = ("best_arm of the first half", "best_arm of the second half")
OWN = (MIXTURE, EXPLORING, LOGGING, UNIFORM, BEST_ARM, *HALVES)


class PolicyEvaluator:
    """Asks a policy about logged rows.

    Args:
      policy: Its model's predictions are given too.
      bounds: The least and the greatest reward, to which those are cut.
      first_position: The number of the top position in the log.
      orders: By the name of a baseline that ignores the context, the arms that it prefers.
      seeds: For the exploring policy.
    """

    def __init__(
        self,
        policy: BanditPolicy,
        bounds: tuple[float, float],
        first_position: int,
        orders: Mapping[str, list[str]],
        seeds: Callable[[], Any],
    ) -> None:
        self._policy, self._bounds, self._first, self._seeds = policy, bounds, first_position, seeds
        keys = {name: arm_encoder.keys(arms).numpy() for name, arms in orders.items()}
        self._merits = {
            name: (np.sort(own), np.append(-np.argsort(own), -len(own)))
            for name, own in keys.items()
        }

    def __call__(self, log: Decisions) -> dict[str, PolicyRows]:
        """By the policies' names. There must be some rows."""
        parts, metadata = collections.defaultdict(list), self._policy.metadata
        asked = requests.of(self._policy, log.contexts, requests.of_logged(log, metadata))
        place = np.maximum(log.position.astype(int) - self._first, 0)
        examination, origin = metadata.positions.of(log.position)[:, None], metadata.reward_origin
        for batch in asked.batches():
            keys = arm_encoder.keys(asked.ids) if log.candidates is None else batch.features.key
            tables, rewards = self._probabilities(batch, place[batch.rows], np.asarray(keys))
            gains = (metadata.in_users_units(rewards) - origin) * examination[batch.rows]
            model = np.clip(origin + gains, *self._bounds)
            played = log.arm[batch.rows, None] == np.arange(batch.legal.shape[1])
            predicted, propensity = (model * played).sum(axis=1), log.propensity[batch.rows]
            for name, own in tables.items():
                weight = (own * played).sum(axis=1) / propensity
                parts[name].append((weight, predicted, (own * model).sum(axis=1)))
            parts[LOGGING].append((np.ones(len(predicted)), predicted, predicted))
        return {name: PolicyRows(*np.concatenate(own, axis=1)) for name, own in parts.items()}

    def _probabilities(
        self, batch: RequestBatch, place: np.ndarray, keys: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """`[B, A]` for each policy, that it puts each arm in the row's place; and the rewards."""
        policy = self._policy
        features, legal, seed = deciding.as_tensors((batch.features, batch.legal, self._seeds()))
        greedy, exploring, mixture, rewards = policy.proposer.advise(features, legal, seed)
        leader, place = routing.vote(greedy, mixture), np.minimum(place, legal.shape[1] - 1)

        def in_place(scores: Any) -> tf.Tensor:
            ranked = deciding.rankings(scores, legal, int(place.max()) + 1)
            return tf.gather(ranked, place, axis=2, batch_dims=1)

        if place.any():
            greedy, exploring = (
                in_place(policy.proposer.prefer(features, legal, seed, g)[0]) for g in (True, False)
            )
        each = tf.one_hot(greedy, legal.shape[1])
        tables = {
            MIXTURE: tf.gather(each, leader, batch_dims=1),
            EXPLORING: routing.propensities(exploring, mixture, legal, policy.floor),
        }
        for index, name in enumerate(policy.sub_agents):
            tables[f"{name} (sub-agent)" if name in OWN else name] = each[:, index]
        tables[UNIFORM] = routing.uniform(legal)
        for name, (known, merits) in self._merits.items():
            merit = merits[find(known, keys.ravel())].reshape(-1, 1, legal.shape[1])
            tables[name] = tf.one_hot(in_place(merit.astype(np.float32))[:, 0], legal.shape[1])
        return {name: table.numpy() for name, table in tables.items()}, rewards.numpy()
