"""How often the lift over a holdout shows a false win, and how soon it shows a true one.

    python -m benchmarks.lift_sequence

Each of 200 runs is read daily for 30 days. Users return, some far more often than others, and each
has a rate of their own. It simulates the estimator alone, so the policy does not learn.
"""

import argparse

import numpy as np

from mixture_agents.bandits.learning import sequences
from mixture_agents.bandits.learning.sequences import BUCKETS

RUNS, LOOKS, USERS = 200, 30, 50_000
RATE = 0.05


def days(generator, kind, lift, share, daily):
    """Each day's rows: the user's bucket, whether the user is in the holdout, and the reward."""
    activity = generator.lognormal(0, 1, USERS)
    rate, is_held = generator.beta(1, 1 / RATE - 1, USERS), generator.random(USERS) < share
    visits = generator.choice(USERS, (LOOKS, daily), p=activity / activity.sum())
    chance = rate[visits] * np.where(is_held[visits], 1, 1 + lift)
    reward = 1.0 * (generator.random(visits.shape) < chance)
    if kind == "revenue":
        reward[reward > 0] = generator.lognormal(3, 1.5, int(reward.sum()))
    return generator.integers(BUCKETS, size=USERS)[visits], is_held[visits], reward


def looks(bucket, is_held, reward, share):
    """The sequence's ends, the usual interval's lower one, and the check of sizes, each day."""
    cell = (np.arange(LOOKS)[:, None] * 2 + is_held) * BUCKETS + bucket
    weight = np.where(is_held, 1 - share, share).ravel()
    terms = sequences.terms(np.ones(weight.size), weight, reward.ravel())
    sums = [np.bincount(cell.ravel(), each, LOOKS * 2 * BUCKETS) for each in terms]
    new, old = np.stack(sums, -1).reshape(LOOKS, 2, BUCKETS, -1).cumsum(0).swapaxes(0, 1)
    value, margin, *_ = sequences.between_groups(new, old)
    usual = value - 1.96 * np.sqrt(sum(map(variance_by_row, (new.sum(1), old.sum(1)))))
    return value - margin, value + margin, usual, sequences.are_sizes_wrong(new, old)


def variance_by_row(total):
    count, weight, earned, _, squares = total.T
    return (squares / weight - (earned / weight) ** 2) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--holdout", type=float, default=0.1)
    parser.add_argument("--daily", type=int, default=20_000, help="Decisions a day.")
    flags = parser.parse_args()
    print("reward   lift  wins  usual wins  ever missed  size alarms  median day of the first win")
    for kind, mean in (("clicks", RATE), ("revenue", RATE * np.exp(3 + 1.5**2 / 2))):
        for lift in (0, 0.1, 0.3):
            generator, share = np.random.default_rng(0), flags.holdout
            runs = (days(generator, kind, lift, share, flags.daily) for _ in range(RUNS))
            low, high, usual, alarm = np.array([looks(*run, share) for run in runs]).swapaxes(0, 1)
            events = low > 0, usual > 0, (low > lift * mean) | (high < lift * mean), alarm > 0
            rates = "".join(f"{each.any(1).mean():>10.1%}" for each in events)
            day = np.median(np.where((low > 0).any(1), (low > 0).argmax(1) + 1, np.inf))
            print(f"{kind:<9}{lift:>4.0%}{rates}  {f'{day:g}' if day <= LOOKS else 'later'}")


if __name__ == "__main__":
    main()
