"""One run of `mixture-train`, as plain values that can be sent to a Ray task."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mixture_agents.bin import launch
from multi_component.harness.run_directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class Job:
    """The command's flags. `flags` holds those that are gin bindings, by gin key."""

    root: Path
    gin_files: Sequence[str]
    bindings: Sequence[str]
    flags: Mapping[str, Any]
    resume: bool
    force: bool
    init_from: str | None
    workers: int
    ray_address: str | None

    def run(self) -> tuple[str, str | None]:
        """Returns the result to print, and the name of the signal that cut the run short."""
        default = "mixture_from_logs.gin" if self.flags["RunProblem.log"] else "mixture.gin"
        run = RunDirectory(self.root)
        with run.held(reuse=self.resume or self.force):
            resume = self.resume and run.config.exists()
            commands = launch.load_commands()
            if self.resume and not resume:
                commands.log(f"{run.root} holds no run to resume; starting one.")
            summary = commands.train(
                run,
                self.gin_files or ([] if resume else [default]),
                self.bindings,
                self.flags,
                resume=resume,
                init_from=RunDirectory(self.init_from) if self.init_from else None,
                workers=self.workers,
                ray_address=self.ray_address,
            )
        return commands.describe(run, summary), summary.get("stopped_by")
