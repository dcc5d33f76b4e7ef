"""Mean reward over 9,600 decisions in batches of 32, for every table in a folder.

python -m benchmarks.bandit_reward DATA_FOLDER [--only mixture alone vw stock]
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import bandit_peers, bandit_runs
from mixture_agents.bandits.models import defaults
from multi_component import seeding

DECISIONS, BATCH, SEEDS = 9600, 32, (1, 2, 3)
VW_OPTIONS = [
    f"{exploration}{pairs}"
    for exploration in ("--epsilon 0.02", "--bag 4", "--cover 3", "--first 300")
    for pairs in ("", " -q ::")
]


def ours(table: Path, bindings: list[str], seed: int) -> float:
    experiment = bandit_runs.shipped(table, seed, *bindings)
    experiment.advance(DECISIONS)
    return experiment.results()["mean_reward"]


def vw(table: Path, options: str, seed: int) -> float:
    features, arms = (part[:DECISIONS] for part in bandit_peers.load(table, seed))
    return bandit_peers.vowpal_wabbit(features, arms, BATCH, options, seed)(DECISIONS)


def stock(table: Path, seed: int) -> float:
    seeding.seed_everything(seed)
    return bandit_peers.exp3(*bandit_peers.load(table, seed), BATCH)(DECISIONS)


def contenders(table: Path) -> Iterator[tuple[str, str, Callable[[int], float]]]:
    yield "mixture", "mixture.gin", partial(ours, table, [])
    for make in defaults.SUB_AGENTS:
        name = make.keywords["name"]
        alone = f"TableExperiment.sub_agents = [@{name}/{make.func.__name__}]"
        yield "alone", name, partial(ours, table, [alone])
    for options in VW_OPTIONS:
        yield "vw", options, partial(vw, table, options)
    yield "stock", "TF-Agents' Exp3 mixture", partial(stock, table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=["pendigits", "shuttle", "mushroom"])
    parser.add_argument("--only", nargs="+", default=["mixture", "alone", "vw", "stock"])
    arguments = parser.parse_args()
    for table in arguments.tables:
        for group, name, run in contenders(arguments.folder / f"{table}.csv.gz"):
            if group in arguments.only:
                rewards = [run(seed) for seed in SEEDS]
                each = " ".join(f"{reward:.4f}" for reward in rewards)
                print(
                    f"{table} {group} {name}: {statistics.mean(rewards):.4f} ({each})", flush=True
                )


if __name__ == "__main__":
    main()
