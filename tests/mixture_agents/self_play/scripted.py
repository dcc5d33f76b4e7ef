"""PettingZoo games that follow a script, whatever is played. It imports no TensorFlow."""

import contextlib
import itertools
import os

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

NAME = f"pettingzoo:{__name__}"
PLAYED = []  # For each game since it was last cleared, its (player, action) pairs.


class Scripted(AECEnv):
    """A script is a list of (mover, {player: reward}). Players see [moves so far, own seat].

    Each new game, in whichever copy, takes the next of `scripts`.
    """

    def __init__(self, scripts, players=("a", "b"), wide=(), truncate=False, info=None):
        self.metadata, self.possible_agents = {}, list(players)
        self._scripts, self._wide, self._truncate, self._info = scripts, wide, truncate, info or {}

    def observation_space(self, agent):
        return spaces.Box(0, 1000, (3 if agent in self._wide else 2,))

    def action_space(self, agent):
        return spaces.Box(0, 1000, ())

    def observe(self, agent):
        seen = [len(self._moves), self.possible_agents.index(agent), 0]
        return np.float32(seen[: self.observation_space(agent).shape[0]])

    def reset(self, seed=None, options=None):
        self._script, self._moves = self._scripts[len(PLAYED) % len(self._scripts)], []
        PLAYED.append(self._moves)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = dict.fromkeys(self.agents, self._info)
        self.agent_selection = self._script[0][0]

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        self._cumulative_rewards[mover] = 0
        self.rewards = dict.fromkeys(self.agents, 0) | self._script[len(self._moves)][1]
        self._accumulate_rewards()
        self._moves.append((mover, action))
        if len(self._moves) < len(self._script):
            self.agent_selection = self._script[len(self._moves)][0]
        else:
            ends = self.truncations if self._truncate else self.terminations
            ends.update(dict.fromkeys(self.agents, True))
        return None


env = Scripted


class Undying(Scripted):
    def _was_dead_step(self, action):
        pass


class Skirmish(ParallelEnv):
    """Two against two for three rounds, and red_1 falls in the first. A round pays its action."""

    def __init__(self, continuous=False, seen=None, reward=None, fuse=None):
        self.metadata, self.possible_agents = {}, ["red_0", "red_1", "blue_0", "blue_1"]
        self._continuous, self._seen, self._reward, self._fuse = continuous, seen, reward, fuse

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 1, (2,)) if self._continuous else spaces.MultiDiscrete([2, 3])

    def reset(self, seed=None, options=None):
        self.agents, self._rounds = list(self.possible_agents), itertools.count(1)
        return self._show(0)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert self._continuous or all(action[1] != 2 for action in actions.values())
        number = next(self._rounds)
        if number == 2 and self._fuse:
            with contextlib.suppress(FileNotFoundError):  # Only one process can remove it.
                os.remove(self._fuse)
                os._exit(1)
        rewards = {agent: self._reward or float(sum(actions[agent])) for agent in actions}
        ended = {agent: number == 3 or agent == "red_1" for agent in actions}
        seen, infos = self._show(number)
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return seen, rewards, ended, dict.fromkeys(actions, False), infos

    def _show(self, number):
        info = {} if self._continuous else {"action_mask": (np.int8([1, 1]), np.int8([1, 1, 0]))}
        seen = np.float32(self._seen or [number])
        return dict.fromkeys(self.agents, seen), dict.fromkeys(self.agents, info)
