"""Finds the runs in the folders that a user names."""

from collections.abc import Iterable
from pathlib import Path

from multi_component.harness.run_directory import RunDirectory


def find_runs(folders: Iterable[str]) -> list[RunDirectory]:
    """Returns each folder that is a run, and the runs directly inside the others, once each."""
    found: dict[Path, RunDirectory] = {}
    for folder in map(RunDirectory, folders):
        for run in [folder] if folder.is_run else folder.inner() or [folder]:
            run.metadata()  # Refuses what is no run, or is of a newer format.
            found[run.root.resolve()] = run
    return list(found.values())
