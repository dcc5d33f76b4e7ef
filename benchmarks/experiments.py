"""Real randomised experiments: learn from half of the people, and decide greedily for the others.

python -m benchmarks.experiments DATA

The policy's value is a doubly robust estimate, as the mean over both halves of three splits.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from mixture_agents import Bandit

OUTCOMES = ["visit", "conversion", "spend"]


def logs(folder):
    email = pd.read_csv(folder / "email_test.csv.gz")
    rows = email.drop(columns=OUTCOMES).rename(columns={"treatment": "action"})
    yield from ((f"e-mail, {n}", rows.assign(reward=email[n], propensity=1 / 3)) for n in OUTCOMES)
    yield from ((n, pd.read_csv(folder / f"{n}.csv.gz")) for n in ("coat", "information-offer"))


def values(log, means):
    person = pd.factorize(log.pop("meta:user") if "meta:user" in log else log.index)[0]
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(person.max() + 1)
        for is_learnt in (np.isin(person, order[half::2]) for half in (0, 1)):
            bandit, new = Bandit(list(means.index), seed=0), log[~is_learnt]
            bandit.learn(log[is_learnt])
            contexts = new.drop(columns=["action", "reward", "propensity"])
            chosen = bandit.decide(contexts, greedy=True)["action"]
            expected = chosen.map(means)
            surprise = (chosen == new["action"]) * (new["reward"] - expected) / new["propensity"]
            yield (expected + surprise).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for name, log in logs(parser.parse_args().data):
        means = log.groupby("action")["reward"].mean()
        value, worst, best = np.mean(list(values(log, means))), means.min(), means.max()
        share = (value - worst) / (best - worst)
        print(
            f"{name}: {value - best:+.4f} over the best arm's {best:.4f}; {share:.3f}", flush=True
        )


if __name__ == "__main__":
    main()
