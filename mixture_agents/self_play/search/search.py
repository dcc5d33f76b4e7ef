"""Searches from many positions at once, so that one call of a network serves all their leaves."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.self_play.games.batch import Simulator, State
from mixture_agents.self_play.games.legal_actions import mask_of
from mixture_agents.self_play.games.teams import Roster
from mixture_agents.self_play.search import gumbel
from mixture_agents.self_play.search.tree import UNKNOWN, Trees

_PROBES = 16
_SMALLEST_PRIOR = 1e-6  # So that no legal move is beyond the search's reach.
_PRIOR_POWER = 0.5  # Outside training: a policy is too sure of itself against other players.
_MOST_NODES = 200_000  # In all the trees at one time.

Guide = Callable[[Any], tuple[np.ndarray, np.ndarray]]
"""Maps `[N, ...]` observations to `[N, actions]` probabilities, and the movers' future rewards."""


class Findings(NamedTuple):
    """For `N` positions: the move, the `[N, actions]` improved policy, and the rewards to come."""

    action: np.ndarray
    policy: np.ndarray
    value: np.ndarray


class Search:
    """Each node's mover seeks its own return, so any number may play, in any order.

    Chance is sampled on each pass, and each outcome has its own subtree.
    """

    def __init__(self, rules: Simulator, roster: Roster, generator: np.random.Generator) -> None:
        self._rules, self._generator = rules, generator
        self._behaviours = np.array(roster.player_behaviours)
        self._actions = [int(behaviour.action_space.n) for behaviour in roster.behaviours]
        returns = np.array([rules.playout(rules.new_state()) for _ in range(_PROBES)])
        self._span, self._total = float(np.ptp(returns)) or 1.0, float(returns.sum(1).mean())
        self._is_ally = np.equal.outer(roster.sides, roster.sides) | roster.is_cooperative

    def run(
        self,
        states: Sequence[State],
        guides: Sequence[Guide] | None,
        simulations: int,
        explores: bool = False,
    ) -> Findings:
        """Searches from positions whose movers are of one behaviour.

        Args:
          states: The positions, which are not changed.
          guides: One for each behaviour. With None, priors are even and values come from playouts.
          simulations: The leaves to add to each tree.
          explores: Whether the moves are sampled from the improved policy, by Gumbel noise.
        """
        if guides and not explores:
            guides = list(map(_softened, guides))
        size = max(1, _MOST_NODES // simulations)
        parts = [states[start : start + size] for start in range(0, len(states), size)]
        found = (self._run(part, guides, simulations, explores) for part in parts)
        return Findings(*map(np.concatenate, zip(*found, strict=True)))

    def _run(self, states: Any, guides: Any, simulations: int, explores: bool) -> Findings:
        trees = Trees(len(states), simulations + 1, len(self._behaviours))
        trees.states, rows = [[state] for state in states], np.arange(len(states))
        roots = np.zeros_like(rows)
        self._evaluate(trees, rows, roots, guides)
        noise = explores * self._generator.gumbel(size=(len(states), max(self._actions)))
        considered = np.minimum(np.isfinite(trees.logits[:, 0]).sum(1), gumbel.MOST_CONSIDERED)

        def best(visited: np.ndarray) -> np.ndarray:
            improved, visits, _ = trees.improved(rows, roots, self._span)
            improved = improved + noise[:, : improved.shape[1]]
            return np.where(visits == visited[:, None], improved, -np.inf).argmax(1)

        for visited in gumbel.halving_schedule(simulations)[considered].T:
            self._simulate(trees, best(visited), guides)
        actions = trees.actions[rows, 0, best(trees.visits[:, 0].max(1))]
        return Findings(actions, *self._root_policy_and_value(trees))

    def _root_policy_and_value(self, trees: Trees) -> tuple[np.ndarray, np.ndarray]:
        rows, movers = np.arange(len(trees.states)), trees.movers[:, 0]
        improved, _, values = trees.improved(rows, np.zeros_like(rows), self._span)
        shares = gumbel.softmax(improved)
        policy = np.zeros((len(rows), self._actions[self._behaviours[movers[0]]]), np.float32)
        np.add.at(policy, (rows[:, None], trees.actions[:, 0]), shares)
        earned = np.array([own[0].returns() for own in trees.states])[rows, movers]
        return policy, (shares * values).sum(1) - earned

    def _simulate(self, trees: Trees, edges: np.ndarray, guides: Any) -> None:
        """Walks down each tree from the root's edge, to a new node or to the end of the game."""
        rows = np.arange(len(edges))
        nodes, leaves, path = np.zeros_like(rows), np.zeros_like(rows), []
        sizes = np.fromiter(map(len, trees.states), int)  # A new node's number.
        while len(rows):
            path.append((rows, nodes, edges))
            children = trees.children[rows, nodes, edges]
            if len(unknown := np.flatnonzero(children == UNKNOWN)):
                children[unknown] = self._follow(
                    trees, rows[unknown], nodes[unknown], edges[unknown]
                )
            leaves[rows] = children
            goes_on = trees.movers[rows, children] >= 0  # A new node has no mover yet.
            rows, nodes = rows[goes_on], children[goes_on]
            if len(rows):
                edges = gumbel.inner_action(*trees.improved(rows, nodes, self._span)[:2])
        if len(grown := np.flatnonzero(leaves == sizes)):
            self._evaluate(trees, grown, leaves[grown], guides)
        trees.back_up(path, leaves)

    def _follow(self, trees: Trees, *at: np.ndarray) -> list[int]:
        """Plays the moves of the edges `(trees, nodes, edges)`, and returns the nodes reached."""
        reached, is_certain, play = [], [], self._rules.child
        for row, node, edge, action in zip(
            *(a.tolist() for a in (*at, trees.actions[at])), strict=True
        ):
            states = trees.states[row]
            state, chance = play(states[node], action)
            child = len(states)
            if chance is not None:
                child = trees.outcomes.setdefault((row, node, edge, chance), child)
            if child == len(states):
                states.append(state)
            reached.append(child)
            is_certain.append(chance is None)
        trees.children[at] = np.where(is_certain, reached, UNKNOWN)
        return reached

    def _evaluate(self, trees: Trees, rows: np.ndarray, nodes: np.ndarray, guides: Any) -> None:
        states = [trees.states[r][n] for r, n in zip(rows.tolist(), nodes.tolist(), strict=True)]
        trees.movers[rows, nodes] = movers = np.array([own.current_player() for own in states])
        trees.values[rows, nodes] = [own.returns() for own in states]
        behaviours = np.where(movers >= 0, self._behaviours[np.maximum(movers, 0)], -1)
        for behaviour, count in enumerate(self._actions):
            if not len(own := np.flatnonzero(behaviours == behaviour)):
                continue
            at, live = (rows[own], nodes[own]), [states[index] for index in own.tolist()]
            observation = self._rules.observe(live)
            if guides:
                priors, future = guides[behaviour](observation)
                own_returns = trees.values[at][np.arange(len(own)), movers[own]] + future
                trees.values[at] = self._for_everyone(own_returns, movers[own])
            else:
                priors = np.full((len(own), count), 1 / count)
                trees.values[at] = list(map(self._rules.playout, live))
            mask = mask_of(observation)
            priors = np.maximum(priors, _SMALLEST_PRIOR)
            trees.add_edges(at, priors if mask is None else priors * (mask != 0))

    def _for_everyone(self, returns: np.ndarray, movers: np.ndarray) -> np.ndarray:
        """A guide values the mover alone. Allies get the same, and rivals share what is left."""
        is_ally = self._is_ally[movers]
        left = (self._total - returns * is_ally.sum(1)) / np.maximum((~is_ally).sum(1), 1)
        return np.where(is_ally, returns[:, None], left[:, None])


def _softened(guide: Guide) -> Guide:
    def softened(observation: Any) -> tuple[np.ndarray, np.ndarray]:
        priors, values = guide(observation)
        return np.maximum(priors, _SMALLEST_PRIOR) ** _PRIOR_POWER, values

    return softened
