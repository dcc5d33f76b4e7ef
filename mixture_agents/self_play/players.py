"""Those who can take a side in a match: bots, random play and tree search."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mixture_agents.self_play.bots import Bot
from mixture_agents.self_play.games.batch import GameBatch
from multi_component.errors import UserError
from multi_component.policies.observations import split_mask

_EXPLORATION = 2.0  # UCT's constant in OpenSpiel's examples, for returns in [-1, 1].
_SEARCH_MEGABYTES = 1000


class Turns(NamedTuple):
    """`[N]` players of one behaviour who are to move. `moves` counts those made in their games."""

    behaviour: int
    games: np.ndarray
    players: np.ndarray
    observation: Any
    first: np.ndarray
    moves: np.ndarray


Player = Callable[[Turns], np.ndarray]


def bot_player(bots: Sequence[Bot], games: GameBatch, generator: np.random.Generator) -> Player:
    """Draws from a bot's probabilities with `generator`, so that a match can be repeated."""
    count = len(games.layout.players)
    memories = [bot.blank_state(games.size * count) for bot in bots]

    def move(turns: Turns) -> np.ndarray:
        rows, own = turns.games * count + turns.players, memories[turns.behaviour]
        for memory in own:
            memory[rows[turns.first]] = 0
        before = [memory[rows] for memory in own]
        action, probabilities, after = bots[turns.behaviour].decide(turns.observation, before)
        for memory, value in zip(own, after, strict=True):
            memory[rows] = value
        return action if probabilities is None else _draw(probabilities, generator)

    return move


def random_player(games: GameBatch, generator: np.random.Generator) -> Player:
    """Uniform among the legal moves."""
    own = [copy.deepcopy(behaviour.action_space) for behaviour in games.layout.behaviours]
    for space in own:
        space.seed(int(generator.integers(2**31)))

    def move(turns: Turns) -> np.ndarray:
        space, mask = own[turns.behaviour], split_mask(turns.observation)[1]
        if mask is None:
            return np.array([space.sample() for _ in turns.games])
        draws = [_draw(branch, generator) for branch in branches(space, mask)]
        return np.stack(draws, -1).reshape(-1, *space.shape) + getattr(space, "start", 0)

    return move


def search_player(games: GameBatch, simulations: int, generator: np.random.Generator) -> Player:
    """OpenSpiel's MCTS: UCT with one random playout a simulation, and solved lines backed up."""
    game: Any = getattr(games, "game", None)
    if game is None:
        raise UserError("MCTS needs an openspiel: game, whose states it can copy.")
    if games.needs_bluffing:
        raise UserError("MCTS needs turns and a board that both sides see; here it would cheat.")
    import pyspiel

    if game.get_type().reward_model != pyspiel.GameType.RewardModel.TERMINAL:
        raise UserError("MCTS needs a game that pays only at its end.")
    seeds = generator.integers(2**31, size=2).tolist()
    playouts = pyspiel.RandomRolloutEvaluator(1, seeds[0])
    exploration = _EXPLORATION * (game.max_utility() - game.min_utility()) / 2
    search = pyspiel.MCTSBot(
        game, playouts, exploration, simulations, _SEARCH_MEGABYTES, True, seeds[1], False
    )
    states = games.states  # type: ignore[attr-defined]
    return lambda turns: np.array([search.step(states[index]) for index in turns.games])


def with_random_opening(player: Player, random: Player, moves: int) -> Player:
    """The player still sees every turn, for it may have a memory."""

    def move(turns: Turns) -> np.ndarray:
        chosen, is_opening = np.array(player(turns)), turns.moves < moves
        chosen[is_opening] = random(turns)[is_opening]
        return chosen

    return move


def branches(space: Any, mask: Any) -> list[np.ndarray]:
    """The `[..., choices]` mask of each choice in a discrete action."""
    if isinstance(mask, tuple):
        return list(mask)
    if isinstance(space, spaces.Discrete):
        return [mask]
    sizes = np.ravel(getattr(space, "nvec", np.full(space.shape, 2)))
    return np.split(mask, np.cumsum(sizes)[:-1], -1)


def _draw(weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """An index for each row, in proportion to its weights."""
    return np.argmax(weights / generator.exponential(size=weights.shape), -1)
