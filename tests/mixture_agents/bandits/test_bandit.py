"""The `Bandit` object, in a world where the arm named as the `need` pays."""

import datetime
import functools
import json
import logging
import threading

import gin
import numpy as np
import pandas
import polars
import pyarrow
import pytest
import tensorflow as tf

import mixture_agents
from mixture_agents import Bandit, RidgeBanditAgent

ARMS = ["hat", "cap", "scarf"]
DECIDED = ["action", "propensity", "mixture_agent_id", "decision_id", "policy_version"]
LINEAR = [functools.partial(RidgeBanditAgent, add_bias=True, alpha=0.3, name="linear")]
KINDS = {
    "lists": lambda columns: columns,
    "arrays": lambda columns: {name: np.array(values) for name, values in columns.items()},
    "records": lambda columns: pandas.DataFrame(columns).to_dict("records"),
    "pandas": lambda columns: pandas.DataFrame(columns, index=[7, 7, 5]),
    "polars": polars.DataFrame,
    "arrow": pyarrow.table,
}


def contexts(rows):
    return {"need": [ARMS[n % 3] for n in range(rows)], "age": [n % 50 + 0.5 for n in range(rows)]}


def uniform_log(rows, seed=0):
    log = contexts(rows) | {"action": np.random.default_rng(seed).choice(ARMS, rows).tolist()}
    rewards = [100 + 10 * (a == b) for a, b in zip(log["need"], log["action"], strict=True)]
    return log | {"reward": rewards, "propensity": 1 / 3}


def column(table, name):
    values = [row[name] for row in table] if isinstance(table, list) else table[name]
    return np.asarray(values).tolist()


@pytest.fixture(scope="module")
def bandit():
    """Tests share it, and teach it nothing more."""
    bandit = Bandit(ARMS, seed=0, exploration_floor=0.3)
    bandit.learn(uniform_log(1200))
    return bandit


@pytest.fixture(scope="module")
def learner():
    """Tests share it, and may teach it more of the same."""
    bandit = Bandit(ARMS, seed=0, sub_agents=LINEAR)
    bandit.learn(uniform_log(1200))
    return bandit


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_table_comes_back_as_that_kind_and_is_a_log(learner, kind):
    given = KINDS[kind]({"extra": [1, 2, 3], "AGE": [1, 2, 3], "need": ARMS})
    decided = learner.decide(given, greedy=True)
    assert type(decided) is type(given)
    assert (column(decided, "action"), column(decided, "extra")) == (ARMS, [1, 2, 3])
    assert column(decided, "propensity") == [1, 1, 1]
    assert "action" not in (
        given[0] if kind == "records" else getattr(given, "column_names", given)
    )
    log = {name: column(decided, name) for name in ["AGE", "need", *DECIDED]} | {
        "reward": [110] * 3
    }
    assert [learner.learn(KINDS[kind](log))["rows_learnt"] for _ in range(2)] == [3, 0]


def test_one_mapping_gets_plain_values_and_loses_an_earlier_reward(bandit):
    context = {"need": np.str_("cap"), "age": np.float32(3), "tags": ["a", "b"], "reward": 5}
    decision = bandit.decide(context, greedy=True)
    assert list(decision) == ["need", "age", "tags", *DECIDED]
    assert [type(decision[name]) for name in DECIDED] == [str, float, int, str, str]
    assert (decision["action"], decision["policy_version"][:6]) == ("cap", "v1200-")


def test_no_rows_get_no_decisions(learner):
    assert learner.decide([]) == []
    assert list(learner.decide(pandas.DataFrame(contexts(0)))) == ["need", "age", *DECIDED]
    assert learner.learn([])["rows_learnt"] == 0


def test_decisions_explore_with_the_propensities_that_they_log(bandit):
    decided = bandit.decide({"need": ["hat"] * 6000, "age": 3})
    assert len(set(decided["decision_id"])) == 6000
    for arm in ARMS:
        weights = (np.array(decided["action"]) == arm) / np.array(decided["propensity"])
        assert weights.mean() == pytest.approx(1, abs=0.15)
    assert min(decided["propensity"]) == pytest.approx(0.1)


