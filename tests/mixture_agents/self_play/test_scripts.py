import numpy as np
import pytest

from mixture_agents.self_play.bots import evaluation, opponents
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.settings import SelfPlaySettings
from tests.mixture_agents.self_play import tiny

SPIEL, ZOO = "openspiel:tic_tac_toe", "pettingzoo:tictactoe_v3"


def match(name, *names, count=10):
    game, generator = Game(name), np.random.default_rng(0)
    games = game.open(5, 0)
    names = [f"{tiny.__name__}:{own[1:]}" if own[0] == ":" else own for own in names]
    pair = [opponents.find(own, game, games, generator) for own in names]
    return evaluation.match(games, *pair, count, generator)


@pytest.mark.parametrize(
    "name, other, repeats",
    [(SPIEL, ":first_legal", True), (SPIEL, ":any_legal", False), (ZOO, ":last_in_mask", True)],
)
def test_a_script_gets_what_it_names_and_only_repeats_need_an_opening(name, other, repeats):
    scores = match(name, ":first_legal", other)
    assert scores["wins"] + scores["draws"] + scores["losses"] == 10
    assert ("random_opening_moves" in scores) == repeats


def test_mcts_plays_a_pettingzoo_game_well():
    assert match(ZOO, "mcts:30", "random")["score"] >= 0.8


@pytest.mark.parametrize(
    "name, message",
    [
        (":centre", "chose 4, which is not a legal move"),
        (":broken", r"ZeroDivisionError.*tiny.py, line"),
        (":missing", "has no function missing"),
        ("no_such_module:move", "No module no_such_module"),
        ("minimax", "none of them"),
        ("exploiter", "cannot be a fixed opponent"),
    ],
)
def test_a_scripts_faults_are_named(name, message):
    with pytest.raises(ValueError, match=message):
        match(SPIEL, name, "random")


def test_a_registry_id_needs_no_prefix():
    assert SelfPlaySettings().game("classic/tictactoe-v3").name == "pettingzoo:classic/tictactoe-v3"
