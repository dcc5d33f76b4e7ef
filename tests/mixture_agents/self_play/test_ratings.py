import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mixture_agents.self_play.league import ratings
from mixture_agents.self_play.league.payoffs import PayoffTable


def test_ten_to_one_is_400_points_and_gaps_add_up():
    assert ratings.expected_score(np.array(1600), np.array(1200)) == pytest.approx(10 / 11)
    points = np.array([[0, 1, 0], [10, 0, 1], [0, 10, 0]])
    fitted = ratings.fit_ratings(points, np.full(3, 1200))
    assert fitted == pytest.approx([1200, 1600, 2000], abs=0.01)


@given(arrays(int, (4, 4), elements=st.sampled_from([0, 1, 7, 10**6])), st.integers(-3000, 3000))
def test_fitted_ratings_expect_the_points_that_were_scored(wins, guess):
    points = wins + 0.5
    fitted = ratings.fit_ratings(points, np.array([0, guess, -guess, 0]))
    expected = (points + points.T) * ratings.expected_score(fitted[:, None], fitted)
    assert expected.sum(1) == pytest.approx(points.sum(1), rel=1e-4)


def test_prioritised_play_favours_the_hard_opponent():
    assert ratings.prioritised(np.array([0.2, 0.6, 1.0])) == pytest.approx([0.8, 0.2, 0], abs=1e-9)
    assert ratings.prioritised(np.ones(2)) == pytest.approx([0.5, 0.5])


def test_the_nash_mixture_of_a_lopsided_cycle_leaves_out_the_weak():
    gains = np.array([[0, -1, 2, 1], [1, 0, -1, 1], [-2, 1, 0, 1], [-1, -1, -1, 0]])
    assert ratings.nash_mixture(0.5 + gains / 4) == pytest.approx([0.25, 0.5, 0.25, 0], abs=1e-4)


def test_of_many_equilibria_the_most_even_is_taken():
    assert ratings.nash_mixture(np.full((10, 10), 0.5)) == pytest.approx([0.1] * 10)
    two_rocks = np.array([[0, 0, -1, 1], [0, 0, -1, 1], [1, 1, 0, -1], [-1, -1, 1, 0]])
    assert ratings.nash_mixture(0.5 + two_rocks / 2) * 6 == pytest.approx([1, 1, 2, 2], abs=1e-4)


@given(arrays(float, (5, 5), elements=st.sampled_from([0, 0.2, 0.5, 0.51, 1])))
def test_no_row_beats_the_nash_mixture_by_more_than_the_games_value(scores):
    assert (scores @ ratings.nash_mixture(scores)).max() < ratings._value(scores) + 1e-3


def test_wilson_limits():
    assert ratings.wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert ratings.wilson_interval(1.0, 10) == pytest.approx((0.7225, 1.0), abs=1e-4)


def test_a_new_learners_first_games_barely_move_its_rating():
    table = PayoffTable()
    first, second, third = (table.add_version(0, 1200.0) for _ in range(3))
    table.record(second, first, [500, 0, 500])
    table.record(third, third, [500, 0, 500])
    table.record(third, second, [0, 0, 10])  # With the free draw, 1 to 21.
    assert table.smoothed_rating(third, second) == pytest.approx(
        1200 - 400 * np.log10(21) * 10 / 210
    )
    assert np.isnan(table.scores([third], [second], fewest=11))


def test_a_table_gives_scores_both_ways_and_keeps_its_scale_as_it_forgets():
    table = PayoffTable()
    first, second, third = (table.add_version(0, 1200.0) for _ in range(3))
    table.record(second, first, [6, 3, 1])  # 7.5 to 2.5; with the free draw, 8 to 3.
    np.testing.assert_equal(
        table.scores([first, second, third], [first, second]),
        [[np.nan, 0.25], [0.75, np.nan], [np.nan, np.nan]],
    )
    risen = pytest.approx(1200 + 400 * np.log10(8 / 3), abs=0.01)
    assert table.fit() == {first: 1200, second: risen, third: risen}
    assert table.estimates([third], [first]) == pytest.approx(8 / 11)
    table.store_ratings()
    table.forget(first)
    assert (table.fit(), table.results) == ({second: risen, third: risen}, {})
