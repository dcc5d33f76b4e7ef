"""The default `Bandit` on simulated traffic, beside its peers.

    python -m benchmarks.traffic [--scenarios shared|own|NAME ...] [--learners NAME ...]

Each cell is a mean over the seeds, and the CPU time is that of one whole run.
"""

import argparse
import time

import numpy as np
import threadpoolctl

from benchmarks import scenarios, traffic_peers
from benchmarks.tools import traffic
from mixture_agents import Bandit


class Ours:
    """A `Bandit` behind the simulator's interface."""

    def __init__(self, arms, seed):
        self.bandit = Bandit(arms, seed=seed)
        self._index = {arm: index for index, arm in enumerate(arms)}

    def decide(self, contexts):
        self._decisions = self.bandit.decide(contexts)
        return np.array([self._index[arm] for arm in self._decisions["action"]])

    def learn(self, contexts, arms, rewards):
        self.bandit.learn(self._decisions | {"reward": rewards})


LEARNERS = {"ours": Ours, **traffic_peers.PEERS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", default=["shared"])
    parser.add_argument("--learners", nargs="+", default=list(LEARNERS), choices=list(LEARNERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    threadpoolctl.threadpool_limits(1)
    sets = {"shared": traffic.SCENARIOS, "own": scenarios.SCENARIOS}
    names = [name for given in options.scenarios for name in sets.get(given, [given])]
    print("| Learner |", " | ".join(names), "| Mean | CPU s |")
    for learner in options.learners:
        start, make, row = time.process_time(), LEARNERS[learner], []
        for name in names:
            worlds = map((traffic.SCENARIOS | scenarios.SCENARIOS)[name], options.seeds)
            row.append(np.mean([traffic.play(each, make(each.arms, each.seed)) for each in worlds]))
        cells = " | ".join(f"{score:.3f}" for score in [*row, np.mean(row)])
        seconds = (time.process_time() - start) / len(names) / len(options.seeds)
        print(f"| {learner} | {cells} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
