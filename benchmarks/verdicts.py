"""How often the verdict ships, and its intervals hold the truth; and what it says of real tests.

python -m benchmarks.verdicts [clicks] [rankings] [tests] [--data=DATA] [--logs=200]
"""

import argparse
import collections
import logging
from pathlib import Path

import numpy as np
import pandas

from mixture_agents import Bandit, PooledLinearBanditAgent

RATE, SEGMENTS = 0.02, 5
QUALITY = np.linspace(0.9, 0.3, 20)  # Of the ranked arms, for the keenest visitor.
KEENNESS = 0.4, 0.8  # The beta distribution of the visitors' factors, which no column shows.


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


def clicks(logs, rows=50_000):
    for arms, usual in [(5, 0), (20, 0), (5, 0.8)]:
        bandit = policy(arms)
        for lift in (0, 0.3):
            rng = np.random.default_rng([arms, int(10 * usual), int(10 * lift)])
            found = (bandit.evaluate(simulated(rng, rows, arms, lift, usual)) for _ in range(logs))
            verdicts = [scores["verdict"] for scores in found]
            ships = np.mean([each["decision"] == "ship" for each in verdicts])
            holds = np.mean([_holds(each["lift"], lift * RATE) for each in verdicts])
            print(
                f"{arms} arms, {1 - usual:.0%} at random, a true lift of {lift:.0%}: ships "
                f"{ships:.1%}, and the interval holds the truth {holds:.1%}",
                flush=True,
            )


def rankings(logs, requests=1000):
    """The bandit judges its greedy ranking on its own log, half of which is random."""
    arms = np.arange(len(QUALITY)).repeat(50)
    bandit = Bandit(range(20), seed=0, exploration_floor=0.5, sub_agents=[PooledLinearBanditAgent])
    bandit.learn({"action": arms, "reward": QUALITY[arms], "propensity": 1 / len(QUALITY)})
    keenness = KEENNESS[0] / sum(KEENNESS)
    for top_k in (5, 10):
        rng, found = np.random.default_rng(top_k), collections.defaultdict(list)
        best = [row["action"] for row in bandit.decide(greedy=True, top_k=top_k)]
        usual = bandit.decide({"visit": range(100_000)}, top_k=top_k)["action"]
        truth, base = (keenness * QUALITY[each].mean() for each in (best, usual))
        for _ in range(logs):
            log = bandit.decide(pandas.DataFrame({"visit": range(requests)}), top_k=top_k)
            rates = rng.beta(*KEENNESS, requests)[log.pop("visit")] * QUALITY[log["action"]]
            log["reward"] = 1 * (rng.random(len(log)) < rates)
            for name, own in _forms(log, rng).items():
                scores = bandit.evaluate(own)
                lift, estimates = scores["verdict"]["lift"], scores["estimates"]["mixture"]
                holds = [_holds(each, truth) for each in estimates.values()]
                found[name].append([_holds(lift, truth - base), *holds, lift["high"] - lift["low"]])
        for name, own in found.items():
            text = "lift {:.1%}, ips {:.1%}, snips {:.1%}, dr {:.1%}; the lift's width {:.3f}"
            print(f"k = {top_k}, {name}: {text.format(*np.mean(own, axis=0))}", flush=True)


def _forms(log, rng):
    foreign = log.drop(columns="decision_id")
    return {
        "ours, shuffled, a fifth missing": log.sample(frac=0.8, random_state=rng),
        "no ids, in order": foreign,
        "no ids, shuffled": foreign.sample(frac=1, random_state=rng),
        "each row taken for a request": foreign.assign(request_id=range(len(log))),
    }


def tests(logs, rows=10_000):
    """A/B tests. The policy has learnt that arm 0 is best, in every segment or in all but one."""
    for arms, gap, is_constant in [
        (2, 0, 0),
        (10, 0, 0),
        (2, 0.04, 0),
        (2, 0.04, 1),
        (10, 0.02, 1),
    ]:
        rng, rates = np.random.default_rng([arms, is_constant]), np.full(arms, 0.1)
        rates[0] += gap
        segment, arm = np.divmod(np.arange(SEGMENTS * arms).repeat(20), arms)
        bandit = Bandit(range(arms), seed=0, sub_agents=[PooledLinearBanditAgent])
        bandit.learn(_log(segment, arm, 1 / arms, arm == ((segment == 0) & (not is_constant))))
        verdicts = []
        for _ in range(logs):
            segment, arm = rng.integers(SEGMENTS, size=rows), rng.integers(arms, size=rows)
            log = _log(segment, arm, 1 / arms, rng.random(rows) < rates[arm])
            verdicts.append(bandit.evaluate(log)["verdict"])
        pays = np.mean([each["over_best_arm"]["decision"] == "ship" for each in verdicts])
        advice = collections.Counter(each["worth_shipping"] for each in verdicts)
        print(
            f"{arms} arms, the best by {gap}, a {'constant' if is_constant else 'varying'} policy: "
            f"personalising pays {pays:.1%}; ships the arm {advice['best_arm'] / logs:.1%}, and "
            f"the policy {advice['policy'] / logs:.1%}",
            flush=True,
        )


def real(folder):
    """The default bandit learns from half of the people, and is judged on the others."""
    email, outcomes = (
        pandas.read_csv(folder / "email_test.csv.gz"),
        ["visit", "conversion", "spend"],
    )
    contexts = email.drop(columns=outcomes).rename(columns={"treatment": "action"})
    logs = {f"e-mail, {n}": contexts.assign(reward=email[n], propensity=1 / 3) for n in outcomes}
    logs |= {n: pandas.read_csv(folder / f"{n}.csv.gz") for n in ("coat", "information-offer")}
    for name, log in logs.items():
        person = pandas.factorize(log.pop("meta:user") if "meta:user" in log else log.index)[0]
        for seed in range(3):
            is_learnt = np.random.default_rng(seed).random(len(log))[person] < 0.5
            bandit = Bandit(sorted(set(log["action"])), seed=seed)
            bandit.learn(log[is_learnt])
            verdict = bandit.evaluate(log[~is_learnt])["verdict"]
            lifts = (each["relative_lift"] for each in (verdict, verdict["over_best_arm"]))
            texts = ["{value:+.0%} ({low:+.0%} to {high:+.0%})".format(**each) for each in lifts]
            print(f"{name}, seed {seed}: {' and '.join(texts)}. {verdict['headline']}", flush=True)


def _holds(interval, truth):
    return interval["low"] <= truth <= interval["high"]


def main():
    parts = {part.__name__: part for part in (clicks, rankings, tests)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Some of {', '.join(parts)}.")
    parser.add_argument("--data", type=Path, help="A folder with the real tests.")
    parser.add_argument("--logs", type=int, default=200)
    given = parser.parse_args()
    logging.getLogger("mixture_agents").setLevel(logging.ERROR)
    for name in given.parts or ([] if given.data else parts):
        parts[name](given.logs)
    if given.data:
        real(given.data)


if __name__ == "__main__":
    main()
