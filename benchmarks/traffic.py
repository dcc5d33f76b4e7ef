"""The default `Bandit` on simulated traffic and on a real e-mail test, beside its peers.

    python -m benchmarks.traffic TOOLS [--scenarios shared|own|NAME ...] [--learners NAME ...]
    python -m benchmarks.traffic TOOLS --email

TOOLS is the folder of `traffic.py` and `email_test.py`. Each cell is a mean over the seeds, and the
CPU time is that of one whole run, tracing included.
"""

import argparse
import functools
import importlib
import sys
import time

import numpy as np

import mixture_agents
from benchmarks import scenarios, traffic_peers
from mixture_agents.bandits.models import defaults


class Ours:
    """A `Bandit` behind the simulator's interface."""

    def __init__(self, arms, seed, sub_agents=None):
        self.bandit = mixture_agents.Bandit(arms, seed=seed, sub_agents=sub_agents)
        self._index = {arm: index for index, arm in enumerate(arms)}

    def decide(self, contexts):
        self._decisions = self.bandit.decide(contexts)
        return np.array([self._index[arm] for arm in self._decisions["action"]])

    def learn(self, contexts, arms, rewards):
        self.bandit.learn(self._decisions | {"reward": rewards})

    def fit_and_choose(self, log, contexts):
        self.bandit.learn(log)
        return self.bandit.decide(contexts, greedy=True)["action"]


LEARNERS = {
    "mixture": Ours,
    **{m.keywords["name"]: functools.partial(Ours, sub_agents=[m]) for m in defaults.SUB_AGENTS},
    "thompson": traffic_peers.Thompson,
    "lightgbm": traffic_peers.LightGbm,
    "vowpal": traffic_peers.VowpalWabbit,
}


def traffic_scores(traffic, kinds, make, options):
    """Each scenario's mean score."""
    sizes = (options.decisions, options.round_size)
    for kind in kinds:
        worlds = map(kind, options.seeds)
        yield np.mean([traffic.play(each, make(each.arms, each.seed), *sizes) for each in worlds])


def email_scores(email_test, make, options):
    """Each outcome's score."""

    def policy(log, contexts):
        return make(np.unique(log["action"]).tolist(), 0).fit_and_choose(log, contexts)

    return (email_test.score(policy, outcome, options.seeds) for outcome in email_test.OUTCOMES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools")
    parser.add_argument("--email", action="store_true")
    parser.add_argument("--scenarios", nargs="+", default=["shared"])
    parser.add_argument("--learners", nargs="+", default=list(LEARNERS), choices=list(LEARNERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--decisions", type=int, default=100_000)
    parser.add_argument("--round_size", type=int, default=1_000)
    options = parser.parse_args()
    sys.path.insert(0, options.tools)
    if options.email:
        email_test = importlib.import_module("email_test")
        names, scores = email_test.OUTCOMES, functools.partial(email_scores, email_test)
    else:
        traffic = importlib.import_module("traffic")
        sets = {"shared": traffic.SCENARIOS, "own": scenarios.SCENARIOS}
        names = [name for given in options.scenarios for name in sets.get(given, [given])]
        kinds = [(traffic.SCENARIOS | scenarios.SCENARIOS)[name] for name in names]
        scores = functools.partial(traffic_scores, traffic, kinds)
    runs = len(names) * len(options.seeds) * (2 if options.email else 1)
    print("| Learner |", " | ".join(names), "| Mean | CPU s |")
    for learner in options.learners:
        start = time.process_time()
        row = list(scores(LEARNERS[learner], options))
        cells = " | ".join(f"{score:.3f}" for score in [*row, np.mean(row)])
        print(f"| {learner} | {cells} | {(time.process_time() - start) / runs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
