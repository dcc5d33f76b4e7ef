"""Changes an environment's parameters as the agent improves, and resamples them on a period."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from multi_component.annealing import check_number
from multi_component.errors import UserError, check_count
from multi_component.harness.averages import Averages

_THRESHOLDS = ("until_return", "until_progress")


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class EnvironmentCurriculum:
    """Lessons, in order. One lesson with ranges is plain domain randomisation.

    Attributes:
      lessons: Dicts. `parameters` maps a name to a number or a `(low, high)` range; a name keeps
        its setting in later lessons that omit it. Each lesson but the last has `until_return`, a
        mean training return, or `until_progress`, a share of the run; the first one met ends it.
      check_every_steps: Environment steps between checks of the thresholds.
      min_episodes: The fewest episodes that a mean return is computed from.
      resample_every_steps: Environment steps between samples from the ranges.
    """

    lessons: Sequence[Mapping[str, Any]] = ()
    check_every_steps: int = 2048
    min_episodes: int = 20
    resample_every_steps: int = 2048

    def __post_init__(self) -> None:
        for name in ("check_every_steps", "min_episodes", "resample_every_steps"):
            check_count(f"EnvironmentCurriculum.{name}", getattr(self, name))
        if not isinstance(self.lessons, list | tuple):
            raise UserError("EnvironmentCurriculum.lessons must be a list of dicts.")
        for index, lesson in enumerate(self.lessons):
            _check_lesson(index, lesson, is_last=index == len(self.lessons) - 1)

    def settings(self, lesson: int) -> dict[str, Any]:
        """The numbers and ranges in force during a lesson."""
        return {k: v for one in self.lessons[: lesson + 1] for k, v in one["parameters"].items()}

    def final_parameters(self) -> dict[str, float]:
        """The task that evaluation sets: the last lesson, with each range at its middle."""
        settings = self.settings(len(self.lessons))
        return {k: sum(v) / 2 if _is_range(v) else v for k, v in settings.items()}


class CurriculumState(tf.Module):
    """A run's place in a curriculum. Samples depend only on the step, so a resume repeats them.

    Attributes:
      returns: The collector adds each finished episode's return here, as "return".
    """

    def __init__(self, curriculum: EnvironmentCurriculum, seed: int, horizon: int) -> None:
        super().__init__()
        self._curriculum = curriculum
        self._seed = seed
        self._horizon = horizon
        self._lesson = tf.Variable(0, trainable=False)
        self.returns = Averages(["return"])

    @property
    def lesson(self) -> int:
        return min(int(self._lesson), max(len(self._curriculum.lessons) - 1, 0))

    def next_stop(self, step: int) -> float:
        """The next step at which `review` is due."""
        periods = self._curriculum.check_every_steps, self._curriculum.resample_every_steps
        return min((step // p + 1) * p for p in periods) if self._curriculum.lessons else math.inf

    def review(self, before: int, now: int) -> None:
        """Moves on one lesson if a check fell in the steps `(before, now]` and finds it passed."""
        curriculum, period = self._curriculum, self._curriculum.check_every_steps
        if now // period == before // period or self.lesson >= len(curriculum.lessons) - 1:
            return
        lesson = curriculum.lessons[self.lesson]
        passed = now >= lesson.get("until_progress", math.inf) * self._horizon
        if passed or self.returns.count("return") >= curriculum.min_episodes:
            mean = self.returns.take().get("return", -math.inf)
            if passed or mean >= lesson.get("until_return", math.inf):
                self._lesson.assign_add(1)

    def parameters(self, step: int) -> dict[str, float]:
        generator = np.random.default_rng(
            [self._seed, step // self._curriculum.resample_every_steps]
        )
        settings = sorted(self._curriculum.settings(self.lesson).items())
        return {k: float(generator.uniform(*v)) if _is_range(v) else v for k, v in settings}


def _is_range(setting: Any) -> bool:
    return isinstance(setting, list | tuple)


def _check_lesson(index: int, lesson: Any, is_last: bool) -> None:
    name = f"Lesson {index}"
    if not isinstance(lesson, Mapping) or not isinstance(lesson.get("parameters"), Mapping):
        raise UserError(f"{name} must be a dict with a dict under 'parameters'; got {lesson!r}.")
    if unknown := set(lesson) - {"parameters", *_THRESHOLDS}:
        raise UserError(f"{name} has {unknown.pop()!r}; it takes {' or '.join(_THRESHOLDS)}.")
    if not is_last and len(lesson) == 1:
        raise UserError(f"{name} never ends: give it {' or '.join(_THRESHOLDS)}.")
    check_number(f"{name}'s until_return", lesson.get("until_return", 0), lowest=-math.inf)
    check_number(f"{name}'s until_progress", lesson.get("until_progress", 0), highest=1)
    for key, setting in lesson["parameters"].items():
        bounds = setting if _is_range(setting) else (setting, setting)
        for bound in bounds:
            check_number(f"{name}'s {key}", bound, lowest=-math.inf)
        if len(bounds) != 2 or bounds[0] > bounds[1]:
            raise UserError(f"{name}'s {key} must be a number or (low, high); got {setting!r}.")
