"""The flags that choose how hard a bot plays, which three commands share."""

from absl import flags

from mixture_agents.self_play.level import Level
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

_SNAPSHOT = flags.DEFINE_integer(
    "snapshot", None, "The step of a past self, from mixture-eval --levels."
)
_TEMPERATURE = flags.DEFINE_float(
    "temperature", None, "0 plays the likeliest move, 1 samples, and more is more random."
)
_SIMULATIONS = flags.DEFINE_integer("simulations", 0, "Search before each move. Default: 0, none.")


def is_game(run: RunDirectory) -> bool:
    return "game" in run.metadata()


def from_flags(run: RunDirectory) -> Level:
    level = Level(_SNAPSHOT.value, _TEMPERATURE.value, _SIMULATIONS.value)
    if level.stated() and not is_game(run):
        raise UserError(f"--{next(iter(level.stated()))} is for the bot of a self-play run.")
    return level
