"""Sorts a game's players into sides, and finds which of them can share a policy."""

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
    """The players of a game. All sides share one behaviour, or else side i has behaviour i.

    Attributes:
      players: The players' names, as the game gives them.
      sides: Each player's side, counted from 0. There are at least two.
      teams: Each side's behaviour id, such as `striker?team=0`.
      behaviours: One behaviour, or one for each side.
      is_cooperative: Whether the sides are partners, and not rivals.
    """

    players: tuple[str, ...]
    sides: tuple[int, ...]
    teams: tuple[str, ...]
    behaviours: tuple[Behaviour, ...]
    is_cooperative: bool = False

    def behaviour_of(self, side: int) -> int:
        return side % len(self.behaviours)

    @property
    def player_behaviours(self) -> list[int]:
        return [self.behaviour_of(side) for side in self.sides]


def arrange(
    spaces: Mapping[str, tuple[Any, Any]],
    teams: Mapping[str, str] | None,
    is_cooperative: bool = False,
) -> Roster:
    """Returns the roster. If all are on one team, the game is cooperative and each is a side.

    Args:
      spaces: Each player's observation space and action space, in the game's order.
      teams: Each player's behaviour id. None reads the players' own names.
      is_cooperative: Whether the game is known to be cooperative.
    """
    players = list(spaces)
    if len(players) < 2:
        raise UserError(f"Self-play needs two players or more, and the game has {players}.")
    if teams is not None and set(teams) != set(players):
        raise UserError(f"SelfPlaySettings.teams must name exactly the players {players}.")
    is_stated = teams is not None or all(map(_BEHAVIOUR_ID.fullmatch, players))
    ids = [_parse((teams or {}).get(p, p)) for p in players] if is_stated else _guess(players)
    numbers = sorted({number for _, number in ids})
    sides = [numbers.index(number) for _, number in ids]
    if len(numbers) == 1:
        is_cooperative, numbers, sides = True, numbers * len(players), list(range(len(players)))
    members = [Behaviour(name, *spaces[p]) for p, (name, _) in zip(players, ids, strict=True)]
    own = [_common(members, players, sides, side) for side in range(len(numbers))]
    shared = [dataclasses.replace(behaviour, name=_SHARED) for behaviour in own]
    own = shared if not is_stated and _are_alike(shared) else own
    names = tuple(f"{each.name}?team={number}" for each, number in zip(own, numbers, strict=True))
    behaviours = own[:1] if _are_alike(own) else own
    if len({behaviour.name for behaviour in behaviours}) < len(behaviours):
        raise UserError(
            f"Of the teams {', '.join(names)}, some share a name while names or spaces differ: "
            "give all of them one behaviour, or each its own."
        )
    return Roster(tuple(players), tuple(sides), names, tuple(behaviours), is_cooperative)


def _are_alike(behaviours: Sequence[Behaviour]) -> bool:
    return all(behaviour == behaviours[0] for behaviour in behaviours)


def _parse(behaviour_id: Any) -> tuple[str, int]:
    match = _BEHAVIOUR_ID.fullmatch(str(behaviour_id))
    if not match:
        raise UserError(f"{behaviour_id!r} is not a behaviour id, such as 'striker?team=0'.")
    return match[1], int(match[2])


def _guess(players: Sequence[str]) -> list[tuple[str, int]]:
    """Groups by name, as in `red_0`, `red_1`, `blue_0`. With one group, each plays for itself."""
    groups = [_NUMBERED.sub("", player) or _SHARED for player in players]
    if len(set(groups)) == 1:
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
