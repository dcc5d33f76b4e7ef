"""The one loop: advance, then record, evaluate and save, each on its own period."""

import contextlib
import time
from typing import Any

import tqdm

from multi_component.harness import checkpoints, metrics, report, storage
from multi_component.harness.experiment import Experiment
from multi_component.harness.interrupts import StopRequest
from multi_component.harness.run_directory import FORMAT_VERSION, RunDirectory
from multi_component.harness.settings import RunSettings

# A compiled chunk cannot be interrupted, so chunks are sized to last about this long.
_CHUNK_SECONDS = 0.5


def run_loop(
    run: RunDirectory,
    experiment: Experiment,
    settings: RunSettings,
    end: int,
    notes: dict[str, Any],
) -> dict[str, Any]:
    """Trains to step `end` or a signal, writes the run's outputs and returns its summary."""
    curves = metrics.MetricsLog(run, notes.get("metrics"))
    with contextlib.closing(curves), StopRequest() as stop:
        step, stride, scores = experiment.steps, 1, {}
        with _progress_bar(step, end) as bar:
            while step < end and not stop.signal:
                log_at, eval_at = settings.next_log(step), settings.next_eval(step)
                save_at = settings.next_save(step)
                target = int(min(end, log_at, eval_at, save_at, step + stride))
                stride = _advance(experiment, target)
                step = experiment.steps
                scores = _evaluate(experiment, stop) if step >= eval_at else {}
                if scores or step >= log_at:
                    curves.append(step, experiment.measure() | scores)
                if step >= save_at and step < end:
                    _save(run, experiment, curves)
                bar.update(min(step, end) - bar.n)
        return finish(run, experiment, curves, scores, stop)


def finish(
    run: RunDirectory,
    experiment: Experiment,
    curves: metrics.MetricsLog,
    scores: dict[str, float] | None = None,
    stop: StopRequest | None = None,
) -> dict[str, Any]:
    """Saves, exports and reports, and returns the summary. `scores` are this step's, if any."""
    stop = stop or StopRequest()
    # Saved before the closing row, which a resumed run then drops and measures afresh.
    _save(run, experiment, curves)
    with storage.committing(run.policy) as partial:
        experiment.export(partial)
    scores = scores or _evaluate(experiment, stop)
    curves.append(experiment.steps, experiment.measure() | scores)
    return _summarise(run, experiment, scores, stop)


def _save(run: RunDirectory, experiment: Experiment, curves: metrics.MetricsLog) -> None:
    checkpoints.save(run.checkpoints, experiment, {"metrics": curves.mark()})


def _advance(experiment: Experiment, target: int) -> int:
    """Advances, and returns how many steps the next chunk may take."""
    before, started = experiment.steps, time.perf_counter()
    experiment.advance(target)
    taken = experiment.steps - before
    # The cap is for a run that is about to slow down, as when training begins after a warm-up.
    return max(1, min(4 * taken, int(taken * _CHUNK_SECONDS / (time.perf_counter() - started))))


def _evaluate(experiment: Experiment, stop: StopRequest) -> dict[str, float]:
    """A run that is asked to stop does not wait for its scores."""
    with stop.skippable():
        if not stop.signal:
            return experiment.evaluate()
    return {}


class _Bar(tqdm.tqdm):
    monitor_interval = 0  # Or a thread of tqdm's would outlive the run.


def _progress_bar(step: int, total: int) -> tqdm.tqdm:
    shown = {} if total else {"disable": True}
    bar = _Bar(initial=min(step, total), total=total, unit="step", unit_scale=True, **shown)
    if not bar.disable and not bar.fp.isatty():
        bar.mininterval = bar.maxinterval = 30  # Keeps an overnight log short.
    return bar


def _summarise(
    run: RunDirectory, experiment: Experiment, scores: dict[str, float], stop: StopRequest
) -> dict[str, Any]:
    summary: dict[str, Any] = {"format_version": FORMAT_VERSION, metrics.STEP: experiment.steps}
    summary |= experiment.results() | scores
    if stop.signal:
        summary["stopped_by"] = stop.signal.name
    storage.write_json(run.summary, summary)
    overview = experiment.overview()
    curves = [each for each in experiment.figures if each.key not in overview.replaces]
    page = report.render(
        run.root.resolve().name,
        summary,
        metrics.read_rows(run),
        [*curves, *experiment.heat_maps()],
        run.config.read_text(encoding="utf-8"),
        overview.figures,
    )
    storage.write_text(run.report, page)
    return summary | ({"stopped_by": stop.signal.name} if stop.signal else {})  # It may be late.
