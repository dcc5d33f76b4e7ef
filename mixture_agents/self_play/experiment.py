"""Self-play in a batch of two-team games."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from mixture_agents.self_play import bots, judging, runs
from mixture_agents.self_play.arena import Arena
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.league import League
from mixture_agents.self_play.learner import Learner
from mixture_agents.self_play.settings import SelfPlaySettings
from multi_component.annealing import RunClock
from multi_component.errors import UserError
from multi_component.harness.experiment import Curves, Experiment, HeatMap, Setup
from multi_component.schedule import TFTrainingScheduler, UpdateWindow, WindowedDefinition

_FEWEST_GAMES_SHOWN = 10


@gin.configurable(module="mixture_agents", denylist=["setup"])
class SelfPlayExperiment(Experiment):
    """Moves in every game, trains the learning team, then runs the league's components.

    Attributes:
      learners: One for each behaviour.
      league: The pools, the opponents and the table of results.
    """

    takes_workers = True
    figures = (
        Curves("Rating (Elo)", "elo"),
        Curves("Score against random play", "eval_score"),
        Curves("Exploitability", "exploitability"),
        Curves("Score against the league", "train_score"),
        Curves("Moves in a game", "game_length"),
        Curves("Loss", "loss"),
        Curves("Updates", "updates"),
    )

    def __init__(self, setup: Setup) -> None:
        self._setup, self._settings = setup, (settings := SelfPlaySettings())
        self._game = _game(setup)
        if (stored := _stored_game(setup)) and stored.rules != self._game.rules:
            raise UserError(
                f"The run's snapshots and ratings are of {stored.rules}. To go on in "
                f"{self._game.rules}, start a new run with --init_from."
            )
        with contextlib.closing(self._game.open(1, 0)) as probe:
            self._layout = layout = probe.layout
        if setup.metadata:
            runs.check_fit(setup.metadata, layout)
        self.metadata = {"game": dataclasses.asdict(self._game), "specs": runs.describe(layout)}
        self.metadata["horizon"] = setup.horizon

        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.learners = [
            Learner(
                _factory(settings.agent, behaviour.name),
                behaviour,
                len(layout.players),
                settings,
                RunClock(self._steps.read_value, setup.horizon),
            )
            for behaviour in layout.behaviours
        ]
        weights = [learner.weights for learner in self.learners]
        self.league = League(settings, weights, lambda: self.steps, setup.seed)
        self._scheduler = TFTrainingScheduler(self.league.definitions() | self._averaging())
        self._arena = Arena(layout, self.league, self.learners)
        greedy = not probe.needs_bluffing if settings.greedy is None else settings.greedy
        averaged = settings.export_average > 0
        self._bots = [bots.LiveBot(own.agent, greedy, averaged) for own in self.learners]
        self._games: Any = None

        self.learner = {f"agent_{index}": own.agent for index, own in enumerate(self.learners)}
        self.state = {"steps": self._steps, "scheduler": self._scheduler, "league": self.league}
        self.state |= {"arena": self._arena, "averages": [bot.averages for bot in self._bots]}
        self.state |= {f"learner_{index}": own.state for index, own in enumerate(self.learners)}

    @property
    def steps(self) -> int:
        return int(self._steps.numpy())

    def advance(self, to_step: int) -> None:
        if self._games is None:
            self._start()
        steps = self.steps
        while steps < to_step:
            steps += self._arena.step()
            self._steps.assign(np.int64(steps), read_value=False)
            self.learners[self.league.learning].train()
            if steps >= self._league_due:
                self._run_league()

    def measure(self) -> dict[str, float]:
        metrics = self._arena.measure() | {"games": self.league.table.games}
        for index, rating in enumerate(self.league.ratings()):
            metrics[f"elo/{self._layout.behaviours[index].name}"] = rating
            for key, value in self.learners[index].stepper.measure().items():
                kind, _, component = key.partition("/")
                metrics[f"{kind}/{self._prefix(index)}{component}"] = value
        return metrics

    def evaluate(self) -> dict[str, float]:
        return judging.progress(self._game, self._bots, self._settings.eval_games, self._setup.seed)

    def export(self, directory: Path) -> None:
        for bot, folder in zip(self._bots, bots.folders(directory, self._layout), strict=True):
            bot.save(folder)

    def results(self) -> dict[str, Any]:
        updates = {
            self._prefix(index) + component: count
            for index, learner in enumerate(self.learners)
            for component, count in learner.stepper.update_counts().items()
        }
        names = [behaviour.name for behaviour in self._layout.behaviours]
        results: dict[str, Any] = {
            "updates": updates | self._scheduler.update_counts(),
            "games": self.league.table.games,
            "elo": dict(zip(names, self.league.ratings(), strict=True)),
        }
        if len(names) > 1:  # Like teams share one learner.
            results["learning_team"] = self._layout.teams[self.league.learning_team]
        return results

    def heat_maps(self) -> list[HeatMap]:
        league, behaviours = self.league, self._layout.behaviours
        rows, columns = league.versions(0), league.versions(len(behaviours) - 1)
        scores = league.table.scores(rows, columns, _FEWEST_GAMES_SHOWN)
        # A run often ends on a snapshot, and then the learner that follows it has not played.
        rows = rows[:-1] if np.isnan(scores[-1]).all() else rows
        columns = columns[:-1] if np.isnan(scores[:, -1]).all() else columns
        scores = scores[: len(rows), : len(columns)]

        def labels(numbers: list[int]) -> list[str]:
            steps = [league.table.versions[number].step for number in numbers]
            return ["now" if step is None else f"{step:,}" for step in steps]

        title = f"Score of {behaviours[0].name} (rows) against {behaviours[-1].name}, by snapshot"
        return [HeatMap(title, labels(rows), labels(columns), scores.tolist())]

    def close(self) -> None:
        if self._games:
            self._games.close()

    @staticmethod
    def evaluate_export(policy: Path, setup: Setup, episodes: int | None) -> dict[str, Any]:
        """Plays `episodes` games, by default 1,000, from each side in window."""
        opponent = setup.problem.opponent
        return judging.judge(_game(setup), setup.metadata, policy, opponent, episodes, setup.seed)

    def _start(self) -> None:
        """Waits for the first call, for only then is it known whether a checkpoint was restored."""
        for learner in self.learners:
            learner.start()
        self._run_league()
        seed = [self._setup.seed, 0, self.steps]
        self._games = self._open_games(seed)
        self._arena.start(self._games, seed)

    def _open_games(self, seed: list[int]) -> Any:
        setup, size = self._setup, self._settings.num_games
        if not setup.workers:
            return self._game.open(size, seed)
        from mixture_agents.self_play.games.remote import RemoteGames  # It imports Ray.

        return RemoteGames(self._game, size, seed, setup.workers, setup.log)

    def _averaging(self) -> dict[str, WindowedDefinition]:
        """The component that moves the exported weights, if they are an average."""
        reach, interval = self._settings.export_average, 4 * self._settings.num_games

        def follow(window: UpdateWindow) -> None:
            share = min(1.0, (window.now - window.start) / max(reach * window.now, 1))
            for bot in [self._bots[self.league.learning]] if window.now else self._bots:
                bot.follow(share)

        definition = WindowedDefinition(interval, follow, first_step=0, catch_up=False)
        return {"average": definition} if reach else {}

    def _run_league(self) -> None:
        self._scheduler.maybe_train(self.steps)
        self._league_due = int(self._scheduler.next_due())

    def _prefix(self, behaviour: int) -> str:
        return f"{self._layout.behaviours[behaviour].name}/" if len(self.learners) > 1 else ""


def _game(setup: Setup) -> Game:
    problem = setup.problem
    if problem.data or problem.label or problem.log:
        raise UserError("Self-play learns in a game: give --env, not --data, --label or --log.")
    stored = _stored_game(setup)
    return SelfPlaySettings().game(problem.env, stored.folder if stored else None)


def _stored_game(setup: Setup) -> Game | None:
    return Game(**setup.metadata["game"]) if setup.metadata and setup.resumed else None


def _factory(stated: Any, behaviour: str) -> Any:
    if isinstance(stated, Mapping) and behaviour not in stated:
        raise UserError(f"SelfPlaySettings.agent has no entry for the behaviour {behaviour!r}.")
    return stated[behaviour] if isinstance(stated, Mapping) else stated
