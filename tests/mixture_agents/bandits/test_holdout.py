"""A holdout, and the lift over it or over single arms."""

import copy
import csv
import html
import logging
import math
import pickle

import numpy as np
import pandas
import pytest

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits import prediction
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.evaluation import text
from mixture_agents.bandits.learning import units

ARMS = ["old", "new", "<i>odd</i>"]
ENDS = ("value", "low", "high")


def visits(rng, rows, users=3000):
    return pandas.DataFrame({"user": rng.integers(users, size=rows), "x": rng.random(rows)})


def paid(log, rng, rates):
    return log.assign(reward=1.0 * (rng.random(len(log)) < log["action"].map(rates)))


def ends(found):
    return [found[key] for key in ENDS]


def shop(**options):
    return Bandit(ARMS, **{"seed": 0, "unit": "user", "control": "old", "holdout": 0.2} | options)


@pytest.fixture(scope="module")
def played():
    """A bandit whose arm `new` earns 0.5 to the others' 0.2, and its log."""
    bandit, rng, logs = shop(), np.random.default_rng(0), []
    for _ in range(6):
        rates = dict(zip(ARMS, [0.2, 0.5, 0.2], strict=True))
        logs.append(paid(bandit.decide(visits(rng, 500)), rng, rates))
        bandit.learn(logs[-1])
    return bandit, pandas.concat(logs, ignore_index=True)


def test_a_share_of_the_units_always_gets_the_control_arm(played):
    held = (log := played[1])[log["holdout"]]
    assert (log.groupby("user")["holdout"].nunique() == 1).all()
    assert log.groupby("user")["holdout"].first().mean() == pytest.approx(0.2, abs=0.03)
    assert (set(held["action"]), set(held["propensity"])) == ({"old"}, {1.0})
    assert list(learner_of(played[0]).features.encoding.columns) == ["user", "x"]


def test_every_way_to_ask_gives_a_unit_the_same_group(played, tmp_path):
    bandit, log = played[0], played[1][:200]
    users, expected = log["user"].tolist(), log["holdout"].tolist()
    for spelt in (int, str, float, np.int64):
        for key, greedy in (("user", False), ("USER", True)):
            asked = [{key: spelt(user), "x": 0.5} for user in users[:40]]
            assert [bandit.decide(row, greedy=greedy)["holdout"] for row in asked] == expected[:40]
    again = bandit.decide(log.assign(holdout=~log["holdout"]))
    assert (again["holdout"].tolist(), list(again).count("holdout")) == (expected, 1)
    log.to_csv(data := tmp_path / "in.csv", index=False)
    prediction.predict(learner_of(bandit), prediction.Request(data, tmp_path / "out.csv"))
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["holdout"] == "true" for row in rows] == expected
    assert {row["action"] for row in rows if row["holdout"] == "true"} == {"old"}


def test_another_bandit_has_another_holdout_and_a_larger_one_keeps_its_units():
    asked, bandit = {"user": np.arange(2000)}, shop()
    small = bandit.decide(asked)["holdout"]
    bandit.set_rules(holdout=0.5)
    large = bandit.decide(asked)["holdout"]
    assert large[small].all()
    assert large.mean() == pytest.approx(0.5, abs=0.04)
    assert shop(seed=1).decide(asked)["holdout"][small].mean() < 0.3


def test_the_lift_is_the_difference_of_the_groups_means(played):
    found, means = played[0].lift(), played[1].groupby("holdout")["reward"].mean()
    assert found["value"] == pytest.approx(means[False] - means[True])
    assert 0.1 < found["low"] < found["value"] < found["high"] < 0.45
    assert found["relative"]["value"] == pytest.approx(means[False] / means[True] - 1)
    assert 0 < found["relative"]["low"] < found["relative"]["value"] < found["relative"]["high"]
    assert found["decisions"] + found["holdout_decisions"] == 3000
    assert found["total"]["low"] == pytest.approx(found["low"] * found["decisions"])
    assert (found["over"], found["sizes_match"], found["warnings"]) == ("holdout", True, [])
    assert found["headline"].startswith(f"The bandit has earned {found['total']['value']:.0f} more")


