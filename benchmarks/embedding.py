"""A context that is one embedding of 384 numbers: ours beside a ridge Thompson sampler.

python -m benchmarks.embedding [--seeds 0 1 2]

Each embedding is a mix of 20 topics with noise, of length 1. Each of 10 arms suits some topics.
"""

import argparse
import time

import numpy as np
import threadpoolctl

from benchmarks.tools import traffic
from benchmarks.traffic import Ours

WIDTH, TOPICS, DECISIONS, ROUND = 384, 20, 20_000, 200


class Topics(traffic.Traffic):
    arm_count = 10

    def draw(self, rng):
        self.axes = rng.normal(size=(TOPICS, WIDTH)) / TOPICS**0.5
        self.tastes = rng.normal(size=(TOPICS, self.arm_count)) / TOPICS**0.5

    def contexts(self, rows, rng):
        self.topics = rng.normal(size=(rows, TOPICS))
        vectors = self.topics @ self.axes + rng.normal(size=(rows, WIDTH))
        return {"text": vectors / np.linalg.norm(vectors, axis=1, keepdims=True)}

    def means(self, contexts, progress):
        return traffic.sigmoid(-2 + self.topics @ self.tastes)


class RidgeThompson:
    """A penalty of 1, and draws of 0.1 times the posterior's root, refitted in each round."""

    def __init__(self, arms, seed):
        self.generator, self.moments = np.random.default_rng(seed), np.zeros((len(arms), WIDTH + 1))
        self.gram, self.inverse = np.tile(np.eye(WIDTH + 1), (2, len(arms), 1, 1))

    def decide(self, contexts):
        x = self.x = np.column_stack([np.ones(len(contexts["text"])), contexts["text"]])
        solved = x @ self.inverse
        mean, std = (solved @ self.moments[..., None])[..., 0], (solved * x).sum(axis=2) ** 0.5
        return self.generator.normal(mean, 0.1 * std).argmax(axis=0)

    def learn(self, contexts, arms, rewards):
        for arm in np.unique(arms):
            x = self.x[arms == arm]
            self.gram[arm] += x.T @ x
            self.moments[arm] += rewards[arms == arm] @ x
            self.inverse[arm] = np.linalg.inv(self.gram[arm])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    threadpoolctl.threadpool_limits(1)
    for make in (Ours, RidgeThompson):
        worlds, started = map(Topics, seeds), time.process_time()
        scores = [traffic.play(w, make(w.arms, w.seed), DECISIONS, ROUND) for w in worlds]
        seconds = (time.process_time() - started) / len(seeds)
        print(f"{make.__name__}: {np.mean(scores):.3f}, in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
