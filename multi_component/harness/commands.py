"""Trains or evaluates a run directory from gin settings. It seeds the global generators."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin
import tqdm

from multi_component import installs
from multi_component.errors import UserError
from multi_component.harness import (
    best,
    checkpoints,
    cluster,
    config,
    diagnosis,
    loop,
    metrics,
    storage,
)
from multi_component.harness.experiment import Experiment, Setup
from multi_component.harness.recorder import Callback
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import SOURCES, Problem, RunSettings, check_steps

_OURS = ("multi_component.", "mixture_agents.")
_SOURCES = [f"RunProblem.{name}" for name in SOURCES]


def log(line: str) -> None:
    """Prints a line for the user, above the progress bar."""
    tqdm.tqdm.write(line, file=sys.stderr)


def train(
    run: RunDirectory,
    gin_files: Sequence[str],
    bindings: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    init_from: RunDirectory | None = None,
    workers: int = 0,
    ray_address: str | None = None,
    callbacks: Sequence[Callback] = (),
    open_table: Any = None,
) -> dict[str, Any]:
    """Trains in a directory that the caller holds, and returns the summary.

    Nothing in the directory changes until the experiment is built, restored and compiled. A run
    that is replaced stays until the new one has ended. With no `gin_files`, a new run has the
    settings of `init_from`.
    """
    resumed = run.to_resume() if resume else None
    inherited = None if gin_files or resumed else init_from
    if inherited:  # It has learnt from them, and they may be of another task.
        bindings = ["RunProblem.demonstrations = None", *bindings]
    before = _configure(resumed or inherited, gin_files, bindings, flags or {})
    if source := resumed or init_from:
        with diagnosis.settings_blamed():
            _keep_parts(source, _run_settings().experiment)
            before |= _keep_earlier_defaults(source, _run_settings().experiment)
    changed = _log_changes(before) if resume else []
    with contextlib.ExitStack() as stack:
        with diagnosis.settings_blamed():
            settings = _run_settings()
            metadata, saved = _starting_point(source, resume, settings)
            if workers and not settings.experiment.takes_workers:
                raise UserError("--workers steps environments or games, and this method has none.")
            steps = settings.steps or 0
            setup = Setup(
                Problem(), settings.seed, steps, metadata, resume, log, workers, saved, open_table
            )
            _check_demonstrations(setup, settings, changed)
            if workers:
                stack.enter_context(cluster.connected(ray_address))
            _seed_everything(settings.seed)
            experiment: Experiment = settings.build_experiment(setup)
            stack.callback(experiment.close)
            notes = _load(experiment, saved, resume)
            end = experiment.last_step(settings.steps)
            # New seeds keep stock agents' stateful ops from repeating the start after a resume.
            _seed_everything(settings.seed, experiment.steps + 1)
            experiment.advance(experiment.steps)
            if saved and resume and not experiment.has_plain_state:
                _trackables().check_nothing_dropped(saved, experiment)
            config.check_scopes(gin_files, before)
            for key in () if workers else config.unused(gin_files, bindings):
                log(f"Warning: {key} has no effect, since this run does not use what it sets.")
        public = experiment.public_metadata
        facts = {"experiment": settings.experiment.__name__, **(public or experiment.metadata)}
        opened = resumed.reopened(log, public and facts) if resumed else run.begun(facts)
        with _full_disk_explained(run), opened as own:
            if resume:
                log(f"Resuming {run.root} at step {experiment.steps:,}.")
                checkpoints.drop_after(own.checkpoints, experiment.steps)
            elif saved:  # Or a resume before the first save would start from nothing.
                checkpoints.save(own.checkpoints, experiment, {})
            storage.write_text(own.config, config.in_effect())
            _check_best(own, experiment, is_stale=bool(set(changed) - {"RunSettings.steps"}))
            summary = loop.run_loop(
                own, experiment, settings, end, notes, callbacks, setup.pretrains
            )
    if end:  # A bandit that starts from its arms alone is not meant to have learnt.
        _warn_if_untrained(run)
    return summary


def evaluate(
    run: RunDirectory,
    bindings: Sequence[str],
    flags: Mapping[str, Any],
    episodes: int | None,
    is_best: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Scores the run's export on its own problem, or on the one that `flags` name.

    `options` go to the experiment's `evaluate_export`.
    """
    metadata = run.metadata()
    stored = _configure(run, [], bindings, flags)
    changed = [
        key for key, value in config.bindings(gin.config_str()).items() if stored.get(key) != value
    ]
    with diagnosis.settings_blamed():
        settings = _run_settings()
        _refuse([key for key in changed if _is_fixed(key, settings.experiment)])
        _keep_earlier_defaults(run, settings.experiment)
        _seed_everything(settings.seed)
        setup = Setup(
            Problem(), settings.seed, settings.steps or 0, metadata, resumed=True, log=log
        )
        scores = settings.experiment.evaluate_export(
            settings.experiment.evaluated(run, is_best),
            setup,
            episodes,
            **settings.experiment_settings(),
            **options,
        )
    _refuse([key for key in config.unused([], bindings) if key in changed])
    return scores


