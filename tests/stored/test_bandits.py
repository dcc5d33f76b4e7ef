"""Bandits that earlier releases saved decide as they did, and know the rows that they learnt."""

import itertools
import json
from pathlib import Path

import pytest

import mixture_agents
from tests.stored import archives, decisions, inputs, make_bandits, make_unusual, weights

pytestmark = pytest.mark.slow

since_format_3 = pytest.mark.parametrize("version", archives.VERSIONS[2:])
since_format_4 = pytest.mark.parametrize("version", archives.VERSIONS[3:])
STORED = [*itertools.product(archives.VERSIONS[2:], archives.BANDITS + archives.UNUSUAL)]
STORED += itertools.product(archives.VERSIONS[3:], archives.LATEST)


def assert_decides_as_it_did(bandit, run):
    expected = json.loads(Path(f"{run}.expected.json").read_text())
    requests = make_bandits.requests(run.name)
    assert [row["action"] for row in bandit.decide(requests, greedy=True)] == expected["actions"]
    assert bandit.scores(requests) == [pytest.approx(row, abs=1e-4) for row in expected["scores"]]


@pytest.mark.parametrize(("version", "name"), STORED)
def test_it_opens_whole_decides_as_it_did_knows_its_rows_and_learns_on(version, name, tmp_path):
    run = archives.unpack(version, name, tmp_path)
    before, bandit = weights.of_a_bandit(run), mixture_agents.load(run)
    assert_decides_as_it_did(bandit, run)
    bandit.save(run, export=False)
    assert before and before <= weights.of_a_bandit(run)
    assert_decides_as_it_did(bandit := mixture_agents.load(run), run)
    counts = [bandit.learn(log) for log in tmp_path.glob(f"{name}.*.jsonl")]
    assert bool(counts) == (name not in ("halfway", "labelled"))
    assert all(each["rows_already_learnt"] for each in counts)
    assert not any(each["rows_learnt"] or each["rows_corrected"] for each in counts)

    liked, times = bandit.arms[1], 8 if name in ("young", "shop") else 1  # It fills their window.
    for _ in range(2):
        rows = [row | {"shop": "north"} for row in make_bandits.requests(name)] * times
        rows = [{k: v for k, v in row.items() if k != "candidates"} for row in rows]
        shown = bandit.decide([row | {"available_actions": bandit.arms[:2]} for row in rows])
        log = [row | {"reward": row["action"] == liked} for row in shown]
        assert bandit.learn(log)["rows_learnt"] == len(rows)
    assert bandit.learn(log)["rows_already_learnt"] == len(rows)


@since_format_3
def test_a_run_that_stopped_in_a_log_goes_on_with_the_rest_of_it(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = archives.unpack(version, "halfway", tmp_path)
    learnt = json.loads((run / "summary.json").read_text())["environment_steps"]
    rest = make_unusual.HALFWAY_ROWS - learnt
    assert 0 < rest == mixture_agents.load(run).learn("halfway.jsonl")["rows_learnt"]
    summary = mixture_agents.train(run, resume=True, steps=make_unusual.HALFWAY_ROWS)
    assert (summary["environment_steps"], summary["rows_already_learnt"]) == (learnt + rest, learnt)


@since_format_3
def test_single_rows_that_are_given_again_are_known(version, tmp_path):
    bandit = mixture_agents.load(archives.unpack(version, "one_by_one", tmp_path))
    rows = map(json.loads, (tmp_path / "one_by_one.last.jsonl").read_text().splitlines())
    assert [bandit.learn(row)["rows_already_learnt"] for row in rows] == [1] * 6


@since_format_4
@pytest.mark.parametrize("name", ["live", "late", "ruled"])
def test_the_rewards_that_were_due_correct_its_rows(version, name, tmp_path):
    bandit = mixture_agents.load(archives.unpack(version, name, tmp_path))
    due = list(map(json.loads, (tmp_path / f"{name}_due.jsonl").read_text().splitlines()))
    counts = bandit.learn(due)
    assert counts["rows_corrected"] == sum(row["reward"] > 0 for row in due) > 10
    assert counts["rows_corrected"] + counts["rows_already_learnt"] == len(due)


@since_format_4
def test_it_has_its_members_effects_and_can_erase_one(version, tmp_path):
    bandit = mixture_agents.load(run := archives.unpack(version, "live", tmp_path))
    context = make_bandits.requests("live")[0]
    assert bandit.arms == make_bandits.ARMS

    def advantage(user):
        """Of the member's favourite, over what it is worth to a stranger."""
        own, strangers = bandit.scores([context | {"user": name} for name in (user, "stranger")])
        return (
            own[favourite := bandit.arms[int(user.removeprefix("member")) % 4]]
            - strangers[favourite]
        )

    fondest = max((f"member{number}" for number in range(60)), key=advantage)
    assert advantage(fondest) > 2
    bandit.forget(fondest)
    assert advantage(fondest) == pytest.approx(0, abs=0.01)
    bandit.save(run, export=False)
    assert "with 1,604 rows" in repr(mixture_agents.load(run))


@since_format_4
def test_it_keeps_its_rules_its_lift_and_who_is_held_out(version, tmp_path):
    bandit = mixture_agents.load(archives.unpack(version, "ruled", tmp_path))
    expected = json.loads((tmp_path / "ruled.json").read_text())
    assert set(expected["held_out"]) == {False, True}
    lift = pytest.approx(expected["lift"])
    assert make_bandits.outcome_of_rules(bandit) == expected | {"lift": lift}


@since_format_4
def test_a_run_on_a_table_has_its_export_and_plays_on(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = archives.unpack(version, "labelled", tmp_path)
    decided = mixture_agents.load(run).decide(inputs.contexts(decisions.ROWS, 0), greedy=True)
    assert decisions.of_export(run) == {"action": [row["action"] for row in decided]}
    summary = mixture_agents.train(run, resume=True, steps=704)
    assert (summary["environment_steps"], summary["updates"]["mixture"]) == (704, 22)
    assert summary["greedy_reward"] > 0.9
