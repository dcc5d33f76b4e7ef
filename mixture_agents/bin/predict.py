"""mixture-predict: decides for each row of a file, and writes the rows with their decisions.

  mixture-predict --root_dir=runs/mine --data=contexts.csv --output=decisions.csv

It explores unless told not to. With a reward column joined on, the output is a log.
"""

from pathlib import Path

from absl import flags

from mixture_agents.api import preflight
from mixture_agents.bin import launch
from mixture_agents.data.table_format import MAX_POSITION, TableFormat
from multi_component.errors import UserError
from multi_component.harness import config
from multi_component.harness.settings import Problem

launch.define_problem_flags("data")
_OUTPUT = flags.DEFINE_string("output", None, "The CSV to write, gzipped if it ends in .gz.")
_GREEDY = flags.DEFINE_bool("greedy", False, "Play the best arm. Such a log can judge no other.")
_FLOOR = flags.DEFINE_float(
    "exploration_floor",
    None,
    "The probability of a uniformly random arm. Default: the run's.",
)
_SEED = flags.DEFINE_integer("seed", None, "Repeats the draws. Default: fresh ones.", lower_bound=0)
_TOP_K = flags.DEFINE_integer("top_k", 1, "The arms for each row, by position.", 1, MAX_POSITION)
_SCORES = flags.DEFINE_bool(
    "scores", False, "Write each arm's expected reward, and decide nothing."
)


def _predict() -> int:
    given = launch.problem_flags()["RunProblem.data"]
    if not given or not _OUTPUT.value:
        raise UserError("--data and --output are required (see --help)")
    run, data, output = launch.existing_run(), Path(given), Path(_OUTPUT.value).expanduser()
    _check_output(data, output)
    if not launch.is_bandit(run):
        raise UserError(f"{run.root} is not a run on a table or a log.")
    if _FLOOR.value is not None and (_GREEDY.value or not 0 <= _FLOOR.value <= 1):
        raise UserError("--exploration_floor is from 0 to 1, and has no use with --greedy.")
    for flag in (_GREEDY, _FLOOR, _TOP_K) if _SCORES.value else ():
        if flag.value != flag.default:
            raise UserError(f"--{flag.name} has no use with --scores, which decides nothing.")
    preflight.check_contexts(data, run, launch.GIN_PARAMS.value)
    commands = launch.load_commands()
    from mixture_agents.bandits import experiment, prediction  # A refusal does not wait for them.

    config.parse([str(run.config)], launch.GIN_PARAMS.value, {})
    request = prediction.Request(
        data, output, _GREEDY.value, _FLOOR.value, _SEED.value, _TOP_K.value, _SCORES.value
    )
    log = commands.log
    rows = prediction.predict(experiment.opened(run, Problem(), TableFormat(), log), request)
    log(f"Wrote {rows:,} {'scores' if _SCORES.value else 'decisions'} to {output}.")
    return 0


def _check_output(data: Path, output: Path) -> None:
    if output.exists() and not output.is_file():
        raise UserError(f"--output must be a file, and {output} is not one.")
    if output.exists() and output.samefile(data):
        raise UserError("--output is the same file as --data, which it would replace.")
    if {".parquet", ".pq", ".json", ".jsonl", ".vw", ".xlsx", ".xls", ".ods"} & set(
        output.suffixes[-2:]
    ):
        raise UserError("--output is written as CSV: end its name with .csv or .csv.gz.")


def main() -> None:
    launch.run(__name__, _predict)


if __name__ == "__main__":
    main()
