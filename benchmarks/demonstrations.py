"""Starting from a rule, and learning from a log alone, beside d3rlpy's IQL.

  python -m benchmarks.demonstrations rule FOLDER [--only=ppo.gin]... [--seeds=0,1,2]
  python -m benchmarks.demonstrations logs FOLDER [--only=Hopper-v5]... [--peer_python=PYTHON]

PYTHON is that of an environment with d3rlpy. The runs and the logs stay in FOLDER. Each result is
one line of JSON.
"""

import argparse
import itertools
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mixture_agents
from benchmarks import demonstrations_peer as peer
from mixture_agents.api import process
from multi_component.harness.run_directory import RunDirectory

INVENTORY, REORDER = "benchmarks.tools.inventory:Inventory-v0", "benchmarks.tools.inventory:reorder"
TARGET, LOG_SEED = 920, 100
# The step at which a run from the rule is stopped, and the period of the evaluations.
ONLINE = {"ppo.gin": (100_000, 4096), "sac.gin": (12_000, 1000), "portfolio.gin": (12_000, 1000)}
# How the middling policy is trained, the return at which that stops, and the episodes of it and of
# random play, which come to about as many steps.
LOGS = {
    "Pendulum-v1": ("sac.gin", 250, -700, 50, 50),
    "Hopper-v5": ("ppo.gin", 4096, 900, 75, 1100),
}


def curve(root, method, seed, **flags):
    every = ONLINE[method][1]
    bindings = [f"RunSettings.eval_every_steps = {every}", "EpisodicSettings.eval_episodes = 50"]
    flags |= {"gin_file": method, "gin_param": bindings, "seed": seed}
    summary = mixture_agents.train(root, env=INVENTORY, force=True, **flags)
    rows = pd.read_json(root / "metrics.jsonl", lines=True).set_index("environment_steps")
    returns = rows["eval_return"].dropna()
    return summary, returns, next((int(step) for step in returns.index[returns >= TARGET]), None)


def from_the_rule(given, method, seed):
    root, last = given.folder / f"{method}-{seed}", ONLINE[method][0]
    flags = {"demonstrations": REORDER, "callbacks": lambda row: row["environment_steps"] >= last}
    summary, returns, passed = curve(root / "rule", method, seed, **flags)
    *_, alone = curve(root / "nothing", method, seed, target_return=TARGET)
    return {
        "rule": summary["baseline_return"],
        "clone": returns.iloc[0],
        "lowest": returns.min(),
        "last": returns.iloc[-1],
        "steps_to_target": passed,
        "steps_from_nothing": alone,
    }


def mixed_log(folder, task):
    """A folder of two recordings, as `mixture-eval --record` writes them."""
    from multi_component.harness import commands, config

    method, every, target, *episodes = LOGS[task]
    middling, log = RunDirectory(folder / f"{task}-middling"), folder / task / "log"
    if not middling.summary.exists():
        flags = {"gin_param": f"RunSettings.eval_every_steps = {every}", "target_return": target}
        mixture_agents.train(middling.root, gin_file=method, env=task, seed=LOG_SEED, **flags)
    for name, player, count in zip(("middling", "random"), (None, "random"), episodes, strict=True):
        if not (path := log / f"{name}.parquet").exists():
            with config.isolated():
                commands.evaluate(middling, [], {}, count, player=player, record_path=path)
    return log


def offline(log, task, seed, method, updates):
    root, started = log.with_name(f"{method}-{seed}"), time.process_time()
    settings = [f"DemonstrationSettings.{own}" for own in (f"{method=}", f"{updates=}")]
    flags = {"gin_file": "sac.gin", "gin_param": settings, "seed": seed, "force": True}
    mixture_agents.train(root, env=task, demonstrations=log, steps=0, **flags)
    seconds, policy = time.process_time() - started, mixture_agents.load(root)
    returned = peer.score(lambda seen: policy.serve(observation=seen)["action"].numpy(), task)
    return {"return": returned, "cpu_seconds": seconds}


def with_d3rlpy(python, log, rows, task, seed, updates):
    arrays = {
        "observations": np.float32(rows.filter(regex="^observation")),
        "actions": np.float32(rows.filter(regex="^action")),
        "rewards": np.float32(rows["reward"]),
        "terminals": np.float32(rows["terminated"]),
        "timeouts": np.float32(rows["truncated"]),
    }
    np.savez(path := log.with_suffix(".npz"), **arrays)
    job = {"arrays": str(path), "task": task, "seed": seed, "updates": updates}
    command = [python, peer.__file__, json.dumps(job)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def from_a_log(given, task, seed):
    rows = pd.read_parquet(log := mixed_log(given.folder, task))
    middling = pd.read_parquet(log / "middling.parquet")
    found = {"steps": len(rows)}
    for name, own in (("log", rows), ("middling", middling)):
        found[name] = float(own["reward"].sum() / (own["step"] == 0).sum())
    found |= {
        method: offline(log, task, seed, method, given.updates) for method in ("cloning", "iql")
    }
    if given.peer_python:
        found["d3rlpy"] = with_d3rlpy(given.peer_python, log, rows, task, seed, given.updates)
    return found


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("kind", choices=["rule", "logs"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--updates", type=int, default=10_000)
    parser.add_argument("--peer_python")
    given = parser.parse_args()
    process.start_tensorflow(gpu=False, verbose=False)
    run, names = (from_the_rule, ONLINE) if given.kind == "rule" else (from_a_log, LOGS)
    for name, seed in itertools.product(given.only or names, map(int, given.seeds.split(","))):
        print(json.dumps({"name": name, "seed": seed, **run(given, name, seed)}), flush=True)


if __name__ == "__main__":
    main()
