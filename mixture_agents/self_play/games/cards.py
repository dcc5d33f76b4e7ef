"""Kuhn and Leduc poker in words. OpenSpiel shows their cards as numbers."""

from collections.abc import Iterator
from typing import Any

_RANKS = ("Three", "Four", "Five", "Six", "Seven", "Eight", "Nine", "Ten", "Jack", "Queen", "King")
_SUITS = ("spades", "hearts")


def describe(game: Any, state: Any, player: int) -> str | None:
    """What the player knows, line by line; None for any other game."""
    if game.get_type().short_name not in ("kuhn_poker", "leduc_poker"):
        return None
    return "\n".join(_events(game, state, player))


def _events(game: Any, state: Any, player: int) -> Iterator[str]:
    replay, has_folded = game.new_initial_state(), set()
    hands: list[str] = []
    for action in state.history():
        if not replay.is_chance_node():
            mover, move = replay.current_player(), replay.action_to_string(action)
            has_bet = any(own.player >= 0 and own.action for own in replay.full_history())
            has_folded |= {mover} if move == "Fold" or (move == "Pass" and has_bet) else set()
            yield f"{'You' if mover == player else f'player_{mover}'}: {move}."
        elif len(hands) < game.num_players():
            hands.append(_card(game, action))
            yield from [f"You hold the {hands[-1]}."] * (len(hands) == player + 1)
        else:
            yield f"The board is the {_card(game, action)}."
        replay.apply_action(action)
    shown = set(range(len(hands))) - has_folded
    if state.is_terminal() and len(shown) > 1:
        yield from (f"player_{other} shows the {hands[other]}." for other in shown - {player})


def _card(game: Any, card: int) -> str:
    """The deck has one rank more than there are players, and its highest is the King."""
    ranks = _RANKS[-game.num_players() - 1 :]
    if game.max_chance_outcomes() == len(ranks):
        return ranks[card]
    return f"{ranks[card // 2]} of {_SUITS[card % 2]}"
