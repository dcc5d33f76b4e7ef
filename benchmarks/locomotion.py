"""ppo.gin for a million steps on MuJoCo's tasks.

python -m benchmarks.locomotion FOLDER [--tasks=Hopper-v5,HalfCheetah-v5] [--seeds=0,1,2]

The runs stay in FOLDER, with their reports, and are resumed. Each result is one line of JSON.
"""

import argparse
import itertools
import json
from pathlib import Path

import pandas as pd

import mixture_agents
from mixture_agents.api import process
from multi_component.harness.run_directory import RunDirectory

STEPS, FRESH_EPISODES = 1_000_000, 30


def run(root, task, seed, bindings):
    from multi_component.harness import commands

    summary = mixture_agents.train(
        root, gin_file="ppo.gin", gin_param=bindings, env=task, steps=STEPS, seed=seed, resume=True
    )
    rows = pd.read_json(root / "metrics.jsonl", lines=True).set_index("environment_steps")
    other_starts = {"RunSettings.seed": seed + 1000}
    best = commands.evaluate(RunDirectory(root), [], other_starts, FRESH_EPISODES, is_best=True)
    return {
        "training": rows["train_return"].loc[0.9 * STEPS :].mean(),
        "last": summary["eval_return"],
        "best_on_fresh_episodes": best["eval_return"],
        "seconds": rows["wall_time_seconds"].max(),
    }


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", default="Hopper-v5,HalfCheetah-v5")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--gin_param", action="append", default=[])
    given = parser.parse_args()
    process.start_tensorflow(gpu=False, verbose=False)
    for task, seed in itertools.product(given.tasks.split(","), given.seeds.split(",")):
        result = run(given.folder / f"{task}-{seed}", task, int(seed), given.gin_param)
        print(json.dumps({"task": task, "seed": int(seed), **result}), flush=True)


if __name__ == "__main__":
    main()
