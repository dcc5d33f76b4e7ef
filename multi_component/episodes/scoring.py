"""What `mixture-eval` does in an environment: it scores, records, and compares with a baseline."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import scipy.special

from multi_component.demonstrations.recording import recording
from multi_component.environments.curriculum import EnvironmentCurriculum
from multi_component.episodes import opening, players, video
from multi_component.episodes.evaluation import Episode, Evaluator, score_until_interrupted
from multi_component.episodes.settings import EpisodicSettings
from multi_component.harness.experiment import Setup

_CONFIDENCE = 0.95


def score(
    export: Path,
    setup: Setup,
    episodes: int | None,
    settings: EpisodicSettings,
    curriculum: EnvironmentCurriculum,
    video_path: Path | None = None,
    record_path: Path | None = None,
    player: str | None = None,
    baseline: str | None = None,
) -> dict[str, Any]:
    """Plays the export, or the `player` in its place. With no `episodes`, until Ctrl-C."""
    with contextlib.ExitStack() as stack:
        size = 1 if video_path else episodes or opening.EVALUATION_BATCH
        environment = opening.for_evaluation(setup, settings, curriculum, size, stack)
        seed, limit = setup.seed, settings.eval_max_episode_steps
        policy = players.find(player, environment, seed) if player else players.load(export)
        rival = players.find(baseline, environment, seed) if baseline else None
        watch = (
            [stack.enter_context(video.recording(video_path, environment))] if video_path else []
        )
        played = Evaluator(environment, policy, seed, limit, *watch).episodes(
            episodes, keeps_steps=bool(record_path)
        )
        if record_path:
            add = stack.enter_context(recording(record_path, setup.log))
            played = _observed(played, lambda episode: add(episode.steps))
        pairs: list[tuple[float, float]] = []
        if rival:
            theirs = Evaluator(environment, rival, seed, limit).episodes(episodes)
            played = _observed(played, lambda own: pairs.append((own.total, next(theirs).total)))
        if episodes is None:
            setup.log("Playing until Ctrl-C; --episodes=N plays a set number.")
        scores = score_until_interrupted(played, setup.log)
    return scores | (paired_difference(pairs) if rival else {})


def paired_difference(pairs: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """The mean of first less second, with Student's interval if there are two pairs or more."""
    differences = [own - other for own, other in pairs]
    value, count = statistics.fmean(differences), len(pairs)
    difference: dict[str, Any] = {"value": value, "low": None, "high": None}
    if count > 1:
        quantile = float(scipy.special.stdtrit(count - 1, (1 + _CONFIDENCE) / 2))
        margin = quantile * statistics.stdev(differences) / math.sqrt(count)
        difference |= {"low": value - margin, "high": value + margin}
    return {"baseline_return": statistics.fmean(b for _, b in pairs), "difference": difference}


def _observed(episodes: Iterator[Episode], observe: Callable[[Episode], Any]) -> Iterator[Episode]:
    for episode in episodes:
        observe(episode)
        yield episode
