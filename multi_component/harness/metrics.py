"""The curves of a run: `metrics.jsonl`, and the same rows for TensorBoard."""

import json
import os
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from multi_component.harness import storage
from multi_component.harness.run_directory import RunDirectory

STEP = "environment_steps"


class MetricsLog:
    """Appends rows, one for a step.

    Args:
      run: Where to write.
      mark: What `mark` returned for the checkpoint being resumed. Later rows are dropped.
    """

    def __init__(self, run: RunDirectory, mark: dict[str, Any] | None = None) -> None:
        self._file = run.metrics.open("ab")
        self._last: dict[str, Any] = {}
        self._last_offset = min(mark["offset"], self._file.tell()) if mark else 0
        self._file.truncate(self._last_offset)
        storage.remove(run.tensorboard)
        self._events = EventFileWriter(str(run.tensorboard))
        for row in read_rows(run):
            self._add_event(row.pop(STEP), row)
        if mark and mark["row"]:
            row = dict(mark["row"])
            self.append(row.pop(STEP), row)

    def append(self, step: int, metrics: dict[str, float]) -> None:
        """Adds a row, or adds to the last one if it has the same step."""
        if self._last.get(STEP) == step:
            self._file.truncate(self._last_offset)
        else:
            self._last, self._last_offset = {STEP: step}, self._file.seek(0, os.SEEK_END)
        self._add_event(step, {k: v for k, v in metrics.items() if k not in self._last})
        self._last = self._last | metrics
        self._file.write(json.dumps(self._last).encode() + b"\n")
        self._file.flush()

    def mark(self) -> dict[str, Any]:
        """Puts the rows on disk, and returns the place to resume from."""
        os.fsync(self._file.fileno())
        self._events.flush()
        return {"offset": self._last_offset, "row": self._last}

    def close(self) -> None:
        self._events.close()
        self._file.close()

    def _add_event(self, step: int, metrics: dict[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in metrics.items()])
        self._events.add_event(Event(wall_time=time.time(), step=step, summary=summary))


def read_rows(run: RunDirectory) -> list[dict[str, Any]]:
    return [json.loads(line) for line in run.metrics.read_bytes().splitlines()]
