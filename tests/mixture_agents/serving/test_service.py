"""`mixture-serve` in processes of its own, on loopback."""

import contextlib
import functools
import http.client
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mixture_agents
from multi_component import installs
from tests.mixture_agents.serving import faulty
from tests.mixture_agents.serving.running import ARMS, Caller, learnt_of, summary_of

pytestmark = pytest.mark.slow

SERVE = [sys.executable, "-m", "mixture_agents.bin.serve"]
FAULTY = [sys.executable, "-m", faulty.__name__]
PATIENT = "--port=0", "--stop_within=300"  # So that a busy machine fails no test.


class Server(Caller):
    def __init__(self, stack, *flags, command=SERVE):
        self.process = subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    @functools.cached_property
    def url(self):
        return next(line for line in self.process.stdout if "http:" in line).split()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait()


def save_bandit(run, arms, **more):
    mixture_agents.Bandit(arms, seed=0, exploration_floor=0.2).save(run, export=False, **more)


def test_it_learns_survives_a_kill_and_a_damaged_checkpoint_and_saves(tmp_path):
    save_bandit(run := tmp_path / "run", ARMS)
    flags = f"--root_dir={run}", *PATIENT
    with contextlib.ExitStack() as stack:
        first = Server(stack, *flags, "--save_every=1")
        rewards = first.visits(200)
        first.wait_for(lambda s: s["rows_learnt"] == summary_of(run)["environment_steps"] == 200)
        later = first.visits(100)
        assert sum(later.values()) > 70  # It is 90 on average, and 50 with no learning.
        assert "mixture_rewards_total 300.0" in first.call("/metrics")
        ranking = first.call("/v1/decide", context={"position": "left"}, top_k=2)["decisions"]
        if sys.platform == "linux":
            assert "tensorflow" not in Path(f"/proc/{first.process.pid}/maps").read_text()
        first.kill()
        os.truncate(max(run.glob("checkpoints/step_*")) / "state.npz", 100)

        second = Server(stack, *flags, "--save_every=1")
        assert second.call("/v1/reward", decision_id=min(later), reward=later[min(later)])["repeat"]
        for shown in ranking:
            assert (
                second.call("/v1/reward", decision_id=shown["decision_id"], reward=0)["reward"] == 0
            )
            rewards[shown["decision_id"]] = 0
        rewards[second.call("/v1/decide", context={})["decision_id"]] = 0  # It stays open.
        rewards |= later | second.visits(20)
        assert (list(run.rglob("*-shm")), second.wait_until_learnt()["faults"]) == ([], [])
        second.wait_for(lambda _: summary_of(run)["environment_steps"] == 323)
        subprocess.run([*SERVE, *flags, f"--write_log={tmp_path}/log.jsonl"], check=True)
        assert second.stop() == 0

    summary = summary_of(run)
    assert summary["environment_steps"] == 323
    assert summary["mean_reward"] * 323 == pytest.approx(sum(rewards.values()))
    assert ((run / "report.html").exists(), (run / "policy").exists()) == (True, installs.is_full())
    rows = list(map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines()))
    assert {row["decision_id"]: row["reward"] for row in rows} == rewards
    assert [row["position"] for row in rows if row.get("context_position") == "left"] == [1, 2]
    assert mixture_agents.load(run).learn(tmp_path / "log.jsonl")["rows_already_learnt"] == 323


def test_a_replaced_run_learns_the_open_decisions_of_its_own_arms_only(tmp_path):
    save_bandit(run := tmp_path / "run", ARMS)
    with contextlib.ExitStack() as stack:
        (run / "freeze").touch()
        server = Server(stack, f"--root_dir={run}", *PATIENT, command=FAULTY)
        shown = server.call("/v1/decide", context={"available_actions": ARMS}, top_k=2)["decisions"]
        server.kill()
        (run / "freeze").unlink()
        save_bandit(run, ["cap", "scarf"], force=True)
        server = Server(stack, f"--root_dir={run}", *PATIENT, command=FAULTY)
        for each in shown:
            server.call("/v1/reward", decision_id=each["decision_id"], reward=1)
        status = server.wait_until_learnt()
        assert (status["rows_learnt"], status["rows_not_learnt"], server.stop()) == (1, 1, 0)
    assert mixture_agents.load(run).arms == ["cap", "scarf"]


