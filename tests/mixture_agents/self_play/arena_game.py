"""A game of teams with simultaneous moves, and a one-line script that plays it."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

NAME, SCRIPT = f"pettingzoo:{__name__}", f"{__name__}:focus"


class Arena(ParallelEnv):
    """Two against two, all at once: load, shoot at a rival, or shield. Two hits put one out."""

    _seen, _moves = spaces.Box(0, 20, (9,), np.float32), spaces.Discrete(4)

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["red_0", "red_1", "blue_0", "blue_1"]

    def observation_space(self, agent):
        return self._seen

    def action_space(self, agent):
        return self._moves

    def reset(self, seed=None, options=None):
        self.agents, self.health, self.ammo, self.turn = (
            self.possible_agents[:],
            [2] * 4,
            [0] * 4,
            0,
        )
        return self._observe(self.agents)

    def step(self, actions):
        moves = {self.possible_agents.index(agent): int(move) for agent, move in actions.items()}
        self.turn += 1
        for seat, move in moves.items():
            if move == 0:
                self.ammo[seat] = min(3, self.ammo[seat] + 1)
            elif move < 3 and self.ammo[seat]:
                self.ammo[seat] -= 1
                target = 1 - (seat & 2) + move
                self.health[target] = max(0, self.health[target] - (moves.get(target) != 3))
        red, blue, live = sum(self.health[:2]), sum(self.health[2:]), self.agents
        is_over = not red or not blue or self.turn >= 20
        lead = float(np.sign(red - blue)) * is_over
        rewards = {agent: lead if agent.startswith("red") else -lead for agent in live}
        ended = {a: is_over or not self.health[self.possible_agents.index(a)] for a in live}
        self.agents = [agent for agent in live if not ended[agent]]
        observations, infos = self._observe(live)
        return observations, rewards, ended, dict.fromkeys(live, False), infos

    def _observe(self, agents):
        observations, infos = {}, {}
        for agent in agents:
            seat = self.possible_agents.index(agent)
            seats = [seat, seat ^ 1, 2 - (seat & 2), 3 - (seat & 2)]
            health, ammo = ([values[s] for s in seats] for values in (self.health, self.ammo))
            observations[agent] = np.float32([*health, *ammo, self.turn])
            shots = [ammo[0] > 0 and left > 0 for left in health[2:]]
            infos[agent] = {"action_mask": np.int8([1, *shots, 1])}
        return observations, infos


parallel_env = Arena


def focus(observation, legal_actions):
    """A script for `Arena`: shoot the first rival who stands, or load."""
    return 1 if legal_actions[1] else 2 if legal_actions[2] else 0
