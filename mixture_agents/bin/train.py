"""mixture-train: trains an agent, and writes its curves, checkpoints, export and report.

  mixture-train --root_dir=runs/mine --data=table.csv --label=COLUMN

The gin file picks the method. With no --data or --env, it learns the built-in table.
"""

import signal

from absl import flags

from mixture_agents.bin import launch
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

launch.define_problem_flags("env", *launch.TABLE_AND_LOG)
_GIN_FILES = flags.DEFINE_multi_string(
    "gin_file", [], "A path or a shipped name, repeatable. Default: the one for --data or --log."
)
_STEPS = flags.DEFINE_integer("steps", None, "The run's total environment steps.", lower_bound=1)
_SEED = flags.DEFINE_integer("seed", None, "Seeds everything.", lower_bound=0)
_RESUME = flags.DEFINE_bool("resume", False, "Continue the run in --root_dir, if there is one.")
_FORCE = flags.DEFINE_bool("force", False, "Replace the run in --root_dir.")
_INIT_FROM = flags.DEFINE_string("init_from", None, "Start from the learner of this run.")


def _train() -> int:
    if _RESUME.value and _FORCE.value:
        raise UserError("--resume keeps a run and --force replaces it: give one of them.")
    given = launch.problem_flags() | {
        "RunSettings.steps": _STEPS.value,
        "RunSettings.seed": _SEED.value,
    }
    default = "mixture_from_logs.gin" if given["RunProblem.log"] else "mixture.gin"
    run = RunDirectory(launch.ROOT_DIR.value or "")
    with run.held(reuse=_RESUME.value or _FORCE.value):
        resume = _RESUME.value and run.config.exists()
        commands = launch.load_commands()
        if _RESUME.value and not resume:
            commands.say(f"{run.root} holds no run to resume; starting one.")
        summary = commands.train(
            run,
            _GIN_FILES.value or ([] if resume else [default]),
            launch.GIN_PARAMS.value,
            given,
            resume=resume,
            init_from=RunDirectory(_INIT_FROM.value) if _INIT_FROM.value else None,
        )
    print(commands.describe(run, summary))
    return 128 + signal.Signals[summary["stopped_by"]] if "stopped_by" in summary else 0


def main() -> None:
    launch.run(__name__, _train)


if __name__ == "__main__":
    main()
