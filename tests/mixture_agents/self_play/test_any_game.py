"""What self_play.gin does differently where a bot must mix, and where it need not."""

import numpy as np
import pytest

import mixture_agents
from multi_component.harness import commands, config
from multi_component.harness.run_directory import RunDirectory
from tests.mixture_agents.self_play import arena_game, fakes
from tests.mixture_agents.self_play.scripted import PLAYED

FOUR_MOVES = [("a", {}), ("b", {}), ("a", {}), ("b", {"a": -1, "b": 1})]
BY_GAME = dict.fromkeys(["greedy", "play_against_latest_model_ratio", "random_opening_moves"])


def played(mocker, must_mix, **settings):
    """Returns the experiment after 300 games, their `[games, 4]` actions, and the moves learnt."""
    mocker.patch("mixture_agents.self_play.bots.probes.must_mix", return_value=must_mix)
    own = BY_GAME | {"learn_from_both_seats": True} | settings
    experiment = fakes.started([FOUR_MOVES], interval=50, **own)
    experiment.advance(1200)
    actions = np.array([[action for _, action in game] for game in PLAYED if len(game) == 4])
    return experiment, actions, experiment.learners[0].agent.moves()


def is_random(actions):
    return actions % 1 != 0  # The agent's actions are whole numbers.


def test_openings_are_random_and_not_learnt_from_where_one_best_move_exists(mocker):
    _, actions, learnt = played(mocker, False, play_against_latest_model_ratio=1.0)
    random = is_random(actions)
    assert random.mean(0) == pytest.approx(0.75 ** np.arange(1, 5), abs=0.08)
    assert (random[:, :-1] >= random[:, 1:]).all()
    assert (~random).sum() - 50 <= len(learnt) <= (~random).sum()
    assert not is_random(np.array([move[1] for move in learnt])).any()


def test_games_that_give_the_ratings_have_no_random_opening(mocker):
    _, actions, _ = played(mocker, False, play_against_latest_model_ratio=0.0)
    assert not is_random(actions).any()


@pytest.mark.parametrize(
    "must_mix, ratio, is_learnt", [(True, None, False), (True, 0.0, True), (False, None, True)]
)
def test_the_pool_only_rates_a_bot_that_must_mix(mocker, must_mix, ratio, is_learnt):
    mocker.patch("mixture_agents.self_play.league.league._LATEST_RATIO", 0.0)
    experiment, actions, learnt = played(mocker, must_mix, play_against_latest_model_ratio=ratio)
    assert bool(learnt) == is_learnt
    assert experiment.league.table.games == len(actions) == 300


def test_a_bot_that_must_mix_has_no_random_opening(mocker):
    _, actions, learnt = played(mocker, True)
    assert not is_random(actions).any() and len(learnt) > 1000


def test_unlike_teams_can_learn_at_once_from_the_same_games():
    players = ["striker?team=0", "goalie?team=1"]
    script = [(players[0], {}), (players[1], {players[0]: 1})]
    game = {"players": players, "wide": players[1:]}
    latest = {"learn_from_both_seats": True, "play_against_latest_model_ratio": 1}
    experiment = fakes.started([script], game=game, save_steps=40, team_change=0, **latest)
    experiment.advance(120)
    assert [len(own.agent.moves()) for own in experiment.learners] == [59, 59]  # Of 60 games.
    assert all(learner != rival for learner, rival in experiment.league.table.results)
    assert [list(experiment.league.kept(own)) for own in (0, 1)] == [[0, 40, 80, 120]] * 2


@pytest.mark.slow
def test_a_game_of_simultaneous_moves_is_learnt_and_its_bot_samples(tmp_path, capsys):
    flags = {"gin_file": "self_play.gin", "gin_param": ["SelfPlaySettings.num_games = 64"]}
    mixture_agents.train(tmp_path, env=arena_game.NAME, steps=150_000, **flags)
    assert "so the bot samples" in capsys.readouterr().err
    with config.isolated():
        against = {"RunProblem.opponent": arena_game.SCRIPT}
        scores = commands.evaluate(RunDirectory(tmp_path), [], against, 400)
    assert scores["score"] > 0.4  # Random play scores under 0.15.
