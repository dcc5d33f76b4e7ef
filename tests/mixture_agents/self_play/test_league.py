import numpy as np
import pytest
import tensorflow as tf

from mixture_agents.self_play.league.league import LIVE, League
from mixture_agents.self_play.settings import SelfPlaySettings

WON = np.array([[1.0, -1.0]])


def league_of(snapshots, behaviours=1, **settings):
    """Snapshot i has the weight i."""
    weight = tf.Variable(0.0)
    settings = SelfPlaySettings(**{"num_games": 40, **settings})
    league = League(settings, [lambda: [weight.read_value()]] * behaviours, lambda: 0, seed=0)
    for _ in range(snapshots):
        league.take_snapshot()
        weight.assign_add(1)
    return league


def shares(league, weights, swaps=150):
    faced = []
    for _ in range(swaps):
        league.swap()
        own = {key: int(snapshot.weights[0]) for key, snapshot in league.snapshots.items()}
        faced += [own[key] for key in league.next_opponents]
    return np.bincount(faced, minlength=weights) / len(faced)


def test_the_latest_gets_its_ratio_and_the_window_the_rest():
    league = league_of(3, window=2, play_against_latest_model_ratio=0.2)
    assert shares(league, 4) == pytest.approx([0, 0.4, 0.4, 0.2], abs=0.04)
    league.swap()
    assert len(set(league.next_opponents)) > 1


def test_prioritised_play_seeks_the_snapshot_that_wins():
    league = league_of(3, matchmaking="pfsp", play_against_latest_model_ratio=0)
    for opponent, counts in enumerate([[900, 0, 0], [0, 0, 900], [900, 0, 0]]):
        league.table.record(3, opponent, counts)
    assert shares(league, 3, swaps=600) == pytest.approx([0.03, 0.93, 0.03], abs=0.03)


def test_nash_play_mixes_a_cycle_and_drops_what_loses_to_all():
    league = league_of(4, matchmaking="nash", play_against_latest_model_ratio=0)
    for winner, loser in [(1, 0), (2, 0), (3, 0), (2, 1), (3, 2), (1, 3)]:
        league.table.record(winner, loser, [900, 0, 0])
    assert shares(league, 4) == pytest.approx([0.025, 0.325, 0.325, 0.325], abs=0.05)


def test_memory_and_disk_are_bounded_and_a_running_game_keeps_its_opponent():
    league = league_of(1, window=3, num_games=2, play_against_latest_model_ratio=0)
    league.swap()
    league.seat(np.array([0, 1]))
    sizes = []
    for _ in range(100):
        league.take_snapshot()
        league.swap()
        league.seat(np.array([1]))
        league.record(np.array([1]), WON, WON)
        assert len(league.snapshots) <= 5
        sizes.append(len(league.serialize()))
    assert max(sizes[50:]) < 1.1 * sizes[50]
    assert league.opponents[0] == 0
    assert 0 in league.snapshots
    league.record(np.array([0]), WON, WON)  # Its version is long forgotten.
    assert league.table.games == 101


def test_teams_that_differ_never_face_the_live_learner():
    league = league_of(2, 2, learn_from_both_seats=True, play_against_latest_model_ratio=1)
    league.swap()
    assert LIVE not in league.next_opponents
    assert [len(pool) for pool in league.pools] == [2, 1]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"window": 0}, "window must be a whole number"),
        ({"window": 10**6}, "window must be a number from 1 to 200"),
        ({"team_change": -1}, "team_change must be a whole number"),
        ({"play_against_latest_model_ratio": 50}, "from 0 to 1"),
        ({"matchmaking": "best"}, "use uniform, pfsp, nash"),
        ({"greedy": "False"}, "True, False or None"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        SelfPlaySettings(**settings)


@pytest.mark.parametrize("matchmaking", ["pfsp", "nash"])
def test_matchmaking_follows_chips_and_not_hands(matchmaking):
    league = league_of(2, matchmaking=matchmaking, play_against_latest_model_ratio=0)
    chips = np.array([1.0] * 9 + [-20.0])  # Snapshot 0 loses nine hands in ten, and wins chips.
    for learner, opponent, own in [(1, 0, chips), (2, 0, chips), (2, 1, -chips)]:
        league.table.record_games(learner, opponent, 2 * own[:, None], own, 2 * own[:, None])
    assert league.table.scores([2], [0, 1]).tolist() == [[0.9, 0.1]]
    assert league.table.mean_returns([2, 0], [0, 2])[[0, 1], [0, 1]] == pytest.approx([-1.1, 1.1])
    assert shares(league, 2) == pytest.approx([0.95, 0.05], abs=0.04)


def test_a_few_snapshots_from_all_through_the_run_are_kept_as_levels():
    steps = iter(range(0, 10**6, 1000))
    league = League(SelfPlaySettings(window=2), [list], lambda: next(steps), seed=0)
    for _ in range(100):
        league.take_snapshot()
    kept = list(league.kept(0))
    assert (kept[:2], kept[-2:], len(kept)) == ([0, 1000], [98_000, 99_000], 7)
    assert max(np.diff(np.log(kept[1:]))) < np.log(8)


def test_fixed_opponents_pin_the_scale_and_may_change_at_a_resume():
    league = league_of(1, opponents={"a": 500, "b": None}, play_against_fixed_ratio=1.0)
    league.swap()
    assert set(league.next_opponents) == {-2, -3}
    learner, a, b = league.live_versions[0], *league.fixed.values()
    league.table.record(learner, a, [10**5, 0, 10**4])
    league.table.record(learner, b, [10**4, 0, 10**5])
    fitted = league.table.fit()
    assert [fitted[own] for own in (a, learner, b)] == pytest.approx([500, 900, 1300], abs=1)
    again = league_of(0, opponents=["b"])
    again.deserialize(league.serialize())
    assert (again.fixed, again.table.fit()[b], again.next_opponents.min()) == ({"b": b}, 1200, -2)