def test_a_store_that_a_frozen_trainer_fills_says_so_and_recovers_and_a_stop_is_in_time(tmp_path):
    flags = "--max_disk_mb=0.3", "--default_reward=-0.1", "--reward_window=1", "--stop_within=2"
    listed = [{"id": f"item{n}", "size": str(n), "self": n} for n in range(100)]
    context = {"candidates.id": 7, "candidates": listed}
    with contextlib.ExitStack() as stack:
        flags += f"--root_dir={tmp_path}/run", "--candidates", "--port=0"
        (server := Server(stack, *flags, command=FAULTY)).call("/healthz")
        (freeze := tmp_path / "run" / "freeze").touch()
        while "error" not in (answer := server.call("/v1/decide", context=context, top_k=5)):
            pass
        assert (server.status_code, "0.3 MB are full" in answer["error"]) == (503, True)
        status = server.wait_for(lambda s: s["faults"] and s["default_rewards"] == s["decisions"])
        assert status["decisions"] > 5 * 30  # A request takes 4.5 kB, and is stored once.
        assert ("are full" in server.call("/readyz")["error"], server.status_code) == (True, 503)
        assert 'mixture_fault{part="store"} 1.0' in server.call("/metrics")

        freeze.unlink()
        server.wait_for(lambda now: now["rows_learnt"] == now["decisions"] and not now["faults"])
        assert server.call("/readyz") == {"status": "ready"}
        freeze.touch()
        large = [{"id": "coat", "size": "XL"}]
        assert server.call("/v1/decide", context={"candidates": large})["action"] == "coat"

        server.process.terminate()
        assert server.process.wait(timeout=15) == 1
        freeze.unlink()
        again = Server(stack, *flags, "--stop_within=300", command=FAULTY)
        assert (again.wait_until_learnt()["rows_not_learnt"], again.stop()) == (0, 0)
    assert summary_of(tmp_path / "run")["environment_steps"] == status["decisions"] + 1


def test_corrections_arms_and_a_rollback_survive_kills_and_retries_count_once(tmp_path):
    flags = f"--root_dir={tmp_path}", "--arms=hat,cap", *PATIENT
    with contextlib.ExitStack() as stack:
        rewards = (server := Server(stack, *flags, command=FAULTY)).visits(20)
        server.wait_until_learnt()
        kept = server.must("POST", "/v1/versions")["policy_version"]
        dropped = server.visits(10)
        server.must("PUT", "/v1/arms", arms=[*ARMS, "fez"])
        server.must("POST", "/v1/rollback", policy_version=kept)
        for _ in range(2):
            server.kill()
            server = Server(stack, *flags, command=FAULTY)
            server.reward(dict.fromkeys(rewards | dropped, 2), event_id="order")
            status = server.wait_until_learnt()
        assert (server.call("/v1/arms")["arms"], server.stop()) == ([*ARMS, "fez"], 0)
    assert learnt_of(tmp_path) == (20, sum(rewards.values()) + 40)
    names = "rows_corrected", "rows_dropped", "corrections_dropped", "repeated_rewards"
    assert [status[name] for name in names] == [20, 10, 10, 30]


def test_a_row_that_kills_the_process_is_set_aside_at_the_third_restart(tmp_path):
    flags = f"--root_dir={tmp_path}", "--arms=hat,cap", *PATIENT
    with contextlib.ExitStack() as stack:
        server = Server(stack, *flags, command=FAULTY)
        server.visits(10)
        server.wait_until_learnt()
        with contextlib.suppress(OSError, http.client.HTTPException):  # It may die as it answers.
            server.call("/v1/decide", context={"need": faulty.FATAL_NEED})
        for _ in range(3):
            assert server.process.wait(timeout=300) == -9
            server = Server(stack, *flags, command=FAULTY)
        server.wait_until_learnt()
        server.visits(10)
        assert (server.wait_until_learnt()["rows_set_aside"], server.stop()) == (1, 0)
    assert learnt_of(tmp_path)[0] == 20


