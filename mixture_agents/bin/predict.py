"""mixture-predict: decides for each row of a file, and writes the rows with their decisions.

  mixture-predict --root_dir=runs/mine --data=contexts.csv --output=decisions.csv

It explores unless told not to. With a reward column joined on, the output is a log.
"""

import importlib
from pathlib import Path

from absl import flags

from mixture_agents.bin import launch
from multi_component.errors import UserError

launch.define_problem_flags("data")
_OUTPUT = flags.DEFINE_string("output", None, "The CSV to write, gzipped if it ends in .gz.")
_GREEDY = flags.DEFINE_bool("greedy", False, "Play the best arm. Such a log can judge no other.")
_FLOOR = flags.DEFINE_float(
    "exploration_floor", None, "The chance of a uniformly random arm. Default: the run's, 0.05."
)
_SEED = flags.DEFINE_integer("seed", None, "Repeats the draws. Default: fresh ones.", lower_bound=0)


def _predict() -> int:
    data = launch.problem_flags()["RunProblem.data"]
    if not data or not _OUTPUT.value:
        raise UserError("--data and --output are required (see --help)")
    run, output = launch.existing_run(), Path(_OUTPUT.value).expanduser()
    commands = launch.load_commands()
    decisions = importlib.import_module("mixture_agents.bandits.logs.decisions")
    request = decisions.Request(Path(data), output, _GREEDY.value, _FLOOR.value, _SEED.value)
    rows = decisions.decide(run, launch.GIN_PARAMS.value, request)
    commands.log(f"Wrote {rows:,} decisions to {output}.")
    return 0


def main() -> None:
    launch.run(__name__, _predict)


if __name__ == "__main__":
    main()
