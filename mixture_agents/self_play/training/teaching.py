"""Starts each behaviour's agent from demonstrations: stored games, or a player's own."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.bots import evaluation, matches, moves, opponents, players
from mixture_agents.self_play.bots.players import MoveRequest
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.metadata import specs_of
from multi_component.demonstrations import reading, steps
from multi_component.demonstrations.fitting import Spaces
from multi_component.demonstrations.pretraining import Pretraining
from multi_component.demonstrations.settings import DemonstrationSettings
from multi_component.errors import UserError
from multi_component.harness import sources
from multi_component.harness.experiment import Setup

_RANDOM_SHARE = 0.15
_STREAM = 5  # Keeps these games apart from those of training and of evaluation.


def for_bot(settings: DemonstrationSettings, samples: bool) -> DemonstrationSettings:
    """A bot that samples its moves would also play its exploration, so it gets a tenth of that."""
    return dataclasses.replace(settings, exploration=settings.exploration / (10 if samples else 1))


def teach(
    students: Sequence[Pretraining], setup: Setup, game: Game, games: GameBatch, eval_games: int
) -> dict[str, Any]:
    """Returns entries for the summary. `students` are in the order of the behaviours."""
    if not (name := setup.problem.demonstrations):
        for student in students:
            student.hold()
        return {}
    behaviours = games.roster.behaviours
    if not sources.is_player(name):
        moves.check_one_behaviour(games.roster)
        time_step_spec, action_spec = specs_of(behaviours[0])
        stored = reading.read(
            name, Spaces.from_specs(time_step_spec.observation, action_spec), setup
        )
        return {"demonstrations": students[0].learn(stored, is_rule=False)}
    entrant = functools.partial(opponents.find, name, game)
    scores = evaluation.score(game, games, entrant, None, eval_games, setup.seed, histories=1)
    played = _play(entrant, games, students[0].settings.rule_steps, setup.seed)
    found = {
        behaviour.name: student.learn(own, is_rule=True)
        for behaviour, student, own in zip(behaviours, students, played, strict=True)
    }
    return {
        "demonstrations": found if len(found) > 1 else found[behaviours[0].name],
        "baseline_return": scores["eval_return"],
        **({"baseline_score": scores["score"]} if "score" in scores else {}),
    }


def _play(
    entrant: evaluation.Entrant, games: GameBatch, count: int, seed: int
) -> list[steps.Steps]:
    """At least `count` moves, against itself and against random play. Some of them are random."""
    games.seed([seed, _STREAM, 0])
    generator, roster = np.random.default_rng([seed, _STREAM]), games.roster
    episodes: list[list[steps.Steps]] = [[] for _ in roster.behaviours]
    log = moves.MoveLog(lambda own, episode: episodes[own].append(episode), keeps_replaced=True)
    rule = log.noting(entrant(games, generator).player)
    random = players.random_player(games, generator)

    def disturbed(request: MoveRequest) -> np.ndarray:
        actions = np.array(rule(request))
        is_random = generator.random(len(actions)) < _RANDOM_SHARE
        actions[is_random] = random(request)[is_random]
        return actions

    sides = matches.alternating(max(games.size, len(roster.teams)), len(roster.teams))
    while sum(len(episode.ends) for own in episodes for episode in own) < count:
        for opponent in (disturbed, random):
            matches.play(games, disturbed, opponent, sides, log.watch)
    for behaviour in (b for b, own in zip(roster.behaviours, episodes, strict=True) if not own):
        raise UserError(f"No {behaviour.name} made a move in the demonstrations.")
    return list(map(steps.joined, episodes))
