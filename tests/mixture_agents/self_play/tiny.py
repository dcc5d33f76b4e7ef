"""Tiny PettingZoo games with known answers, and scripts. It imports no TensorFlow."""

import threading

import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle
from pettingzoo import AECEnv, ParallelEnv

NAME = f"pettingzoo:{__name__}"
# By node: its mover, and where each move leads. A tuple is the returns, and a list a fair draw.
TREES = {
    # The best line needs two moves in a row by player 0, and player 1 punishes the other.
    "twice": {0: (0, 1, 2), 1: (1, (1, -1), (-1, 1)), 2: (0, (-1, 1), (1, -1))},
    "bad_bet": {0: (0, [1, 2, 2, 2], (0, 0)), 1: (0, (1, -1), (1, -1)), 2: (1, (-1, 1), (-1, 1))},
    # The bet pays only if the next move depends on the dice.
    "good_bet": {0: (0, (0.3, -0.3), [1, 2]), 1: (0, (1, -1), (-1, 1)), 2: (0, (-1, 1), (1, -1))},
    # Player 1 helps itself, although it could hurt player 0.
    "three": {0: (0, (1, 1, 1), 1), 1: (1, (0, 0, 3), (2, 1, 0))},
    # Player 0 rolls or passes, and a roll may leave things as a pass does.
    "dice": {0: (0, [1, 2], 1), 1: (1, (1, -1), (-1, 1)), 2: (1, (-1, 1), (1, -1))},
    "pennies": {0: (0, 1, 2), 1: (1, (2, -2), (-1, 1)), 2: (1, (-1, 1), (1, -1))},
}


class Tree(AECEnv, EzPickle):
    def __init__(self, name, has_lock=False, has_secret=False):
        EzPickle.__init__(self, name)
        self.metadata, self._tree, self._has_secret = {}, TREES[name], has_secret
        self.possible_agents = [f"p_{seat}" for seat in range(3 if name == "three" else 2)]
        self._lock = threading.Lock() if has_lock else None

    def observation_space(self, agent):
        return spaces.Discrete(6)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self._node + 3 * self._secret * (agent == "p_1")

    def reset(self, seed=None, options=None):
        self._dice, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self._node, self._secret = 0, self._has_secret * self._dice.integers(2)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, "p_0"

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        then = self._tree[self._node][1 + action]
        if isinstance(then, tuple):
            self.rewards = dict(zip(self.agents, then, strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            return self._accumulate_rewards()
        self._node = int(self._dice.choice(then)) if isinstance(then, list) else then
        self.agent_selection = f"p_{self._tree[self._node][0]}"
        return None


class Blind(Tree):
    """Nobody sees a move, not even its maker."""

    def observe(self, agent):
        return 0


class Dealt(Tree):
    """Each player holds a card of so many that no deal comes twice."""

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def observe(self, agent):
        return self._cards[[self.possible_agents.index(agent)]]

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self._cards = self._dice.random(2, np.float32)


class Signal(ParallelEnv):
    """All see a number, and a player scores by saying it. Partners score only if all do.

    Each of the players in `wide` has one more move, and so a behaviour of its own.
    """

    def __init__(self, players=3, partners=False, wide=()):
        self.metadata, self._partners, self._wide = {}, partners, wide
        self.possible_agents = [f"agent_{seat}" for seat in range(players)]

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3 + (agent in self._wide))

    def reset(self, seed=None, options=None):
        self.agents, self._number = list(self.possible_agents), seed % 3
        return dict.fromkeys(self.agents, self._number), {agent: {} for agent in self.agents}

    def step(self, actions):
        right = {agent: float(action == self._number) for agent, action in actions.items()}
        rewards = dict.fromkeys(right, min(right.values())) if self._partners else right
        self.agents = []
        return dict.fromkeys(right, 0), rewards, dict.fromkeys(right, True), {}, {}


class Named(Signal):
    """Its observation's keys are awkward as Python's keywords. It counts the copies made."""

    made = 0

    def __init__(self):
        super().__init__(2)
        Named.made += 1

    def observation_space(self, agent):
        return spaces.Dict({key: spaces.Discrete(3) for key in ("self", "class", "my hand")})

    def reset(self, seed=None, options=None):
        numbers, infos = super().reset(seed)
        keys = self.observation_space(None)
        return {agent: dict.fromkeys(keys, number) for agent, number in numbers.items()}, infos


def first_legal(observation, legal_actions):
    return np.flatnonzero(legal_actions)[0]


def any_legal(state, rng):
    return rng.choice(state.legal_actions())


def last_in_mask(seen):
    return np.flatnonzero(seen["action_mask"])[-1]


def centre(position):
    assert not position.is_terminal()
    return 4


def broken(observation):
    return 1 / 0
