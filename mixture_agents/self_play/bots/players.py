"""The players that can take a side in a match: bots, random play and OpenSpiel's MCTS."""

import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mixture_agents.self_play.bots.bot import Bot
from mixture_agents.self_play.games.batch import GameBatch, MultiAgentTimeStep, map_arrays
from mixture_agents.self_play.games.teams import Roster
from multi_component.policies.observations import split_mask

_EXPLORATION = 2.0  # UCT's constant in OpenSpiel's examples, for returns in [-1, 1].
_SEARCH_MEGABYTES = 1000


class MoveRequest(NamedTuple):
    """Asks for the moves of `N` players of one behaviour.

    Attributes:
      behaviour: The behaviour's index in the roster.
      games: `[N]`, each player's game in the batch.
      players: `[N]`, each player's index in its game.
      observation: A nest of `[N, ...]` arrays.
      first: `[N]`, whether this is the player's first move of the game.
      moves: `[N]`, the moves that all players have made in the game.
    """

    behaviour: int
    games: np.ndarray
    players: np.ndarray
    observation: Any
    first: np.ndarray
    moves: np.ndarray


Player = Callable[[MoveRequest], np.ndarray]
Watch = Callable[[tuple[np.ndarray, ...], MultiAgentTimeStep], None]


def requests(
    roster: Roster, time_step: MultiAgentTimeStep, roles: np.ndarray, first: np.ndarray
) -> Iterator[tuple[int, MoveRequest]]:
    """Groups the players that are to move by behaviour, and by their `[B, P]` roles."""
    for behaviour, observation in enumerate(time_step.observation):
        is_due = time_step.to_move & np.equal(roster.player_behaviours, behaviour)
        for role in np.unique(roles[is_due]).tolist():
            at = np.nonzero(is_due & (roles == role))
            seen = map_arrays(operator.itemgetter(at), observation)
            yield (
                role,
                MoveRequest(behaviour, at[0], at[1], seen, first[at], time_step.moves[at[0]]),
            )


def bot_player(bots: Sequence[Bot], games: GameBatch, generator: np.random.Generator) -> Player:
    """Samples from a bot's probabilities with `generator`, so that a match can be repeated."""
    count = len(games.roster.players)
    memories = [bot.initial_state(games.size * count) for bot in bots]

    def move(request: MoveRequest) -> np.ndarray:
        rows, own = request.games * count + request.players, memories[request.behaviour]
        for memory in own:
            memory[rows[request.first]] = 0
        before = [memory[rows] for memory in own]
        action, probabilities, after = bots[request.behaviour].decide(request.observation, before)
        for memory, value in zip(own, after, strict=True):
            memory[rows] = value
        return action if probabilities is None else _sample(probabilities, generator)

    return move


def random_player(games: GameBatch, generator: np.random.Generator) -> Player:
    """Returns a player that chooses uniformly among the legal moves."""
    own = [copy.deepcopy(behaviour.action_space) for behaviour in games.roster.behaviours]
    for space in own:
        space.seed(int(generator.integers(2**31)))

    def move(request: MoveRequest) -> np.ndarray:
        space, mask = own[request.behaviour], split_mask(request.observation)[1]
        if mask is None:
            return np.array([space.sample() for _ in request.games])
        choices = [_sample(branch, generator) for branch in branches(space, mask)]
        return np.stack(choices, -1).reshape(-1, *space.shape) + getattr(space, "start", 0)

    return move


def openspiel_mcts(games: Any, simulations: int, generator: np.random.Generator) -> Player | None:
    """UCT with one random playout a simulation, and solved lines backed up, where it applies."""
    import pyspiel

    game = games.game
    pays_early = game.get_type().reward_model != pyspiel.GameType.RewardModel.TERMINAL
    if games.has_imperfect_information or pays_early:
        return None
    seeds = generator.integers(2**31, size=2).tolist()
    playouts = pyspiel.RandomRolloutEvaluator(1, seeds[0])
    exploration = _EXPLORATION * (game.max_utility() - game.min_utility()) / 2
    search = pyspiel.MCTSBot(
        game, playouts, exploration, simulations, _SEARCH_MEGABYTES, True, seeds[1], False
    )
    return lambda request: np.array([search.step(games.states[index]) for index in request.games])


def with_random_opening(player: Player, random: Player, moves: int) -> Player:
    """Replaces a game's first `moves`. The player still sees them, for it may be recurrent."""

    def move(request: MoveRequest) -> np.ndarray:
        chosen, is_opening = np.array(player(request)), request.moves < moves
        chosen[is_opening] = random(request)[is_opening]
        return chosen

    return move


def is_legal(space: Any, mask: Any, action: Any) -> bool:
    """Whether a move from outside is in the space, and allowed by the mask if there is one."""
    try:
        given = np.reshape(np.asarray(action, np.float64), space.shape)
    except (TypeError, ValueError):
        return False
    if not np.isfinite(given).all():
        return False
    with np.errstate(invalid="ignore"):
        cast = given.astype(space.dtype)
    if not space.contains(cast) or (cast.dtype.kind != "f" and (cast != given).any()):
        return False
    choices = np.ravel(cast - getattr(space, "start", 0))
    flags = [] if mask is None else branches(space, mask)
    return all(own[choice] for own, choice in zip(flags, choices, strict=False))


def branches(space: Any, mask: Any) -> list[np.ndarray]:
    """Returns the `[..., choices]` mask of each branch of a discrete action."""
    if isinstance(mask, tuple):
        return list(mask)
    if isinstance(space, spaces.Discrete):
        return [mask]
    sizes = np.ravel(getattr(space, "nvec", np.full(space.shape, 2)))
    return np.split(mask, np.cumsum(sizes)[:-1], -1)


def _sample(weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Samples an index for each row, in proportion to its weights."""
    return np.argmax(weights / generator.exponential(size=weights.shape), -1)
