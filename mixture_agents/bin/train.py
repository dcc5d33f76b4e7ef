"""mixture-train: trains an agent, and writes its curves, checkpoints, export and report.

  mixture-train --root_dir=runs/mine --data=table.csv --label=COLUMN

The gin file picks the method. With no --data, --env or --log, it learns the built-in table.
"""

import dataclasses
import signal
import sys
from pathlib import Path

from absl import flags

from mixture_agents.bin import launch
from mixture_agents.bin.job import Job
from multi_component.errors import UserError
from multi_component.harness import cluster
from multi_component.harness.interrupts import StopRequest
from multi_component.harness.run_directory import RunDirectory

launch.define_problem_flags("env", *launch.TABLE_AND_LOG)
_GIN_FILES = flags.DEFINE_multi_string(
    "gin_file", [], "A path or a shipped name, repeatable. Default: the one for --data or --log."
)
_STEPS = flags.DEFINE_integer("steps", None, "The run's total environment steps.", lower_bound=1)
_SEED = flags.DEFINE_integer("seed", None, "Seeds everything.", lower_bound=0)
_SEEDS = flags.DEFINE_list("seeds", None, "As in 1,2,3: one run for each, in seed_1 and so on.")
_RESUME = flags.DEFINE_bool("resume", False, "Continue the run in --root_dir, if there is one.")
_FORCE = flags.DEFINE_bool("force", False, "Replace the run in --root_dir.")
_INIT_FROM = flags.DEFINE_string("init_from", None, "Start from the learner of this run.")
_WORKERS = flags.DEFINE_integer("workers", 0, "Ray actors that step environments.", lower_bound=0)
_RAY_ADDRESS = flags.DEFINE_string("ray_address", None, "A Ray cluster to join, as HOST:PORT.")


def _train() -> int:
    if _RESUME.value and _FORCE.value:
        raise UserError("--resume keeps a run and --force replaces it: give one of them.")
    if _RAY_ADDRESS.value and not (_WORKERS.value or _SEEDS.value):
        raise UserError("--ray_address has no use without --workers or --seeds.")
    job = Job(
        root=Path(launch.ROOT_DIR.value or ""),
        gin_files=_GIN_FILES.value or [],
        bindings=launch.GIN_PARAMS.value or [],
        flags=launch.problem_flags()
        | {"RunSettings.steps": _STEPS.value, "RunSettings.seed": _SEED.value},
        resume=_RESUME.value,
        force=_FORCE.value,
        init_from=_INIT_FROM.value,
        workers=_WORKERS.value,
        ray_address=_RAY_ADDRESS.value or None,
    )
    if _SEEDS.value is not None:
        return _train_seeds(job, _SEEDS.value)
    result, stopped_by = job.run()
    print(result)
    return 128 + signal.Signals[stopped_by] if stopped_by else 0


def _train_seeds(job: Job, seeds: list[str]) -> int:
    if _SEED.value is not None:
        raise UserError("Give --seed or --seeds, not both.")
    if not seeds or not all(seed.isdecimal() for seed in seeds):
        raise UserError(f"--seeds takes whole numbers, as in 1,2,3; got {','.join(seeds)!r}.")
    jobs = {}
    for seed in map(int, seeds):
        root, given = job.root / f"seed_{seed}", {**job.flags, "RunSettings.seed": seed}
        with RunDirectory(root).held(reuse=job.resume or job.force):  # Refuses before any starts.
            jobs[root.name] = dataclasses.replace(job, root=root, flags=given).run
    status = 0
    with cluster.connected(job.ray_address, show_output=True), StopRequest() as stop:
        from multi_component.harness import sweep  # Imports Ray.

        for name, outcome in sweep.run_all(jobs, stop):
            if isinstance(outcome, UserError):
                print(f"Error: {name}: {outcome}", file=sys.stderr)
                status = 1
            elif outcome:
                print(f"{name}\n{outcome[0]}\n", flush=True)
    return 128 + stop.signal if stop.signal else status


def main() -> None:
    launch.run(__name__, _train)


if __name__ == "__main__":
    main()
