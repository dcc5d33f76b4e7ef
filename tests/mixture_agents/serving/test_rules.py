"""The holdout, the lift, caps, the budget and sticky decisions, by HTTP and across restarts."""

import collections
import concurrent.futures
import html
import json
import subprocess
import sys

import pytest

import mixture_agents
from mixture_agents.serving import starting
from mixture_agents.serving.settings import ServiceSettings
from multi_component.errors import UserError
from tests.mixture_agents.serving.running import ARMS, Caller, Running

HELD = {"unit": "user", "rules": {"control": "hat", "holdout": 0.3}}


@pytest.fixture
def run(tmp_path, either_store):
    return tmp_path / "run"


def users(count, **more):
    return [{"user": f"u{number}", **more} for number in range(count)]


@pytest.mark.slow
def test_the_lift_over_the_holdout_is_served_saved_and_in_the_log(run):
    with Running(run, **HELD) as server:
        assert [server.call("/v1/lift")[end] for end in ("value", "low", "high")] == [None] * 3
        first = server.decide(users(3))
        server.wait_until_learnt()
        for _ in range(3):
            server.teach(users(200), lambda _: "cap")
            server.wait_until_learnt()
        found = server.call("/v1/lift")
        assert (found["over"], found["warnings"], found["low"] > 0.3) == ("holdout", [], True)
        assert found["decisions"] + found["holdout_decisions"] == 603
        assert server.call("/v1/lift?over=cap")["arm"] == "cap"
        assert "is neither" in server.call("/v1/lift?over=scarf")["error"]
        assert "needs for itself" in server.call("/v1/decide", context={"holdout": 1})["error"]
        metrics, page = server.call("/metrics"), server.call("/v1/report")
        assert server.headers.get_content_type() == "text/html"
        assert f'mixture_lift{{end="low",over="holdout"}} {found["low"]}' in metrics
        assert all(name in metrics for name in ('mixture_arm_share{arm="cap"}', "mean_reward 0."))
        assert page.index(html.escape(found["headline"])) < page.index("There is no fault")
        server.logged(log := run.parent / "log.jsonl")
    bandit = mixture_agents.load(run)
    assert bandit.lift()["value"] == found["value"]
    assert bandit.evaluate(log)["logged_lift"]["value"] == pytest.approx(found["value"])
    again = bandit.decide(users(3))
    assert [row["holdout"] for row in again] == [row["holdout"] for row in first]


@pytest.mark.parametrize("either_store", ["sqlite"], indirect=True)
def test_rules_change_by_flags_and_by_put_and_outlive_a_rollback(run):
    with Running(run, unit="user") as server:
        server.teach(users(100), lambda _: "cap")
        server.wait_until_learnt()
        version = server.must("POST", "/v1/versions")["policy_version"]
    with Running(run, rules={"caps": {"cap": 0.25}}) as server:
        assert [each["action"] for each in server.decide(users(200))].count("cap") in range(45, 53)
        assert (
            "add up to"
            in server.send("PUT", "/v1/rules", {"caps": dict.fromkeys(ARMS, 0.1)})["error"]
        )
        assert server.must("PUT", "/v1/rules", holdout=1, control="hat")["holdout"] == 1
        server.must("POST", "/v1/rollback", policy_version=version)
        decided = server.decide(users(10))
        assert {(each["action"], each["holdout"]) for each in decided} == {("hat", True)}
    with Running(run) as server:
        rules = server.call("/v1/rules")
        assert (rules["caps"], rules["holdout"]) == ({"cap": 0.25}, 1)
        assert rules["spent"]["decisions"] == 210
        server.must("PUT", "/v1/rules", caps=None)
        assert (
            server.call("/v1/decide", context={"user": 1, "default_action": "cap"})["action"]
            == "cap"
        )


