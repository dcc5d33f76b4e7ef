"""A store that a release's service left, with open decisions, is served on."""

import contextlib
import json
import lzma
import subprocess

import pytest

import mixture_agents
from tests.mixture_agents.serving.running import Running, learnt_of
from tests.mixture_agents.serving.test_service import PATIENT, SERVE, Server, summary_of
from tests.stored import archives, make_bandits

pytestmark = pytest.mark.slow


def written_log(run, path):
    subprocess.run([*SERVE, f"--root_dir={run}", f"--write_log={path}"], check=True)
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("version", archives.VERSIONS[2:])
def test_its_open_decisions_take_their_rewards_and_every_row_is_learnt_once(version, tmp_path):
    run, log = archives.unpack(version, "service", tmp_path), tmp_path / "log.jsonl"
    stored = json.loads((tmp_path / "service.json").read_text())
    rewards, before = stored["rewards"], written_log(run, log)
    assert len(before) == 120
    with contextlib.ExitStack() as stack:
        server = Server(stack, f"--root_dir={run}", *PATIENT)
        new = server.call("/v1/decide", context=make_bandits.shoppers(1, seed=1)[0], top_k=2)
        for name in [*stored["open"], *(each["decision_id"] for each in new["decisions"])]:
            assert server.call("/v1/reward", decision_id=name, reward=1)["repeat"] is False
            rewards[name] = 1
        status = server.wait_until_learnt()
        assert (status["rows_learnt"], status["rows_without_context"]) == (122, 0)
        assert (list(run.rglob("*-shm")), server.stop()) == ([], 0)
    summary, rows = summary_of(run), written_log(run, log)
    assert summary["environment_steps"] == len(rewards) == 122
    assert summary["mean_reward"] * 122 == pytest.approx(sum(rewards.values()))
    assert {row["decision_id"]: row["reward"] for row in rows} == rewards
    assert [row | {"reward": 0} for row in rows[:120]] == [row | {"reward": 0} for row in before]
    assert mixture_agents.load(run).learn(log)["rows_already_learnt"] == 122


@pytest.mark.parametrize("version", archives.VERSIONS[3:])
def test_it_rolls_back_to_the_version_that_was_kept(version, tmp_path):
    run = archives.unpack(version, "service", tmp_path)
    kept = json.loads((tmp_path / "service.json").read_text())["version"]
    with Running(run) as server:
        assert server.wait_until_learnt()["rows_learnt"] == 120
        server.must("POST", "/v1/rollback", policy_version=kept)
        assert server.wait_until_learnt()["policy_version"] == kept


def test_the_first_release_s_store_moves_in_only_with_its_default_reward(cluster, tmp_path):
    run, store = archives.unpack(3, "service", tmp_path), cluster.url(cluster.new_schema())
    command = [*SERVE, f"--root_dir={run}", f"--store={store}"]
    assert (
        b"--default_reward" in subprocess.run([*command, "--move_in"], capture_output=True).stderr
    )
    for flags in (["--move_in", "--default_reward=-1"], [f"--write_log={tmp_path}/log.jsonl"]):
        subprocess.run([*command, *flags], check=True)
    rows = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    stored = json.loads((tmp_path / "service.json").read_text())
    expected = stored["rewards"] | dict.fromkeys(stored["open"], -1)
    assert {row["decision_id"]: row["reward"] for row in rows} == expected


@pytest.mark.parametrize("version", [1])
def test_a_stored_database_is_served_on(version, cluster, tmp_path):
    archives.unpack(4, "service", tmp_path)  # The database was moved in from it.
    stored = json.loads((tmp_path / "service.json").read_text())
    cluster.execute(cluster.url(), lzma.decompress(archives.dump_of(version).read_bytes()).decode())
    with Running(run := tmp_path / "run", database=cluster.url(f"stored_{version}")) as server:
        answers = server.reward(dict.fromkeys(stored["open"], 1))
        assert [answer["repeat"] for answer in answers] == [False] * 4
        assert server.wait_until_learnt()["rows_learnt"] == 120
        server.saved()
        assert learnt_of(run) == (120, sum(stored["rewards"].values()) + 4)
        rolled = server.must("POST", "/v1/rollback", policy_version=stored["version"])
        assert rolled["policy_version"] == stored["version"]
