"""mixture-export: writes a run's bot or control policy as one ONNX or TFLite file.

  mixture-export --root_dir=runs/mine --output=bot.onnx

It prints the file's inputs and outputs as one JSON object, and changes no run.
"""

import json
from pathlib import Path

from absl import flags

from mixture_agents.bin import launch, level_flags
from multi_component import installs
from multi_component.errors import UserError

_OUTPUT = flags.DEFINE_string("output", None, "The file to write, ending in .onnx or .tflite.")
_BEHAVIOUR = flags.DEFINE_string("behaviour", None, "The team's behaviour, if the teams differ.")
_BEST = flags.DEFINE_bool("best", False, "Export best_policy/, and not the last policy.")


def _export() -> int:
    installs.require_full("mixture-export")
    run, path = launch.existing_run(), Path(_OUTPUT.value or "").expanduser()
    if path.suffix.lower() not in (".onnx", ".tflite") or path.is_dir():
        raise UserError("--output must be a file whose name ends in .onnx or .tflite.")
    level, folder = level_flags.from_flags(run), run.exported(_BEST.value)
    if level.simulations:
        raise UserError(
            "A search needs the game's rules, which a file has not: drop --simulations."
        )
    if launch.GIN_PARAMS.value:
        raise UserError("mixture-export takes no --gin_param: the run's policy is fixed.")
    if not level_flags.is_game(run) and run.metadata()["experiment"] != "EpisodicExperiment":
        raise UserError(
            "mixture-export is for runs in games and environments. A bandit reads text and draws "
            "random numbers: use its SavedModel, or mixture-serve."
        )
    if _BEHAVIOUR.value and not level_flags.is_game(run):
        raise UserError("--behaviour is for the bot of a self-play run.")
    launch.load_commands()
    if level_flags.is_game(run):
        from mixture_agents.self_play.shipping import export_bot

        print(json.dumps(export_bot(run, level, _BEHAVIOUR.value, path)))
    else:
        from multi_component.episodes.shipping import export_policy

        print(json.dumps(export_policy(folder, path)))
    return 0


def main() -> None:
    launch.run(__name__, _export, also=[level_flags.__name__], refused=["gin_param", "simulations"])


if __name__ == "__main__":
    main()