@pytest.mark.parametrize("listed", [["cap", "cap"], "cap|", np.array(["CAP"])])
def test_only_available_actions_are_played(bandit, listed):
    rows = [{"need": "hat", "age": 3, "available_actions": listed}] * 50
    assert {(row["action"], row["propensity"]) for row in bandit.decide(rows)} == {("cap", 1)}


def test_scores_are_in_the_rewards_units(bandit, learner):
    for each in (bandit, learner):
        scores = each.scores({"need": "cap", "age": 3})
        assert scores == pytest.approx({"hat": 100, "cap": 110, "scarf": 100}, abs=0.5)
    assert bandit.scores(polars.DataFrame(contexts(2))).columns == ARMS


def test_it_is_evaluated_on_a_log(bandit):
    scores = bandit.evaluate(pandas.DataFrame(uniform_log(900, seed=1)))
    assert (scores["rows"], scores["warnings"]) == (900, [])
    assert scores["estimates"]["mixture"]["dr"]["value"] == pytest.approx(110, abs=0.1)
    json.dumps(scores)


GOOD = {"need": "hat", "age": 3, "action": "new", "reward": 100, "propensity": 0.5}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": "old"}, "column 'age', row 2: 'old' is not a finite number"),
        ({"age": [1, 2]}, "column 'age', row 2"),
        ({"age": float("inf")}, "column 'age', row 2"),
        ({"age": datetime.date(2024, 1, 1)}, "column 'age', row 2"),
        ({"need": {"a": 1}}, "column 'need', row 2"),
        ({"reward": "much"}, "column 'reward', row 2"),
        ({"propensity": 0}, r"column 'propensity', row 2: the propensity 0 is outside"),
        ({"propensity": None}, "row 2: there is a reward but no propensity"),
        ({"action": None}, "row 2: there is a reward but no action"),
        ({"available_actions": ["hat"]}, "row 2: 'new' is not an available action"),
    ],
)
def test_a_bad_log_is_named_and_changes_nothing(bandit, change, message):
    before = bandit.decide(GOOD)["policy_version"]
    with pytest.raises(ValueError, match=message):
        bandit.learn([GOOD, GOOD | change])
    assert (bandit.decide(GOOD)["policy_version"], bandit.arms) == (before, ARMS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"need": "hat"}, "has no column 'age'; it has 'need'"),
        (None, "has no column 'need'"),
        ({"need": 5, "age": 1}, "column 'need', row 1: '5' is a number"),
        ({"need": ["hat"], "age": [1, 2]}, "'age' has 2 rows, and 'need' has 1"),
        ({"need": "hat", "age": 1, "available_actions": []}, "may play none of the arms"),
        (np.zeros((2, 2)), "got ndarray"),
        ([1, 2], "row 1 is of type int"),
    ],
)
def test_bad_contexts_are_named(bandit, given, message):
    with pytest.raises(ValueError, match=message):
        bandit.decide(given)


@pytest.mark.parametrize("name", ["age", "action", "reward", "propensity"])
def test_a_log_that_lacks_a_column(bandit, name):
    with pytest.raises(ValueError, match=f"The log has no column '{name}'"):
        bandit.learn({key: value for key, value in GOOD.items() if key != name})


@pytest.mark.parametrize(
    ("arms", "options", "message"),
    [
        (["a"], {}, "at least two arms"),
        (["a", "b", "a"], {}, "'a' is listed twice"),
        (["a", None], {}, "must be text or a number"),
        (range(2_000_001), {}, "the limit is 2,000,000"),
        (5, {}, "a list of names or a table"),
        (ARMS, {"exploration_floor": 2}, "exploration_floor must be"),
        (ARMS, {"seed": -1}, "seed must be"),
        (ARMS, {"sub_agents": [object()]}, "classes or functions"),
    ],
)
def test_bad_arguments(arms, options, message):
    with pytest.raises(ValueError, match=message):
        Bandit(arms, **options)


