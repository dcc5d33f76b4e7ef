"""Sorts a game's players into two sides, and finds which of them can share a policy."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from multi_component.errors import UserError

_BEHAVIOUR_ID = re.compile(r"(.+?)\?team=(\d+)(?:[?&].*)?")
_NUMBERED = re.compile(r"[_\- ]?\d+$")
_SHARED = "player"


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """The name and the Gymnasium spaces of the players that one policy serves."""

    name: str
    observation_space: Any
    action_space: Any


@dataclasses.dataclass(frozen=True)
class Roster:
    """The players of a game. Both sides share one behaviour, or else side i has behaviour i.

    Attributes:
      players: The players' names, as the game gives them.
      sides: Each player's side, 0 or 1.
      teams: The two behaviour ids, such as `striker?team=0`.
      behaviours: The one or two behaviours.
    """

    players: tuple[str, ...]
    sides: tuple[int, ...]
    teams: tuple[str, str]
    behaviours: tuple[Behaviour, ...]

    def behaviour_of(self, side: int) -> int:
        return side % len(self.behaviours)


def arrange(spaces: Mapping[str, tuple[Any, Any]], teams: Mapping[str, str] | None) -> Roster:
    """Returns the roster.

    Args:
      spaces: Each player's observation space and action space, in the game's order.
      teams: Each player's behaviour id. None reads the players' own names.
    """
    players = list(spaces)
    if teams is not None and set(teams) != set(players):
        raise UserError(f"SelfPlaySettings.teams must name exactly the players {players}.")
    is_stated = teams is not None or all(map(_BEHAVIOUR_ID.fullmatch, players))
    ids = [_parse((teams or {}).get(p, p)) for p in players] if is_stated else _guess(players)
    numbers = sorted({number for _, number in ids})
    if len(numbers) != 2:
        raise UserError(
            f"Self-play needs two teams, and the players {players} make {len(numbers)}. Name them "
            "in SelfPlaySettings.teams, as {'" + players[0] + "': 'striker?team=0', ...}."
        )
    sides = [numbers.index(number) for _, number in ids]
    members = [Behaviour(name, *spaces[p]) for p, (name, _) in zip(players, ids, strict=True)]
    first, second = (_common(members, players, sides, side) for side in (0, 1))
    if not is_stated and dataclasses.replace(first, name=second.name) == second:
        first = second = dataclasses.replace(first, name=_SHARED)
    if first.name == second.name and first != second:
        raise UserError(f"Both teams are named {first.name!r}, but their spaces differ.")
    names = f"{first.name}?team={numbers[0]}", f"{second.name}?team={numbers[1]}"
    behaviours = (first,) if first == second else (first, second)
    return Roster(tuple(players), tuple(sides), names, behaviours)


def _parse(behaviour_id: Any) -> tuple[str, int]:
    match = _BEHAVIOUR_ID.fullmatch(str(behaviour_id))
    if not match:
        raise UserError(f"{behaviour_id!r} is not a behaviour id, such as 'striker?team=0'.")
    return match[1], int(match[2])


def _guess(players: Sequence[str]) -> list[tuple[str, int]]:
    """Two players are two teams. More are grouped by their names: `red_0`, `red_1`, `blue_0`."""
    groups = [_NUMBERED.sub("", player) or _SHARED for player in players]
    if len(players) == 2 and groups[0] == groups[1]:
        groups = list(players)
    order = list(dict.fromkeys(groups))
    return [(group, order.index(group)) for group in groups]


def _common(
    members: Sequence[Behaviour], players: Sequence[str], sides: Sequence[int], side: int
) -> Behaviour:
    first, *others = (index for index, own in enumerate(sides) if own == side)
    for other in others:
        if members[other] != members[first]:
            raise UserError(
                f"{players[first]} and {players[other]} are on one team, which has one policy, "
                "but they differ in behaviour name or in spaces."
            )
    return members[first]