def evaluate_alone(
    gin_file: str,
    bindings: Sequence[str],
    flags: Mapping[str, Any],
    episodes: int | None,
    **options: Any,
) -> dict[str, Any]:
    """As `evaluate`, for a player that `options` name, with no run."""
    _configure(None, [gin_file], bindings, flags)
    with diagnosis.settings_blamed():
        settings = _run_settings()
        _seed_everything(settings.seed)
        setup = Setup(Problem(), settings.seed, 0, log=log)
        own = settings.experiment_settings()
        return settings.experiment.evaluate_export(None, setup, episodes, **own, **options)


def restore(run: RunDirectory) -> Experiment:
    """Rebuilds a run from its newest checkpoint, to read it. gin and the seeds stay as they are."""
    if not (saved := checkpoints.newest_sound(run.checkpoints, log)):
        raise UserError(f"{run.root} has no checkpoint, and its export alone is not enough.")
    from multi_component import seeding

    with config.isolated(), seeding.restored(), diagnosis.settings_blamed():
        _configure(run, [], [], {})
        settings, metadata = _run_settings(), checkpoints.notes_of(saved)["facts"]
        _keep_earlier_defaults(run, settings.experiment)
        setup = Setup(Problem(), settings.seed, settings.steps or 0, metadata, True, log)
        experiment: Experiment = settings.build_experiment(setup)
        _trackables().restore(saved, experiment)
    return experiment


def _check_demonstrations(setup: Setup, settings: RunSettings, changed: Sequence[str]) -> None:
    check_steps(settings.steps, setup.problem.demonstrations)
    if setup.problem.demonstrations and not settings.experiment.takes_demonstrations:
        raise UserError(
            "--demonstrations are for an environment or a game: give --gin_file=ppo.gin, sac.gin, "
            "portfolio.gin or self_play.gin."
        )
    if setup.problem.demonstrations and setup.continues and not setup.had_demonstrations:
        raise UserError(
            "A run that has begun cannot gain --demonstrations: start a new one from it, with "
            "--init_from."
        )
    if setup.continues and setup.problem.demonstrations and "RunProblem.demonstrations" in changed:
        log(
            "Warning: a resumed run does not learn from its --demonstrations again, though SAC "
            "samples them. If these are new ones, start a new run from this one, with --init_from."
        )


def _trackables() -> Any:
    return importlib.import_module("multi_component.harness.trackables")


def _seed_everything(*seed: int) -> None:
    """What the light install can run draws from no global generator."""
    if installs.is_full():
        importlib.import_module("multi_component.seeding").seed_everything(*seed)


def _log_changes(before: Mapping[str, str]) -> list[str]:
    now = config.bindings(gin.config_str())
    changed = [key for key in now if now[key] != before.get(key)]
    for key in changed:
        log(f"Changed: {key} = {now[key]} (was {before.get(key, 'not set')})")
    return changed


def _load(experiment: Experiment, saved: Path | None, is_resumed: bool) -> dict[str, Any]:
    """Restores the whole run, or else only its learner. Returns a resumed checkpoint's notes."""
    notes = checkpoints.notes_of(saved) if saved and is_resumed else {}
    if experiment.instruments and "instruments" in notes:
        experiment.instruments.set_state(notes["instruments"])
    if saved and not experiment.has_plain_state:
        if is_resumed:
            _trackables().restore(saved, experiment)
        else:
            _trackables().restore_learner(saved, experiment, log)
    experiment.restored()
    return notes


def _check_best(run: RunDirectory, experiment: Experiment, is_stale: bool) -> None:
    if is_stale and run.best_record.exists():
        best.rescore(run, experiment.score_export(run.best_policy))
    if experiment.has_returns and run.has_users_best:
        log(f"Warning: {run.best_policy} is not the run's own, so the best is not kept.")


def _is_fixed(key: str, experiment: type[Experiment]) -> bool:
    """Whether a setting is one of ours that an export's evaluation does not read."""
    name, _, parameter = key.rpartition("/")[2].rpartition(".")
    if experiment.evaluated_with is None or not name:
        return False
    module = gin.get_configurable(name).__module__
    is_read = f"{name.rpartition('.')[2]}.{parameter}".startswith(
        (*_SOURCES, "RunProblem.label", "RunSettings.seed", *experiment.evaluated_with)
    )
    return module.startswith(_OURS) and ".environments." not in module and not is_read


