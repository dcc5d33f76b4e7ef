"""A shop that orders stock, and the rule of thumb that it has used so far."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Inventory(gym.Env):
    """Eight weeks of ordering cases of five, which take two days to come. Unmet demand is lost."""

    BY_WEEKDAY = (0.6, 0.7, 0.8, 1.0, 1.3, 1.7, 0.9)
    action_space = spaces.Discrete(9)
    observation_space = spaces.Dict(
        on_hand=spaces.Box(0, np.inf, (1,), np.float32),
        pipeline=spaces.Box(0, 40, (2,), np.float32),
        weekday=spaces.Discrete(7),
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.coming = 0, 20, [0, 0]
        return self._observe(), {}

    def step(self, action):
        order = 5 * int(action)
        self.stock += self.coming.pop(0)
        self.coming.append(order)
        demand = self.np_random.poisson(8 * self.BY_WEEKDAY[self.day % 7])
        sold = min(demand, self.stock)
        self.stock, self.day = self.stock - sold, self.day + 1
        reward = 5 * sold - 2 * order - 5 * (order > 0) - 0.3 * self.stock - (demand - sold)
        return self._observe(), float(reward), False, self.day >= 56, {}

    def _observe(self):
        stock, coming = np.float32([self.stock]), np.float32(self.coming)
        return {"on_hand": stock, "pipeline": coming, "weekday": self.day % 7}


def reorder(observation):
    """The usual rule of thumb for `Inventory`: at 24 or fewer, order up to 40."""
    position = observation["on_hand"][0] + observation["pipeline"].sum()
    return int(np.clip(round((40 - position) / 5), 0, 8)) if position <= 24 else 0


gym.register("Inventory-v0", Inventory)