def test_a_unit_keeps_its_decision_at_once_later_and_after_a_restart(run):
    with Running(run, unit="user", sticky=3600) as server:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(server.decide, [users(20) * 2] * 4))
        first = answers[0][:20] * 2
        assert answers == [first] * 4
        assert len({each["decision_id"] for each in server.decide([{}, {"user": None}] * 2)}) == 4
        server.reward({first[0]["decision_id"]: 1})
        assert server.wait_until_learnt()["rows_learnt"] == 24
    with Running(run, sticky=3600) as server:
        assert server.decide(users(20, sky="rain")) == first[:20]
        server.must("DELETE", "/v1/units/u0")
        assert server.decide(users(1)) != first[:1]
    with Running(run, sticky=1e-6) as server:
        assert server.decide(users(2))[1] != first[1]


def test_a_sticky_decision_is_never_one_that_may_not_be_played(run):
    with Running(run, arms=[*ARMS, "scarf"], unit="user", sticky=3600) as server:
        [first] = server.decide(users(1))
        others = [arm for arm in [*ARMS, "scarf"] if arm != first["action"]]
        limited = server.decide(users(1, available_actions=others) * 2)
        assert (limited[0]["action"] in others, limited[1]) == (True, limited[0])
        assert server.decide(users(1)) == [first]
        ranked = [server.call("/v1/decide", context=users(1)[0], top_k=2) for _ in range(2)]
        assert (len(ranked[0]["decisions"]), ranked[1]) == (2, ranked[0])
        assert (
            "needs for itself" in server.call("/v1/decide", context=users(1, reward=1)[0])["error"]
        )
        server.must("PUT", "/v1/arms", arms=others)
        assert server.decide(users(1)) == limited[:1]
        assert (
            server.decide(users(1, candidates=["new", {"id": "newer"}]))[0]["action"][:3] == "new"
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"sticky": -1}, "0 or more"),
        ({"sticky": 60, "arms": ARMS}, "name that key with --unit"),
        ({"learn": False}, "need --store=postgresql"),
    ],
)
def test_bad_flags_are_refused(flags, message, tmp_path):
    with pytest.raises(UserError, match=message):
        starting.serve(ServiceSettings(tmp_path, port=0, **flags), print)


@pytest.mark.slow
def test_the_command_takes_the_rules_as_flags_and_refuses_those_that_cannot_hold(tmp_path):
    run = tmp_path / "run"
    command = [sys.executable, "-m", "mixture_agents.bin.serve", f"--root_dir={run}", "--port=0"]
    command += ["--arms=hat,cap", "--unit=user", "--sticky=60", "--control=hat", "--holdout=0.1"]
    command += [f"--costs={json.dumps({'hat': 1, 'cap': 5})}"]
    for flag, fault in (("--budget=0.5", "costs at least 1"), ("--caps=hat:1", "must be JSON")):
        refused = subprocess.run([*command, flag], capture_output=True, text=True)
        assert (fault in refused.stderr, run.exists()) == (True, False), refused.stderr
    with subprocess.Popen([*command, "--budget=2"], stdout=subprocess.PIPE, text=True) as process:
        try:
            caller = Caller()
            caller.url = process.stdout.readline().split()[-1]
            played = collections.Counter(each["action"] for each in caller.decide(users(400)))
            assert 0 < played["cap"] <= 103
        finally:
            process.kill()


def test_the_lift_follows_an_erasure_and_a_rollback_before_any_further_row(run):
    with Running(run, unit="user") as server:
        counts, versions = [], []
        for _ in range(2):
            server.teach(users(20), lambda _: "cap")
            server.wait_until_learnt()
            versions.append(server.must("POST", "/v1/versions")["policy_version"])
        server.must("DELETE", "/v1/units/u3")
        counts.append(server.call("/v1/lift")["decisions"])
        server.must("POST", "/v1/rollback", policy_version=versions[0])
        counts.append(server.call("/v1/lift")["decisions"])
    assert counts == [38, 19]
