"""The default `Bandit` and four peers, on real tables in which every arm's reward is known.

python -m benchmarks.real_tables DATA [--tables warfarin ...] [--learners ours linucb ...]

Each cell is the gain over uniform choice as a share of the best peer's, then the mean reward.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import threadpoolctl

from benchmarks.table_peers import PEERS
from benchmarks.tools import replay
from mixture_agents import Bandit

TABLES = ["warfarin", "jester", "aslib-graphs", "elec2", "llm-mmlu-pro", "llm-pareto"]


class Ours:
    def __init__(self, table, seed):
        self.bandit = Bandit(table.arms, seed=seed)
        self.index = {arm: index for index, arm in enumerate(table.arms)}

    def decide(self, contexts):
        self.decisions = self.bandit.decide(contexts)
        return self.decisions["action"].map(self.index).to_numpy()

    def learn(self, contexts, arms, rewards):
        self.bandit.learn(self.decisions.copy().assign(reward=rewards))


LEARNERS = {"ours": Ours, **PEERS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--learners", nargs="+", default=list(LEARNERS), choices=LEARNERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--decisions", type=int, default=20_000)
    options = parser.parse_args()
    threadpoolctl.threadpool_limits(1)
    for name in options.tables:
        table, means, seconds = replay.Table(options.data / f"{name}.csv.gz"), {}, {}
        for learner in options.learners:
            started, make = time.process_time(), LEARNERS[learner]
            each = [replay.play(table, make(table, s), s, options.decisions) for s in options.seeds]
            means[learner], seconds[learner] = (
                np.mean(each),
                (time.process_time() - started) / len(each),
            )
        uniform = np.mean(
            [table.rewards[table.order(s, options.decisions)].mean() for s in options.seeds]
        )
        best = max(mean for learner, mean in means.items() if learner in PEERS or len(means) == 1)
        cells = (
            f"{learner} {(mean - uniform) / (best - uniform):.3f} "
            f"({mean:.4f}, {seconds[learner]:.0f} s)"
            for learner, mean in means.items()
        )
        print(f"{name}, uniform {uniform:.4f}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
