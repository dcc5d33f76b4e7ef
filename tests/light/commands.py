"""Runs the commands on a small log, in which `a` pays for a large `x` and `b` for a small one."""

import csv
import json
import random
import subprocess
import sys

_HIDING = (
    "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'tf_agents', 'tensorboard']))"
)


def run(command, *flags, is_light=True):
    """In the full install, one that `is_light` cannot import TensorFlow."""
    program = f"{_HIDING * is_light}\nfrom mixture_agents.bin import {command}; {command}.main()"
    return subprocess.run([sys.executable, "-c", program, *flags], capture_output=True, text=True)


def output_of(*command, is_light=True):
    done = run(*command, is_light=is_light)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_log(path, seed):
    rng = random.Random(seed)
    with path.open("w", newline="") as file:
        (writer := csv.writer(file)).writerow(["x", "city", "action", "propensity", "reward"])
        for _ in range(600):
            x, action = rng.random(), rng.choice("ab")
            reward = int((action == "a") == (x > 0.5))
            writer.writerow([x, rng.choice(["Oslo", "Rome"]), action, 0.5, reward])
    return path


def greedy_actions(root, is_light=True):
    """For a large `x`, and a small one."""
    (contexts := root.parent / "contexts.csv").write_text("x,city\n0.9,Oslo\n0.1,Rome\n")
    flags = f"--data={contexts}", f"--output={root.parent}/decided.csv", "--greedy"
    output_of("predict", f"--root_dir={root}", *flags, is_light=is_light)
    with (root.parent / "decided.csv").open() as file:
        return [row["action"] for row in csv.DictReader(file)]


def steps_of(root):
    return json.loads((root / "summary.json").read_text())["environment_steps"]
