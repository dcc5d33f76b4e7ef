"""Writes a bot, at any level, as one ONNX or TFLite file."""

import dataclasses
from pathlib import Path
from typing import Any

from mixture_agents.self_play.bots.bot import DESCRIPTION_FILE, behaviour_folders
from mixture_agents.self_play.bots.levels import Levels
from mixture_agents.self_play.level import Level
from multi_component.episodes.exported import ExportedPolicy
from multi_component.episodes.shipping import PROBABILITIES, convert
from multi_component.errors import UserError
from multi_component.harness import storage
from multi_component.harness.run_directory import RunDirectory


def export_bot(
    run: RunDirectory, level: Level, behaviour: str | None, path: Path
) -> dict[str, Any]:
    """Converts the SavedModel, or else the checkpoint's bot at another level."""
    own = behaviour_folders(run.exported())
    if behaviour not in own and (behaviour or len(own) > 1):
        known = f"give --behaviour, one of {', '.join(own)}" if len(own) > 1 else "drop --behaviour"
        raise UserError(f"The bot has {len(own)} behaviour{'s' * (len(own) > 1)}: {known}.")
    folder = own[behaviour or ""]
    policy = ExportedPolicy(folder)
    samples = storage.read_json(folder / DESCRIPTION_FILE)["samples"]
    if samples and level.temperature is None and PROBABILITIES not in policy.outputs:
        # The caller would have no distribution to sample from.
        level = dataclasses.replace(level, temperature=0.0)
    if level == Level():
        return convert(path, policy.serve, policy.inputs, policy.action_spec, samples)
    levels = Levels(run)
    bot = levels.bots(level)[levels.behaviours.index(behaviour) if behaviour else 0]
    interface = bot.serve, bot.inputs, policy.action_spec, bot.has_probabilities
    return level.stated() | convert(path, *interface)
