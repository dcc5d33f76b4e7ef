"""Lets a search play on in copies of a turn-based PettingZoo game."""

import contextlib
import copy
import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces

from mixture_agents.self_play.games.batch import (
    NEEDS_PERFECT_INFORMATION,
    as_bytes,
    map_arrays,
    zeros,
)
from mixture_agents.self_play.games.legal_actions import mask_of
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.games.teams import Roster
from multi_component.errors import UserError, cause
from multi_component.user_code import failures_explained

_PROBED_MOVES = 200
SeenBy = Callable[[Any, int], Any]


class Copier:
    """Copies games. A copy gets new random numbers, or a search would know the coming dice."""

    def __init__(self, generator: np.random.Generator, name: str) -> None:
        self._generator, self._name = generator, name

    def copy(self, env: Any) -> Any:
        # Many games pickle as their constructor's arguments, so a plain copy would be a new game.
        layers = [layer for layer in _layers(env) if not hasattr(type(layer), "__deepcopy__")]
        blanks = {id(layer): object.__new__(type(layer)) for layer in layers}
        memo = {id(own): own for layer in layers for own in _spaces(layer)} | blanks
        try:
            for layer in layers:
                vars(blanks[id(layer)]).update(copy.deepcopy(vars(layer), memo))
            twin = copy.deepcopy(env, memo)
        except (TypeError, copy.Error) as error:
            raise UserError(f"{self._name} cannot be copied: {cause(error)}.") from error
        for original in memo.get(id(memo), ()):
            own = memo[id(original)]
            if isinstance(own, np.random.Generator) and id(original.bit_generator) not in memo:
                own = own.bit_generator  # NumPy 1 copies it without `deepcopy`.
            if isinstance(own, np.random.BitGenerator):
                own.state = type(own)(self._generator.integers(2**63)).state
            elif isinstance(own, random.Random | np.random.RandomState):
                own.seed(int(self._generator.integers(2**32)))
        return twin


class Position:
    """A game, with what its players have earned. Only `play` changes it."""

    def __init__(self, env: Any, returns: list[float], roster: Roster, seen_by: SeenBy) -> None:
        self.env, self._returns, self._roster, self._seen_by = env, returns, roster, seen_by
        self._look()

    def current_player(self) -> int:
        return self._player

    def legal_actions(self) -> Sequence[int]:
        mask = mask_of(self.observation)
        count = self._roster.behaviours[self._roster.player_behaviours[self._player]].action_space.n
        return range(count) if mask is None else np.flatnonzero(mask).tolist()

    def returns(self) -> list[float]:
        return self._returns

    def play(self, action: int) -> None:
        env = self.env
        env.step(action)
        paid = [env.rewards.get(agent, 0.0) for agent in env.possible_agents]
        self._returns = [sum(pair) for pair in zip(self._returns, paid, strict=True)]
        for _ in env.possible_agents:
            if self._has_mover() or all(map(self._is_done, env.agents)):
                break
            env.step(None)
        self._look()

    def key(self) -> Hashable:
        return self._player, tuple(self._returns), as_bytes(self.observation)

    def views(self) -> Hashable:
        return tuple(as_bytes(self._seen_by(self.env, p)) for p in range(len(self._returns)))

    def _look(self) -> None:
        env = self.env
        self._player = env.possible_agents.index(env.agent_selection) if self._has_mover() else -1
        self.observation = self._seen_by(env, self._player) if self._player >= 0 else ()

    def _has_mover(self) -> bool:
        return bool(self.env.agents) and not self._is_done(self.env.agent_selection)

    def _is_done(self, agent: Any) -> bool:
        return self.env.terminations[agent] or self.env.truncations[agent]


class CopiedGames:
    """A `Simulator`. PettingZoo states neither chance nor secrets, so random play seeks both."""

    def __init__(
        self,
        source: Game,
        env: Any,
        roster: Roster,
        seen_by: SeenBy,
        generator: np.random.Generator,
    ) -> None:
        self._source, self._roster, self._seen_by = source, roster, seen_by
        self._generator, self._copier = generator, Copier(generator, source.name)
        self._spare, self._has_chance = self._copier.copy(env), False
        own = [behaviour.action_space for behaviour in roster.behaviours]
        if not all(isinstance(space, spaces.Discrete) and space.start == 0 for space in own):
            raise UserError(f"Search needs a Discrete action that counts from 0; got {own[0]}.")
        with failures_explained(source.name):
            self._probe()

    def new_state(self) -> Position:
        env = self._copier.copy(self._spare)
        env.reset(seed=int(self._generator.integers(2**31)))
        return Position(env, [0.0] * len(self._roster.players), self._roster, self._seen_by)

    def child(self, state: Position, action: int) -> tuple[Position, Hashable]:
        with self._copy_of(state) as twin:
            twin.play(action)
        return twin, twin.key() if self._has_chance else None

    def playout(self, state: Position) -> list[float]:
        with self._copy_of(state) as twin:
            for _ in range(self._source.max_moves):
                if twin.current_player() < 0:
                    break
                twin.play(self._any_move(twin))
        return twin.returns()

    def observe(self, states: Sequence[Position]) -> Any:
        behaviour = self._roster.player_behaviours[states[0].current_player()]
        blank = zeros(self._roster.behaviours[behaviour].observation_space, ())
        seen = [state.observation for state in states]
        return map_arrays(lambda own, *rows: np.array(rows, own.dtype), blank, *seen)

    @contextlib.contextmanager
    def _copy_of(self, state: Position) -> Iterator[Position]:
        twin = copy.copy(state)
        twin.env = self._copier.copy(state.env)
        with failures_explained(self._source.name):
            yield twin

    def _any_move(self, state: Position) -> int:
        legal = state.legal_actions()
        return legal[int(self._generator.integers(len(legal)))]

    def _probe(self) -> None:
        """A secret shows where the mover sees the same twice, and another player does not."""
        state = self.new_state()
        known: dict[Any, Any] = {}
        for _ in range(_PROBED_MOVES):
            state = state if state.current_player() >= 0 else self.new_state()
            views, action = state.views(), self._any_move(state)
            if known.setdefault(state.key(), views) != views:
                raise UserError(NEEDS_PERFECT_INFORMATION)
            first, second = (self.child(state, action)[0] for _ in range(2))
            if state.views() != views:
                raise UserError(f"{self._source.name} cannot be copied: copies share their state.")
            self._has_chance |= first.key() != second.key()
            state = first


def _layers(env: Any) -> Iterator[Any]:
    """The wrappers, and the game inside them."""
    while isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        yield env
        env = vars(env).get("env")


def _spaces(layer: Any) -> Iterator[Any]:
    """Copies share these, which never change and are slow to copy."""
    for value in vars(layer).values():
        own = value.values() if isinstance(value, dict) else [value]
        yield from (each for each in own if isinstance(each, spaces.Space))
