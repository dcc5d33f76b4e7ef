"""Self-play in a batch of games."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import gin
from tf_agents.metrics.tf_metrics import EnvironmentSteps

from mixture_agents.self_play.bots import evaluation, ladder, opponents, probes, recorded_match
from mixture_agents.self_play.bots.bot import folders
from mixture_agents.self_play.bots.levels import Levels
from mixture_agents.self_play.bots.live import LiveBot
from mixture_agents.self_play.games.batch import GameBatch, SteppedGames
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.league.heat_map import heat_map
from mixture_agents.self_play.league.league import League
from mixture_agents.self_play.level import Level
from mixture_agents.self_play.metadata import SelfPlayMetadata, describe_specs
from mixture_agents.self_play.opponent_names import parse_opponent
from mixture_agents.self_play.settings import SelfPlaySettings
from mixture_agents.self_play.training import exploiter, teaching
from mixture_agents.self_play.training.agents import build_agent
from mixture_agents.self_play.training.arena import Arena, PlayerFactory
from mixture_agents.self_play.training.learner import BehaviourLearner
from multi_component.annealing import RunClock
from multi_component.demonstrations.pretraining import Pretraining
from multi_component.demonstrations.settings import DemonstrationSettings
from multi_component.episodes import assembly
from multi_component.errors import UserError
from multi_component.harness.experiment import Curves, Experiment, HeatMap, Setup
from multi_component.harness.instruments import Instruments
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.stepper import Stepper
from multi_component.schedule import TFTrainingScheduler, UpdateWindow, WindowedDefinition
from multi_component.seeding import SeedStream

_OPENING_MOVES = 3.0
_AVERAGED = 100  # About so many versions of the weights make up the last average.


@gin.configurable(module="mixture_agents", denylist=["setup", "settings", "demonstrations"])
class SelfPlayExperiment(Experiment):
    """Each step moves in every game, trains the learning team, and runs the league's components.

    Attributes:
      behaviours: The behaviours' names.
      learners: A learner for each.
      bots: What each would export.
      league: The pools, the opponents and the table of results.
    """

    takes_workers = takes_demonstrations = True
    configured_by: ClassVar = {
        "settings": SelfPlaySettings,
        "demonstrations": DemonstrationSettings,
    }
    # These set the shapes of what a checkpoint holds.
    default_parts = (
        "self_play.gin",
        (
            "SelfPlaySettings.export_average",
            "ComponentPolicy.hidden_sizes",
            "ComponentPpoAgent.rollout_steps",
        ),
    )
    evaluated_with = (
        "RunProblem.opponent",
        *(
            f"SelfPlaySettings.{own}"
            for own in ("game_arguments", "teams", "max_game_moves", "cooperative", "num_games")
        ),
    )
    figures: Sequence[Curves] = (
        Curves("Rating (Elo)", "elo"),
        Curves("Score against random play", "eval_score"),
        Curves("Return in evaluation", "eval_return"),
        Curves("Exploitability", "exploitability"),
        Curves("Score against the league", "train_score"),
        Curves("Moves in a game", "game_length"),
        Curves("Loss", "loss"),
        Curves("Updates", "updates"),
    )

    def __init__(
        self,
        setup: Setup,
        settings: SelfPlaySettings,
        demonstrations: DemonstrationSettings | None = None,
    ) -> None:
        self._setup, self._settings, self._game = setup, settings, _game(setup, settings)
        stored = SelfPlayMetadata.from_json(setup.metadata) if setup.metadata else None
        if stored and setup.resumed:
            _check_same_rules(stored.game, self._game)
        with contextlib.ExitStack() as stack:
            size = min(settings.num_games, settings.eval_games, evaluation.BATCH)
            self._eval_games = stack.enter_context(contextlib.closing(self._game.open(size, 0)))
            self._find_partners(self._eval_games)
            self._roster = roster = self._eval_games.roster
            if stored:
                stored.check_fit(roster)
            self.behaviours = [behaviour.name for behaviour in roster.behaviours]
            self._assemble(self._eval_games, demonstrations or DemonstrationSettings())
            stack.callback(self._arena.close)
            self._check_opponents()
            self._opened = stack.pop_all()
        metadata = SelfPlayMetadata(
            self._game, describe_specs(roster), setup.horizon, setup.is_guided
        )
        self.metadata = metadata.to_json()
        if not setup.resumed:
            self._log_findings()

    def _log_findings(self) -> None:
        log = self._setup.log
        if self._roster.is_cooperative:
            log("The game is cooperative: all players learn, and eval_return is their score.")
        elif self._settings.greedy is None and any(bot.samples for bot in self.bots):
            log("The game may have hidden information or simultaneous moves, so the bot samples.")
        elif self._settings.greedy is None and not self._must_mix:
            log("The game shows no hidden information, so the bot plays its likeliest move.")

    def _find_partners(self, games: GameBatch) -> None:
        is_open = self._settings.cooperative is None and self._game.library == "pettingzoo"
        if is_open and not self._setup.resumed and probes.pays_all_alike(games):
            self._game = dataclasses.replace(self._game, cooperative=True)
            games.roster = dataclasses.replace(games.roster, is_cooperative=True)

    def _check_opponents(self) -> None:
        if self._setup.workers and (self._arena.searches or self._settings.opponents):
            raise UserError("Search and fixed opponents need the games at hand: drop --workers.")
        if self._roster.is_cooperative and self._settings.opponents:
            raise UserError(
                "The game is cooperative, and so has no use for SelfPlaySettings.opponents."
            )

    def _assemble(self, probe: GameBatch, demonstrations: DemonstrationSettings) -> None:
        settings, seed, steps = self._settings, self._setup.seed, EnvironmentSteps()
        self.instruments: Instruments = Instruments()
        self.learners = [self._learner(probe, own, steps) for own in range(len(self.behaviours))]
        weights = [learner.weights for learner in self.learners]
        self.league = League(settings, weights, lambda: self.steps, seed, self._roster)
        scheduler = TFTrainingScheduler(self.league.definitions() | self._averaging())
        self._arena = self._build_arena()
        self._stepper = Stepper(self._arena, scheduler, False, steps=steps, seeds=SeedStream(0))
        greedy = not self._must_mix if settings.greedy is None else settings.greedy
        averaged = settings.export_average > 0
        self.bots = [LiveBot(learner.agent, greedy, averaged) for learner in self.learners]

        self.learner = {f"agent_{index}": own.agent for index, own in enumerate(self.learners)}
        self.state = {
            "steps": steps.environment_steps,
            "scheduler": scheduler,
            "league": self.league,
            "arena": self._arena,
            "averages": [bot.averages for bot in self.bots],
            **{f"learner_{index}": own.state for index, own in enumerate(self.learners)},
        }
        clock, self._shown = RunClock(steps.result), dict[str, Any]()
        self._students = [
            Pretraining(
                own.agent, teaching.for_bot(demonstrations, bot.samples), clock, self._setup
            )
            for own, bot in zip(self.learners, self.bots, strict=True)
            if self._setup.is_guided
        ]
        self.state |= {f"demonstrations_{n}": own.state for n, own in enumerate(self._students)}

    def restored(self) -> None:
        count = self._settings.eval_games
        self._shown = teaching.teach(
            self._students, self._setup, self._game, self._eval_games, count
        )
        self.figures = [own.with_baseline(self._shown) for own in self.figures]

    def _build_arena(self) -> Arena:
        """Past snapshots and random openings train a bot only if it need not mix.

        A best move is best against anyone, so varied rivals and positions only help. The best mixed
        strategy depends on how the rivals play, so they would pull it away from the equilibrium.
        """
        settings, opening = self._settings, self._settings.random_opening_moves
        if opening is None:
            opening = 0.0 if self._roster.is_cooperative or self._must_mix else _OPENING_MOVES
        is_stated = settings.play_against_latest_model_ratio is not None
        return Arena(
            self._eval_games,
            self.league,
            self.learners,
            self._open_games,
            self._setup.seed,
            list(map(self._fixed_opponent, settings.fixed_ratings)),
            learns_from_pool=is_stated or not self._must_mix,
            opening_moves=opening,
        )

    @functools.cached_property
    def _must_mix(self) -> bool:
        return probes.must_mix(self._eval_games)

    @property
    def steps(self) -> int:
        return self._stepper.steps

    def advance(self, to_step: int) -> None:
        self._stepper.advance(to_step)

    def measure(self) -> dict[str, float]:
        metrics = self._arena.measure() | {"games": self.league.table.games}
        metrics |= {f"elo/{name}": rating for name, rating in self._ratings().items()}
        for index, learner in enumerate(self.learners):
            for key, value in learner.stepper.measure().items():
                kind, _, component = key.partition("/")
                metrics[f"{kind}/{self._prefix(index)}{component}"] = value
        return metrics

    def evaluate(self) -> dict[str, float]:
        count, seed = self._settings.eval_games, self._setup.seed
        return evaluation.evaluate_during_run(self._game, self._eval_games, self.bots, count, seed)

    def export(self, directory: Path) -> None:
        for bot, folder in zip(self.bots, folders(directory, self._roster), strict=True):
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
            **self._shown,
        }
        if self._roster.is_cooperative:
            return results
        results["elo"] = self._ratings()
        if self.league.table.is_always_tied:
            self._setup.log(
                "Warning: every game was a tie, and so ratings mean nothing. If the players are "
                "partners, start a run with SelfPlaySettings.cooperative = True."
            )
        if len(self.league.learning_behaviours) < len(self.behaviours):
            results["learning_team"] = self._roster.teams[self.league.learning_team]
        return results

    def heat_maps(self) -> list[HeatMap]:
        return [] if self._roster.is_cooperative else [heat_map(self.league, self.behaviours)]

    def close(self) -> None:
        self._opened.close()

    @staticmethod
    def evaluate_export(
        policy: Path,
        setup: Setup,
        episodes: int | None,
        settings: SelfPlaySettings,
        level: Level | None = None,
        lists_levels: bool = False,
        demonstrations: DemonstrationSettings | None = None,
        player: str | None = None,
        record_path: Path | None = None,
    ) -> dict[str, Any]:
        """Plays `episodes` games, from each side in turn; or rates the run's levels."""
        game, opponent, level = _game(setup, settings), setup.problem.opponent, level or Level()
        count, seed = episodes or evaluation.DEFAULT_GAMES, setup.seed
        if player:
            size = min(count, evaluation.BATCH, settings.num_games)
            with contextlib.closing(game.open(size, 0)) as games:
                return recorded_match.score(game, games, player, count, setup, record_path)
        levels = Levels(RunDirectory(policy.parent))

        @contextlib.contextmanager
        def opened(size: int) -> Iterator[GameBatch]:
            with contextlib.closing(game.open(min(size, settings.num_games), 0)) as games:
                SelfPlayMetadata.from_json(setup.metadata or {}).check_fit(games.roster)
                yield games

        if lists_levels:
            return ladder.rate(game, opened, levels, level, opponent, episodes, seed)
        entrant = functools.partial(levels.contestant, level)
        kind, moves = parse_opponent(opponent or "random")
        if kind == "exploiter" and not record_path:
            return level.stated() | exploiter.exploit(
                game, opened, settings.num_games, entrant, moves, episodes, seed, setup.log
            )
        with opened(min(count, evaluation.BATCH)) as games:
            scores = recorded_match.score(game, games, entrant, count, setup, record_path)
        return level.stated() | scores

    @staticmethod
    def earlier_defaults(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        return assembly.EARLIER_DEFAULTS

    def _ratings(self) -> dict[str, float]:
        if self._roster.is_cooperative:
            return {}
        fitted = self.league.table.fit() if self.league.fixed else {}
        fixed = {name: fitted[version] for name, version in self.league.fixed.items()}
        return fixed | dict(zip(self.behaviours, self.league.ratings(), strict=True))

    def _fixed_opponent(self, name: str) -> PlayerFactory:
        return lambda games, generator: opponents.find(name, self._game, games, generator).player

    def _learner(
        self, probe: GameBatch, behaviour: int, steps: EnvironmentSteps
    ) -> BehaviourLearner:
        clock, prefix = RunClock(steps.result, self._setup.horizon), self._prefix(behaviour)
        agent = build_agent(self._settings.agent, probe, behaviour, clock)

        def observe(component: str, info: Any) -> None:
            self.instruments.observe(prefix + component, info)

        return BehaviourLearner(agent, len(self._roster.players), self._settings, observe)

    def _open_games(self, seed: list[int]) -> SteppedGames:
        setup, size = self._setup, self._settings.num_games
        if not setup.workers:
            return self._game.open(size, seed)
        from mixture_agents.self_play.games.remote import RemoteGames  # It imports Ray.

        return RemoteGames(self._game, size, seed, setup.workers, setup.log)

    def _averaging(self) -> dict[str, WindowedDefinition]:
        """Returns the component that moves the exported weights, if they are an average."""
        span = self._settings.export_average
        interval = max(4 * self._settings.num_games, int(span * self._setup.horizon / _AVERAGED))

        def follow(window: UpdateWindow) -> None:
            share = min(1.0, (window.now - window.start) / max(span * window.now, 1))
            for bot in self.bots:
                bot.follow(share)

        definition = WindowedDefinition(interval, follow, first_step=0, catch_up=False)
        return {"average": definition} if span else {}

    def _prefix(self, behaviour: int) -> str:
        return f"{self.behaviours[behaviour]}/" if len(self.behaviours) > 1 else ""


def _game(setup: Setup, settings: SelfPlaySettings) -> Game:
    problem = setup.problem
    if problem.data or problem.label or problem.log:
        raise UserError("Self-play learns in a game: give --env, not --data, --label or --log.")
    if setup.metadata and setup.resumed:
        return settings.game(problem.env, SelfPlayMetadata.from_json(setup.metadata).game)
    return settings.game(problem.env)


def _check_same_rules(stored: Game, wanted: Game) -> None:
    if stored.cooperative != wanted.cooperative:
        raise UserError("To change SelfPlaySettings.cooperative, start a new run with --init_from.")
    if stored.rules != wanted.rules:
        raise UserError(
            f"The run's snapshots and ratings are of {stored.rules}. To go on in "
            f"{wanted.rules}, start a new run with --init_from."
        )
