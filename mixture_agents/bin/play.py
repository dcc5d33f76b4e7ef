"""mixture-play: lets you play a self-play run's exported bot, in the terminal.

  mixture-play --root_dir=runs/mine

Type a move's number or its name, or q to quit. It changes no run.
"""

import importlib

from absl import flags

from mixture_agents.bin import launch, level_flags
from multi_component import installs
from multi_component.errors import UserError
from multi_component.harness import sources

_SIDE = flags.DEFINE_integer("side", 0, "Your side in the first game. Default: 0.", lower_bound=0)
_GAMES = flags.DEFINE_integer(
    "games", 1, "Games to play, changing sides after each. Default: 1.", lower_bound=1
)
_SEED = flags.DEFINE_integer(
    "seed", None, "Repeats the deals and the bot's draws. Default: new ones.", lower_bound=0
)
_RECORD = flags.DEFINE_string("record", None, "A new .csv, .jsonl or .parquet for your own moves.")


def _play() -> int:
    installs.require_full("mixture-play")
    if launch.GIN_PARAMS.value:
        raise UserError("mixture-play takes no --gin_param: the run's game and bot are fixed.")
    run = launch.existing_run()
    level = level_flags.from_flags(run)
    record_path = sources.recording(_RECORD.value) if _RECORD.value else None
    launch.load_commands()
    terminal = importlib.import_module("mixture_agents.self_play.terminal")
    terminal.play(run, _SIDE.value, _GAMES.value, _SEED.value, level, record_path)
    return 0


def main() -> None:
    launch.run(__name__, _play, also=[level_flags.__name__], refused=["gin_param"])


if __name__ == "__main__":
    main()
