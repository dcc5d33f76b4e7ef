"""A program that only decides and learns waits for no heavy library, in either install."""

import subprocess
import sys

import mixture_agents

PROGRAM = """
import sys
import mixture_agents
for bandit in (mixture_agents.Bandit(["a", "b"]), mixture_agents.load(sys.argv[1])):
    bandit.learn(bandit.decide({"age": 31, "city": "Oslo"}) | {"reward": 1})
print(*sys.modules)
"""
HEAVY = {"duckdb", "lightgbm", "matplotlib", "scipy", "tensorboard", "tensorflow", "tf_agents"}


def test_making_or_loading_a_bandit_imports_nothing_heavy_and_prints_nothing(tmp_path):
    mixture_agents.Bandit(["a", "b"]).save(tmp_path, export=False)
    done = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("\n")) == (0, "", 1)
    assert {*done.stdout.split()} & {*HEAVY, "mixture_agents.configurables"} == set()
