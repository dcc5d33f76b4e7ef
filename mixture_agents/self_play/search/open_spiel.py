"""A bot that searches, as an OpenSpiel policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from open_spiel.python import policy as policies

from mixture_agents.self_play.search.players import search_in
from mixture_agents.self_play.search.search import Guide


class SearchPolicy(policies.Policy):
    def __init__(self, games: Any, guides: Sequence[Guide], simulations: int) -> None:
        super().__init__(games.game, list(range(games.game.num_players())))
        self._search = search_in(games, np.random.default_rng(0))
        self._guides, self._simulations = guides, simulations

    def action_probabilities(self, state: Any, player_id: int | None = None) -> dict[int, float]:
        if not state.is_player_node() or player_id not in (None, state.current_player()):
            return {}
        (best,) = self._search.run([state], self._guides, self._simulations).action
        return {action: float(action == best) for action in state.legal_actions()}
