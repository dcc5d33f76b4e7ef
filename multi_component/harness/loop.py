"""The one loop: advance, then record, evaluate and save, each on its own period."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import tqdm

from multi_component.harness import metrics
from multi_component.harness.experiment import Experiment
from multi_component.harness.interrupts import StopRequest
from multi_component.harness.recorder import Callback, Recorder
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import RunSettings

# A compiled chunk cannot be interrupted, so chunks are sized to last about this long.
_CHUNK_SECONDS = 0.5


def run_loop(
    run: RunDirectory,
    experiment: Experiment,
    settings: RunSettings,
    end: int,
    notes: dict[str, Any],
    callbacks: Sequence[Callback] = (),
    is_pretrained: bool = False,
) -> dict[str, Any]:
    """Trains to step `end`, or until it is stopped; writes the outputs, and returns the summary.

    A learner that `is_pretrained` is evaluated and saved before its first step.
    """
    curves = metrics.MetricsLog(run, notes.get("metrics"))
    with contextlib.closing(curves), StopRequest() as stop:
        recorder = Recorder(run, experiment, curves, stop, callbacks)
        step, stride, target = experiment.steps, 1, settings.target_return
        if target is not None and step:  # It may have ended at its target before.
            recorder.evaluate(target)
        if is_pretrained and end:
            recorder.evaluate(target)
            recorder.record()
            recorder.save()
        with recorder.keeping_the_best(), progress_bar(step, end) as bar:
            while step < end and not stop.signal and not recorder.ended_by:
                log_at, eval_at = settings.next_log(step), settings.next_eval(step)
                save_at = settings.next_save(step)
                until = int(min(end, log_at, eval_at, save_at, step + stride))
                stride = _advance(experiment, until)
                step, recorder.scores = experiment.steps, {}
                if step >= eval_at:
                    recorder.evaluate(target)
                if recorder.scores or step >= log_at:
                    recorder.record()
                if step >= save_at and step < end:
                    recorder.save()
                bar.update(min(step, end) - bar.n)
        return recorder.finish()


def _advance(experiment: Experiment, target: int) -> int:
    """Advances, and returns how many steps the next chunk may take."""
    before, started = experiment.steps, time.perf_counter()
    experiment.advance(target)
    taken, seconds = experiment.steps - before, time.perf_counter() - started
    if experiment.instruments:
        experiment.instruments.count(taken, seconds)
    # The cap is for a run that is about to slow down, as when training begins after a warm-up.
    return max(1, min(4 * taken, int(taken * _CHUNK_SECONDS / seconds)))


class _Bar(tqdm.tqdm):
    monitor_interval = 0  # Or a thread of tqdm's would outlive the run.


def progress_bar(step: int, total: int, unit: str = "step") -> tqdm.tqdm:
    shown = {} if total else {"disable": True}
    bar = _Bar(initial=min(step, total), total=total, unit=unit, unit_scale=True, **shown)
    if not bar.disable and not bar.fp.isatty():
        bar.mininterval = bar.maxinterval = 30  # Keeps an overnight log short.
    return bar
