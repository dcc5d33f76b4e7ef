"""Decisions a second, acting and learning: four linear sub-agents, 16 features, 10 arms.

python -m benchmarks.bandit_speed DATA_FOLDER [--batch 1 32]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import bandit_peers, bandit_runs

ROUND_SECONDS, ROUNDS = 1.0, 3


def ours(table: Path, batch: int) -> Callable[[int], None]:
    size = f"TableExperiment.batch_size = {batch}"
    experiment = bandit_runs.shipped(table, 1, *bandit_runs.FOUR_LINEAR, size)
    return lambda decisions: experiment.advance(experiment.steps + decisions)


def timed(play: Callable[[int], object], decisions: int) -> float:
    started = time.perf_counter()
    play(decisions)
    return time.perf_counter() - started


def measure(play: Callable[[int], object], batch: int) -> str:
    first, decisions = timed(play, batch), 8 * batch
    while timed(play, decisions) < ROUND_SECONDS / 2:
        decisions *= 2
    rate = statistics.median(decisions / timed(play, decisions) for _ in range(ROUNDS))
    return f"{rate:,.0f} a second, after {first:.1f} s for the first batch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    arguments = parser.parse_args()
    table = arguments.folder / "pendigits.csv.gz"
    data = bandit_peers.load(table, 1)
    players = {
        "ours, ridge sub-agents": partial(ours, table),
        "Vowpal Wabbit --bag 4": partial(bandit_peers.vowpal_wabbit, *data, options="--bag 4"),
        "ours, stock sub-agents": partial(bandit_peers.exp3, *data, ours=True),
        "TF-Agents' mixture": partial(bandit_peers.exp3, *data),
    }
    for batch in arguments.batch:
        for name, make in players.items():
            print(f"batch {batch}, {name}: {measure(make(batch), batch)}", flush=True)


if __name__ == "__main__":
    main()
