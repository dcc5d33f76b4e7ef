"""What is learnt from a uniform log, beside Vowpal Wabbit; and how often intervals hold the truth.

python -m benchmarks.log_quality DATA_FOLDER [--tables pendigits] [--seed 0] [--no_vw]
"""

import argparse
import csv
import gzip
import itertools
import tempfile
from pathlib import Path

import gin
import numpy as np
import vowpalwabbit

import mixture_agents.configurables  # noqa: F401
from benchmarks import log_files
from benchmarks.log_files import Rows
from mixture_agents.bandits.estimators import RunningSums
from mixture_agents.bandits.tf import export
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables.labelled import read_table
from mixture_agents.mixture import routing
from multi_component.harness import commands
from multi_component.harness.run_directory import RunDirectory

LOG_ROWS, LOGS, ROWS_PER_LOG, FLOOR = 20_000, 200, 5_000, 0.05


def train(log: Path, root: Path, seed: int) -> RunDirectory:
    gin.clear_config()
    run = RunDirectory(root)
    with run.held(reuse=False):
        flags = {"RunProblem.log": str(log), "RunSettings.seed": seed}
        commands.train(run, ["mixture_from_logs.gin"], [], flags)
    return run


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


def coverage(run: RunDirectory, held_out: Rows, file: Path, generator: np.random.Generator) -> None:
    """Logs are drawn from the held-out rows, so the truth is the accuracy on those."""
    policy, arms = export.read(run.policy), len(held_out.classes)
    table = read_table(file, "label", TableFormat(), policy.encoder.encoding.types).contexts
    features, legal = policy.encoder.encode(table), np.ones((table.rows, arms), bool)
    proposals = policy.proposer.advise(features, legal, np.zeros(2, np.int32))
    greedy, model = proposals.greedy.numpy(), proposals.rewards.numpy()
    chosen = greedy[np.arange(table.rows), routing.vote(greedy, proposals.probabilities)]
    right = policy.metadata.arms.indices(held_out.classes, TableFormat())[held_out.right]
    linear = greedy[:, next(n for n, name in enumerate(policy.sub_agents) if "linear" in name)]
    truth, model = np.mean(chosen == right), np.clip(model, 0, 1)
    for logger, floor in {"uniform": 1, "the linear sub-agent, with the floor": FLOOR}.items():
        intervals = []
        for _ in range(LOGS):
            rows = generator.integers(table.rows, size=ROWS_PER_LOG)
            usual, any_arm = linear[rows], generator.integers(arms, size=len(rows))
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
            run = train(log, Path(folder, "run"), arguments.seed)
            file = held_out.write_labelled(Path(folder, "held_out.csv"))
            flags = {"RunProblem.data": str(file), "RunProblem.label": "label"}
            print(f"{name}: ours {commands.evaluate(run, [], flags, None)['mean_reward']:.4f}")
            scores = {} if arguments.no_vw else vowpal_wabbit(rows, played, held_out)
            for options, score in scores.items():
                print(f"  vw {options}: {score:.4f}", flush=True)
            coverage(run, held_out, file, generator)


if __name__ == "__main__":
    main()
