"""How often the verdict ships, and its interval holds the truth, on logs with 2% clicks.

python -m benchmarks.verdicts [--logs=200] [--rows=50000]
"""

import argparse

import numpy as np

from mixture_agents import Bandit, PooledLinearBanditAgent

RATE, SEGMENTS = 0.02, 5


def policy(arms):
    """It plays the arm that has its segment's number."""
    segment, arm = np.divmod(np.arange(SEGMENTS * arms).repeat(20), arms)
    bandit = Bandit(range(arms), seed=0, sub_agents=[PooledLinearBanditAgent])
    bandit.learn(_log(segment, arm, 1 / arms, segment == arm))
    return bandit


def simulated(rng, rows, arms, lift, usual):
    """The logging policy plays the next arm with the probability `usual`, or else at random."""
    odds = np.full(arms, (1 - usual) / arms) + usual * (np.arange(arms) == 1)
    rates = np.full(arms, RATE * (1 - odds[0] * (1 + lift)) / (1 - odds[0]))
    rates[0] = RATE * (1 + lift)
    segment, offset = rng.integers(SEGMENTS, size=rows), rng.choice(arms, rows, p=odds)
    return _log(segment, (segment + offset) % arms, odds[offset], rng.random(rows) < rates[offset])


def _log(segment, arm, propensity, reward):
    names = np.array(list("abcde"), object)
    return {
        "segment": names[segment],
        "action": arm,
        "propensity": propensity,
        "reward": 1.0 * reward,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--rows", type=int, default=50_000)
    given = parser.parse_args()
    for arms, usual in [(5, 0), (20, 0), (5, 0.8)]:
        bandit = policy(arms)
        for lift in (0, 0.3):
            rng = np.random.default_rng([arms, int(10 * usual), int(10 * lift)])
            logs = (simulated(rng, given.rows, arms, lift, usual) for _ in range(given.logs))
            verdicts = [bandit.evaluate(log)["verdict"] for log in logs]
            ships = np.mean([each["decision"] == "ship" for each in verdicts])
            holds = np.mean(
                [v["lift"]["low"] <= lift * RATE <= v["lift"]["high"] for v in verdicts]
            )
            print(
                f"{arms} arms, {1 - usual:.0%} at random, a true lift of {lift:.0%}: ships "
                f"{ships:.1%}, and the interval holds the truth {holds:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
