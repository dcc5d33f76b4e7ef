"""What a bandit earns within a budget on `llm-pareto`, and under a cap on `warfarin`.

    python -m benchmarks.rules FOLDER

One pass over each table, in rounds of 50, exploration included.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import threadpoolctl

from benchmarks.tools import replay
from mixture_agents import Bandit

BUDGETS = {0.00023: 0.859, 0.00066: 0.898, 0.0019: 0.917}  # With what ParetoBandit reports.
CAPPED, CAP = "medium", 0.4


class Player:
    """With a `hidden` share, the capped arm is left out of so many requests, at random."""

    def __init__(self, arms, seed, hidden=0.0, **rules):
        self._bandit, self._arms = Bandit(arms, seed=seed, **rules), arms
        self._generator, self._hidden, self.played = np.random.default_rng(seed), hidden, []

    def decide(self, contexts):
        if self._hidden:
            others = [arm for arm in self._arms if arm != CAPPED]
            is_hidden = self._generator.random(len(contexts)) < self._hidden
            lists = [others if each else self._arms for each in is_hidden]
            contexts = contexts.assign(available_actions=lists)
        self._log = self._bandit.decide(contexts)
        self.played += self._log["action"].tolist()
        return [self._arms.index(arm) for arm in self._log["action"]]

    def learn(self, contexts, arms, rewards):
        self._bandit.learn(self._log.assign(reward=rewards))


def budgets(path, seeds):
    table, rows = replay.Table(path), pd.read_csv(path)
    costs = {arm: rows[f"meta:cost:{arm}"].mean() for arm in table.arms}
    for budget, reported in BUDGETS.items():
        earned, spent = [], []
        for seed in seeds:
            player = Player(table.arms, seed, costs=costs, budget=budget)
            earned.append(replay.play(table, player, seed))
            spent.append(np.mean([costs[arm] for arm in player.played]) / budget)
        print(
            f"budget {budget}: reward {np.mean(earned):.4f} (ParetoBandit {reported}), "
            f"spent {min(spent):.1%} to {max(spent):.1%} of it"
        )


def caps(path, seeds):
    table = replay.Table(path)

    def run(name, **options):
        players = [Player(table.arms, seed, **options) for seed in seeds]
        earned = [replay.play(table, *pair) for pair in zip(players, seeds, strict=True)]
        share = np.mean([player.played.count(CAPPED) / len(player.played) for player in players])
        print(f"{name}: reward {np.mean(earned):.4f}, share of {CAPPED} {share:.3f}")
        return share

    free = run("no cap")
    run(f"cap {CAP}", caps={CAPPED: CAP})
    run("masked at random", hidden=1 - CAP / free)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    threadpoolctl.threadpool_limits(1)
    budgets(flags.folder / "llm-pareto.csv.gz", range(flags.seeds))
    caps(flags.folder / "warfarin.csv.gz", range(flags.seeds))


if __name__ == "__main__":
    main()
