"""The flags of a run as a checked record. It needs no TensorFlow, so a refusal is quick."""

import csv
import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mixture_agents.api import preflight
from mixture_agents.data.formats import parquet
from multi_component import installs
from multi_component.errors import UserError, check_count
from multi_component.harness import config, settings, sources
from multi_component.harness.run_directory import RunDirectory

IGNORED = "TableFormat.ignore"
_FILES = ("data", "log", "items")
_COLUMNS = ("label", "action", "reward", "propensity", "weight", "unit")
_PROBLEM = (*_FILES, "env", "demonstrations", *_COLUMNS)


@dataclasses.dataclass(frozen=True)
class TrainFlags:
    """The flags of `mixture-train`, as plain values that can be sent to a Ray task.

    Attributes:
      problem: The flags that set fields of `Problem`, by name. Every other attribute is the flag
        of its own name.
    """

    root_dir: Path
    problem: Mapping[str, str] = dataclasses.field(default_factory=dict)
    gin_file: tuple[str, ...] = ()
    gin_param: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    steps: int | None = None
    seed: int | None = None
    seeds: tuple[int, ...] | None = None
    resume: bool = False
    force: bool = False
    init_from: str | None = None
    workers: int = 0
    ray_address: str | None = None
    gpu: bool = False
    verbosity: int = 0
    target_return: float | None = None
    callbacks: tuple[Callable[..., Any], ...] = ()

    @classmethod
    def parse(cls, root_dir: Any, flags: Mapping[str, Any]) -> "TrainFlags":
        """Checks the flags and the files that they name. A flag that is None was not given."""
        _check_names(flags)
        given = {name: value for name, value in flags.items() if value is not None}
        problem = parse_problem({name: given.pop(name) for name in _PROBLEM if name in given})
        values = {name: _PARSERS[name](f"--{name}", value) for name, value in given.items()}
        parsed = cls(Path(_path("--root_dir", root_dir)), problem, **values)
        parsed._check_combination()
        parsed._check_files()
        return parsed

    def bindings(self) -> dict[str, Any]:
        """The flags that override gin settings, by gin key."""
        own: dict[str, Any] = {"RunSettings.steps": self.steps, "RunSettings.seed": self.seed}
        own |= {"RunSettings.target_return": self.target_return}
        return problem_bindings(self.problem) | own | {IGNORED: list(self.ignore) or None}

    def by_seed(self) -> dict[str, "TrainFlags"]:
        """One run for each of `seeds`, by the name of its folder."""
        return {
            f"seed_{seed}": dataclasses.replace(
                self, root_dir=self.root_dir / f"seed_{seed}", seed=seed, seeds=None
            )
            for seed in self.seeds or ()
        }

    def _check_combination(self) -> None:
        given = {**vars(self), **self.problem}
        for name in filter(given.get, ("env", "seeds", "workers", "gpu")):
            installs.require_full(f"--{name}")
        if not (self.resume or self.gin_file or self.gin_param):  # They might name some.
            settings.check_steps(self.steps, self.problem.get("demonstrations"))
        if self.resume and self.force:
            raise UserError("--resume keeps a run and --force replaces it: give one of them.")
        if self.ray_address and not (self.workers or self.seeds):
            raise UserError("--ray_address has no use without --workers or --seeds.")
        if self.seed is not None and self.seeds:
            raise UserError("Give --seed or --seeds, not both.")
        if self.callbacks and self.seeds:
            raise UserError("callbacks run in this process, and seeds do not: give one seed.")

    def _check_files(self) -> None:
        for name in self.gin_file:
            config.locate(name)
        config.check_syntax(self.gin_param)
        for one in self.by_seed().values() or [self]:
            run = RunDirectory(one.root_dir)
            if self.init_from and not (self.resume and run.config.exists()):
                RunDirectory(self.init_from).metadata()
            run.refuse_if_served()
            with run.held(reuse=self.resume or self.force):
                pass  # Refuses a directory that is taken, before any run starts.
            reader = run.to_resume() if self.resume and run.config.exists() else None
            if self.problem.keys() & _FILES:
                preflight.check_columns(
                    self.problem, reader, [*self.gin_file, *self.gin_param], self.ignore
                )


