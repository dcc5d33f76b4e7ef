"""Rounds of decide, join and retrain, through the commands, from a short uniform log.

python -m benchmarks.log_rounds DATA_FOLDER [--table pendigits] [--rounds 10] [--rows 1000]
"""

import argparse
import csv
import importlib
import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import log_files

FIRST_LOG_ROWS = 200


def command(name: str, **flags: object) -> None:
    """Runs the command in a process of its own, forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mixture_agents.configurables"])
    words = [f"--{key}={value}" for key, value in flags.items()]
    process = context.Process(target=_main_of, args=(name, words))
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"{name} {words} failed.")


def _main_of(name: str, words: list[str]) -> None:
    sys.argv, sys.stdout = [name, *words], sys.stderr
    importlib.import_module(f"mixture_agents.bin.{name}").main()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--table", default="pendigits")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=1000)
    arguments, generator = parser.parse_args(), np.random.default_rng(0)
    table, _ = log_files.split(arguments.data, arguments.table, generator)
    with tempfile.TemporaryDirectory() as folder:
        run, log, contexts, output = (Path(folder, n) for n in ("run", "l.csv", "c.csv", "d.csv"))
        played = generator.integers(len(table.classes), size=FIRST_LOG_ROWS)
        table.sample(FIRST_LOG_ROWS, generator).write_uniform_log(log, played)
        for number in range(1, arguments.rounds + 1):
            command("train", root_dir=run, log=log, resume=True)
            rows = table.sample(arguments.rows, generator)
            command("predict", root_dir=run, data=rows.write(contexts), output=output, seed=number)
            with output.open(newline="") as file:
                header, *lines = csv.reader(file)
            rewards = np.array(lines)[:, header.index("action")] == rows.classes[rows.right]
            joined = ([*line, int(reward)] for line, reward in zip(lines, rewards, strict=True))
            log_files.write_csv(log, [*header, "reward"], joined)
            print(f"round {number}: mean reward {rewards.mean():.3f}", flush=True)


if __name__ == "__main__":
    main()
