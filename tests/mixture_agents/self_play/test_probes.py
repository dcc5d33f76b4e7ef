"""What random play finds out about a game."""

import pytest

from mixture_agents.self_play.bots import probes
from mixture_agents.self_play.games.source import Game
from tests.mixture_agents.self_play import tiny

sizes = pytest.mark.parametrize("size", [1, 50])


@sizes
@pytest.mark.parametrize("partners", [True, False])
def test_partners_are_recognised_by_their_pay(partners, size):
    games = Game(f"{tiny.NAME}:Signal", {"partners": partners}).open(size, 0)
    assert probes.pays_all_alike(games) == partners


@sizes
@pytest.mark.parametrize(
    "name, arguments, expected",
    [
        ("Tree", {"name": "twice"}, False),
        ("Tree", {"name": "dice"}, False),
        ("Tree", {"name": "pennies"}, False),
        ("Blind", {"name": "pennies"}, True),
        ("Tree", {"name": "twice", "has_secret": True}, True),
        ("Dealt", {"name": "twice"}, True),
        ("Signal", {}, True),
    ],
)
def test_a_bot_must_mix_where_a_card_or_a_move_is_hidden(name, arguments, expected, size):
    assert probes.must_mix(Game(f"{tiny.NAME}:{name}", arguments).open(size, 0)) == expected


@pytest.mark.parametrize(
    "name, expected",
    [
        ("pettingzoo:tictactoe_v3", False),
        ("openspiel:pig", False),
        ("openspiel:kuhn_poker", True),
        ("openspiel:tiny_hanabi", False),  # A partner is meant to read the bot.
    ],
)
def test_the_libraries_games(name, expected):
    assert probes.must_mix(Game(name).open(10, 0)) == expected
