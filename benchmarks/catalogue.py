"""A shop of 5,000 items with 30 candidates in each request: ours beside Vowpal Wabbit.

python -m benchmarks.catalogue score [--learners=vw,ours] [--seeds=0,1,2]
python -m benchmarks.catalogue size [--items=50000]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.tools import catalogue as simulator

VW_SETTINGS = {
    "vw-epsilon": "--epsilon 0.05",
    "vw-epsilon-slow": "--epsilon 0.05 -l 0.03",
    "vw-squarecb": "--squarecb --gamma_scale 1000",
    "vw-squarecb-slow": "--squarecb --gamma_scale 1000 -l 0.03",
}


class Ours:
    def __init__(self, shop):
        from mixture_agents import Bandit

        self.bandit = Bandit(shop.items, seed=shop.seed)

    def decide(self, contexts, candidates):
        lists = [
            [{"id": name, "discount": discount} for name, discount in zip(*row, strict=True)]
            for row in zip(candidates["id"].tolist(), candidates["discount"].tolist(), strict=True)
        ]
        self.decided = self.bandit.decide(contexts | {"candidates": lists})
        return (candidates["id"] == self.decided["action"].astype(str)[:, None]).argmax(axis=1)

    def learn(self, contexts, candidates, positions, rewards):
        self.bandit.learn(self.decided | {"reward": rewards})


class VowpalWabbit:
    """Numbers are standardised, and skewed ones are logarithms, as its users would have them."""

    def __init__(self, shop, setting):
        import vowpalwabbit

        self.model = vowpalwabbit.Workspace(f"--cb_explore_adf -q ua --quiet -b 22 {setting}")
        self.rng, items = np.random.default_rng(shop.seed), shop.items
        prices = _standardised("price", items["price"])
        self.items = {
            name: f"|a {category} {brand} price:{price:.3f}"
            for name, category, brand, price in zip(
                items["id"], items["category"], items["brand"], prices, strict=True
            )
        }

    def decide(self, contexts, candidates):
        words = [
            [f"{name}:{v:.3f}" for v in _standardised(name, values).tolist()]
            if values.dtype.kind == "f"
            else values.tolist()
            for name, values in contexts.items()
        ]
        rows = zip(candidates["id"].tolist(), candidates["discount"].tolist(), strict=True)
        self.examples = [
            [f"shared |u {' '.join(shared)}"]
            + [f"{self.items[i]} discount:{10 * d:g} |i {i}" for i, d in zip(*row, strict=True)]
            for shared, row in zip(zip(*words, strict=True), rows, strict=True)
        ]
        self.odds = np.array([self.model.predict(example) for example in self.examples])
        edges = self.odds.cumsum(axis=1)
        return (edges < self.rng.random((len(edges), 1)) * edges[:, -1:]).sum(axis=1)

    def learn(self, contexts, candidates, positions, rewards):
        for example, odds, at, reward in zip(
            self.examples, self.odds, positions, rewards, strict=True
        ):
            example[at + 1] = f"0:{-reward}:{odds[at]} {example[at + 1]}"
            self.model.learn(example)


class Timed:
    """Counts the CPU seconds that a learner takes in each round."""

    def __init__(self, learner):
        self.learner, self.seconds = learner, []

    def decide(self, *given):
        started = time.process_time()
        chosen = self.learner.decide(*given)
        self.seconds.append(time.process_time() - started)
        return chosen

    def learn(self, *given):
        started = time.process_time()
        self.learner.learn(*given)
        self.seconds[-1] += time.process_time() - started


def _standardised(name, values):
    values = np.log(values + 0.01) if name in ("spend", "price") else values
    return (values - values.mean()) / values.std()


def score(given):
    for name in given.learners.replace("vw,", ",".join(VW_SETTINGS) + ",").strip(",").split(","):
        for seed in map(int, given.seeds.split(",")):
            shop = simulator.Shop(seed)
            timed = Timed(Ours(shop) if name == "ours" else VowpalWabbit(shop, VW_SETTINGS[name]))
            earned = simulator.play(shop, timed, given.decisions)
            speed = given.decisions / sum(timed.seconds)
            print(f"{name}, seed {seed}: {earned:.3f}, {speed:,.0f} requests a second", flush=True)


def size(given):
    simulator.ITEMS = given.items
    shop = simulator.Shop(0)
    simulator.play(shop, timed := Timed(Ours(shop)), given.decisions)
    with tempfile.TemporaryDirectory() as folder:
        timed.learner.bandit.save(folder)
        export, run = (
            sum(path.stat().st_size for path in Path(folder, part).rglob("*")) / 1e6
            for part in ("policy", ".")
        )
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"{given.items:,} items: {1e3 * np.median(timed.seconds):.0f} microseconds a request, "
        f"export {export:.1f} MB, run {run:.1f} MB, process {memory:,.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["score", "size"])
    parser.add_argument("--learners", default="vw,ours")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--items", type=int, default=5000)
    parser.add_argument("--decisions", type=int, default=100_000)
    given = parser.parse_args()
    {"score": score, "size": size}[given.what](given)


if __name__ == "__main__":
    main()
