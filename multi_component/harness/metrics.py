"""The curves of a run: `metrics.jsonl`, and in the full install the same rows for TensorBoard."""

import json
import os
import time
from pathlib import Path
from typing import Any

from multi_component import installs
from multi_component.errors import UserError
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
        self._events = _Events(run.tensorboard) if installs.is_full() else None
        if self._events:
            for row in read_rows(run):
                self._events.add(row.pop(STEP), row)
        if mark and mark["row"]:
            row = dict(mark["row"])
            self.append(row.pop(STEP), row)

    def append(self, step: int, metrics: dict[str, float]) -> None:
        """Adds a row, or adds to the last one if it has the same step."""
        if self._last.get(STEP) == step:
            self._file.truncate(self._last_offset)
        else:
            self._last, self._last_offset = {STEP: step}, self._file.seek(0, os.SEEK_END)
        if self._events:
            self._events.add(step, {k: v for k, v in metrics.items() if k not in self._last})
        self._last = self._last | metrics
        self._file.write(json.dumps(self._last).encode() + b"\n")
        self._file.flush()

    def mark(self) -> dict[str, Any]:
        """Puts the rows on disk, and returns the place to resume from."""
        os.fsync(self._file.fileno())
        return {"offset": self._last_offset, "row": self._last}

    def close(self) -> None:
        with self._file:
            if self._events:
                self._events.writer.close()


class _Events:
    """Written from this thread, so that a full disk is an error here and not a stray traceback."""

    def __init__(self, folder: Path) -> None:
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir()
        self._event = event_pb2.Event
        path = folder / f"events.out.tfevents.{int(time.time())}.run"
        self.writer = RecordWriter(path.open("wb"))
        self.writer.write(self._event(file_version="brain.Event:2").SerializeToString())

    def add(self, step: int, metrics: dict[str, float]) -> None:
        summary = {"value": [{"tag": name, "simple_value": v} for name, v in metrics.items()]}
        event = self._event(wall_time=time.time(), step=step, summary=summary)
        self.writer.write(event.SerializeToString())
        self.writer.flush()


def read_rows(run: RunDirectory) -> list[dict[str, Any]]:
    """The whole rows: a run that is going on, or was killed, may have written part of one."""
    try:
        return [json.loads(line) for line in run.metrics.read_bytes().split(b"\n")[:-1]]
    except ValueError as error:
        raise UserError(f"{run.metrics} is damaged: {error}.") from error
