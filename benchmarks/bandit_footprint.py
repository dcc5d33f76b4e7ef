"""The demo's wall time, and the memory of one `mixture-train` as it nears a million decisions.

python -m benchmarks.bandit_footprint [--only demo memory]     (Linux)
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = [sys.executable, "-m", "mixture_agents.bin.train"]
MARKS = (100_000, 400_000, 700_000, 980_000)


def demo(root: Path) -> None:
    started = time.perf_counter()
    subprocess.run([*TRAIN, f"--root_dir={root}"], check=True, capture_output=True)
    print(f"demo: {time.perf_counter() - started:.1f} s")


def steps(root: Path) -> int:
    try:
        last = (root / "metrics.jsonl").read_text().splitlines()[-1]
        return json.loads(last)["environment_steps"]
    except (OSError, IndexError, ValueError):
        return 0


def memory(root: Path) -> None:
    command = [*TRAIN, f"--root_dir={root}", "--steps=1000000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        for mark in MARKS:
            while run.poll() is None and steps(root) < mark:
                time.sleep(0.5)
            status = Path(f"/proc/{run.pid}/status").read_text()
            resident = int(status.split("VmRSS:")[1].split()[0])
            print(f"{steps(root):,} decisions: {resident / 1024:,.0f} MiB resident", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["demo", "memory"])
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            {"demo": demo, "memory": memory}[name](Path(folder))


if __name__ == "__main__":
    main()
