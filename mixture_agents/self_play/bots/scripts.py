"""A function of the user's as a player."""

import inspect
import operator
from typing import Any

import numpy as np
from gymnasium import spaces

from mixture_agents.self_play.bots.players import MoveRequest, Player, is_legal
from mixture_agents.self_play.games.batch import GameBatch, map_arrays
from mixture_agents.self_play.games.legal_actions import mask_of
from mixture_agents.self_play.games.source import Game
from multi_component.errors import UserError
from multi_component.user_code import failures_explained, import_function

_OFFERED = ("observation", "legal_actions", "state", "player", "rng")


def script_player(name: str, game: Game, games: GameBatch, rng: np.random.Generator) -> Player:
    """Calls `MODULE:FUNCTION` for each move, with those of `_OFFERED` that it names."""
    function = import_function(name, game.folder)
    wanted = _wanted(name, function, game.library)

    def move_one(request: MoveRequest, row: int) -> Any:
        space = games.roster.behaviours[request.behaviour].action_space
        seen = map_arrays(operator.itemgetter(row), request.observation)
        mask = mask_of(seen)
        if mask is None and isinstance(space, spaces.Discrete):
            mask = np.ones(space.n, np.int8)
        offered = {"observation": games.as_given(seen), "legal_actions": mask, "rng": rng}
        offered["player"] = int(request.players[row])
        offered["state"] = games.state(request.games[row]) if "state" in wanted.values() else None
        with failures_explained(name):
            action = function(**{parameter: offered[key] for parameter, key in wanted.items()})
        if not is_legal(space, mask, action):
            raise UserError(
                f"{name} chose {action!r:.40}, which is not a legal move in {space}. "
                "Note that legal_actions is a mask, with a flag for each action."
            )
        return np.reshape(action, space.shape)

    return lambda request: np.array([move_one(request, row) for row in range(len(request.games))])


def _wanted(name: str, function: Any, library: str) -> dict[str, str]:
    """What each parameter gets. One of another name goes by its position, as in `bot.act`."""
    parameters = inspect.signature(function).parameters.values()
    named = [own for own in parameters if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    by_position = ["state"] if library == "openspiel" and len(named) == 1 else _OFFERED[:2]
    wanted = {}
    for position, own in enumerate(named):
        if own.name in _OFFERED:
            wanted[own.name] = own.name
        elif own.default is own.empty:
            if position >= len(by_position):
                raise UserError(
                    f"{name} takes {own.name}, and a script gets {', '.join(_OFFERED)}."
                )
            wanted[own.name] = by_position[position]
    return wanted
