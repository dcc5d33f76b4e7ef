"""As a library, a bandit prints nothing, and imports TensorFlow only to export."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

USING = """
import copy, pickle, sys
import mixture_agents
from tests.mixture_agents.bandits import worlds

root = sys.argv[1]
bandit = mixture_agents.Bandit(worlds.ARMS)
for row in worlds.visitors(40, 0):
    bandit.learn(worlds.rewarded(bandit.decide(row)))
bandit.learn(worlds.uniform_log(1100))
[row] = worlds.visitors(1, 1)
bandit.scores(row), bandit.explain(row), bandit.evaluate(worlds.uniform_log(300, 2))
bandit.decide(row | {"candidates": ["a", "new"]}, top_k=2)
pickle.loads(pickle.dumps(copy.deepcopy(bandit))).save(root, export=False)
mixture_agents.load(root).decide(row)
assert not {"tensorflow", "tf_agents"} & set(sys.modules)
"""
EXPORTING = """
mixture_agents.load(root).save(root)
assert "tensorflow" in sys.modules
"""
OPENING_AN_OLD_RUN = """
import sys
import mixture_agents
from tests.stored import archives, make_bandits

run = archives.unpack(3, "neural", sys.argv[1])
bandit = mixture_agents.load(run)
bandit.learn([row | {"reward": 0} for row in bandit.decide(make_bandits.requests("neural"))])
bandit.save(run)
"""


def printed(script, folder):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_"))}
    command, root = [sys.executable, "-c", script, folder], Path(__file__).parents[3]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_using_saving_and_loading_print_nothing_and_need_no_tensorflow(tmp_path):
    assert printed(USING, tmp_path) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("script", [USING + EXPORTING, OPENING_AN_OLD_RUN], ids=["export", "old"])
def test_nor_does_what_needs_tensorflow_print_anything(script, tmp_path):
    assert printed(script, tmp_path) == (0, "")
