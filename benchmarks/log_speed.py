"""The CPU time and peak memory of `mixture-train --log`, on a log with 10 arms.

python -m benchmarks.log_speed [--rows 1000000] [--columns 16] [--linear] [--vw]     (Linux)

Start-up is the time for a log of 1,000 rows and 16 columns: imports, the export and the report.
With `--checkout`, it is that copy of the repository that trains, such as an earlier release.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb


def write_log(path: Path, rows: int, columns: int) -> Path:
    """Action a pays if feature a is positive. A `.vw` file gets Vowpal Wabbit's text."""
    names = [f"x{index}" for index in range(columns)]
    draws = [f"round(hash(range, {i}) % 100000 / 1e4 - 5, 4) {x}" for i, x in enumerate(names)]
    query = f"""SELECT *, ([{", ".join(names[:10])}][action] > 0)::INT reward, 0.1 propensity
        FROM (SELECT {", ".join(draws)}, (hash(range) % 10 + 1)::INT AS action
        FROM range({rows}))"""
    if path.suffix == ".vw":
        pairs = ", ".join(f"' {x}:', {x}" for x in names)
        query = f"SELECT concat(action, ':', -reward, ':0.1 |', {pairs}) FROM ({query})"
    duckdb.sql(query).write_csv(str(path), header=path.suffix != ".vw")
    return path


def measure(title: str, rows: int, folder: Path, *words: object) -> float:
    """Runs `python -m` with those words in the folder, and returns its seconds of CPU."""
    command, quiet = [sys.executable, "-m", *map(str, words)], subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words} failed.")
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(
        f"{title}, {rows:,} rows: {seconds:.1f} s of CPU, {rows / seconds:,.0f} rows/s, "
        f"{peak:,.0f} MiB",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000])
    parser.add_argument("--columns", nargs="+", type=int, default=[16], help="at least 10")
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--linear", action="store_true", help="mixture_linear.gin, not the default")
    parser.add_argument("--vw", action="store_true", help="also time Vowpal Wabbit's program")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train = ["mixture_agents.bin.train", f"--root_dir={folder}/run", "--force"]
        if arguments.linear:
            train += ["--gin_file=mixture_from_logs.gin", "--gin_file=mixture_linear.gin"]

        def ours(title: str, rows: int, columns: int) -> float:
            log = write_log(Path(folder, "log.csv"), rows, columns)
            return measure(title, rows, arguments.checkout, *train, f"--log={log}")

        start_up = ours("start-up", 1_000, 16)
        for rows, columns in itertools.product(arguments.rows, arguments.columns):
            seconds = ours(f"ours, {columns:,} columns", rows, columns) - start_up
            print(f"  past start-up: {seconds:.1f} s, {rows / seconds:,.0f} rows/s")
            if arguments.vw:
                log = write_log(Path(folder, "log.vw"), rows, columns)
                vowpal = "vowpalwabbit", "--cb", 10, "--quiet", "-d", log
                measure(f"vw, {columns:,} columns", rows, Path(folder), *vowpal)


if __name__ == "__main__":
    main()
