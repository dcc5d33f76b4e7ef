"""Rates a run's levels, by a tournament among them and random play."""

import contextlib
import itertools
from typing import Any

import numpy as np

from mixture_agents.self_play.bots import evaluation, opponents
from mixture_agents.self_play.bots.levels import Levels
from mixture_agents.self_play.bots.opponents import Contestant
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.league import ratings
from mixture_agents.self_play.level import Level
from multi_component.errors import UserError

DEFAULT_GAMES = 100  # For each pair.
_TEMPERATURES = (0.0, 0.5, 1.0, 2.0, 4.0)
_FIXED_POINT = "random"


def rate(
    game: Game, levels: Levels, extra: Level, opponent: str | None, count: int, seed: int
) -> dict[str, Any]:
    """Returns the levels, weakest first. `extra` and `opponent` join those that every run has."""
    with evaluation.opened(game, count, seed, DEFAULT_GAMES) as (games, generator):
        field = {
            name: opponents.find(name, game, games, generator)
            for name in filter(None, [_FIXED_POINT, opponent])
        }
        for level in [*map(Level, levels.snapshots()), Level(), extra]:
            field[str(level)] = levels.contestant(level, games, generator)
        with contextlib.suppress(UserError):  # A bot may have no probabilities.
            for level in (Level(temperature=own) for own in _TEMPERATURES):
                field[str(level)] = levels.contestant(level, games, generator)
        measure = _returns if games.roster.is_cooperative else _ratings
        rows = measure(games, list(field.values()), count, generator)
    named = [{"level": name} | row for name, row in zip(field, rows, strict=True)]
    return {"levels": sorted(named, key=lambda row: row.get("elo", row["eval_return"]))}


def _returns(games: GameBatch, field: list[Contestant], *rest: Any) -> list[dict[str, Any]]:
    return [evaluation.match(games, own, own, *rest) for own in field]


def _ratings(
    games: GameBatch, field: list[Contestant], count: int, generator: Any
) -> list[dict[str, Any]]:
    """Random play, which is first, is rated 0. A free draw for each pair keeps ratings finite."""
    scores, returns = np.full((2, len(field), len(field)), np.nan)
    for one, other in itertools.permutations(range(len(field)), 2):
        played = evaluation.match(games, field[one], field[other], -(-count // 2), generator)
        scores[one, other], returns[one, other] = played["score"], played["eval_return"]
    scores = (scores + 1 - scores.T) / 2
    fitted = ratings.fit_ratings(np.nan_to_num(count * scores) + 0.5, np.zeros(len(field)))
    return [
        {
            "elo": round(elo),
            "score_against_random": round(np.nan_to_num(own[0], nan=0.5), 3),
            "eval_return": round(np.nanmean(earned), 3),
        }
        for elo, own, earned in zip(fitted, scores, returns, strict=True)
    ]
