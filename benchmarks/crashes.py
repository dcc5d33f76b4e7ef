"""Kills runs with SIGKILL, resumes them, and counts what was lost.

python -m benchmarks.crashes [--kills 25] [--kinds table log sac self_play]

`--kills` is for each kind. They fall in turn in training, in a save, in an export, and in a start.
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import kinds
from multi_component.harness import metrics, storage
from multi_component.harness.run_directory import RunDirectory

# What shows that a moment has come, and the most seconds to wait after it.
MOMENTS = {
    "export": (".policy.partial", 0.03),
    "save": ("checkpoints/.step_*.partial", 0.03),
    "training": ("tensorboard/*", 0.3),
    "start": ("run.json", 3.0),
}
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["mixture_agents.configurables"])  # Spares each its imports.


def _train(job, folder):
    os.chdir(folder)
    with open("stderr", "w", buffering=1) as sys.stderr:
        job.run()


def _started(job, folder):
    (folder / "stderr").write_text("")  # It may be killed before it opens the file.
    process = _PROCESSES.Process(target=_train, args=(job, folder))
    process.start()
    return process


def _newest(run):
    return max((int(path.name[5:]) for path in run.checkpoints.glob("step_*")), default=0)


def _is_whole(policy):
    import tensorflow as tf
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    with contextlib.suppress(OSError, ValueError, DecodeError, tf.errors.OpError):
        reader = tf.train.load_checkpoint(str(policy / "variables" / "variables"))
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)
        model = SavedModel.FromString((policy / "saved_model.pb").read_bytes())
        return "serving_default" in model.meta_graphs[0].signature_def
    return False


def _kill_at(moment, process, run, generator):
    """Returns where the kill fell, or None if the process had ended."""
    pattern, delay = MOMENTS[moment]

    def signs():
        with contextlib.suppress(OSError):
            return {
                (path, path.stat().st_ino, path.stat().st_mtime) for path in run.root.glob(pattern)
            }
        return set()

    stale = signs()
    while moment != "start" and process.is_alive() and not signs() - stale:
        time.sleep(0.002)
    time.sleep(generator.uniform(0, delay))
    process.kill()
    process.join()
    is_late = moment in ("export", "save") and not signs() - stale
    return None if process.exitcode >= 0 else f"just after {moment}" if is_late else moment


def survive(kind, folder, kills, seed=0):
    """Returns the kills by moment, and a line for each loss."""
    generator, landed, losses = random.Random(seed), collections.Counter(), []
    run, whole = RunDirectory(folder / "killed"), RunDirectory(folder / "whole")
    kinds.write_inputs(folder, (2 * kills + 4) * kind.span)
    _started(kind.job(run.root, kind.span), folder).join()
    moments = itertools.cycle(MOMENTS)
    while landed.total() < kills and not losses:
        moment, before = next(moments), _newest(run)
        process = _started(kind.job(run.root, before + kind.span), folder)
        if fell := _kill_at(moment, process, run, generator):
            landed[fell] += 1
        stderr = (folder / "stderr").read_text()
        checks = {
            "the run failed": process.exitcode > 0,
            "a checkpoint was lost": _newest(run) < before or "damaged" in stderr,
            "it went back": "Resuming" in stderr and f"at step {before:,}." not in stderr,
            "the export is not whole": not _is_whole(run.policy),
        }
        losses += [
            f"{moment}, after step {before}: {loss}" for loss, lost in checks.items() if lost
        ]
    end = _newest(run) + kind.span
    for directory in (run, whole) if kind.exact else (run,):
        _started(kind.job(directory.root, end), folder).join()
    steps = [row[metrics.STEP] for row in metrics.read_rows(run)]
    checks = {
        "a row is doubled": steps != sorted(set(steps)),
        "the run did not end": storage.read_json(run.summary)[metrics.STEP] < end,
        "the rows are not those of an uninterrupted run": kind.exact
        and metrics.read_rows(run) != metrics.read_rows(whole),
    }
    return dict(landed), losses + [loss for loss, lost in checks.items() if lost]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--kills", type=int, default=25)
    parser.add_argument("--kinds", nargs="+", choices=kinds.KINDS, default=list(kinds.KINDS))
    given = parser.parse_args()

    def has_losses(name):
        with tempfile.TemporaryDirectory() as folder:
            landed, losses = survive(kinds.KINDS[name], Path(folder), given.kills)
        print(f"{name}: kills {landed}, losses {losses}", flush=True)
        return bool(losses)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(any(list(pool.map(has_losses, given.kinds))))


if __name__ == "__main__":
    main()
