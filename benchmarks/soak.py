"""Long runs of each kind, side by side: resident memory, and steps for each second of CPU time.

python -m benchmarks.soak [--minutes 30] [--kinds table log sac self_play]     (Linux)

The runs are small, so that they save, evaluate and log as often as far longer ones would.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import kinds
from multi_component.harness import metrics
from multi_component.harness.run_directory import RunDirectory

SPANS = 6
_LOG_ROWS = 20_000_000
_SMALL_BATCHES = {"log": ["TableExperiment.max_log_batch_size = 32"]}  # Or it would end early.


def _train(name, folder):
    os.chdir(folder)
    kind = kinds.KINDS[name]
    periods = [f"RunSettings.{what}_every_steps = {50 * kind.span}" for what in ("save", "eval")]
    periods += [f"RunSettings.log_every_steps = {2 * kind.span}"]
    with open(f"{name}.stderr", "w") as sys.stderr:
        kind.job(Path(name), 10**10, *periods, *_SMALL_BATCHES.get(name, [])).run()


def _sample(process, run):
    """Steps, CPU seconds and resident MiB."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    rows = metrics.read_rows(run) if run.metrics.exists() else []
    resident = int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    return rows[-1][metrics.STEP] if rows else 0, seconds, resident


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--kinds", nargs="+", choices=kinds.KINDS, default=list(kinds.KINDS))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        kinds.write_inputs(Path(folder), _LOG_ROWS if "log" in given.kinds else 500)
        runs, last = {}, dict.fromkeys(given.kinds, (0, 0.0))
        for name in given.kinds:
            process = multiprocessing.Process(target=_train, args=(name, folder))
            process.start()
            stack.callback(process.join)
            stack.callback(process.terminate)
            runs[name] = process, RunDirectory(Path(folder, name))
        for span in range(1, SPANS + 1):
            time.sleep(60 * given.minutes / SPANS)
            for name, (process, run) in runs.items():
                if not process.is_alive():
                    sys.exit(f"{name} ended: {Path(folder, f'{name}.stderr').read_text()[-500:]}")
                steps, seconds, resident = _sample(process, run)
                rate = (steps - last[name][0]) / (seconds - last[name][1])
                last[name] = steps, seconds
                print(
                    f"{name}, minute {span * given.minutes / SPANS:g}: {steps:,} steps in "
                    f"{seconds:.0f} CPU s, {rate:,.0f} a CPU second, {resident:,.0f} MiB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
