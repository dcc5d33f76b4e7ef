"""Simulated traffic that differs from the shared scenarios, for `benchmarks/traffic.py`.

Each scenario has what the shared `traffic.play` needs: `seed`, `arms`, `contexts`, `means` and
`rewards`.
"""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def codes(column):
    return np.char.lstrip(column, "v").astype(int)


class Scenario:
    """Clicks by visitors with two categories and some numbers."""

    arm_count = 10
    number_count = 4

    def __init__(self, seed):
        self.seed = seed
        self.arms = [f"arm_{index}" for index in range(self.arm_count)]
        rng = np.random.default_rng([seed, 0])
        self.effects = rng.normal(size=(2, 8, self.arm_count))
        self.angles = rng.uniform(0, 2 * np.pi, self.arm_count)

    def contexts(self, rows, rng):
        sizes = {"plan": 4, "region": 12}
        names = {k: np.char.add("v", np.arange(size).astype(str)) for k, size in sizes.items()}
        numbers = {f"x{index}": rng.normal(size=rows) for index in range(self.number_count)}
        return {key: rng.choice(values, rows) for key, values in names.items()} | numbers

    def taste(self, contexts, effects=None):
        """`[rows, arms]` with a variance near 1: by the arm, the plan and one number."""
        effects = self.effects[0] if effects is None else effects
        by_plan = effects[codes(contexts["plan"])]
        return 0.5 * effects[4] + 0.7 * by_plan + 0.5 * effects[5] * contexts["x0"][:, None]

    def rewards(self, means, arms, rng):
        return (rng.random(len(means)) < means).astype(float)


class Rare(Scenario):
    """Five arms, and clicks near 0.3%."""

    arm_count = 5

    def means(self, contexts, progress):
        return sigmoid(-6 + 0.7 * self.taste(contexts))


class Crowd(Scenario):
    """A hundred arms, and clicks near 6%."""

    arm_count = 100

    def means(self, contexts, progress):
        return sigmoid(-3 + 0.6 * self.taste(contexts))


class Gradual(Scenario):
    """Clicks near 10%. Tastes turn steadily, and are reversed by the end."""

    def means(self, contexts, progress):
        turn = np.pi * progress
        effects = np.cos(turn) * self.effects[0] + np.sin(turn) * self.effects[1]
        return sigmoid(-2.3 + 0.6 * self.taste(contexts, effects))


class Seasons(Scenario):
    """The click rate swings between 2% and 9% for all arms at once. Tastes stay."""

    def means(self, contexts, progress):
        return sigmoid(-3.2 + 0.8 * np.sin(6 * np.pi * progress) + 0.6 * self.taste(contexts))


class Costs(Scenario):
    """Gaussian rewards near -5,000. The visitor moves them far more than the arm does."""

    arm_count = 6

    def means(self, contexts, progress):
        visitor = 60 * np.abs(contexts["x1"]) + 40 * (contexts["x2"] * contexts["x3"] > 0)
        return -5000 + visitor[:, None] + 4 * self.taste(contexts)

    def rewards(self, means, arms, rng):
        return rng.normal(means, 30)


class Wide(Scenario):
    """Two arms, clicks near 50%, and 150 numbers of which one matters."""

    arm_count = 2
    number_count = 150

    def means(self, contexts, progress):
        return sigmoid(0.15 * self.taste(contexts))


class Blind(Scenario):
    """Visitors are all alike, and rewards have a Pareto tail."""

    def contexts(self, rows, rng):
        return {"site": np.full(rows, "shop")}

    def means(self, contexts, progress):
        return np.tile(1e-3 * np.exp(0.2 * self.effects[0, 0]), (len(contexts["site"]), 1))

    def rewards(self, means, arms, rng):
        return means * (rng.random(len(means)) < 0.2) * 6 * rng.pareto(2.2, len(means))


class Waves(Scenario):
    """Clicks near 15%. Each arm suits two opposite directions in a plane, so no line helps."""

    arm_count = 5

    def means(self, contexts, progress):
        direction = np.arctan2(contexts["x0"], contexts["x1"])[:, None]
        return sigmoid(-1.8 + 0.6 * np.cos(2 * direction + self.angles))


SCENARIOS = {
    kind.__name__.lower(): kind
    for kind in (Rare, Crowd, Gradual, Seasons, Costs, Wide, Blind, Waves)
}
