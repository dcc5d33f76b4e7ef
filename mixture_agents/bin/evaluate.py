"""mixture-eval: scores a run's exported policy and prints one JSON object.

  mixture-eval --root_dir=runs/mine --data=held_out.csv

With no --data or --log, it uses the run's own table, log, environment or game.
It trains and writes nothing.
"""

import json

from absl import flags

from mixture_agents.bin import launch

launch.define_problem_flags("opponent", *launch.TABLE_AND_LOG)
_EPISODES = flags.DEFINE_integer(
    "episodes",
    None,
    "Episodes (default: until Ctrl-C), games (1,000) or rows (all) to score.",
    lower_bound=1,
)


def _evaluate() -> int:
    run = launch.existing_run()
    commands = launch.load_commands()
    scores = commands.judge(run, launch.GIN_PARAMS.value, launch.problem_flags(), _EPISODES.value)
    print(json.dumps(scores))
    return 0


def main() -> None:
    launch.run(__name__, _evaluate)


if __name__ == "__main__":
    main()