def _refuse(keys: Sequence[str]) -> None:
    if keys:
        name = keys[0].replace("RunProblem.", "--")
        raise UserError(
            f"{name} would have no effect: evaluating this run's export does not read it."
        )


@contextlib.contextmanager
def _full_disk_explained(run: RunDirectory) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TensorFlow has errors of its own.
        if isinstance(error, UserError) or not (words := storage.full_disk(error)):
            raise
        kept = checkpoints.newest_first(run.to_resume().checkpoints)
        start = f"step {checkpoints.step_of(kept[0]):,}" if kept else "the start"
        raise UserError(
            f"The disk that holds {run.root} is full ({words}). Make room, and --resume goes "
            f"on from {start}."
        ) from error


def _run_settings() -> RunSettings:
    settings = RunSettings()
    if not issubclass(settings.experiment, Experiment):
        name = settings.experiment.__name__
        raise UserError(f"RunSettings.experiment must be a kind of Experiment; got @{name}.")
    return settings


def _configure(
    run: RunDirectory | None,
    gin_files: Sequence[str],
    bindings: Sequence[str],
    flags: Mapping[str, Any],
) -> dict[str, str]:
    """Applies the settings over those that `run` stored, and returns the stored ones."""
    config.parse([str(run.config)] if run else [], [], {})
    stored = config.bindings(gin.config_str())
    if run and any(flags.get(key) for key in _SOURCES):
        gin.parse_config([f"{key} = None" for key in _SOURCES])  # A new one replaces the old.
    config.parse(gin_files, bindings, flags)
    config.check_macros()
    return stored


def _keep_parts(source: RunDirectory, experiment: type[Experiment]) -> None:
    """A shipped default never replaces the parts that a stored run was made with.

    So the command that made a run still goes on with it in a release that has other defaults.
    """
    if not experiment.default_parts or not source.config.exists():
        return
    file, keys = experiment.default_parts
    with config.isolated():
        config.parse([file], [], {})
        shipped = config.bindings(gin.config_str())
    text, now = source.config.read_text(encoding="utf-8"), config.bindings(gin.config_str())
    stored = config.bindings(text)
    if kept := [
        key for key in keys if now.get(key) == shipped[key] != stored.get(key, shipped[key])
    ]:
        settings: list[Any] = [RunSettings, experiment, *experiment.configured_by.values()]
        of_the_run = ("RunProblem.", *(f"{each.__name__}." for each in settings))
        needed = [key for key in stored if key not in now and not key.startswith(of_the_run)]
        imports = [line for line in text.splitlines() if line.startswith("import ")]
        config.parse([], [*imports, *(f"{key} = {stored[key]}" for key in [*needed, *kept])], {})
        log(f"Keeping {' and '.join(kept)} as {source.root} has them.")


def _keep_earlier_defaults(source: RunDirectory, experiment: type[Experiment]) -> dict[str, str]:
    """Binds, and returns, the settings that a run was made without. It stores all that it used."""
    metadata = source.metadata()
    if metadata["experiment"] != experiment.__name__ or not source.config.exists():
        return {}
    stored, kept = config.bindings(source.config.read_text(encoding="utf-8")), {}
    for key, value in experiment.earlier_defaults(metadata).items():
        name, _, parameter = key.partition(".")
        own = {other.rpartition(".")[2] for other in stored if f"{name}." in other}
        if own and parameter not in own and parameter not in gin.get_bindings(name, False):
            gin.bind_parameter(key, value)
            kept[key] = repr(value)
    return kept


def _starting_point(
    source: RunDirectory | None, is_resumed: bool, settings: RunSettings
) -> tuple[dict[str, Any] | None, Path | None]:
    """The metadata and the checkpoint of the run that is resumed or started from."""
    if source is None:
        return None, None
    metadata = source.metadata()
    if metadata["experiment"] != settings.experiment.__name__:
        raise UserError(
            f"{source.root} holds a run of {metadata['experiment']}, and the settings ask for "
            f"{settings.experiment.__name__}."
        )
    saved = checkpoints.newest_sound(source.checkpoints, log)
    if not saved and not is_resumed:
        raise UserError(f"{source.root} has no checkpoint to start from.")
    return checkpoints.notes_of(saved)["facts"] if saved else metadata, saved


def _warn_if_untrained(run: RunDirectory) -> None:
    kinds = {key.partition("/")[0] for row in metrics.read_rows(run) for key in row}
    if "updates" in kinds and "loss" not in kinds:
        log("Warning: the run ended before its first update: --resume it with more --steps.")