def test_it_learns_a_row_at_a_time_with_no_context_and_numbers_for_arms():
    bandit = Bandit([30, 10, 20], seed=1, sub_agents=LINEAR)
    for _ in range(40):
        decision = bandit.decide()
        bandit.learn(decision | {"reward": decision["action"] == 20})
    assert (bandit.arms, bandit.decide(greedy=True)["action"]) == ([30, 10, 20], 20)


def test_an_encoding_is_learnt_from_single_rows_and_a_seed_repeats_it_all():
    def play(seed):
        bandit, played = Bandit(["coat", "shirt"], seed=seed, sub_agents=LINEAR), []
        for degrees in np.random.default_rng(0).uniform(-10, 40, 70):
            decision = bandit.decide({"degrees": degrees})
            played.append((decision["action"] == "coat") == (degrees < 15))
            bandit.learn(decision | {"reward": played[-1]})
        return played, decision["policy_version"]

    first = play(3)
    tf.random.set_seed(1)
    assert sum(first[0][-30:]) >= 24
    assert play(3) == first


def test_a_new_item_is_judged_by_its_features():
    items = pandas.DataFrame({"id": [5, 6, 7, 8], "kind": ["warm", "cool", "warm", "cool"]})
    bandit = Bandit(items, seed=0, sub_agents=LINEAR)
    bandit.learn({"action": [5, 6] * 100, "reward": [0, 1] * 100, "propensity": 0.5})
    assert bandit.decide({"available_actions": [7, 8]}, greedy=True)["action"] == 8


def test_late_rewards_are_counted_and_learnt_once(learner):
    log = learner.decide(contexts(4)) | {"reward": [100, None, float("nan"), 100]}
    counts = [learner.learn(log), learner.learn(log | {"reward": 100})]
    assert [list(each.values()) for each in counts] == [[2, 2, 0, 0, 0], [2, 0, 2, 0, 0]]


def test_the_callers_own_ids_count_once_in_memory_and_in_a_file(learner, tmp_path):
    log = pandas.DataFrame(uniform_log(6) | {"decision_id": [1, 2, 3, 4, 5, 6]})
    assert learner.learn(pandas.concat([log[:4], log[:1]]))["rows_learnt"] == 4
    log[::-1].to_csv(tmp_path / "log.csv", index=False)
    assert learner.learn(tmp_path / "log.csv")["rows_learnt"] == 2


