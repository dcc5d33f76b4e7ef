"""PettingZoo's games, turn-based (AEC) and parallel."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces

from mixture_agents.self_play.games import modules, teams
from mixture_agents.self_play.games.batch import (
    NEEDS_PERFECT_INFORMATION,
    GameBatch,
    MultiAgentTimeStep,
    Simulator,
    State,
    as_bytes,
    map_arrays,
)
from mixture_agents.self_play.games.copies import CopiedGames, Copier, Position
from mixture_agents.self_play.games.source import Game
from multi_component.environments.spaces import bounds_of, conformed
from multi_component.errors import UserError
from multi_component.policies.choices import Choices
from multi_component.user_code import failures_explained

_MASK = "action_mask"


class PettingZooGames(GameBatch):
    """A mask in a player's info joins its observation, as `{observation, legal_actions}`.

    A last info's `winner`, a player or None for a draw, overrules the returns.
    """

    def __init__(self, source: Game, size: int, seed: Any, shown: bool = False) -> None:
        self._source, self._name = source, source.name
        with failures_explained(self._name):
            self._envs = _make(source, size, shown)
            self._is_parallel = _is_parallel(self._envs[0])
            is_converted = getattr(self._envs[0], "metadata", {}).get("is_parallelizable")
            self.has_imperfect_information = True if self._is_parallel or is_converted else None
            self._agents = list(self._envs[0].possible_agents)
            self._mask_in_info, own = self._spaces(self._envs[0])
        roster = teams.arrange(own, source.teams, source.cooperative)
        super().__init__(roster, size, source.max_moves)
        self._index = {agent: index for index, agent in enumerate(self._agents)}
        self._behaviours = roster.player_behaviours
        self._choices = [Choices(bounds_of(own.observation_space)) for own in roster.behaviours]
        self._movers = np.zeros((size, len(self._agents)), bool)
        self.seed(seed)

    def seed(self, seed: int | Sequence[int]) -> None:
        self._generator = np.random.default_rng(seed)

    def observations(self, game: int) -> Hashable:
        env = self._envs[game]
        with failures_explained(self._name):
            return tuple(as_bytes(env.observe(agent)) for agent in env.agents)

    def view(self, game: int, player: int) -> str | None:
        env = self._envs[game]
        return str(env.render()) if getattr(env, "render_mode", None) == "ansi" else None

    def state(self, game: int) -> Any:
        return Copier(self._generator.spawn(1)[0], self._name).copy(self._envs[game])

    def simulator(self, generator: np.random.Generator) -> Simulator:
        if self.has_imperfect_information:
            raise UserError(NEEDS_PERFECT_INFORMATION)
        return CopiedGames(self._source, self._envs[0], self.roster, self._seen_by, generator)

    def position(self, game: int) -> State:
        return Position(self._envs[game], self._returns[game].tolist(), self.roster, self._seen_by)

    def as_given(self, observation: Any) -> Any:
        return observation["observation"] if self._mask_in_info else observation

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _spaces(self, env: Any) -> tuple[bool, dict[str, tuple[Any, Any]]]:
        started = env.reset(seed=0)
        infos = started[1].values() if self._is_parallel else [env.last()[4]]
        own = {str(a): (env.observation_space(a), env.action_space(a)) for a in self._agents}
        mask_in_info = any(_MASK in info for info in infos) and not any(
            isinstance(observation, spaces.Dict) and _MASK in observation.spaces
            for observation, _ in own.values()
        )
        for name, (observation, action_space) in own.items():
            if isinstance(action_space, spaces.Dict | spaces.Tuple):
                raise UserError(f"The action of {name} must be one array; got {action_space}.")
            if mask_in_info:
                choices = int(np.sum(getattr(action_space, "nvec", getattr(action_space, "n", 0))))
                legal = spaces.Box(0, 1, (choices,), np.int8)
                own[name] = spaces.Dict(observation=observation, legal_actions=legal), action_space
        return mask_in_info, own

    def _play(self, actions: tuple[np.ndarray, ...], time_step: MultiAgentTimeStep) -> None:
        play = self._play_parallel if self._is_parallel else self._play_turn
        with failures_explained(self._name):
            for game, env in enumerate(self._envs):
                seed = int(self._generator.integers(2**31)) if time_step.started[game] else None
                play(env, game, seed, actions, time_step)
        time_step.over[:] = ~time_step.to_move.any(1)
        self._movers = time_step.to_move.copy()
        map_arrays(self._check_finite, time_step.observation)
        for behaviour, choices in enumerate(self._choices):
            if choices:
                is_due = time_step.to_move & np.equal(self._behaviours, behaviour)
                choices.check(time_step.observation[behaviour], is_due)

    def _check_finite(self, observations: np.ndarray) -> None:
        if observations.dtype.kind == "f" and not np.isfinite(observations).all():
            raise UserError(f"{self._name} gave an observation that is not finite.")

    def _play_turn(
        self, env: Any, game: int, seed: int | None, actions: Any, time_step: MultiAgentTimeStep
    ) -> None:
        if seed is None:
            env.step(self._action(actions, game, env.agent_selection))
        else:
            env.reset(seed=seed)
        for _ in range(len(self._agents) + 1):
            if not env.agents:
                return
            if self._record(time_step, game, env.agent_selection, *env.last()):
                return
            env.step(None)
        raise UserError(
            f"{self._name} keeps players that are done: its step() must call _was_dead_step()."
        )

    def _play_parallel(
        self, env: Any, game: int, seed: int | None, actions: Any, time_step: MultiAgentTimeStep
    ) -> None:
        if seed is None:
            playing = np.flatnonzero(self._movers[game])
            chosen = {
                self._agents[p]: self._action(actions, game, self._agents[p]) for p in playing
            }
            observation, rewards, terminations, truncations, infos = env.step(chosen)
        else:
            (observation, infos), rewards, terminations, truncations = (
                env.reset(seed=seed),
                {},
                {},
                {},
            )
        for agent in {**observation, **rewards}.keys() & self._index.keys():
            terminated, truncated = terminations.get(agent), truncations.get(agent)
            terminated = terminated or (not truncated and agent not in env.agents)
            outcome = rewards.get(agent, 0.0), terminated, truncated, infos.get(agent, {})
            self._record(time_step, game, agent, observation.get(agent), *outcome)

    def _action(self, actions: tuple[np.ndarray, ...], game: int, agent: Any) -> Any:
        player = self._index[agent]
        action = actions[self._behaviours[player]][game, player]
        return action if action.ndim else action.item()

    def _record(
        self, time_step: MultiAgentTimeStep, game: int, agent: Any, observation: Any, *outcome: Any
    ) -> bool:
        """Writes one player's outcome into `time_step`, and returns whether it is to move."""
        reward, terminated, truncated, info = outcome
        player = self._index[agent]
        time_step.reward[game, player] += reward
        flags = (
            time_step.terminated
            if terminated
            else time_step.truncated
            if truncated
            else time_step.to_move
        )
        flags[game, player] = True
        if flags is not time_step.to_move and "winner" in info:
            time_step.standing[game] = self._standing(info["winner"])
        if not terminated and observation is not None:
            self._store(
                time_step.observation[self._behaviours[player]], game, player, observation, info
            )
        return flags is time_step.to_move

    def _store(self, arrays: Any, game: int, player: int, observation: Any, info: Mapping) -> None:
        def put(array: np.ndarray, value: Any) -> None:
            array[game, player] = value

        space = self.roster.behaviours[self._behaviours[player]].observation_space
        try:
            seen = conformed(space, self._with_mask(player, observation, info))
        except UserError as error:
            raise UserError(f"In {self._name}, {self._agents[player]}'s {error}") from None
        map_arrays(put, arrays, seen)

    def _seen_by(self, env: Any, player: int) -> Any:
        agent = self._agents[player]
        return self._with_mask(player, env.observe(agent), env.infos.get(agent, {}))

    def _with_mask(self, player: int, observation: Any, info: Mapping) -> Any:
        if not self._mask_in_info:
            return observation
        space = self.roster.behaviours[self._behaviours[player]].observation_space["legal_actions"]
        legal = info.get(_MASK, np.ones(space.shape))
        legal = np.concatenate(legal) if isinstance(legal, tuple) else legal
        return {"observation": observation, "legal_actions": legal}

    def _standing(self, winner: Any) -> np.ndarray:
        if winner is not None and winner not in self._index:
            raise UserError(f"The winner must be None or one of {self._agents}; got {winner!r}.")
        side = -1 if winner is None else self.roster.sides[self._index[winner]]
        return np.arange(len(self.roster.teams)) == side


def _make(source: Game, size: int, shown: bool) -> list[Any]:
    factory = modules.find_factory(source.title, source.folder)
    envs = [factory(**source.arguments) for _ in range(size)]
    if shown and "ansi" in getattr(envs[0], "metadata", {}).get("render_modes", ()):
        for env in envs:
            env.close()
        envs = [factory(**{**source.arguments, "render_mode": "ansi"}) for _ in range(size)]
    return envs


def _is_parallel(env: Any) -> bool:
    if not isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        raise UserError(f"{type(env).__name__} is not a PettingZoo AECEnv or ParallelEnv.")
    return isinstance(env, pettingzoo.ParallelEnv)
