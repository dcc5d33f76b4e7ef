"""Makes the training moves of agents that search."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import PolicyStep

from mixture_agents.self_play.bots import players
from mixture_agents.self_play.bots.players import MoveRequest
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.search.players import as_guide, search_in


class SearchActor:
    """One network and one trace for each behaviour serve its learner and every snapshot."""

    def __init__(self, agents: Sequence[Any], games: GameBatch, rng: np.random.Generator) -> None:
        self._agents, self._games, self._rng = agents, games, rng
        self._search, self._random = search_in(games, rng), players.random_player(games, rng)
        self._policies = [copy.deepcopy(agent.collect_policy) for agent in agents]
        self._guides = [as_guide(p.forecast, p.time_step_spec.observation) for p in self._policies]
        self._openings = np.zeros(games.size, int)

    def start_games(self, games: np.ndarray) -> None:
        """Draws the length of each one's random opening."""
        mean = self._agents[0].random_opening_moves
        self._openings[games] = self._rng.geometric(1 / (1 + mean), len(games)) - 1

    def act(self, request: MoveRequest, weights: Sequence[Sequence[tf.Tensor]]) -> PolicyStep:
        """`weights` are each behaviour's, since a search also plays the other sides' moves."""
        agent = self._agents[request.behaviour]
        for policy, own in zip(self._policies, weights, strict=True):
            for variable, value in zip(policy.variables(), own, strict=True):
                variable.assign(value, read_value=False)
        positions = list(map(self._games.position, request.games))
        found = self._search.run(positions, self._guides, agent.simulations, explores=True)
        is_random = request.moves < self._openings[request.games]
        info = {"policy": found.policy, "value": found.value, "is_random": is_random}
        return PolicyStep(np.where(is_random, self._random(request), found.action), (), info)
