"""Offers to subscribers whose purchases come days later, and what a needless column costs there.

python -m benchmarks.subscribers [late] [columns]
"""

import argparse
from unittest import mock

import numpy as np
import threadpoolctl

from benchmarks.tools import subscriptions as world
from mixture_agents import Bandit

SEEDS = range(3)
AFTER_HOLIDAY = (21, 25)


class Correcting:
    """Learns each decision at once with 0, and again when its purchase arrives."""

    def __init__(self, seed, dropped=(), noise=0):
        self.bandit, self.dropped, self.noise = Bandit(world.ARMS, seed=seed), dropped, noise
        self.rounds, self.generator = [], np.random.default_rng(seed)

    def decide(self, contexts):
        kept = {name: values for name, values in contexts.items() if name not in self.dropped}
        kept |= {f"noise{n}": self.generator.random(world.ROUND_SIZE) for n in range(self.noise)}
        self.rounds.append(self.bandit.decide(kept))
        return np.array([world.ARMS.index(arm) for arm in self.rounds[-1]["action"]])

    def paid(self, decisions):
        self.bandit.learn(self.rounds[-1] | {"reward": 0})
        if places := [divmod(decision, world.ROUND_SIZE) for decision in decisions]:
            rows = {n: [self.rounds[turn][n][at] for turn, at in places] for n in self.rounds[0]}
            self.bandit.learn(rows | {"reward": 1})


class TwoDaysLate(Correcting):
    """Learns each round once, with its rewards, two days after it."""

    def paid(self, decisions):
        places = len(self.rounds) * world.ROUND_SIZE - np.arange(world.ROUND_SIZE, 0, -1)
        self.rounds[-1] |= {"reward": np.isin(places, decisions)}
        if len(self.rounds) > (lag := 2 * world.ROUNDS_A_DAY):
            self.bandit.learn(self.rounds[-1 - lag])


def late():
    for delays in (True, False):
        scores = [world.play(world.Subscribers(s), Correcting(s), delays) for s in SEEDS]
        print(f"delays={delays}: {np.mean(scores):.3f}", np.round(scores, 3), flush=True)


def columns():
    bare, (first, last) = ("time", "user_id"), AFTER_HOLIDAY
    added = {"none": [bare], "time": [bare[1:]], "user_id": [bare[:1]], "noise": [bare, 10]}
    for name, given in added.items():
        with mock.patch.object(world, "DAYS", last):
            scores = [
                world.play(world.Subscribers(s), TwoDaysLate(s, *given), False, first)
                for s in SEEDS
            ]
        print(f"{name}: {np.mean(scores):.3f}", np.round(scores, 3), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["late", "columns"])
    threadpoolctl.threadpool_limits(1)
    for part in parser.parse_args().parts:
        {"late": late, "columns": columns}[part]()


if __name__ == "__main__":
    main()
