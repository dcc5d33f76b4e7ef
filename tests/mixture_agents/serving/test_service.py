"""`mixture-serve` in processes of its own, on loopback."""

import contextlib
import json
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

import mixture_agents

ARMS = ["hat", "cap"]
SERVE = [sys.executable, "-m", "mixture_agents.bin.serve"]


class Server:
    def __init__(self, stack, *flags):
        self.process = subprocess.Popen([*SERVE, *flags], stdout=subprocess.PIPE, text=True)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)
        self.url = None

    def call(self, path, **body):
        self.url = self.url or next(x for x in self.process.stdout if "http:" in x).split()[-1]
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode() if body else None
        )
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.read().decode() if path == "/metrics" else json.load(response)

    def visits(self, count):
        """The rewards by id. The arm named as the `need` pays."""
        rewards = {}
        for need in ARMS * (count // 2):
            decision = self.call("/v1/decide", context={"need": need})
            reward = {"decision_id": decision["decision_id"], "reward": decision["action"] == need}
            assert self.call("/v1/reward", **reward)["repeat"] is False
            rewards[reward["decision_id"]] = reward["reward"]
        return rewards

    def wait_for(self, condition):
        deadline = time.monotonic() + 300
        while not condition(status := self.call("/v1/status")):
            assert time.monotonic() < deadline, status
            time.sleep(0.2)


@pytest.mark.slow
def test_it_learns_survives_a_kill_feeds_a_replica_and_saves(tmp_path):
    run, sub_agents = tmp_path / "run", [mixture_agents.PooledLinearBanditAgent]
    mixture_agents.Bandit(ARMS, seed=0, sub_agents=sub_agents, exploration_floor=0.2).save(run)
    flags = f"--root_dir={run}", "--port=0"
    with contextlib.ExitStack() as stack:
        first = Server(stack, *flags, "--save_every=1")
        rewards = first.visits(200)
        first.wait_for(lambda status: status["rows_learnt"] == 200)
        later = first.visits(100)
        assert sum(later.values()) > 70  # It is 90 on average, and 50 with no learning.
        assert (
            "none of the arms"
            in first.call("/v1/decide", context={"available_actions": ["x"]})["error"]
        )
        assert "mixture_rewards_total 300.0" in first.call("/metrics")
        assert "must be a list" in first.call("/v1/decide", context={"candidates": "a|b"})["error"]
        ranking = first.call("/v1/decide", context={"position": "left"}, top_k=2)["decisions"]
        first.process.kill()
        first.process.wait()

        second, replica = Server(stack, *flags), Server(stack, *flags, "--learn=false")
        assert second.call("/v1/reward", decision_id=min(later), reward=9)["repeat"] is True
        for shown in ranking:
            assert (
                second.call("/v1/reward", decision_id=shown["decision_id"], reward=0)["reward"] == 0
            )
            rewards[shown["decision_id"]] = 0
        rewards |= later | replica.visits(20)
        replica.process.terminate()
        second.wait_for(lambda status: status["rows_from_replicas"] == 20)
        second.process.terminate()
        assert (second.process.wait(), replica.process.wait()) == (0, 0)

    summary = json.loads((run / "summary.json").read_text())
    assert summary["environment_steps"] == 322
    assert summary["mean_reward"] * 322 == pytest.approx(sum(rewards.values()))
    subprocess.run([*SERVE, *flags, f"--write_log={tmp_path}/log.jsonl"], check=True)
    rows = list(map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines()))
    assert {row["decision_id"]: row["reward"] for row in rows} == rewards
    assert [row["position"] for row in rows if row.get("context_position") == "left"] == [1, 2]
    assert mixture_agents.load(run).learn(tmp_path / "log.jsonl")["rows_already_learnt"] == 322