def parse_problem(flags: Mapping[str, Any]) -> dict[str, str]:
    """Checks the flags that name the problem. A run stores the absolute paths of its files."""
    parsers = dict.fromkeys(_FILES, _file) | {"demonstrations": _demonstrations}
    problem = {
        name: parsers.get(name, _text)(f"--{name}", value)
        for name, value in flags.items()
        if value is not None
    }
    settings.check_one_source(problem)
    return problem


def problem_bindings(problem: Mapping[str, str | None]) -> dict[str, Any]:
    """The flags that name the problem, by gin key."""
    return {f"RunProblem.{name}": value for name, value in problem.items()}


def _check_names(names: Iterable[str]) -> None:
    known = sorted([*_PROBLEM, *_PARSERS])
    for name in names:
        if name not in known:
            similar = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {similar[0]!r}?" if similar else f"It takes {', '.join(known)}."
            raise TypeError(f"train() got an unexpected keyword argument {name!r}. {hint}")


def _text(flag: str, value: Any) -> str:
    if not isinstance(value, str):
        raise UserError(f"{flag} must be a string; got {type(value).__name__}.")
    if not value:
        raise UserError(f"{flag} is empty.")
    return value


def _path(flag: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"{flag} must be a path; got {type(value).__name__}.")
    return _text(flag, os.fspath(value))


def _file(flag: str, value: Any) -> str:
    path = os.path.abspath(os.path.expanduser(_path(flag, value)))
    if not os.path.exists(path):
        raise UserError(f"No such file: {path}.")
    parquet.files_of(Path(path))  # Refuses any folder but one of Parquet parts.
    return path


def _demonstrations(flag: str, value: Any) -> str:
    return sources.demonstrations(_path(flag, value))


def _switch(flag: str, value: Any) -> bool:
    if value not in (True, False):
        raise UserError(f"{flag} must be True or False; got {value!r}.")
    return bool(value)


def _count(flag: str, value: Any, minimum: int = 0) -> int:
    check_count(flag, value, minimum)
    return int(value)


def _number(flag: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise UserError(f"{flag} must be a finite number; got {value!r}.")
    return float(value)


def _callbacks(flag: str, value: Any) -> tuple[Callable[..., Any], ...]:
    if not all(map(callable, found := _listed(value))):
        raise UserError(f"callbacks takes functions of one row of metrics; got {value!r:.80}.")
    return tuple(found)


def _listed(value: Any) -> list[Any]:
    """A lone value stands for a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _gin_params(flag: str, value: Any) -> tuple[str, ...]:
    lines = _listed(value)
    if isinstance(value, Mapping) or not all(isinstance(line, str) for line in lines):
        raise UserError(f"{flag} takes strings, as in 'RunSettings.steps = 100'; got {value!r}.")
    return tuple(lines)


def _column_names(flag: str, value: Any) -> tuple[str, ...]:
    """Each value is a line of a CSV, so a name with a comma goes in quotes."""
    lines = csv.reader((_text(flag, line) for line in _listed(value)), skipinitialspace=True)
    return tuple(name for names in lines for name in names if name)


def _seeds(flag: str, value: Any) -> tuple[int, ...]:
    words = value.split(",") if isinstance(value, str) else list(map(str, _listed(value)))
    if not words or not all(word.strip().isdecimal() for word in words):
        raise UserError(f"{flag} takes whole numbers, as in 1,2,3; got {','.join(words)!r}.")
    return tuple(map(int, words))


_PARSERS: dict[str, Any] = {
    "gin_file": lambda flag, value: tuple(_path(flag, name) for name in _listed(value)),
    "gin_param": _gin_params,
    "ignore": _column_names,
    "steps": _count,
    "seed": _count,
    "seeds": _seeds,
    "resume": _switch,
    "force": _switch,
    "init_from": lambda flag, value: None if value == "" else _path(flag, value),
    "workers": _count,
    "ray_address": lambda flag, value: None if value == "" else _text(flag, value),
    "gpu": _switch,
    "target_return": _number,
    "callbacks": _callbacks,
    "verbosity": lambda flag, value: _count(flag, value, minimum=-3),
}
