"""What is learnt from a uniform log, beside Vowpal Wabbit; and how often intervals hold the truth.

python -m benchmarks.log_quality DATA_FOLDER [--tables pendigits] [--seed 0] [--no_vw]
"""

import argparse
import csv
import gzip
import itertools
import tempfile
from pathlib import Path

import numpy as np
import vowpalwabbit

from benchmarks import log_files
from benchmarks.log_files import Rows
from mixture_agents import Bandit
from mixture_agents.bandits.estimators import RunningSums

LOG_ROWS, EARLIER_ROWS, LOGS, ROWS_PER_LOG, FLOOR = 20_000, 500, 200, 5_000, 0.05


def columns(rows: Rows) -> dict[str, list[str]]:
    return dict(zip(rows.header, rows.cells.T.tolist(), strict=True))


def trained(log: Path, rows: Rows, seed: int) -> Bandit:
    bandit = Bandit(rows.classes.tolist(), seed=seed)
    bandit.learn(log)
    return bandit


def greedy(bandit: Bandit, rows: Rows) -> np.ndarray:
    """The index in the classes of each row's action."""
    return rows.classes.searchsorted(bandit.decide(columns(rows), greedy=True)["action"])


def as_vowpal_wabbit(rows: Rows, like: Rows, standardised: bool) -> list[str]:
    if not like.cells[0, 0].lstrip("-").isdigit():
        return ["| " + " ".join(map("{}={}".format, rows.header, row)) for row in rows.cells]
    x, fitted = rows.cells.astype(float), like.cells.astype(float)
    x = (x - fitted.mean(axis=0)) / fitted.std(axis=0) if standardised else x
    return ["| " + " ".join(map("{}:{:.5g}".format, rows.header, row)) for row in x]


def vowpal_wabbit(log: Rows, played: np.ndarray, held_out: Rows) -> dict[str, float]:
    """Its accuracy with each of a few settings; the held-out rows then pick the best for it."""
    arms, scores = len(log.classes), {}
    labels = [f"{a + 1}:{-int(a == b)}:{1 / arms} " for a, b in zip(played, log.right, strict=True)]
    for standardised in (False, True):
        lines, tests = (as_vowpal_wabbit(rows, log, standardised) for rows in (log, held_out))
        for kind, pairs in itertools.product(("mtr", "dr"), ("", " --cb_force_legacy -q ::")):
            options = f"--cb {arms} --cb_type {'dm' if pairs and kind == 'mtr' else kind}{pairs}"
            workspace = vowpalwabbit.Workspace(f"{options} --quiet")
            for label, line in zip(labels, lines, strict=True):
                workspace.learn(label + line)
            chosen = np.array([workspace.predict(line) for line in tests]) - 1
            scores[options + ", standardised" * standardised] = np.mean(chosen == held_out.right)
    return scores


def coverage(
    bandit: Bandit, before: Bandit, held_out: Rows, generator: np.random.Generator
) -> None:
    """Logs are drawn from the held-out rows, so the truth is the accuracy on those."""
    chosen, earlier, right = greedy(bandit, held_out), greedy(before, held_out), held_out.right
    scores, arms = bandit.scores(columns(held_out)), len(held_out.classes)
    model = np.clip([scores[name] for name in held_out.classes], 0, 1).T
    truth = np.mean(chosen == right)
    for logger, floor in {"uniform": 1, "the earlier policy, with the floor": FLOOR}.items():
        intervals = []
        for _ in range(LOGS):
            rows = generator.integers(len(right), size=ROWS_PER_LOG)
            usual, any_arm = earlier[rows], generator.integers(arms, size=len(rows))
            played = np.where(generator.random(len(rows)) < floor, any_arm, usual)
            propensity = floor / arms + (1 - floor) * (played == usual)
            predictions = model[rows, played], model[rows, chosen[rows]]
            outcomes = played == right[rows], propensity, played == chosen[rows]
            sums = RunningSums().add(*outcomes, *predictions)
            intervals.append([sums.ips(), sums.snips(), sums.doubly_robust()])
        _, low, high = np.moveaxis(intervals, 2, 0)
        held, width = ((low <= truth) & (truth <= high)).mean(axis=0), (high - low).mean(axis=0)
        print(f"  logged by {logger}: ips, snips, dr hold {held}, with widths {width.round(3)}")


def open_bandit(folder: Path) -> None:
    """The uniform policy's value from a log of Thompson sampling over 34 arms."""
    with gzip.open(folder / "obd_men_bts.csv.gz", "rt") as file:
        rows = [(row["click"], row["propensity_score"]) for row in csv.DictReader(file)]
    sums = RunningSums().add(*np.array(rows, float).T, 1 / 34)
    print(f"Open Bandit: {sums.ips()}, {sums.snips()}, {sums.effective_rows:.0f} effective rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=log_files.TABLES)
    parser.add_argument("--no_vw", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    open_bandit(arguments.data)
    for name in arguments.tables:
        generator = np.random.default_rng(arguments.seed)
        rest, held_out = log_files.split(arguments.data, name, generator)
        rows = rest.sample(LOG_ROWS, generator)
        played = generator.integers(len(rows.classes), size=LOG_ROWS)
        with tempfile.TemporaryDirectory() as folder:
            log = rows.write_uniform_log(Path(folder, "log.csv"), played)
            bandit = trained(log, rows, arguments.seed)
            rows.take(first := np.arange(EARLIER_ROWS)).write_uniform_log(log, played[first])
            before = trained(log, rows, arguments.seed)
        print(f"{name}: ours {np.mean(greedy(bandit, held_out) == held_out.right):.4f}")
        scores = {} if arguments.no_vw else vowpal_wabbit(rows, played, held_out)
        for options, score in scores.items():
            print(f"  vw {options}: {score:.4f}", flush=True)
        coverage(bandit, before, held_out, generator)


if __name__ == "__main__":
    main()
