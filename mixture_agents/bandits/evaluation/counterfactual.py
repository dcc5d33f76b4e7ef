"""What each of a run's policies, and each baseline, would have played on logged rows."""

import collections
from collections.abc import Mapping

import numpy as np

from mixture_agents.bandits.acting import snapshot
from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.evaluation.verdict import PolicyRows
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.models import blas
from mixture_agents.bandits.models.scores import Inputs
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture import routing

MIXTURE, EXPLORING, LOGGING = "mixture", "mixture_exploring", "logging"
UNIFORM, BEST_ARM = "uniform", "best_arm"
HALVES = ("best_arm of the first half", "best_arm of the second half")
OWN = (MIXTURE, EXPLORING, LOGGING, UNIFORM, BEST_ARM, *HALVES)


class PolicyEvaluator:
    """Asks a policy about logged rows.

    Args:
      learner: Its model's predictions are given too.
      bounds: The least and the greatest reward, to which those are cut.
      first_position: The number of the top position in the log.
      orders: By the name of a baseline that ignores the context, the arms that it prefers.
      generator: For the exploring policy.
    """

    def __init__(
        self,
        learner: Learner,
        bounds: tuple[float, float],
        first_position: int,
        orders: Mapping[str, list[str]],
        generator: np.random.Generator,
    ) -> None:
        self._learner, self._bounds, self._first = learner, bounds, first_position
        self._generator, self._snapshot = generator, learner.now()
        self._ranks = {
            name: {arm: at for at, arm in enumerate(own)} for name, own in orders.items()
        }

    def __call__(self, log: LoggedRows) -> dict[str, PolicyRows]:
        """What each policy would have played, by its name. The log must not be empty."""
        parts, learner = collections.defaultdict(list), self._learner
        asked, played = requests_of(learner, log)
        place = np.maximum(log.position.astype(int) - self._first, 0)
        origin, examination = learner.rewards.origin, learner.positions.of(log.position)[:, None]
        merits = {
            name: -np.array([ranks.get(arm, len(ranks)) for arm in asked.ids.tolist()], np.float32)
            for name, ranks in self._ranks.items()
        }
        for rows, inputs, entries in asked.batches():
            with blas.one_thread():
                by_merit = {name: own[entries] for name, own in merits.items()}
                tables, rewards = self._probabilities(inputs, place[rows], by_merit)
            model = np.clip(origin + (rewards - origin) * examination[rows], *self._bounds)
            is_played = played[rows, None] == np.arange(inputs.legal.shape[1])
            predicted, propensity = (model * is_played).sum(axis=1), log.propensity[rows]
            for name, own in tables.items():
                weight = (own * is_played).sum(axis=1) / propensity
                parts[name].append((weight, predicted, (own * model).sum(axis=1)))
            parts[LOGGING].append((np.ones(len(predicted)), predicted, predicted))
        return {name: PolicyRows(*np.concatenate(own, axis=1)) for name, own in parts.items()}

    def _probabilities(
        self, inputs: Inputs, place: np.ndarray, merits: Mapping[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """`[B, C]` for each policy, that it puts each arm in the row's place; and the rewards."""
        policy, legal = self._snapshot.policy, inputs.legal
        place, arms = np.minimum(place, legal.sum(axis=1) - 1), np.arange(legal.shape[1])

        def in_place(liked: np.ndarray) -> np.ndarray:
            """`[B, K]` for `[B, K, C]`."""
            if not place.any():
                return liked.argmax(2)
            return xp.largest(liked, place.max() + 1)[np.arange(len(place)), :, place]

        scored = policy.scores(xp, inputs)
        noise = snapshot.noise_for(policy, inputs, self._generator)
        greedy, exploring = (policy.preferences(xp, inputs, scored, each) for each in (None, noise))
        leader = routing.vote(xp, greedy.argmax(2), policy.weights)
        each, floor = in_place(greedy)[:, :, None] == arms, self._snapshot.floor
        tables = {
            MIXTURE: xp.take_each(each, leader),
            EXPLORING: routing.propensities(xp, in_place(exploring), policy.weights, legal, floor),
        }
        for at, index in enumerate(policy.asked.tolist()):  # One that rests has no opinion.
            name = self._learner.mixture.names[index]
            tables[f"{name} (sub-agent)" if name in OWN else name] = each[:, at]
        tables[UNIFORM] = legal / legal.sum(axis=1, keepdims=True)
        for name, merit in merits.items():
            tables[name] = in_place(np.where(legal, merit, -np.inf)[:, None]) == arms
        return tables, policy.rewards(scored[0])


def requests_of(learner: Learner, log: LoggedRows) -> tuple[Requests, np.ndarray]:
    """What logged rows offered, and the place of each one's action, or -1."""
    now = learner.now()
    if (asked := now.requests(log.contexts, log.candidates)).is_by_slot:
        return asked, now.arms.slots_of(log.action)
    log = log.among(now.arms)
    return Requests(now, asked.features, log.candidates), log.place