def test_threads_decide_while_another_learns_new_arms_and_values():
    bandit, done, results = Bandit(ARMS, seed=0), threading.Event(), []

    def decide():
        while not done.is_set() or not results:
            results.append(bandit.decide({"need": "hat", "age": 3}))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", results.append)
        threads = [threading.Thread(target=decide) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            bandit.learn(uniform_log(1200))
            bandit.learn(uniform_log(600) | {"action": "new", "reward": 100, "shop": "north"})
        finally:
            done.set()
            for thread in threads:
                thread.join()
    assert len({decision["decision_id"] for decision in results}) == len(results)
    assert bandit.decide({"need": "hat", "age": 3}, greedy=True)["action"] == "hat"


def test_it_neither_reads_nor_changes_gin_nor_warns(bandit, caplog, recwarn):
    gin.parse_config("TableFormat.missing = ['hat']")
    before = gin.config_str()
    other = Bandit(ARMS, seed=0, exploration_floor=0.3)
    other.learn(uniform_log(1200))
    assert other.scores(contexts(3)) == bandit.scores(contexts(3))
    assert gin.config_str() == before
    assert [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING] == []
    assert [str(w.message) for w in recwarn if "/site-packages/" not in w.filename] == []


@pytest.mark.slow
def test_a_saved_bandit_goes_on_as_if_unbroken_and_so_do_the_commands(tmp_path):
    root, bandit = tmp_path / "run", Bandit(ARMS, seed=0)
    early = bandit.decide(contexts(300)) | {"reward": 100}
    bandit.learn(early)
    bandit.save(root)
    loaded, log = mixture_agents.load(root), pandas.DataFrame(uniform_log(1500))
    assert loaded.learn(early)["rows_already_learnt"] == 300
    log.to_csv(tmp_path / "log.csv", index=False)
    summary = mixture_agents.train(root, resume=True, log=tmp_path / "log.csv")
    assert summary["environment_steps"] == 1800
    decided = []
    for each in (bandit, loaded, mixture_agents.load(root)):
        each.learn(tmp_path / "log.csv")
        decided.append(each.decide(contexts(99)) | {"decision_id": None})
    assert decided[0] == decided[1] == decided[2]
    with pytest.raises(ValueError, match="has changed since"):
        loaded.save(root)
    serve = tf.saved_model.load(str(root / "policy")).signatures["explore"]
    answer = serve(need=tf.constant(ARMS), age=tf.ones(3))
    assert answer["policy_version"][0].numpy().decode() == decided[0]["policy_version"][0]


@pytest.mark.slow
def test_chosen_agents_are_saved_again_and_again_and_replace_a_run_only_by_force(tmp_path):
    from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent

    agents = [*LINEAR, functools.partial(LinearUCBAgent, alpha=0.5, add_bias=True)]
    mixture = functools.partial(mixture_agents.Exp3MixtureAgent, share_rows=True)
    bandit = Bandit(ARMS, sub_agents=agents, mixture=mixture)
    bandit.save(tmp_path, export=False)
    bandit.learn(uniform_log(600))
    bandit.save(tmp_path)
    assert mixture_agents.load(tmp_path).scores(contexts(3)) == bandit.scores(contexts(3))
    assert "LinearUCBAgent.alpha = 0.5" in (tmp_path / "config.gin").read_text()
    with pytest.raises(ValueError, match="holds another run"):
        Bandit([1, 2], sub_agents=LINEAR).save(tmp_path)
    Bandit([1, 2], sub_agents=LINEAR).save(tmp_path, force=True, export=False)
    assert mixture_agents.load(tmp_path).arms == [1, 2]


def test_an_agent_that_gin_cannot_name_is_not_saved(tmp_path):
    bandit = Bandit(ARMS, sub_agents=[lambda **specs: RidgeBanditAgent(**specs)])
    with pytest.raises(ValueError, match=r"@gin\.configurable"):
        bandit.save(tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_starts_from_items_alone_and_is_judged_as_the_command_judges_it(tmp_path):
    from multi_component.harness import commands
    from multi_component.harness.run_directory import RunDirectory

    root, file = tmp_path / "run", tmp_path / "log.csv"
    (tmp_path / "items.csv").write_text("id\n" + "\n".join(ARMS))
    assert mixture_agents.train(root, items=tmp_path / "items.csv")["environment_steps"] == 0
    assert set(mixture_agents.load(root).decide(contexts(300))["action"]) == set(ARMS)
    pandas.DataFrame(uniform_log(600)).to_csv(file, index=False)
    mixture_agents.train(root, resume=True, log=file)
    assert mixture_agents.load(root).evaluate(file) == commands.evaluate(
        RunDirectory(root), [], {}, None
    )


def test_features_past_a_sub_agent_s_limit_change_nothing(monkeypatch, caplog):
    monkeypatch.setattr("mixture_agents.bandits.models.size_limit.MAX_MODEL_ENTRIES", 3 * 12**2)
    bandit = Bandit(ARMS, seed=0, sub_agents=[mixture_agents.PooledLinearBanditAgent])
    rng = np.random.default_rng(0)

    def wide(rows):
        return uniform_log(rows) | {f"x{n}": rng.normal(size=rows) for n in range(20)}

    for _ in range(2):  # With no encoding yet, and then with a provisional one.
        with pytest.raises(ValueError, match=r"too many for a linear model.*merge arms"):
            bandit.learn(wide(600))
        assert bandit.learn(uniform_log(600))["rows_learnt"] == 600
    assert bandit.learn(wide(600))["rows_learnt"] == 600
    assert "40 new features are not learnt" in caplog.text
    assert bandit.decide(contexts(3), greedy=True)["action"] == ARMS
