"""Writes episodes as a file of transitions, which `--demonstrations` reads."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from multi_component.demonstrations import steps
from multi_component.demonstrations.columns import column_name
from multi_component.demonstrations.fitting import leaves
from multi_component.harness import storage
from multi_component.harness.sources import RECORDING_FORMATS

_MOST_COLUMNS = 32  # Of one array. A larger one is a list in one cell.


@contextlib.contextmanager
def recording(path: Path, log: Callable[[str], None]) -> Iterator[Callable[[steps.Steps], None]]:
    """Yields a function that adds an episode. Those added are written however the block ends."""
    episodes: list[steps.Steps] = []
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()  # Fails now, and not once the games are played.
    try:
        yield episodes.append
    finally:
        if episodes:
            write(path, episodes)
        count = sum(len(episode.ends) for episode in episodes)
        log(f"Recorded {count:,} steps in {path}." if count else "No episode ended to record.")


def write(path: Path, episodes: Sequence[steps.Steps]) -> None:
    whole = steps.joined(episodes)
    columns = {
        "episode": whole.episode,
        "step": np.concatenate([np.arange(len(episode.ends)) for episode in episodes]),
        **_columns("observation", whole.observation),
        **_columns("action", whole.action),
        "reward": whole.reward,
        **_columns("next_observation", whole.next_observation),
        "terminated": whole.terminated,
        "truncated": whole.ends & ~whole.terminated,
    }
    with storage.committing(path) as partial, contextlib.closing(duckdb.connect()) as database:
        database.register("transitions", columns)
        target = duckdb.ConstantExpression(str(partial))
        database.execute(f"COPY transitions TO {target} ({RECORDING_FORMATS[path.suffix.lower()]})")


def _columns(role: str, nest: Any) -> dict[str, np.ndarray]:
    columns = {}
    for path, values in leaves(nest):
        name, flat = column_name(role, path), values.reshape(len(values), -1)
        if values.ndim == 1:
            columns[name] = values
        elif flat.shape[1] > _MOST_COLUMNS:
            columns[name] = np.array(list(map(json.dumps, flat.tolist())), object)
        else:
            columns |= {f"{name}_{index}": own.copy() for index, own in enumerate(flat.T)}
    return columns
