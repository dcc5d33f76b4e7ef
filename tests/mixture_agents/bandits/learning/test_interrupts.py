"""Ctrl-C at any point of `learn`. When the log is given again, each row has counted once."""

import copy
import json
import sys

import pytest

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.learning import waiting
from tests.mixture_agents.bandits import worlds

OURS = mixture_agents.__path__[0]


def lines_run(call, interrupt_at=None):
    """The place of each line of ours that it runs, up to the one at which it is interrupted."""
    places = []

    def trace(frame, event, _):
        if event == "line":
            if len(places) == interrupt_at:
                raise KeyboardInterrupt
            places.append((frame.f_code, frame.f_lineno))
        return trace if frame.f_code.co_filename.startswith(OURS) else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        assert len(places) == interrupt_at
    finally:
        sys.settrace(earlier)
    return places


def moments(places, count):
    """Each of the last lines, which publish; and the last run of evenly chosen other ones."""
    last_runs = sorted({place: index for index, place in enumerate(places)}.values())
    return sorted({*last_runs[:: max(len(last_runs) // count, 1)], *last_runs[-12:]})


def with_ids(rows):
    return [row | {"decision_id": f"order-{n}"} for n, row in enumerate(rows)]


def young():
    bandit = Bandit(worlds.ARMS, seed=0)
    bandit.learn(worlds.uniform_log(50))
    return bandit


def with_rows_waiting(rows):
    bandit = worlds.taught()
    for row in worlds.uniform_log(rows, 3):
        bandit.learn(row)
    assert learner_of(bandit).steps == 1900
    return bandit


NEW = [row | {"shop": "north"} for row in worlds.uniform_log(70, 1, ["a", "new"])]
CASES = {
    "a first encoding": (young, with_ids(NEW)),
    "a new arm and column": (lambda: with_rows_waiting(3), with_ids(NEW)),
    "candidates": (worlds.taught, with_ids(row | {"candidates": ["a", "new"]} for row in NEW[:9])),
    "a file with no ids": (worlds.taught, "log.jsonl"),
    "one row": (lambda: with_rows_waiting(3), with_ids(worlds.uniform_log(1, 1))[0]),
    "one row more than can wait": (
        lambda: with_rows_waiting(waiting.room(1900)),
        with_ids(worlds.uniform_log(1, 1))[0],
    ),
}


def fingerprint(bandit):
    bandit.learn(worlds.uniform_log(3, 2))  # With these, any rows that wait are learnt.
    return repr(bandit), learner_of(bandit).snapshot.version


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_ends_as_if_it_had_never_been_interrupted(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in NEW[:40]))
    start, log = CASES[case][0](), CASES[case][1]
    copy.copy(start).learn(log)  # The first call imports modules, and fills caches.
    unbroken = copy.copy(start)
    places = lines_run(lambda: unbroken.learn(log))
    expected = fingerprint(unbroken)
    for moment in moments(places, 20):
        bandit = copy.copy(start)
        lines_run(lambda own=bandit: own.learn(log), moment)
        bandit.learn(log)
        assert fingerprint(bandit) == expected, places[moment]