@pytest.mark.slow
def test_a_file_single_rows_repeats_and_corrections_give_the_same_lift(played, tmp_path):
    log, expected = played[1], ends(played[0].lift())
    log.to_csv(tmp_path / "log.csv", index=False)
    (unaware := Bandit(ARMS, seed=0, unit="user")).learn(tmp_path / "log.csv")
    assert ends(unaware.lift()) == pytest.approx(expected)
    assert "holdout" not in learner_of(unaware).features.encoding.columns
    (single := shop()).learn(log[:2900])
    for row in log[2900:].to_dict("records") * 2:
        single.learn(row)
    assert ends(single.lift()) == pytest.approx(expected)
    (late := shop()).learn(log.assign(reward=0.0))
    late.learn(log)
    assert ends(late.lift()) == pytest.approx(expected)


def test_single_rows_of_a_holdout_wait_for_a_batch(played):
    bandit = copy.deepcopy(played[0])
    for user in range(20):
        bandit.learn(
            bandit.decide({"user": user, "x": 0.5, "default_action": "new"}) | {"reward": 1}
        )
    found = pickle.loads(pickle.dumps(bandit)).lift()
    assert learner_of(bandit).steps == 3000
    assert found["decisions"] + found["holdout_decisions"] == 3020


def test_a_share_that_changes_with_the_season_shows_no_false_lift():
    """All is learnt at the end, when the share is no longer what most rows were decided under."""
    bandit, rng, logs = shop(), np.random.default_rng(0), []
    for share, rate in ((1, 0.9), (0.8, 0.1), (0.1, 0.6)):
        bandit.set_rules(holdout=share)
        logs.append(paid(bandit.decide(visits(rng, 1200)), rng, dict.fromkeys(ARMS, rate)))
    bandit.learn(pandas.concat(logs).sample(frac=1, random_state=0))
    found = bandit.lift()
    assert (abs(found["value"]) < 0.07, found["low"] < 0 < found["high"]) == (True, True)
    assert found["sizes_match"]


@pytest.mark.slow
def test_rewards_that_come_sooner_are_no_win():
    bandit, rng, logs, found = shop(holdout=0.5), np.random.default_rng(0), [], []
    for day in range(12):
        logs.append(paid(bandit.decide(visits(rng, 300)), rng, dict.fromkeys(ARMS, 0.5)))
        bandit.learn(logs[-1].assign(reward=logs[-1]["reward"] * ~logs[-1]["holdout"]))
        bandit.learn(logs[day - 3] if day >= 3 else [])
        found.append(bandit.lift())
    assert found[-1]["value"] > 0.08
    assert all(each["low"] < 0 for each in found[5:])


def test_rows_that_one_group_loses_are_found_out(played):
    log = played[1]
    (bandit := shop()).learn(log[~log["holdout"] | (log["x"] < 0.3)])
    found = bandit.lift()
    assert (found["sizes_match"], "cannot be trusted" in found["headline"]) == (False, True)
    assert "not its share" in found["warnings"][0]


def test_with_all_in_the_holdout_it_watches_the_old_rule_and_learns():
    bandit, rng = shop(control=None, holdout=1), np.random.default_rng(0)
    asked = visits(rng, 600)
    log = bandit.decide(asked.assign(default_action=np.where(asked["x"] < 0.5, "old", "new")))
    assert log["holdout"].all()
    assert (log["action"] == log["default_action"]).all()
    bandit.learn(log := paid(log, rng, {"old": 0.1, "new": 0.9}))
    found = bandit.lift()
    assert (math.isnan(found["value"]), *ends(found)[1:]) == (True, -math.inf, math.inf)
    assert "only watches" in found["warnings"][0]
    with pytest.raises(ValueError, match="is the holdout's"):
        bandit.evaluate(log)
    bandit.set_rules(holdout=None)
    decision = bandit.decide({"user": 1, "x": 0.8}, greedy=True)
    assert (decision["action"], decision["holdout"]) == ("new", False)


def test_a_row_that_may_not_play_the_control_arm_is_in_neither_group():
    bandit = shop(holdout=0.9)
    log = bandit.decide([{"user": n, "available_actions": ARMS[n % 2 :]} for n in range(200)])
    assert {(row["holdout"], row["action"] == "old") for row in log[1::2]} == {(None, False)}
    assert bandit.decide({"user": 1, "available_actions": ["new"]})["holdout"] is None
    bandit.learn([row | {"reward": row["user"] % 3} for row in log])
    found = bandit.lift()
    assert found["decisions"] + found["holdout_decisions"] == 100
    assert found["warnings"][0].startswith("100 decisions are in neither group")


