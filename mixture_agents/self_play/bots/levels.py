"""A run's bot at any level. All but the default come from the run's newest checkpoint."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent

from mixture_agents.self_play.bots.bot import load_bots
from mixture_agents.self_play.bots.live import LiveBot
from mixture_agents.self_play.bots.opponents import Contestant, of_bots
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.league.payoffs import PayoffTable
from mixture_agents.self_play.level import Level
from mixture_agents.self_play.search.agent import GumbelAlphaZeroAgent
from mixture_agents.self_play.search.players import as_guide, guided_player
from mixture_agents.self_play.search.search import Guide
from multi_component.agents.ppo import ComponentPpoAgent
from multi_component.errors import UserError
from multi_component.harness import commands
from multi_component.harness.run_directory import RunDirectory


class Levels:
    """Reads the checkpoint once, when it is first needed."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run

    @property
    def behaviours(self) -> list[str]:
        return self._experiment.behaviours

    @property
    def table(self) -> PayoffTable:
        return self._experiment.league.table

    def snapshots(self) -> list[int]:
        """The steps of the snapshots that are kept."""
        league = self._experiment.league
        return sorted({step for own in range(len(league.pools)) for step in league.kept(own)})

    def contestant(self, level: Level, games: GameBatch, rng: np.random.Generator) -> Contestant:
        if level.simulations:
            games.simulator(rng)  # It refuses a game before the checkpoint is read.
            player = guided_player(self.guides(level), games, level.simulations, rng)
            return Contestant(player, False)
        is_export = level == Level()
        bots = load_bots(self._run.exported(), games.roster) if is_export else self.bots(level)
        return of_bots(bots, games, rng)

    def bots(self, level: Level) -> list[LiveBot]:
        """One for each behaviour, with weights of its own."""
        temperature, bots = level.temperature, []
        with self._weights_of(level.snapshot):
            for agent, bot in zip(self._agents, self._experiment.bots, strict=True):
                greedy = not bot.samples if temperature is None else temperature == 0
                bots.append(LiveBot(agent, greedy, averaged=True, temperature=temperature or 1.0))
        if temperature and not all(bot.has_probabilities for bot in bots):
            raise UserError(
                "A temperature needs a policy with probabilities for one Discrete action, which "
                "this bot has not: give 0, or a --snapshot."
            )
        return bots

    def guides(self, level: Level) -> list[Guide]:
        with self._weights_of(level.snapshot):
            return [
                as_guide(_forecast(own), own.time_step_spec.observation) for own in self._agents
            ]

    @functools.cached_property
    def _experiment(self) -> Any:
        with contextlib.closing(commands.restore(self._run)) as experiment:
            return experiment  # Only its weights are wanted, and not its games.

    @property
    def _agents(self) -> list[TFAgent]:
        return [learner.agent for learner in self._experiment.learners]

    @contextlib.contextmanager
    def _weights_of(self, snapshot: int | None) -> Iterator[None]:
        """Inside the block, the policies have a snapshot's weights, or else the exported ones."""
        pairs: list[tuple[tf.Variable, Any]] = []
        if snapshot is not None and snapshot not in (steps := self.snapshots()):
            raise UserError(f"No snapshot {snapshot}: the run has {', '.join(map(str, steps))}.")
        for index, bot in enumerate(self._experiment.bots):
            if snapshot is None:
                pairs += zip(bot.followed, bot.averages, strict=False)
            else:
                kept = self._experiment.league.kept(index)
                step = max((own for own in kept if own <= snapshot), default=min(kept))
                variables = self._agents[index].collect_policy.variables()
                pairs += zip(variables, kept[step], strict=True)
        before = [(variable, variable.read_value()) for variable, _ in pairs]
        for variable, value in pairs:
            variable.assign(value)
        yield
        for variable, value in before:
            variable.assign(value)


def _forecast(agent: TFAgent) -> Callable[[Any], Any]:
    """Copies the policy. A snapshot has no critic, so PPO's values are always the learner's."""
    if not isinstance(agent, GumbelAlphaZeroAgent | ComponentPpoAgent):
        raise UserError(
            f"Search needs PPO's or AlphaZero's values, and this is {type(agent).__name__}."
        )
    policy = copy.deepcopy(agent.collect_policy)
    if isinstance(agent, GumbelAlphaZeroAgent):
        return policy.forecast
    if policy.architecture.memory_size:
        raise UserError("Search needs a bot with no memory, and this one is recurrent.")

    def forecast(observation: Any) -> tuple[tf.Tensor, tf.Tensor]:
        values = agent.values(observation)
        steps = tf.nest.map_structure(lambda value: value[:, None], observation)
        moves, _ = policy.unroll(steps, tf.zeros_like(values, tf.bool)[:, None])
        return tf.exp(moves.log_probabilities[:, 0, 0]), values

    return forecast
