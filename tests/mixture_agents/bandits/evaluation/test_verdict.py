"""The verdict's statistics, on logs whose true lift is known."""

import numpy as np
import pytest

from mixture_agents.bandits.evaluation import verdict
from mixture_agents.bandits.evaluation.verdict import PolicyRows


def judged(rng, rows, lift, doubts=(), arms=5):
    """A uniform log with 2% clicks. The new policy always plays arm 0."""
    is_new = rng.integers(arms, size=rows) == 0
    reward = 1.0 * (rng.random(rows) < 0.02 * (1 + np.where(is_new, lift, -lift / (arms - 1))))
    compared = reward, PolicyRows(arms * is_new, *np.zeros((2, rows))), PolicyRows.logging(rows)
    return verdict.decide(*compared, verdict.paired(*compared), doubts)


def test_a_symmetric_interval_is_the_normal_one():
    found = verdict.interval(verdict.moments(np.array([1.0, 3.0] * 50)))
    assert found == pytest.approx((2, 2 - 0.196, 2 + 0.196), abs=1e-4)


def test_a_policy_that_is_no_better_seldom_ships_and_the_interval_holds_the_truth():
    rng = np.random.default_rng(0)
    found = [judged(rng, 10_000, 0) for _ in range(300)]
    assert np.mean([each["decision"] == "ship" for each in found]) <= 0.05
    assert np.mean([each["lift"]["low"] <= 0 <= each["lift"]["high"] for each in found]) >= 0.92


@pytest.mark.parametrize(("lift", "decision"), [(0.5, "ship"), (-0.5, "keep")])
def test_a_clear_difference_is_decided(lift, decision):
    found = judged(np.random.default_rng(0), 50_000, lift)
    assert (found["decision"], found["more_rows_needed"]) == (decision, None)
    assert found["relative_lift"]["low"] < lift < found["relative_lift"]["high"]


@pytest.mark.slow
def test_the_rows_that_it_asks_for_would_mostly_decide():
    rng = np.random.default_rng(1)
    first = next(v for v in iter(lambda: judged(rng, 4000, 0.3), None) if v["more_rows_needed"])
    rows, lift = 4000 + first["more_rows_needed"], first["relative_lift"]["value"]
    assert np.mean([judged(rng, rows, lift)["decision"] != "undecided" for _ in range(60)]) > 0.65


def test_one_click_ships_nothing():
    reward, weight = np.zeros(20_000), np.tile([20.0] + [0] * 19, 1000)
    reward[0] = 1
    compared = reward, PolicyRows(weight, 0 * weight, 0 * weight), PolicyRows.logging(20_000)
    found = verdict.decide(*compared, verdict.paired(*compared), [])
    assert (found["decision"], "only 1 effective rewarded" in found["reason"]) == ("undecided", 1)


def test_actions_that_the_log_never_tried_ship_nothing():
    agrees = np.arange(100_000) % 25 > 0  # The policy differs only where the log earned nothing.
    reward = agrees * (np.random.default_rng(0).random(100_000) < 0.3) * 1.0
    compared = reward, PolicyRows(1.0 * agrees, 0 * reward, 0 * reward), PolicyRows.logging(100_000)
    found = verdict.decide(*compared, verdict.paired(*compared), [])
    assert (found["decision"], "4.0% of rows" in found["reason"]) == ("undecided", True)


def test_a_doubt_leaves_it_undecided():
    found = judged(np.random.default_rng(0), 50_000, 0.5, ["A feature is an outcome."])
    assert (found["decision"], found["reason"]) == ("undecided", "A feature is an outcome.")


def test_a_policy_has_no_lift_over_itself():
    rng = np.random.default_rng(0)
    own = PolicyRows(2.0 * rng.integers(2, size=1000), rng.random(1000), rng.random(1000))
    compared = rng.random(1000), own, own
    found = verdict.decide(*compared, verdict.paired(*compared), [])
    assert (found["decision"], found["lift"]) == ("keep", {"value": 0, "low": 0, "high": 0})


def test_a_policy_cannot_lose_more_than_the_baseline_earns():
    reward, weight = 1.0 * (np.arange(1000) < 5), 50.0 * (np.arange(1000) % 50 == 49)
    new, base = verdict.PolicyRows(weight, 0 * reward, 0 * reward), verdict.PolicyRows.logging(1000)
    found = verdict.decide(reward, new, base, verdict.paired(reward, new, base), [])
    assert found["relative_lift"]["low"] == pytest.approx(-1)