def test_numbered_arms_and_candidates_can_be_the_control():
    assert Bandit([5, 10], control=10, holdout=1).decide()["action"] == 10
    bandit = Bandit(None, control="b", holdout=1)
    listed = {"candidates": [{"id": "a", "price": 1}, {"id": "b", "price": 2}]}
    assert [
        bandit.decide([listed | more])[0]["action"] for more in ({}, {"default_action": "a"})
    ] == ["b", "a"]
    with pytest.raises(ValueError, match="only a holdout"):
        Bandit(None).lift()


@pytest.mark.parametrize(
    ("control", "row", "top_k", "fault"),
    [
        (None, {}, 1, "needs a default action"),
        (None, {"default_action": None}, 1, "needs a default action"),
        ("old", {"default_action": "nwe"}, 1, "'nwe' is not an arm that the row may play"),
        ("old", {"default_action": "old", "available_actions": ["new"]}, 1, "is not an arm that"),
        ("old", {}, 2, "top_k must be 1"),
    ],
)
def test_a_request_that_the_holdout_cannot_answer_is_refused(control, row, top_k, fault):
    with pytest.raises(ValueError, match=fault):
        shop(control=control).decide({"user": 1} | row, top_k=top_k)


def test_with_no_holdout_its_columns_are_ordinary_ones():
    bandit = Bandit(ARMS)
    bandit.learn(bandit.decide({"holdout": "yes"}) | {"reward": 1})
    assert list(learner_of(bandit).features.encoding.columns) == ["holdout"]
    with pytest.raises(ValueError, match="needs that name"):
        bandit.set_rules(control="old", holdout=0.1)
    with pytest.raises(ValueError, match="'yes' is neither true nor false"):
        shop().learn({"action": "old", "propensity": 1, "reward": 1, "holdout": "yes"})


def test_a_forgotten_unit_leaves_the_lift(played):
    bandit, log = copy.deepcopy(played[0]), played[1]
    user = log["user"][~log["holdout"]].mode()[0]
    bandit.forget(user)
    learner, means = (
        learner_of(bandit),
        log[log["user"] != user].groupby("holdout")["reward"].mean(),
    )
    key = units.key(str(user), learner.settings)
    assert key not in [*learner.lifts.holdout.units, *learner.lifts.arms.units]
    bandit.learn(log[log["user"] == user].assign(reward=2.0))
    assert bandit.lift()["value"] == pytest.approx(means[False] - means[True])


def test_a_saved_run_keeps_its_holdout_and_its_report_opens_with_the_lift(played, tmp_path):
    played[0].save(tmp_path / "run", export=False)
    loaded = mixture_agents.load(tmp_path / "run")
    assert loaded.lift() == played[0].lift()
    assert loaded.decide(played[1])["holdout"].equals(played[1]["holdout"])
    page = (tmp_path / "run" / "report.html").read_text()
    parts = html.escape(loaded.lift()["headline"]), "Lift per decision", "20.0% of units", "refit"
    assert sorted(parts, key=page.index) == list(parts)
    assert "<i>odd" not in page


@pytest.mark.slow
def test_the_export_says_that_it_applies_no_rule(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "mixture_agents"):
        shop(caps={"new": 0.5}).save(tmp_path / "run")
    assert "does not apply the holdout or the caps" in caplog.text
    assert "rules_not_applied" in (tmp_path / "run/policy/assets.extra/facts.json").read_text()


def test_a_log_that_was_learnt_still_has_its_own_lift(played):
    scores = played[0].evaluate(played[1])
    assert ends(scores["logged_lift"]) == pytest.approx(ends(played[0].lift()))
    assert scores["rows"] == (~played[1]["holdout"]).sum()
    assert f"on {scores['rows']:,} of this log's {scores['rows']:,} rows" in str(scores["warnings"])
    assert "In the log itself: The bandit has earned" in text.for_a_terminal(scores)


def test_a_verdict_counts_each_unit_once():
    """A unit's arm and its reward never change, so its 20 rows tell what one does."""
    rng, widths = np.random.default_rng(0), []
    log = pandas.DataFrame({"user": range(400), "action": rng.choice(ARMS[:2], 400)})
    log = paid(log.assign(propensity=0.5), rng, {"old": 0.2, "new": 0.5})
    for unit, times in (("user", 1), ("user", 20), (None, 20)):
        (bandit := Bandit(ARMS[:2], seed=0, unit=unit)).learn(log.drop(columns="user"))
        lift = bandit.evaluate(pandas.concat([log] * times))["verdict"]["lift"]
        widths.append(lift["high"] - lift["low"])
    assert widths[1] == pytest.approx(widths[0], rel=0.1)
    assert widths[2] < widths[0] / 4


