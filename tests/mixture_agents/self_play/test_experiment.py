"""Scripted games, and an agent whose action shows which weights played."""

import numpy as np
import pytest
import tensorflow as tf

from multi_component.harness import checkpoints, trackables
from tests.mixture_agents.self_play import fakes
from tests.mixture_agents.self_play.fakes import started
from tests.mixture_agents.self_play.scripted import PLAYED
from tests.multi_component.environments.test_remote import LocalWorkers

B_WINS = [("a", {}), ("b", {"a": -1, "b": 1})]
A_WINS = [("a", {}), ("b", {"a": 1, "b": -1})]
STRIKER, GOALIE = "striker?team=0", "goalie?team=1"
PENALTY = [(STRIKER, {}), (GOALIE, {STRIKER: 1})]
UNLIKE = {"players": [STRIKER, GOALIE], "wide": [GOALIE]}


def moves_of(experiment, behaviour=0):
    return experiment.learners[behaviour].agent.moves()


def weight_of(experiment, behaviour=0):
    return float(experiment.learners[behaviour].agent.policy.weight)


def restored(experiment, folder, *arguments, **settings):
    checkpoints.save(folder, experiment, {})
    again = fakes.experiment(*arguments, **settings)
    trackables.restore(checkpoints.newest_first(folder)[0], again)
    again.advance(again.steps)
    return again


def test_a_loss_on_the_other_players_move_is_the_reward_of_ones_own_last():
    experiment = started([B_WINS], interval=2)
    experiment.advance(8)
    a_lost, b_won = ([0, 0], 1, -1, 0), ([1, 1], 1, 1, 0)
    assert [move[:4] for move in moves_of(experiment)[:2]] == [a_lost, b_won]


def test_the_next_observation_is_ones_own_next_turn_and_a_time_limit_bootstraps():
    script = [("a", {"a": 1}), ("b", {"a": 2}), ("b", {"a": 4}), ("a", {}), ("a", {"b": 8})]
    experiment = started([script], interval=6, game={"truncate": True}, time_horizon=2)
    experiment.advance(15)
    assert moves_of(experiment) == [
        ([0, 0], 1, 7, 1, [3, 0]),
        ([3, 0], 1, 0, 1, [4, 0]),  # The horizon cuts here, and nothing is lost.
        ([4, 0], 1, 0, 1, [5, 0]),
        ([1, 1], 1, 0, 1, [2, 1]),
        ([2, 1], 1, 8, 1, [5, 1]),
    ]


