"""Self-play in a batch of two-team games."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import gin
from tf_agents.metrics.tf_metrics import EnvironmentSteps

from mixture_agents.self_play.bots import evaluation
from mixture_agents.self_play.bots.bot import folders
from mixture_agents.self_play.bots.live import LiveBot
from mixture_agents.self_play.games.batch import SteppedGames
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.games.teams import Behaviour
from mixture_agents.self_play.league.heat_map import heat_map
from mixture_agents.self_play.league.league import League
from mixture_agents.self_play.metadata import SelfPlayMetadata, describe_specs
from mixture_agents.self_play.settings import SelfPlaySettings
from mixture_agents.self_play.training.arena import Arena
from mixture_agents.self_play.training.learner import BehaviourLearner
from multi_component.annealing import RunClock
from multi_component.episodes import assembly
from multi_component.errors import UserError
from multi_component.harness.experiment import Curves, Experiment, HeatMap, Setup
from multi_component.harness.instruments import Instruments
from multi_component.harness.stepper import Stepper
from multi_component.schedule import TFTrainingScheduler, UpdateWindow, WindowedDefinition
from multi_component.seeding import SeedStream


@gin.configurable(module="mixture_agents", denylist=["setup", "settings"])
class SelfPlayExperiment(Experiment):
    """Each step moves in every game, trains the learning team, and runs the league's components.

    Attributes:
      learners: A learner for each behaviour.
      league: The pools, the opponents and the table of results.
    """

    takes_workers = True
    configured_by: ClassVar = {"settings": SelfPlaySettings}
    figures = (
        Curves("Rating (Elo)", "elo"),
        Curves("Score against random play", "eval_score"),
        Curves("Exploitability", "exploitability"),
        Curves("Score against the league", "train_score"),
        Curves("Moves in a game", "game_length"),
        Curves("Loss", "loss"),
        Curves("Updates", "updates"),
    )

    def __init__(self, setup: Setup, settings: SelfPlaySettings) -> None:
        self._setup, self._settings, self._game = setup, settings, _game(setup, settings)
        stored = SelfPlayMetadata.from_json(setup.metadata) if setup.metadata else None
        if stored and setup.resumed:
            _check_same_rules(stored.game, self._game)
        with contextlib.closing(self._game.open(1, 0)) as probe:
            self._roster = roster = probe.roster
        if stored:
            stored.check_fit(roster)
        self.metadata = SelfPlayMetadata(
            self._game, describe_specs(roster), setup.horizon
        ).to_json()
        self._names = [behaviour.name for behaviour in roster.behaviours]
        is_mixed = probe.has_imperfect_information
        self._assemble(greedy=not is_mixed if settings.greedy is None else settings.greedy)

    def _assemble(self, greedy: bool) -> None:
        settings, seed, steps = self._settings, self._setup.seed, EnvironmentSteps()
        self.instruments: Instruments = Instruments()
        self.learners = [self._learner(behaviour, steps) for behaviour in self._roster.behaviours]
        weights = [learner.weights for learner in self.learners]
        self.league = League(settings, weights, lambda: self.steps, seed)
        scheduler = TFTrainingScheduler(self.league.definitions() | self._averaging())
        self._arena = Arena(self._roster, self.league, self.learners, self._open_games, seed)
        self._stepper = Stepper(self._arena, scheduler, False, steps=steps, seeds=SeedStream(0))
        averaged = settings.export_average > 0
        self._bots = [LiveBot(learner.agent, greedy, averaged) for learner in self.learners]

        self.learner = {f"agent_{index}": own.agent for index, own in enumerate(self.learners)}
        self.state = {
            "steps": steps.environment_steps,
            "scheduler": scheduler,
            "league": self.league,
            "arena": self._arena,
            "averages": [bot.averages for bot in self._bots],
            **{f"learner_{index}": own.state for index, own in enumerate(self.learners)},
        }

    @property
    def steps(self) -> int:
        return self._stepper.steps

    def advance(self, to_step: int) -> None:
        self._stepper.advance(to_step)

    def measure(self) -> dict[str, float]:
        metrics = self._arena.measure() | {"games": self.league.table.games}
        for index, rating in enumerate(self.league.ratings()):
            metrics[f"elo/{self._names[index]}"] = rating
            for key, value in self.learners[index].stepper.measure().items():
                kind, _, component = key.partition("/")
                metrics[f"{kind}/{self._prefix(index)}{component}"] = value
        return metrics

    def evaluate(self) -> dict[str, float]:
        count, seed = self._settings.eval_games, self._setup.seed
        return evaluation.evaluate_during_run(self._game, self._bots, count, seed)

    def export(self, directory: Path) -> None:
        for bot, folder in zip(self._bots, folders(directory, self._roster), strict=True):
            bot.save(folder)

    def results(self) -> dict[str, Any]:
        updates = {
            self._prefix(index) + component: count
            for index, learner in enumerate(self.learners)
            for component, count in learner.stepper.update_counts().items()
        }
        results: dict[str, Any] = {
            "updates": updates | self._stepper.update_counts(),
            "games": self.league.table.games,
            "elo": dict(zip(self._names, self.league.ratings(), strict=True)),
        }
        if len(self._names) > 1:  # Teams that are alike share one learner.
            results["learning_team"] = self._roster.teams[self.league.learning_team]
        return results

    def heat_maps(self) -> list[HeatMap]:
        return [heat_map(self.league, self._names)]

    def close(self) -> None:
        self._arena.close()

    @staticmethod
    def evaluate_export(
        policy: Path, setup: Setup, episodes: int | None, settings: SelfPlaySettings
    ) -> dict[str, Any]:
        """Plays `episodes` games, by default 1,000, from each side in turn."""
        game, metadata = _game(setup, settings), SelfPlayMetadata.from_json(setup.metadata or {})
        opponent = setup.problem.opponent
        return evaluation.evaluate_export(game, metadata, policy, opponent, episodes, setup.seed)

    @staticmethod
    def earlier_defaults(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        return assembly.EARLIER_DEFAULTS

    def _learner(self, behaviour: Behaviour, steps: EnvironmentSteps) -> BehaviourLearner:
        factory = _factory(self._settings.agent, behaviour.name)
        clock = RunClock(steps.result, self._setup.horizon)
        players = len(self._roster.players)
        prefix = self._prefix(self._names.index(behaviour.name))

        def observe(component: str, info: Any) -> None:
            self.instruments.observe(prefix + component, info)

        return BehaviourLearner(factory, behaviour, players, self._settings, clock, observe)

    def _open_games(self, seed: list[int]) -> SteppedGames:
        setup, size = self._setup, self._settings.num_games
        if not setup.workers:
            return self._game.open(size, seed)
        from mixture_agents.self_play.games.remote import RemoteGames  # It imports Ray.

        return RemoteGames(self._game, size, seed, setup.workers, setup.log)

    def _averaging(self) -> dict[str, WindowedDefinition]:
        """Returns the component that moves the exported weights, if they are an average."""
        span, interval = self._settings.export_average, 4 * self._settings.num_games

        def follow(window: UpdateWindow) -> None:
            share = min(1.0, (window.now - window.start) / max(span * window.now, 1))
            for bot in [self._bots[self.league.learning]] if window.now else self._bots:
                bot.follow(share)

        definition = WindowedDefinition(interval, follow, first_step=0, catch_up=False)
        return {"average": definition} if span else {}

    def _prefix(self, behaviour: int) -> str:
        return f"{self._names[behaviour]}/" if len(self._names) > 1 else ""


def _game(setup: Setup, settings: SelfPlaySettings) -> Game:
    problem = setup.problem
    if problem.data or problem.label or problem.log:
        raise UserError("Self-play learns in a game: give --env, not --data, --label or --log.")
    if setup.metadata and setup.resumed:
        return settings.game(problem.env, SelfPlayMetadata.from_json(setup.metadata).game.folder)
    return settings.game(problem.env)


def _check_same_rules(stored: Game, wanted: Game) -> None:
    if stored.rules != wanted.rules:
        raise UserError(
            f"The run's snapshots and ratings are of {stored.rules}. To go on in "
            f"{wanted.rules}, start a new run with --init_from."
        )


def _factory(stated: Any, behaviour: str) -> Any:
    if isinstance(stated, Mapping) and behaviour not in stated:
        raise UserError(f"SelfPlaySettings.agent has no entry for the behaviour {behaviour!r}.")
    return stated[behaviour] if isinstance(stated, Mapping) else stated
