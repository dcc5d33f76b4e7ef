"""The default `Bandit`'s CPU time on `clicks` after 20,000 rows, beside Vowpal Wabbit's.

python -m benchmarks.bandit_cost [--seed 0]

Both get plain Python values, and give an arm with its propensity. They take turns, so that they
meet the same machine. Vowpal Wabbit has one linear model: `--cb_explore 20 --epsilon 0.1`.
"""

import argparse
import bisect
import itertools
import random
import subprocess
import sys
import time

import numpy as np
import vowpalwabbit

from benchmarks.tools import traffic
from mixture_agents import Bandit

ROUND, TURNS = 1000, 20
START = """
import pathlib, time
from mixture_agents import Bandit
bandit = Bandit(["a", "b"])
bandit.learn(bandit.decide({"age": 31, "city": "Oslo"}) | {"reward": 1})
peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
print(f"Import, first decision and first row: {time.process_time():.2f} s, in {peak:.0f} MB")
"""


class Ours:
    def __init__(self, arms, seed):
        self.bandit = Bandit(arms, seed=seed)
        self.index = {arm: index for index, arm in enumerate(arms)}
        self.decide = self.bandit.decide

    def one_by_one(self, rows, rewards):
        for row, paid in zip(rows, rewards.tolist(), strict=True):
            decision = self.bandit.decide(row)
            decision["reward"] = paid[self.index[decision["action"]]]
            self.bandit.learn(decision)

    def in_a_round(self, columns, rewards):
        decisions = self.bandit.decide(columns)
        arms = [self.index[arm] for arm in decisions["action"]]
        self.bandit.learn(decisions | {"reward": rewards[np.arange(len(arms)), arms]})


class Vowpal:
    def __init__(self, arms, seed):
        self.model = vowpalwabbit.Workspace(f"--cb_explore {len(arms)} --epsilon 0.1", quiet=True)
        self.random = random.Random(seed).random

    def decide(self, row):
        cells = (f"{k}={v}" if isinstance(v, str) else f"{k}:{v}" for k, v in row.items())
        chances = self.model.predict(line := "| " + " ".join(cells))
        arm = min(
            bisect.bisect(list(itertools.accumulate(chances)), self.random()), len(chances) - 1
        )
        return line, arm, chances[arm]

    def one_by_one(self, rows, rewards):
        for row, paid in zip(rows, rewards.tolist(), strict=True):
            line, arm, chance = self.decide(row)
            self.model.learn(f"{arm + 1}:{-paid[arm]}:{chance} {line}")

    def in_a_round(self, columns, rewards):
        decisions = [self.decide(row) for row in as_rows(columns)]
        for (line, arm, chance), paid in zip(decisions, rewards, strict=True):
            self.model.learn(f"{arm + 1}:{-paid[arm]}:{chance} {line}")


def as_rows(columns):
    lists = (values.tolist() for values in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    subprocess.run([sys.executable, "-c", START], check=True)
    world, rng = traffic.Clicks(seed), np.random.default_rng(seed)

    def visitors():
        columns = world.contexts(ROUND, rng)
        return columns, 1.0 * (rng.random((ROUND, 1)) < world.means(columns, 0))

    tasks = {
        "One decision": lambda learner, columns, rows, _: list(map(learner.decide, rows)),
        "Row by row": lambda learner, columns, rows, paid: learner.one_by_one(rows, paid),
        "Rounds of 1,000": lambda learner, columns, rows, paid: learner.in_a_round(columns, paid),
    }
    for title, task in tasks.items():
        learners, seconds = [Ours(world.arms, seed), Vowpal(world.arms, seed)], np.zeros(2)
        for _, learner in itertools.product(range(20), learners):
            learner.in_a_round(*visitors())
        for columns, paid in (visitors() for _ in range(TURNS)):
            rows = as_rows(columns)
            for index, learner in enumerate(learners):
                started = time.process_time()
                task(learner, columns, rows, paid)
                seconds[index] += time.process_time() - started
        ours, peer = 1e6 * seconds / (ROUND * TURNS)
        print(
            f"{title}: {ours:.1f} µs a row, against {peer:.1f}: {ours / peer:.2f} times", flush=True
        )


if __name__ == "__main__":
    main()