class TestOneServer:
    """Its run has the arms hat and cap, has retired the arm fez, and weighs rows by `views`."""

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("served")
        save_bandit(run := folder / "run", [*ARMS, "fez"])
        counted = {"action": "hat", "reward": 0.5, "propensity": 0.5, "views": 2}
        (bandit := mixture_agents.load(run)).learn(counted, weight="views")
        bandit.set_arms(ARMS)
        bandit.save(run, export=False)
        steps = summary_of(run)["environment_steps"]
        with contextlib.ExitStack() as stack:
            server = Server(stack, f"--root_dir={run}", *PATIENT, command=FAULTY)
            server.run = run
            yield server
            status = server.wait_until_learnt()
            assert (status["rows_without_context"], server.stop()) == (0, 0)
        assert summary_of(run)["environment_steps"] == steps + status["decisions"]

    @pytest.mark.parametrize(
        ("context", "cause"),
        [
            ({"available_actions": ["hat", "NEW"]}, "'NEW', which is not an arm"),
            ({"availableActions": "hat|cpa"}, "'cpa', which is not an arm"),
            ({"available_actions": []}, "none of the arms"),
            ({"candidates": []}, "the list is empty"),
            ({"candidates": "hat|cap"}, "must be a list"),
            ({"action": "browse"}, "the key 'action'"),
            ({"Reward": 3}, "the key 'Reward'"),
            ({"propensity": 0.3}, "the key 'propensity'"),
            ({"decisionId": "mine"}, "the key 'decisionId'"),
            ({"views": 9}, "the key 'views'"),
            ({"x": 1, "X": 2}, "'x' and 'X' are one column"),
        ],
        ids=str,
    )
    def test_what_would_pass_unnoticed_is_refused_by_name(self, server, context, cause):
        answer = server.call("/v1/decide", context=context)
        assert (server.status_code, cause in answer["error"]) == (400, True), answer

    def test_any_name_is_learnt(self, server):
        context = {"self": "/users/7", "class": 1, "": 2, "Unnamed: 0": 3, "年齢": 4}
        before = server.wait_until_learnt()["values_not_learnt"]
        server.teach([context] * 8, lambda _: "hat")
        status = server.wait_until_learnt()
        server.teach([context] * 8, lambda _: "hat")
        assert server.wait_until_learnt()["values_not_learnt"] == status["values_not_learnt"]
        assert status["values_not_learnt"] - before < 8 * len(context)

    @pytest.mark.parametrize("key", ["available_actions", "availableActions", "Available Actions"])
    def test_available_actions_are_read_as_in_a_file(self, server, key):
        contexts = [{key: listed} for listed in (["cap"], "CAP", ["cap"])]
        assert all(server.teach(contexts, lambda _: "cap").values())
        assert len(server.teach([{key: ["cap", "fez"]}], lambda _: "cap")) == 1

    def test_a_string_is_taken_and_learnt_where_there_were_numbers_or_dates(self, server):
        early = {"version": "2.9", "postcode": "10115", "age": 31, "since": "2024-01-31"}
        server.teach([early] * 40, lambda _: "hat")
        server.wait_until_learnt()
        late = {"version": "2.9.1", "postcode": "SW1A 1AA", "age": "unknown", "since": "never"}
        contexts = [late, late | {"postcode": "EC1A 1BB"}] * 100

        def paying(context):
            return ARMS[context["postcode"] == "SW1A 1AA"]

        for _ in range(2):
            server.teach(contexts, paying)
            status = server.wait_until_learnt()
        assert status["values_taken_as_text"] == 4 * 400
        assert sum(server.teach(contexts, paying).values()) > 140  # 180 on average; 100 by chance.

    def test_candidates_are_served_and_become_no_arms(self, server):
        listed = {"candidates": [{"id": "NEW", "price": 3}, "hat"], "available_actions": ["NEW"]}
        assert all(server.teach([listed] * 20, lambda _: "NEW").values())
        assert server.wait_until_learnt()["rows_not_learnt"] == 0
        assert (
            "not an arm" in server.call("/v1/decide", context={"available_actions": "NEW"})["error"]
        )

    def test_a_failing_trainer_shows_and_is_replaced_and_no_counter_falls(self, server):
        def counters():
            lines = (line.split() for line in server.call("/metrics").splitlines())
            return {line[0]: float(line[1]) for line in lines if line[0].endswith("_total")}

        def is_learnt(status):
            seen.append(counters())
            return status["rows_learnt"] == status["decisions"] and not status["faults"]

        server.visits(10)
        server.wait_until_learnt()
        seen = [counters()]
        (server.run / "raise").touch()
        server.visits(10)
        assert "as told" in server.wait_for(lambda status: status["faults"])["faults"][0]
        assert ("as told" in server.call("/readyz")["error"], server.status_code) == (True, 503)
        (server.run / "raise").unlink()
        assert server.wait_for(is_learnt)["trainer_failures"] > 0
        for name in seen[0]:
            assert (values := [each[name] for each in seen]) == sorted(values), name
