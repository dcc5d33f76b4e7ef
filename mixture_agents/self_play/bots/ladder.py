"""Finds a few levels of a run that differ in strength, by a tournament among some candidates."""

import contextlib
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.self_play.bots import evaluation, opponents
from mixture_agents.self_play.bots.levels import Levels
from mixture_agents.self_play.bots.opponents import Contestant
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.league import ratings
from mixture_agents.self_play.level import Level
from multi_component.errors import UserError

_TEMPERATURES = (1.0, 2.0, 4.0, 8.0)
_CANDIDATES = 6  # Besides random play and the export.
_PAIRS = math.comb(_CANDIDATES + 2, 2)
_SHARE_OF_TRAINING = 0.25
_FEWEST_GAMES, _MOST_GAMES, _MOST_SLOW_GAMES = 40, 1000, 100  # For each pair.
_BATCH = 250
_SMALLEST_GAP = 1 / 6  # Of the way from random play to the export.
_RANDOM, _EXPORT = "random", str(Level())


class Estimate(NamedTuple):
    """A level's strength, and the radius of its 95% interval."""

    value: float
    radius: float

    def interval(self, digits: int | None) -> list[float]:
        return [round(float(self.value + sign * self.radius), digits) for sign in (-1, 1)]


def rate(
    game: Game,
    opened: evaluation.Opener,
    levels: Levels,
    extra: Level,
    opponent: str | None,
    count: int | None,
    seed: int,
) -> dict[str, Any]:
    """Returns the levels, weakest first. `extra` and `opponent` are listed whatever they score."""
    if not count:
        most = _MOST_SLOW_GAMES if opponent or extra.simulations else _MOST_GAMES
        count = int(np.clip(_SHARE_OF_TRAINING * levels.table.games / _PAIRS, _FEWEST_GAMES, most))
    with opened(min(-(-count // 2), _BATCH)) as games:
        generator = evaluation.restart(games, seed)
        names = filter(None, [_RANDOM, opponent])
        field = {name: opponents.find(name, game, games, generator) for name in names}
        field |= {str(own): levels.contestant(own, games, generator) for own in (Level(), extra)}
        listed = set(field)
        field = field | _candidates(levels, games, generator)
        if games.roster.is_cooperative:
            rows, strengths = _with_itself(games, list(field.values()), count, generator)
        else:
            rows, elo, returns = _tournament(games, list(field.values()), count, generator)
            strengths = returns if levels.table.has_stakes else elo
    by_name = dict(zip(field, strengths, strict=True))
    listed.update(rungs(by_name, _RANDOM, _EXPORT))
    named = [{"level": name} | row for name, row in zip(field, rows, strict=True) if name in listed]
    return {"levels": sorted(named, key=lambda row: by_name[row["level"]])}


def rungs(strengths: dict[str, Estimate], bottom: str, top: str) -> list[str]:
    """The levels between two, from the top down, each well apart from its neighbours."""
    gap = _SMALLEST_GAP * (strengths[top].value - strengths[bottom].value)

    def is_above(one: str, other: str) -> bool:
        upper, lower = strengths[one], strengths[other]
        return upper.value - lower.value > max(gap, upper.radius + lower.radius)

    chosen = [top]
    for name in sorted(strengths, key=strengths.__getitem__, reverse=True):
        if is_above(chosen[-1], name) and is_above(name, bottom):
            chosen.append(name)
    return chosen[1:]


def _candidates(levels: Levels, games: GameBatch, generator: Any) -> dict[str, Contestant]:
    """Temperatures if the bot has probabilities, and snapshots, evenly in the log of the steps."""
    found = {}
    with contextlib.suppress(UserError):
        for level in (Level(temperature=own) for own in _TEMPERATURES):
            found[str(level)] = levels.contestant(level, games, generator)
    if steps := [step for step in levels.snapshots() if step]:
        wanted = np.geomspace(steps[0], steps[-1], _CANDIDATES - len(found), endpoint=False)
        for index in np.unique(np.abs(np.log(wanted[:, None] / steps)).argmin(1)):
            level = Level(steps[index])
            found[str(level)] = levels.contestant(level, games, generator)
    return found


def _with_itself(
    games: GameBatch, field: list[Contestant], *rest: Any
) -> tuple[list[dict[str, Any]], list[Estimate]]:
    rows = [evaluation.match(games, own, own, *rest) for own in field]
    returns = [_mean_return([row]) for row in rows]
    pairs = zip(rows, returns, strict=True)
    return [row | {"return_interval": own.interval(3)} for row, own in pairs], returns


def _tournament(
    games: GameBatch, field: list[Contestant], count: int, generator: Any
) -> tuple[list[dict[str, Any]], list[Estimate], list[Estimate]]:
    """Random play, which is first, is rated 0. A free draw for each pair keeps ratings finite."""
    scores, half = np.full((len(field), len(field)), 0.5), -(-count // 2)
    played: list[list[dict[str, Any]]] = [[] for _ in field]
    for one, other in itertools.permutations(range(len(field)), 2):
        played[one].append(evaluation.match(games, field[one], field[other], half, generator))
        scores[one, other] = played[one][-1]["score"]
    scores = (scores + 1 - scores.T) / 2
    points = (2 * half * scores + 0.5) * (1 - np.eye(len(field)))
    fitted = ratings.fit_ratings(points, np.zeros(len(field)))
    elo = list(map(Estimate, fitted, ratings.Z_95 * ratings.rating_errors(points, fitted)))
    returns = list(map(_mean_return, played))
    rows = [
        {
            "elo": round(rating.value),
            "elo_interval": rating.interval(None),
            "score_against_random": round(float(own[0]), 3),
            "eval_return": round(earned.value, 3),
            "return_interval": earned.interval(3),
        }
        for rating, own, earned in zip(elo, scores, returns, strict=True)
    ]
    return rows, elo, returns


def _mean_return(played: list[dict[str, Any]]) -> Estimate:
    error = math.hypot(*(own["standard_error"] or 0 for own in played)) / len(played)
    return Estimate(float(np.mean([own["eval_return"] for own in played])), ratings.Z_95 * error)
