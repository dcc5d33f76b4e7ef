"""The search trees of `B` games, as arrays. Each has at most `N` nodes, of `W` legal actions."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.search import gumbel

UNKNOWN = -1  # The edge has not been taken, or chance decides where it leads.


class Trees:
    """Node 0 is the root. A value is a forecast of a player's return over the whole game.

    Attributes:
      states: Each tree's states, by node.
      movers: `[B, N]`, each node's player; negative where the game is over.
      values: `[B, N, players]`, what each node was first thought to be worth.
      actions, logits, visits, totals, children: `[B, N, W]`, for each edge: its action, its prior's
        logarithm, its count, the sum of the mover's values, and the node that it leads to.
      outcomes: The node that `(tree, node, edge, what chance did)` leads to.
    """

    def __init__(self, trees: int, nodes: int, players: int) -> None:
        self.states: list[list[Any]] = [[] for _ in range(trees)]
        self.movers = np.full((trees, nodes), -1)
        self.values = np.zeros((trees, nodes, players), np.float32)
        self.actions, self.children = np.zeros((2, trees, nodes, 0), np.int32)
        self.logits, self.visits, self.totals = np.zeros((3, trees, nodes, 0), np.float32)
        self.outcomes: dict[tuple[int, int, int, Hashable], int] = {}

    def add_edges(self, at: tuple[np.ndarray, np.ndarray], priors: np.ndarray) -> None:
        """Gives nodes their `[nodes, actions]` priors, which are 0 exactly where one is illegal."""
        rows, actions = np.nonzero(priors)
        counts = np.bincount(rows, minlength=len(priors))
        self._widen(int(counts.max()))
        edges = at[0][rows], at[1][rows], np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        self.actions[edges], self.logits[edges] = actions, np.log(priors[rows, actions])

    def improved(self, trees: np.ndarray, nodes: np.ndarray, span: float) -> Sequence[np.ndarray]:
        """Those nodes' improved logits, visits and completed values."""
        at = trees, nodes
        logits, visits = self.logits[at], self.visits[at]
        estimates = self.values[trees, nodes, self.movers[at]]
        values = gumbel.completed_values(logits, visits, self.totals[at], estimates)
        return gumbel.improved_logits(logits, visits, values, span), visits, values

    def back_up(self, path: Sequence[tuple[np.ndarray, ...]], leaves: np.ndarray) -> None:
        """Credits each tree's leaf to the `(trees, nodes, edges)` at each depth of its path."""
        trees, nodes, edges = map(np.concatenate, zip(*path, strict=True))
        self.visits[trees, nodes, edges] += 1
        self.totals[trees, nodes, edges] += self.values[
            trees, leaves[trees], self.movers[trees, nodes]
        ]

    def _widen(self, width: int) -> None:
        if width > self.actions.shape[2]:
            padding = (0, 0), (0, 0), (0, width - self.actions.shape[2])
            self.actions, self.visits = np.pad(self.actions, padding), np.pad(self.visits, padding)
            self.totals = np.pad(self.totals, padding)
            self.children = np.pad(self.children, padding, constant_values=UNKNOWN)
            self.logits = np.pad(self.logits, padding, constant_values=-np.inf)
