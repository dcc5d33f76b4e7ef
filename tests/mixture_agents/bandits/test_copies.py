"""A `Bandit` is an ordinary Python object: it can be copied, pickled and forked."""

import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from mixture_agents import Bandit
from tests.mixture_agents.bandits import worlds

COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda bandit: pickle.loads(pickle.dumps(bandit)),
}
every_copy = pytest.mark.parametrize("how", COPIES)


def play(bandit, rows=40, seed=1):
    """Decides and learns a row at a time."""
    log = []
    for row in worlds.visitors(rows, seed):
        log.append(worlds.rewarded(bandit.decide(row)))
        assert bandit.learn(log[-1])["rows_learnt"] == 1
    return log


@every_copy
def test_a_seeded_copy_goes_on_alike_with_ids_of_its_own(how):
    bandit = worlds.taught()
    early = play(bandit, 5)  # These still wait for a batch.
    twin = COPIES[how](bandit)
    ours, theirs = play(bandit), play(twin)
    assert worlds.without_ids(ours) == worlds.without_ids(theirs)
    assert len({row["decision_id"] for row in early + ours + theirs}) == 85
    assert list(twin.learn(early + ours).values()) == [40, 0, 5, 0, 0]


@every_copy
@pytest.mark.parametrize("rows", [0, 100, 1100])
@pytest.mark.parametrize("arms", [worlds.ARMS, None], ids=["arms", "catalogue"])
def test_what_a_copy_learns_leaves_the_original_as_it_was(how, rows, arms):
    def log(*size, **more):
        listed = {} if arms else {"candidates": [{"id": a, "price": ord(a)} for a in "abcd"]}
        return [row | listed | more for row in worlds.uniform_log(*size)]

    bandit, untouched = Bandit(arms, seed=0), Bandit(arms, seed=0)
    for each in (bandit, untouched):
        each.learn(log(rows))
    twin = COPIES[how](bandit)
    twin.learn(log(300, 1, ["a", "d"], shop="north", position=2))
    for each in (bandit, untouched):
        each.learn(log(100, 2))
    assert repr(bandit) == repr(untouched) != repr(twin)
    ours, expected = (each.decide(log(50, 3)) for each in (bandit, untouched))
    assert worlds.without_ids(ours) == worlds.without_ids(expected)


@every_copy
def test_copies_with_no_seed_explore_apart(how):
    bandit = Bandit(range(10))
    one, other = (each.decide([{}] * 100) for each in (bandit, COPIES[how](bandit)))
    assert [row["action"] for row in one] != [row["action"] for row in other]


FORKS = """
import faulthandler, json, os, pathlib, signal, sys, threading
from mixture_agents import Bandit
from tests.mixture_agents.bandits import worlds

faulthandler.dump_traceback_later(100, exit=True)
bandit, done = Bandit(worlds.ARMS, exploration_floor=0.5), threading.Event()
bandit.learn(worlds.uniform_log(1100))
bandit.decide(worlds.visitors(1, 0)[0])

def keep_learning():
    while not done.is_set():
        bandit.learn(worlds.uniform_log(200))
        bandit.decide(worlds.visitors(1, 0)[0])

def work():
    before = rows()
    log = [worlds.rewarded(bandit.decide(row)) for row in worlds.visitors(100, 1)]
    bandit.learn(log[0])
    bandit.learn(log + worlds.uniform_log(900))  # The trees grow again.
    said = {"before": before, "learnt": rows() - before, "log": log}
    pathlib.Path(sys.argv[1], f"{os.getpid()}.json").write_text(json.dumps(said))

def rows():
    return int(repr(bandit).split()[-3].replace(",", ""))

thread = threading.Thread(target=keep_learning)
if sys.argv[2] == "busy":
    thread.start()
children = []
for _ in range(4):
    done.wait(0.013)
    if not (child := os.fork()):
        signal.alarm(90)
        work()
        os._exit(0)
    children.append(child)
done.set()
if thread.is_alive():
    thread.join()
work()
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="The system has no fork.")
@pytest.mark.parametrize("parent", ["idle", "busy"])
def test_forked_workers_decide_and_learn_each_on_its_own(parent, tmp_path):
    """A busy parent has another thread that is learning. This process has TensorFlow's threads."""
    command = [sys.executable, "-W", "ignore", "-c", FORKS, tmp_path, parent]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    found = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert [((each["before"] - 1100) % 200, each["learnt"]) for each in found] == [(0, 1000)] * 5
    assert len({row["decision_id"] for each in found for row in each["log"]}) == 500
    assert len({str([row["action"] for row in each["log"]]) for each in found}) == 5
