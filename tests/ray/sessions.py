"""Runs commands off the network and in a session of their own, and finds what they leave behind."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests import offline

ROOT = Path(__file__).parents[2]
TRAIN = Path(sys.executable).parent / "mixture-train"


def members(session):
    """The living processes of a session."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, own, *_ = stat.read_text().rpartition(")")[2].split()
            found += [int(stat.parent.name)] if int(own) == session and state != "Z" else []
    return found


def wait_until(holds, seconds=240):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextlib.contextmanager
def started(folder, *words):
    """Yields the process, whose output is in `folder / "output"`. Nothing may outlive it."""
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            offline.command(*words),
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
        process.wait(400)
        wait_until(lambda: not members(process.pid), 50)  # Left alone, Ray's agents take a minute.
    finally:
        for pid in members(process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def finished(folder, *words):
    with started(folder, *words) as process:
        pass
    return process.returncode, (folder / "output").read_text()
