import numpy as np
import pyspiel
import pytest
import tensorflow as tf

from mixture_agents.self_play.bots import players
from mixture_agents.self_play.bots.bot import Bot
from mixture_agents.self_play.bots.exploitability import BotPolicy, is_small
from mixture_agents.self_play.bots.matches import play, summarise
from mixture_agents.self_play.games.source import Game
from tests.mixture_agents.self_play import scripted


def test_only_small_games_get_an_exact_figure():
    names = "leduc_poker", "matrix_rps", "tic_tac_toe", "connect_four", "chess"
    small = [[is_small(pyspiel.load_game(name), n) for name in names] for n in (20_000, 10**6)]
    assert small == [[True, True, False, False, False], [True, True, True, False, False]]


def test_exploitability_of_a_simultaneous_game():
    games = Game("openspiel:matrix_rps").open(1, 0)
    seen = games.reset().observation[0]
    specs = {key: tf.TensorSpec([None, *seen[key].shape[2:]]) for key in sorted(seen)}
    outputs = {"action": tf.constant([0]), "probabilities": tf.constant([[0.5, 0.25, 0.25]])}
    policy = BotPolicy(games, [Bot(lambda *_: outputs, specs, states=0, samples=True)])
    assert policy.exploitability() == pytest.approx(0.25)  # Paper wins 0.5 and loses 0.25.


def test_a_match_does_not_favour_short_games():
    short, long = [("a", {"a": 1})], [("a", {})] * 9 + [("b", {"b": 1})]
    games = Game(scripted.NAME, {"scripts": [short, long]}).open(2, 0)
    random = players.random_player(games, np.random.default_rng(0))
    assert summarise(play(games, random, random, [0, 0]))["score"] == 0.5


@pytest.mark.parametrize(
    "rewards, counts",
    [
        ({"a": 1}, [1, 0, 2]),
        ({"a": 2, "b": 1}, [1, 0, 2]),
        ({"a": 1, "b": 1}, [0, 2, 1]),
        ({}, [0, 3, 0]),
    ],
)
def test_among_three_a_game_is_lost_if_any_rival_does_better(rewards, counts):
    games = Game(scripted.NAME, {"scripts": [[("a", rewards)]], "players": list("abc")}).open(1, 0)
    random = players.random_player(games, np.random.default_rng(0))
    scores = summarise(play(games, random, random, [0, 1, 2]), 3)
    assert [scores[key] for key in ("wins", "draws", "losses")] == counts
    assert scores["score"] == 0.5
