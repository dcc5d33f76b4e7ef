"""Logs that come from elsewhere: with no propensities, or with outcomes among their columns."""

import numpy as np
import pandas
import pytest

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits.learning import leakage
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.data.columns import NUMBER, Column, Table


def ab_test(rows=6000, seed=0):
    """A fifth get the e-mail, which brings visits. A fifth of visits convert, and spend."""
    generator = np.random.default_rng(seed)
    sent = generator.random(rows) < 0.2
    visit = generator.random(rows) < 0.1 + 0.3 * sent
    conversion = visit & (generator.random(rows) < 0.2)
    columns = {
        "age": generator.uniform(18, 80, rows),
        "action": np.where(sent, "mail", "none sent"),
    }
    outcomes = {"visit": 1 * visit, "spend": conversion * generator.lognormal(3, 1, rows)}
    return pandas.DataFrame(columns | outcomes | {"reward": 1 * conversion})


@pytest.fixture(scope="module")
def bandit():
    bandit = Bandit(["mail", "none sent"], seed=0)
    bandit.learn(ab_test().drop(columns=["visit", "spend"]), propensity="none")
    return bandit


def test_the_error_for_no_propensities_offers_both_ways(bandit, tmp_path):
    ab_test(10).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match=r"--propensity=shares .* --propensity=none"):
        mixture_agents.train(tmp_path / "run", log=tmp_path / "log.csv")
    with pytest.raises(ValueError, match=r"propensity='shares' .* propensity='none'"):
        bandit.learn(ab_test(10))


def test_history_teaches_the_reward_models_and_supports_no_estimate(bandit):
    assert bandit.scores({"age": 40}) == pytest.approx({"mail": 0.08, "none sent": 0.02}, abs=0.02)
    with pytest.raises(ValueError, match="Every estimate needs propensities"):
        bandit.evaluate(ab_test(), propensity="none")


def test_shares_stand_in_for_propensities_however_an_arm_is_spelt(bandit):
    log = ab_test(seed=1)
    truth = log[log["action"] == "mail"]["reward"].mean()
    log.loc[::2, "action"] = log["action"][::2].str.upper()
    scores = bandit.evaluate(log, propensity="shares")
    assert scores["estimates"]["mixture"]["ips"]["value"] == pytest.approx(truth)
    assert ["assigned at random" in text for text in scores["warnings"]] == [True]


def test_outcomes_are_named_in_training_and_in_evaluation(caplog):
    bandit = Bandit(["mail", "none sent"], seed=0)
    bandit.learn(ab_test(), propensity="shares")
    judged = " ".join(bandit.evaluate(ab_test(seed=1), propensity="shares")["warnings"])
    for text in (caplog.text, judged):
        assert "'spend' gives the reward away" in text
        assert "'visit' changes with the action" in text
        assert "'age'" not in text


@pytest.mark.parametrize("floor", [0, 0.05, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_a_context_that_the_logging_policy_follows_is_no_outcome(floor, seed):
    generator, rows = np.random.default_rng(seed), 20_000
    x = generator.integers(10, size=rows)
    arm = np.where(generator.random(rows) < floor, generator.integers(10, size=rows), x)
    propensity, reward = floor / 10 + (1 - floor) * (arm == x), 1.0 * (arm == x)
    contexts = Table([Column("x", NUMBER, 1.0 * x)], rows)
    action, ones = arm.astype(str).astype(object), np.ones(rows, int)
    log = LoggedRows(
        contexts, action, arm, ones > 0, reward, propensity, -ones, -ones, 10 * ones, ones
    )
    assert list(leakage.warnings(log)) == []


def test_a_segment_in_which_a_small_floor_never_tried_the_usual_arm_is_no_outcome():
    segment = np.repeat([0, 1], [880, 120])  # It is also the arm that is played.
    assert leakage.imbalance(segment, segment, np.full(1000, 0.999), np.ones(2, bool)) == 0


@pytest.mark.slow
def test_the_command_ignores_columns_and_knows_a_file_that_has_grown(tmp_path, capsys):
    root, file = tmp_path / "run", tmp_path / "log.csv"
    ab_test()[:3000].to_csv(file, index=False)
    mixture_agents.train(root, log=file, propensity="none", ignore="visit, spend")
    assert "without propensities" in capsys.readouterr().err
    assert "estimated_reward" not in (root / "metrics.jsonl").read_text()
    assert list(mixture_agents.load(root).explain({"age": 30})["columns"]) == ["age"]
    ab_test().to_csv(file, index=False)
    summary = mixture_agents.train(root, resume=True, log=file, propensity="shares")
    assert (summary["environment_steps"], summary["rows_already_learnt"]) == (6000, 3000)
    with pytest.raises(ValueError, match="has learnt from the column 'age'"):
        mixture_agents.train(root, resume=True, log=file, ignore=["age"])


def test_a_step_towards_the_reward_is_named_with_no_propensities(caplog):
    Bandit(["mail", "none sent"], seed=0).learn(ab_test(), propensity="none")
    assert "'visit' rules out any reward" in caplog.text
    assert "'age'" not in caplog.text
