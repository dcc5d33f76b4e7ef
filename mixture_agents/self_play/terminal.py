"""A person against a trained bot, in the terminal."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from mixture_agents.self_play.bots import matches, moves, players
from mixture_agents.self_play.bots.levels import Levels
from mixture_agents.self_play.bots.players import MoveRequest, Player
from mixture_agents.self_play.games.batch import GameBatch, map_arrays
from mixture_agents.self_play.level import Level
from mixture_agents.self_play.metadata import SelfPlayMetadata
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory
from multi_component.policies.observations import split_mask

_VERDICTS = {1: "You win. ", 0: "A draw. ", -1: "You lose. "}


def play(
    run: RunDirectory,
    side: int,
    count: int,
    seed: int | None,
    level: Level | None = None,
    record_path: Path | None = None,
) -> None:
    """Plays `count` games, or until the person quits. The person changes sides after each."""
    generator = np.random.default_rng(seed)
    metadata = SelfPlayMetadata.of_run(run)
    source = metadata.game
    with contextlib.closing(source.open(1, int(generator.integers(2**31)), shown=True)) as games:
        metadata.check_fit(games.roster)
        if side >= (sides := len(games.roster.teams)):
            raise UserError(f"--side is from 0 to {sides - 1} in this game; got {side}.")
        bot = Levels(run).contestant(level or Level(), games, generator).player
        if not games.has_imperfect_information:  # Else its move might be a secret.
            bot = _announced(bot, games)
        recorded = moves.recorded(record_path, games.roster, print) if record_path else None
        with recorded or contextlib.nullcontext() as log, contextlib.suppress(EOFError):
            for number in range(count):
                _play_one(games, bot, (side + number) % sides, log)


def _play_one(games: GameBatch, bot: Player, side: int, log: moves.MoveLog | None) -> None:
    roster = games.roster
    own = [index for index, member in enumerate(roster.sides) if member == side]
    print(f"You are {', '.join(roster.players[index] for index in own)}. Type q to quit.")

    def person(request: MoveRequest) -> np.ndarray:
        return np.array([_ask(games, request, row) for row in range(len(request.games))])

    (result,) = matches.play(
        games, log.noting(person) if log else person, bot, [side], log.watch if log else None
    )
    print(f"\n{games.view(0, own[0]) or ''}".rstrip())
    verdict = "" if roster.is_cooperative else _VERDICTS[result.outcome]
    print(f"{verdict}Your return is {result.total_reward:g}.")


def _announced(bot: Player, games: GameBatch) -> Player:
    def move(request: MoveRequest) -> np.ndarray:
        actions = bot(request)
        for player, action in zip(request.players.tolist(), actions.tolist(), strict=True):
            print(f"The bot plays {games.action_name(0, player, action)}.")
        return actions

    return move


def _ask(games: GameBatch, request: MoveRequest, row: int) -> Any:
    player = int(request.players[row])
    space = games.roster.behaviours[request.behaviour].action_space
    observation, mask = split_mask(map_arrays(lambda array: array[row], request.observation))
    print(f"\n{games.view(0, player) or _format(observation)}".rstrip())
    names = {}
    if isinstance(space, spaces.Discrete):
        legal = np.flatnonzero(np.ones(space.n) if mask is None else mask) + space.start
        names = {action: games.action_name(0, player, action) for action in legal.tolist()}
        hint = "Moves: " + ", ".join(n if n == str(a) else f"{a} {n}" for a, n in names.items())
    else:
        hint = f"Type a move in {space}, with spaces between its numbers."
    print(hint)
    while True:
        typed = input(f"{games.roster.players[player]}> ").strip()
        action = _named(typed, names) if names else _numbers(typed, space, mask)
        if action is not None:
            return action
        if typed.lower() in ("q", "quit", "exit"):
            raise EOFError
        print(f"{typed!r} is not a legal move. {hint}")


def _named(typed: str, names: dict[int, str]) -> int | None:
    """Finds the move with that number or name. Letter case counts only if it is needed."""
    for key_of in (lambda a: str(a), names.get):
        if found := [action for action in names if key_of(action) == typed]:
            return found[0]
    found = [action for action, name in names.items() if name.lower() == typed.lower()]
    return found[0] if len(found) == 1 else None


def _numbers(typed: str, space: Any, mask: Any) -> np.ndarray | None:
    try:
        action = np.array(typed.replace(",", " ").split(), space.dtype).reshape(space.shape)
    except (ValueError, OverflowError):
        return None
    return action if players.is_legal(space, mask, action) else None


def _format(observation: Any) -> str:
    """Formats the arrays of a game that cannot render itself, a board plane by plane."""
    if isinstance(observation, dict):
        return "\n".join(f"{key}:\n{_format(part)}" for key, part in observation.items())
    if isinstance(observation, tuple):
        return "\n".join(map(_format, observation))
    is_board = np.ndim(observation) == 3 and observation.shape[-1] <= min(observation.shape)
    return np.array2string(
        np.moveaxis(observation, -1, 0) if is_board else np.asarray(observation), precision=3
    )
