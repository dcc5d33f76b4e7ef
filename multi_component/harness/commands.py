"""Training and judging a run directory, from gin settings. The binaries call these."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gin

from multi_component import seeding
from multi_component.errors import UserError, cause
from multi_component.harness import checkpoints, config, loop, report, storage
from multi_component.harness.experiment import Experiment, Setup
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import Problem, RunSettings


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def train(
    run: RunDirectory,
    gin_files: Sequence[str],
    bindings: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    init_from: RunDirectory | None = None,
) -> dict[str, Any]:
    """Trains in a directory that the caller holds, and returns the summary.

    Nothing in the directory changes until the experiment is built, restored and compiled.
    """
    stored = [str(run.config)] if resume else []
    config.parse([*stored, *gin_files], bindings, flags or {})
    source = run if resume else init_from
    with contextlib.ExitStack() as stack:
        with _settings_checked():
            settings = RunSettings()
            facts = _facts(source, settings) if source else None
            saved = checkpoints.newest_sound(source.checkpoints, say) if source else None
            notes = checkpoints.notes_of(saved) if saved else {}
            if source and not resume and not saved:
                raise UserError(f"{source.root} has no checkpoint to start from.")
            facts = notes.get("facts", facts)
            seeding.seed_everything(settings.seed)
            setup = Setup(Problem(), settings.seed, settings.steps or 0, facts, resume, say)
            experiment: Experiment = settings.experiment(setup)
            stack.callback(experiment.close)
            if saved and resume:
                checkpoints.restore(saved, experiment)
            elif saved:
                checkpoints.restore_learner(saved, experiment, say)
            end = experiment.last_step(settings.steps)
            # Stock agents' stateful ops get new seeds after a resume, not a replay of the start.
            seeding.seed_everything(settings.seed, experiment.steps + 1)
            experiment.advance(experiment.steps)
        if resume:
            _reopen(run, experiment)
        else:
            facts = {"experiment": settings.experiment.__name__, **experiment.facts}
            run.begin(facts, config.in_effect())
        return loop.run_loop(run, experiment, settings, end, notes if resume else {})


def describe(run: RunDirectory, summary: dict[str, Any]) -> str:
    """The short result that ends a run."""
    lines = [*report.readable(summary), ("report", run.report), ("policy", run.policy)]
    return "\n".join(f"{name:<23}{value}" for name, value in lines)


def judge(
    run: RunDirectory, bindings: Sequence[str], flags: Mapping[str, Any], episodes: int | None
) -> dict[str, Any]:
    """Scores the run's export on its own problem, or on the one that `flags` name."""
    facts = run.facts()
    if not run.policy.is_dir():
        raise UserError(f"{run.root} has no exported policy yet: finish it with --resume.")
    config.parse([str(run.config)], bindings, flags)
    settings = RunSettings()
    seeding.seed_everything(settings.seed)
    setup = Setup(Problem(), settings.seed, settings.steps or 0, facts, resumed=True, say=say)
    return settings.experiment.judge(run.policy, setup, episodes)


@contextlib.contextmanager
def _settings_checked() -> Iterator[None]:
    """Constructors, ours and stock, meet a bad gin value with one of these errors."""
    try:
        gin.config.validate_macros_hook(gin.config._CONFIG)
        yield
    except UserError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"The settings do not work: {cause(error)}") from error


def _facts(source: RunDirectory, settings: RunSettings) -> dict[str, Any]:
    facts = source.facts()
    if facts["experiment"] != settings.experiment.__name__:
        raise UserError(
            f"{source.root} holds a run of {facts['experiment']}, and the settings ask for "
            f"{settings.experiment.__name__}."
        )
    return facts


def _reopen(run: RunDirectory, experiment: Experiment) -> None:
    say(f"Resuming {run.root} at step {experiment.steps:,}.")
    now = config.in_effect()
    for binding in config.changes(run.config.read_text(encoding="utf-8"), now):
        say(f"Changed: {binding}")
    storage.write_text(run.config, now)
    for path in checkpoints.newest_first(run.checkpoints):
        if checkpoints.step_of(path) > experiment.steps:  # Damaged, and passed over.
            storage.remove(path)
