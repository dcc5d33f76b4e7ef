"""The confidence sequences, and the sums that they are read from."""

import numpy as np
import pytest

from mixture_agents.bandits.learning import sequences
from mixture_agents.bandits.learning.sequences import BUCKETS
from mixture_agents.bandits.learning.tally import Entries, Tally


def entries(unit, group, reward, count=1.0, weight=0.5):
    unit, group, reward, count, weight = np.broadcast_arrays(unit, group, reward, count, weight)
    return Entries(unit, np.arange(len(unit)), count, group, weight, 1.0 * reward, count > 0)


def tallied(rows):
    return Tally.starting(rows, 2).with_rows(rows)


def test_the_critical_value_is_robbins():
    # At 800 units, sqrt((1 + 1/8) * ln(9 / 0.05^2)).
    assert sequences.critical_value(np.array(800.0)) == pytest.approx(3.0352, abs=1e-4)


@pytest.mark.parametrize("is_revenue", [False, True])
def test_thirty_looks_at_returning_users_seldom_show_a_false_win(is_revenue):
    rng, wins, alarms = np.random.default_rng(0), 0, 0
    for _ in range(60):
        user, rate = rng.integers(1000, size=(30, 300)), rng.beta(1, 9, 1000)
        is_held, reward = (rng.random(1000) < 0.1)[user], rng.random(user.shape) < rate[user]
        reward = reward * rng.lognormal(0, 1.5 * is_revenue, user.shape)
        cell = (np.arange(30)[:, None] * 2 + is_held) * BUCKETS + rng.integers(BUCKETS, size=1000)[
            user
        ]
        terms = sequences.terms(np.ones(9000), np.where(is_held, 0.9, 0.1).ravel(), reward.ravel())
        sums = np.stack([np.bincount(cell.ravel(), each, 60 * BUCKETS) for each in terms], -1)
        new, old = sums.reshape(30, 2, BUCKETS, 5).cumsum(0).swapaxes(0, 1)
        found = sequences.between_groups(new, old)
        wins += (found.value > found.margin).any()
        alarms += sequences.are_sizes_wrong(new, old).any()
    assert wins <= 3
    assert alarms <= 1


def test_a_unit_that_repeats_itself_tells_no_more():
    rng = np.random.default_rng(0)
    unit, group, reward = rng.integers(1, 2**62, 800), rng.integers(2, size=800), rng.random(800)
    once = sequences.between_groups(*tallied(entries(unit, group, reward)).sums())
    often = entries(*(np.tile(values, 20) for values in (unit, group, reward)))
    again = sequences.between_groups(*tallied(often).sums())
    assert again.value == pytest.approx(once.value)
    assert again.margin == pytest.approx(once.margin, rel=0.1)


def test_counted_rows_tell_as_much_as_their_decisions():
    group, reward, count = [0, 0, 1, 1], [1, 0, 1, 0], [600, 1400, 400, 1600]
    counted = sequences.between_groups(*tallied(entries(0, group, reward, count)).sums())
    order = np.random.default_rng(0).permutation(4000)
    single = entries(0, *(np.repeat(values, count)[order] for values in (group, reward)))
    assert counted.value == pytest.approx(0.1)
    assert counted.margin == pytest.approx(
        sequences.between_groups(*tallied(single).sums()).margin, rel=0.1
    )


def test_many_units_are_pooled_with_no_change_in_the_sums():
    rng = np.random.default_rng(0)
    rows = entries(rng.integers(1, 2**62, 30_000), rng.integers(2, size=30_000), rng.random(30_000))
    early = tallied(Entries(*(values[:10_000] for values in rows)))
    late = early.with_rows(Entries(*(values[10_000:] for values in rows)))
    assert (len(early.units), len(late.units), late.own.size) == (10_000, 0, 0)
    np.testing.assert_allclose(late.sums(), tallied(rows).sums(), atol=1e-9)
