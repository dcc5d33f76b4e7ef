import math

import numpy as np
import pytest

from mixture_agents.bandits.estimators import RunningSums, doubly_robust, effective_rows, ips, snips
from multi_component.errors import UserError


def test_values_worked_out_by_hand():
    assert ips([1, 0], [0.5, 0.5], [1, 0]).value == 1.0
    rewards, logged, own = [1, 0, 2], [0.5, 0.25, 0.8], [1, 0.25, 0.4]  # Weights 2, 1 and 0.5.
    assert ips(rewards, logged, own).value == pytest.approx(1)
    assert snips(rewards, logged, own).value == pytest.approx(3 / 3.5)
    assert effective_rows(logged, own) == pytest.approx(3.5**2 / 5.25)
    estimate = doubly_robust(rewards, logged, own, [0.5, 1, 0], [0.5, 0.25, 1])
    assert estimate.value == pytest.approx((1.5 - 0.75 + 2) / 3)


def test_a_long_log_s_interval_is_the_normal_one():
    estimate = ips([1, 0] * 500_000, 0.5, 0.5)
    assert estimate == pytest.approx((0.5, 0.5 - 0.00098, 0.5 + 0.00098), abs=2e-6)


def test_a_policy_that_the_log_never_followed():
    value, low, high = snips([1, 0, 3], 0.5, 0)
    assert (math.isnan(value), low, high) == (True, 0, 3)
    assert effective_rows([0.5], [0]) == 0


def test_parts_add_up_to_the_whole():
    columns = np.random.default_rng(0).uniform(0.1, 1, (5, 90))
    parts = RunningSums().add(*columns[:, :40]).add(*columns[:, 40:])
    assert parts.doubly_robust() == pytest.approx(doubly_robust(*columns))
    assert parts.snips() == pytest.approx(snips(*columns[:3]))


@pytest.mark.parametrize(
    ("floor", "accuracy", "widest"), [(1, 0.8, 0.3), (1, 0.998, 0.3), (0.05, 0.9, 0.8)]
)
def test_intervals_hold_the_truth_even_when_mistakes_are_rarely_seen(floor, accuracy, widest):
    generator, intervals = np.random.default_rng(0), []
    for _ in range(200):  # Arm 0 is right.
        own, usual = (generator.random((2, 2000)) > [[accuracy], [0.97]]) * [[1], [2]]
        played = np.where(generator.random(2000) < floor, generator.integers(10, size=2000), usual)
        logged = floor / 10 + (1 - floor) * (played == usual)
        model = np.where(own == usual, 1, 0.5)  # It is least sure where the log says least.
        tally = RunningSums().add(played == 0, logged, played == own, model, model)
        intervals.append([tally.ips(), tally.snips(), tally.doubly_robust()])
    _, low, high = np.moveaxis(intervals, 2, 0)
    assert ((low <= accuracy) & (accuracy <= high)).mean(axis=0).min() >= 0.92
    assert (high - low).mean(axis=0).max() < widest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 0], [0.5, 0], [1, 1]), "index 1, the propensity is outside"),
        (([math.nan], [0.5], [1]), "reward is not finite"),
        (([1], [0.5], [2]), "probability is outside"),
        (([1, 0], [0.5], [1, 1]), "one entry for each row"),
        (([], [], []), "at least one row"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(UserError, match=message):
        ips(*arguments)
