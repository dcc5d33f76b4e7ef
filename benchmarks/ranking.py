"""Top-3 of 20 arms under a position bias: with the column `position`, and without it.

python -m benchmarks.ranking [--seeds=0,1,2] [--requests=20000] [--gap=1.5]
"""

import argparse

import numpy as np

from mixture_agents import Bandit

ARMS, SEGMENTS, ROUND = 20, 3, 500
EXAMINATION = np.array([1.0, 0.5, 0.25])


def play(seed, requests, uses_position, gap):
    """The share of the possible gain, and of each segment's three best arms that are found."""
    rng, bandit = np.random.default_rng(seed), Bandit(range(ARMS), seed=seed)
    rates = 0.08 * np.exp(rng.normal(0, 0.5, ARMS) + rng.normal(0, 0.3, (SEGMENTS, ARMS)))
    rates *= np.where(rates >= np.sort(rates)[:, -3:-2], gap, 1)
    names, earned = np.array(list("abc"), object), 0.0
    for _ in range(requests // ROUND):
        shown = bandit.decide({"segment": names[np.arange(ROUND) % SEGMENTS]}, top_k=3)
        segment = np.searchsorted(names, shown["segment"])
        means = rates[segment, shown["action"]] * EXAMINATION[shown["position"] - 1]
        shown["reward"], earned = rng.random(len(means)) < means, earned + means.sum() / requests
        bandit.learn({name: v for name, v in shown.items() if uses_position or name != "position"})
    uniform, order = rates.mean() * EXAMINATION.sum(), np.argsort(-rates)[:, :3]
    best = np.mean(np.take_along_axis(rates, order, 1) @ EXAMINATION)
    last = bandit.decide({"segment": names}, greedy=True, top_k=3)["action"].reshape(SEGMENTS, 3)
    found = np.mean([np.isin(own, played) for own, played in zip(order, last, strict=True)])
    final = np.mean(np.take_along_axis(rates, last, 1) @ EXAMINATION)
    return (earned - uniform) / (best - uniform), found, (final - uniform) / (best - uniform)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--gap", type=float, default=1, help="multiplies the three best rates")
    given = parser.parse_args()
    for uses_position in (True, False):
        each = [
            play(int(seed), given.requests, uses_position, given.gap)
            for seed in given.seeds.split(",")
        ]
        score, found, final = np.mean(each, axis=0)
        print(
            f"{'with' if uses_position else 'without'} positions: {score:.3f} of the gain "
            f"({np.round(each, 3)[:, 0]}); the last ranking has {found:.0%} of the best three, "
            f"and {final:.3f} of the gain",
            flush=True,
        )


if __name__ == "__main__":
    main()
