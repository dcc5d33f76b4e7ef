"""The time and peak memory of `mixture-train --log` with 16 features and 10 arms.

python -m benchmarks.log_speed [--rows 1000000 10000000] [--linear] [--vw]     (Linux)

Start-up is the time for a log of 1,000 rows: imports, tracing, the export and the report.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

FEATURES = [f"x{index}" for index in range(16)]


def write_log(path: Path, rows: int) -> Path:
    """Action a pays if feature a is positive. A `.vw` file gets Vowpal Wabbit's text."""
    draws = [f"round(hash(range, {i}) % 100000 / 1e4 - 5, 4) {x}" for i, x in enumerate(FEATURES)]
    query = f"""SELECT *, ([{", ".join(FEATURES[:10])}][action] > 0)::INT reward, 0.1 propensity
        FROM (SELECT {", ".join(draws)}, (hash(range) % 10 + 1)::INT AS action
        FROM range({rows}))"""
    if path.suffix == ".vw":
        pairs = ", ".join(f"' {x}:', {x}" for x in FEATURES)
        query = f"SELECT concat(action, ':', -reward, ':0.1 |', {pairs}) FROM ({query})"
    duckdb.sql(query).write_csv(str(path), header=path.suffix != ".vw")
    return path


def measure(title: str, rows: int, *words: object) -> float:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", *map(str, words)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise RuntimeError(f"{words} failed.")
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(
        f"{title}, {rows:,} rows: {seconds:.1f} s, {cpu:.1f} s of CPU, {peak:,.0f} MiB", flush=True
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000])
    parser.add_argument("--linear", action="store_true", help="mixture_linear.gin, not the default")
    parser.add_argument("--vw", action="store_true", help="also time Vowpal Wabbit's program")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train = ["mixture_agents.bin.train", f"--root_dir={folder}/run", "--force"]
        if arguments.linear:
            train += ["--gin_file=mixture_from_logs.gin", "--gin_file=mixture_linear.gin"]

        def ours(rows: int) -> float:
            return measure("ours", rows, *train, f"--log={write_log(Path(folder, 'l.csv'), rows)}")

        start_up = ours(1_000)
        for rows in arguments.rows:
            seconds = ours(rows)
            print(
                f"  {rows / seconds:,.0f} rows/s; {rows / (seconds - start_up):,.0f} past start-up"
            )
            if arguments.vw:
                log = write_log(Path(folder, "l.vw"), rows)
                seconds = measure("vw", rows, "vowpalwabbit", "--cb", 10, "--quiet", "-d", log)
                print(f"  {rows / seconds:,.0f} rows/s")


if __name__ == "__main__":
    main()