def liked(log):
    return log.assign(reward=1.0 * (log["action"] == np.where(log["x"] < 0.6, "old", "new")))


def test_with_no_holdout_the_lift_is_over_the_best_arm_or_a_named_one():
    bandit, rng, logs = Bandit(ARMS, seed=0, exploration_floor=0.2), np.random.default_rng(0), []
    assert bandit.lift()["low"] == -math.inf
    for _ in range(15):
        logs.append(liked(bandit.decide(pandas.DataFrame({"x": rng.random(200)}))))
        bandit.learn(logs[-1])
    mean, best = pandas.concat(logs)["reward"].mean(), bandit.lift()
    assert (best["over"], best["arm"]) == ("best_arm", "old")
    assert 0 < best["low"] < mean - 0.6 < best["high"]
    for arm, truth in zip(ARMS, (0.6, 0.4, 0), strict=True):
        assert (
            mean - truth - 0.3 < bandit.lift(arm)["low"] < mean - truth < bandit.lift(arm)["high"]
        )
    with pytest.raises(ValueError, match="'nwe' is neither"):
        bandit.lift("nwe")


def test_another_log_is_judged_before_it_is_learnt_until_the_bandit_decides():
    bandit, rng = Bandit(ARMS, seed=0), np.random.default_rng(0)
    log = pandas.DataFrame({"x": rng.random(3000), "action": rng.choice(ARMS, 3000)})
    bandit.learn(liked(log), propensity="shares")
    assert bandit.lift()["headline"].startswith("The policy would have earned")
    assert 0.2 < bandit.lift()["value"] < 0.45
    bandit.learn(liked(bandit.decide(log[["x"]][:10])))
    assert bandit.lift()["decisions"] == 10


def test_rankings_give_no_lift_and_it_says_so():
    bandit = Bandit(ARMS, seed=0)
    bandit.learn([row | {"reward": row["position"]} for row in bandit.decide([{}] * 5, top_k=2)])
    assert (bandit.lift()["decisions"], "rankings" in bandit.lift()["warnings"][0]) == (0, True)


def test_an_arm_is_compared_only_where_it_was_available():
    """Rows that may play `new` are the rich ones, whatever they get."""
    bandit, rng = Bandit(ARMS, seed=0, exploration_floor=0.5), np.random.default_rng(0)
    is_rich = rng.random(2000) < 0.5
    log = bandit.decide({"available_actions": [ARMS if own else ARMS[::2] for own in is_rich]})
    bandit.learn(log | {"reward": 10 * is_rich + 1.0 * (np.array(log["action"]) == "new")})
    found, share = bandit.lift("new"), np.mean(np.array(log["action"])[is_rich] == "new")
    assert found["low"] < share - 1 < found["high"]
    assert found["decisions"] == is_rich.sum()


@pytest.mark.parametrize("lists", [[None], [None, ["a", "b"], ["a", "c"]]])
def test_rewards_that_come_after_the_arms_have_changed_give_the_same_lifts(lists, tmp_path):
    def worth(log):
        return [row | {"reward": "abcd".index(row["action"])} for row in log]

    prompt = Bandit(["a", "b", "c"], seed=0, exploration_floor=1)
    log = prompt.decide([{"available_actions": own} if own else {} for own in lists] * 60)
    late = copy.deepcopy(prompt)
    prompt.learn(worth(log))
    late.learn([row | {"reward": 0} for row in log])
    for arms in (["a", "b", "d"], ["a", "b"]):
        prompt.set_arms(arms)
        late.set_arms(arms)
        prompt.learn(later := worth(prompt.decide([{}] * 60)))
        late.learn(later)
    late.save(tmp_path, export=False)
    (late := mixture_agents.load(tmp_path)).learn(worth(log))
    for arm in "abcd":
        assert late.lift(arm)["value"] == pytest.approx(prompt.lift(arm)["value"])


@pytest.mark.parametrize(("holdout", "lacking"), [(0.5, "holdout"), (None, "mixture_agent_id")])
def test_a_correction_that_the_lift_cannot_count_is_said(holdout, lacking, caplog):
    bandit = shop(holdout=holdout)
    log = bandit.decide(visits(np.random.default_rng(0), 40))
    bandit.learn(log.assign(reward=0))
    bandit.learn(log.assign(reward=1))
    assert bandit.lift()["warnings"] == []
    bandit.learn(log.drop(columns=lacking).assign(reward=2))
    assert "the earlier rewards of 40 corrected rows" in bandit.lift()["warnings"][0]
    assert bandit.lift()["warnings"][0] in caplog.text
