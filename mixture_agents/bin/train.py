"""mixture-train: trains an agent, and writes its curves, checkpoints, export and report.

  mixture-train --root_dir=runs/mine --data=table.csv --label=COLUMN

The gin file picks the method. With no --data, --env or --log, it learns the built-in table.
"""

import signal
import sys
import traceback

from absl import flags

from mixture_agents.api import training
from mixture_agents.api.flags import TrainFlags
from mixture_agents.bin import launch
from multi_component.errors import UserError
from multi_component.harness import summaries
from multi_component.harness.interrupts import StopRequest
from multi_component.harness.run_directory import RunDirectory

_PROBLEM = ("env", "demonstrations", *launch.TABLE_AND_LOG)
launch.define_problem_flags(*_PROBLEM)
_OWN = [
    flags.DEFINE_multi_string(
        "gin_file",
        [],
        "A path or a shipped name, repeatable. Default: the one for --data or --log.",
    ),
    flags.DEFINE_multi_string("ignore", [], "Columns that are not features, as in visit,spend."),
    flags.DEFINE_integer(
        "steps",
        None,
        "The run's total environment steps. 0 learns from --demonstrations alone.",
        lower_bound=0,
    ),
    flags.DEFINE_float("target_return", None, "End once an evaluation reaches this return."),
    flags.DEFINE_integer("seed", None, "Seeds everything.", lower_bound=0),
    flags.DEFINE_list("seeds", None, "As in 1,2,3: one run for each, in seed_1 and so on."),
    flags.DEFINE_bool("resume", False, "Continue the run in --root_dir, if there is one."),
    flags.DEFINE_bool("force", False, "Replace the run in --root_dir."),
    flags.DEFINE_string("init_from", None, "Start from the learner of this run."),
    flags.DEFINE_integer("workers", 0, "Ray actors that step environments.", lower_bound=0),
    flags.DEFINE_string("ray_address", None, "A Ray cluster to join, as HOST:PORT."),
]


def _train() -> int:
    names = [*_PROBLEM, *(flag.name for flag in _OWN), "gin_param", "gpu", "verbosity"]
    given = TrainFlags.parse(launch.ROOT_DIR.value, {n: flags.FLAGS[n].value for n in names})
    if given.seeds:
        return _train_seeds(given)
    launch.load_commands()
    summary = training.run_one(given)
    print(summaries.describe(RunDirectory(given.root_dir), summary))
    return _exit_status(training.stop_signal(summary))


def _train_seeds(given: TrainFlags) -> int:
    stop, has_failed = StopRequest(), False
    for name, outcome in training.run_seeds(given, stop):
        has_failed |= isinstance(outcome, Exception)
        if isinstance(outcome, UserError):
            print(f"Error: {name}: {outcome}", file=sys.stderr)
        elif isinstance(outcome, Exception):
            print(f"{name}:", *traceback.format_exception(outcome), file=sys.stderr)
        else:
            result = summaries.describe(RunDirectory(given.root_dir / name), outcome)
            print(f"{name}\n{result}\n", flush=True)
    return _exit_status(stop.signal) or int(has_failed)


def _exit_status(stopped_by: signal.Signals | None) -> int:
    return 128 + stopped_by if stopped_by else 0


def main() -> None:
    launch.run(__name__, _train)


if __name__ == "__main__":
    main()