def test_training_reaches_only_the_learner_and_a_snapshots_moves_reach_nobody():
    experiment = started([B_WINS], interval=2, play_against_latest_model_ratio=0)
    experiment.advance(400)
    assert weight_of(experiment) == 101
    (snapshot,) = experiment.league.snapshots.values()
    assert float(snapshot.weights[0]) == 1
    assert [game[1 - number % 2][1] for number, game in enumerate(PLAYED)] == [1] * 200
    learners = [game[number % 2][1] for number, game in enumerate(PLAYED)]
    assert learners == [1 + number // 2 for number in range(200)]
    assert [move[1] for move in moves_of(experiment)] == learners[:-1]
    assert experiment.learners[0].stepper.steps == 200
    assert not experiment.learners[0].trajectories._lengths.any()


@pytest.mark.parametrize("both, taught", [(False, 10), (True, 20)])
def test_both_seats_teach_only_when_both_are_live(both, taught):
    settings = {"play_against_latest_model_ratio": 1, "learn_from_both_seats": both}
    experiment = started([B_WINS], interval=2, **settings)
    experiment.advance(20)
    assert experiment.learners[0].stepper.steps == taught
    assert (PLAYED[-1][0][1] == PLAYED[-1][1][1]) == both


def test_workers_change_neither_the_updates_nor_what_is_learnt_from(mocker):
    mocker.patch("mixture_agents.self_play.games.remote.Workers", LocalWorkers)
    alone, shared = (fakes.experiment([B_WINS], 6, workers=n, num_games=3) for n in (0, 2))
    for experiment in (alone, shared):
        experiment.advance(120)
    assert len(shared._arena._games._workers.held) == 2
    assert shared.results() == alone.results()
    assert moves_of(shared) == moves_of(alone)
    assert weight_of(shared) == 11


def test_each_game_has_one_opponent_throughout_though_swaps_fall_due():
    scripts = [[(mover, {}) for mover in order] for order in ("ab", "ababa")]
    settings = {"save_steps": 3, "swap_steps": 3, "window": 1}
    experiment = started(scripts, num_games=2, **settings)
    opponents = {}  # By game, the weights that the side without the learner played.
    while experiment.steps < 120:
        games = [env._moves for env in experiment._arena._games._envs]
        sides = experiment.league.sides.copy()
        experiment.advance(experiment.steps + 1)
        for game, side in zip(games, sides, strict=True):
            opponents[id(game)] = [weight for mover, weight in game if mover != "ab"[side]]
    assert {len(game) for game in PLAYED} >= {2, 5}
    assert all(len(set(weights)) <= 1 for weights in opponents.values())
    assert len({weights[0] for weights in opponents.values() if len(weights) > 1}) > 5


def test_a_games_length_counts_its_own_moves_whenever_they_were_made():
    experiment = started([[(mover, {}) for mover in "ababa"]], 1000, num_games=2)
    lengths = []
    while experiment.steps < 30:
        experiment.advance(experiment.steps + 6)
        lengths += [value for key, value in experiment.measure().items() if key == "game_length"]
    assert lengths == [5, 5, 5]


def test_the_winner_is_rated_up_though_its_last_reward_is_negative():
    a_wins = [("a", {"a": 1}), ("b", {"b": 0}), ("a", {"a": -0.01})]
    b_wins = [("b", {"b": 1}), ("a", {"a": 0}), ("b", {"b": -0.01})]
    experiment = started([a_wins, b_wins], 1000, play_against_latest_model_ratio=0)
    experiment.advance(30)
    assert experiment.measure()["train_score"] == 1
    assert experiment.results()["elo"]["player"] == pytest.approx(1200 + 400 * np.log10(21), abs=1)


@pytest.mark.parametrize(
    "script, counts", [([("a", {}), ("b", {})], [0, 24, 0]), (A_WINS, [12, 0, 12])]
)
def test_draws_or_a_seat_that_always_wins_leave_ratings_equal(script, counts):
    settings = {"num_games": 3, "play_against_latest_model_ratio": 0, "initial_elo": 1000}
    experiment = started([script], 1000, **settings)
    experiment.advance(48)
    assert experiment.league.table.results[1, 0].tolist() == counts
    assert experiment.measure()["train_score"] == 0.5
    assert experiment.league.table.fit() == {0: 1000, 1: 1000}


def test_unlike_teams_take_turns_and_a_resume_goes_on_with_the_same_league(tmp_path):
    settings = {"game": UNLIKE, "team_change": 15, "save_steps": 5, "swap_steps": 20}
    settings["agent"] = {"striker": fakes.RisingAgent, "goalie": fakes.RisingAgent}
    experiment = started([PENALTY], 2, **settings)
    assert experiment.results()["learning_team"] == STRIKER
    experiment.advance(14)
    assert (weight_of(experiment, 0), weight_of(experiment, 1)) == (4, 1)
    experiment.advance(20)
    assert (weight_of(experiment, 0), weight_of(experiment, 1)) == (4, 2)
    assert {len(move[0]) for move in moves_of(experiment, 0)} == {2}
    assert {len(move[0]) for move in moves_of(experiment, 1)} == {3}
    pools = [[experiment.league.snapshots[key] for key in p] for p in experiment.league.pools]
    assert [[int(s.weights[0]) for s in pool] for pool in pools] == [[1, 2, 3, 4], [1, 2]]

    again = restored(experiment, tmp_path / "checkpoints", [PENALTY], 2, **settings)
    assert again.results() == experiment.results()
    assert (again.results()["games"], again.results()["learning_team"]) == (10, GOALIE)
    np.testing.assert_equal(again.league.get_state(), experiment.league.get_state())
    np.testing.assert_equal(again.heat_maps()[0].values, experiment.heat_maps()[0].values)
    again.advance(40)
    experiment.advance(40)
    assert sum(counts.sum() for counts in again.league.table.results.values()) == 20
    assert again.results() == experiment.results()

    again.league.swap()  # The exports hold the learners, whatever acted last.
    again.export(tmp_path / "policy")
    for index, (name, width) in enumerate([("striker", 2), ("goalie", 3)]):
        model = tf.saved_model.load(str(tmp_path / "policy" / name))
        action = model.signatures["serving_default"](observation=tf.zeros([1, width]))["action"]
        assert float(action[0]) == weight_of(experiment, index) > 2


def test_an_averaged_export_trails_the_learner_and_survives_a_resume(tmp_path):
    experiment = started([B_WINS], 2, export_average=1.0)
    experiment.advance(40)  # At steps 10, 20, 30 and 40 the weight is 3, 6, 8 and 11.
    again = restored(experiment, tmp_path / "checkpoints", [B_WINS], 2, export_average=1.0)
    again.export(tmp_path / "policy")
    model = tf.saved_model.load(str(tmp_path / "policy"))
    action = model.signatures["serving_default"](observation=tf.zeros([1, 2]))["action"]
    assert (float(action[0]), weight_of(again)) == (pytest.approx(7), 11)


def test_abandoned_and_endless_games_teach_nothing_false():
    script = [(mover, {"a": 1}) for mover in "ab" * 20]
    experiment = started([script], interval=3, max_game_moves=6)
    experiment.advance(3)
    experiment._arena._receive(experiment._arena._games.reset())
    assert experiment.league.table.games == 0
    experiment.advance(15)
    assert experiment.league.table.games == 2
    assert moves_of(experiment)[:2] == [([1, 1], 1, 0, 1, [3, 1]), ([3, 1], 1, 0, 1, [5, 1])]
