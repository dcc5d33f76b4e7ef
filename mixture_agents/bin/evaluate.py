"""mixture-eval: scores a run's exported policy and prints one JSON object.

  mixture-eval --root_dir=runs/mine --data=held_out.csv

With no --data or --log, it uses the run's own table, log, environment or game.
It trains and writes nothing.
"""

import json

from absl import flags

from mixture_agents.api import preflight
from mixture_agents.bin import launch
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

launch.define_problem_flags("opponent", *launch.TABLE_AND_LOG)
_EPISODES = flags.DEFINE_integer(
    "episodes",
    None,
    "Episodes (default: until Ctrl-C), games (1,000) or rows (all) to score.",
    lower_bound=1,
)


def _evaluate() -> int:
    run, problem = launch.existing_run(), launch.problem_flags()
    _check_opponent(problem["RunProblem.opponent"])
    files = {key.partition(".")[2]: value for key, value in problem.items()}
    if files["data"] or files["log"]:
        preflight.check_columns(files, run, launch.GIN_PARAMS.value)
    commands = launch.load_commands()
    scores = commands.evaluate(run, launch.GIN_PARAMS.value, problem, _EPISODES.value)
    print(json.dumps(scores))
    return 0


def _check_opponent(opponent: str | None) -> None:
    is_built_in = not opponent or opponent.partition(":")[0] in ("random", "mcts")
    if not is_built_in and not RunDirectory(opponent or "").root.exists():
        raise UserError(f"--opponent is random, mcts, mcts:N or a run; {opponent} is none of them.")


def main() -> None:
    launch.run(__name__, _evaluate)


if __name__ == "__main__":
    main()
