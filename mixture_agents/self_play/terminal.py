"""A person against a trained bot, in the terminal."""

import contextlib
from typing import Any

import numpy as np
from gymnasium import spaces

from mixture_agents.self_play import bots, matches, players, runs
from mixture_agents.self_play.games.batch import GameBatch, each
from mixture_agents.self_play.players import Player, Turns
from multi_component.harness.run_directory import RunDirectory
from multi_component.policies.observations import split_mask

_VERDICTS = {1.0: "You win.", 0.5: "A draw.", 0.0: "You lose."}


def play(run: RunDirectory, side: int, count: int, seed: int | None) -> None:
    """Plays `count` games, or until the person quits. The person changes sides after each."""
    generator = np.random.default_rng(seed)
    source = runs.stored_game(run)
    with contextlib.closing(source.open(1, int(generator.integers(2**31)), shown=True)) as games:
        runs.check_fit(run.metadata(), games.layout)
        bot = players.bot_player(bots.load_bots(run.exported(), games.layout), games, generator)
        if not games.needs_bluffing:  # Else its move might be a secret.
            bot = _announced(bot, games)
        with contextlib.suppress(EOFError):
            for number in range(count):
                _play_one(games, bot, (side + number) % 2)


def _play_one(games: GameBatch, bot: Player, side: int) -> None:
    layout = games.layout
    own = [index for index, member in enumerate(layout.sides) if member == side]
    print(f"You are {', '.join(layout.players[index] for index in own)}. Type q to quit.")

    def person(turns: Turns) -> np.ndarray:
        return np.array([_ask(games, turns, row) for row in range(len(turns.games))])

    (result,) = matches.play(games, person, bot, [side])
    print(f"\n{games.view(0, own[0]) or ''}".rstrip())
    print(f"{_VERDICTS[result.score]} Your return is {result.total_reward:g}.")


def _announced(bot: Player, games: GameBatch) -> Player:
    def move(turns: Turns) -> np.ndarray:
        actions = bot(turns)
        for player, action in zip(turns.players.tolist(), actions.tolist(), strict=True):
            print(f"The bot plays {games.action_name(0, player, action)}.")
        return actions

    return move


def _ask(games: GameBatch, turns: Turns, row: int) -> Any:
    player = int(turns.players[row])
    space = games.layout.behaviours[turns.behaviour].action_space
    seen, mask = split_mask(each(lambda array: array[row], turns.observation))
    print(f"\n{games.view(0, player) or _spell(seen)}".rstrip())
    names = {}
    if isinstance(space, spaces.Discrete):
        legal = np.flatnonzero(np.ones(space.n) if mask is None else mask) + space.start
        names = {action: games.action_name(0, player, action) for action in legal.tolist()}
        hint = "Moves: " + ", ".join(n if n == str(a) else f"{a} {n}" for a, n in names.items())
    else:
        hint = f"Type a move in {space}, with spaces between its numbers."
    print(hint)
    while True:
        typed = input(f"{games.layout.players[player]}> ").strip()
        action = _named(typed, names) if names else _numbers(typed, space, mask)
        if action is not None:
            return action
        if typed.lower() in ("q", "quit", "exit"):
            raise EOFError
        print(f"{typed!r} is not a legal move. {hint}")


def _named(typed: str, names: dict[int, str]) -> int | None:
    """A move's number, or else its name, in any case that leaves no doubt."""
    for spell in (lambda a: str(a), names.get):
        if found := [action for action in names if spell(action) == typed]:
            return found[0]
    found = [action for action, name in names.items() if name.lower() == typed.lower()]
    return found[0] if len(found) == 1 else None


def _numbers(typed: str, space: Any, mask: Any) -> np.ndarray | None:
    try:
        action = np.array(typed.replace(",", " ").split(), space.dtype).reshape(space.shape)
    except (ValueError, OverflowError):
        return None
    if not (np.isfinite(action).all() and space.contains(action)):
        return None
    choices = np.ravel(action - getattr(space, "start", 0))
    flags = [] if mask is None else players.branches(space, mask)
    return action if all(f[c] for f, c in zip(flags, choices, strict=False)) else None


def _spell(seen: Any) -> str:
    """A game that cannot draw itself shows the arrays. A board's planes come one by one."""
    if isinstance(seen, dict):
        return "\n".join(f"{key}:\n{_spell(part)}" for key, part in seen.items())
    if isinstance(seen, tuple):
        return "\n".join(map(_spell, seen))
    is_board = np.ndim(seen) == 3 and seen.shape[-1] <= min(seen.shape)
    return np.array2string(np.moveaxis(seen, -1, 0) if is_board else np.asarray(seen), precision=3)
