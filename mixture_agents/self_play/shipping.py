"""Writes a bot or a control policy as one file, for a browser, an engine or a phone."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.self_play.bots.bot import DESCRIPTION_FILE, PROBABILITIES, behaviour_folders
from mixture_agents.self_play.bots.levels import Levels
from mixture_agents.self_play.level import Level
from multi_component.episodes.exported import ExportedPolicy
from multi_component.errors import UserError
from multi_component.harness import conversion, storage
from multi_component.harness.export import Inputs, Signature
from multi_component.harness.run_directory import RunDirectory


def export_policy(folder: Path, path: Path) -> dict[str, Any]:
    """Converts the SavedModel of a run in an environment."""
    policy = storage.read_whole(folder, ExportedPolicy)
    return _convert(path, policy.serve, policy.inputs, policy.action_spec)


def export_bot(
    run: RunDirectory, level: Level, behaviour: str | None, path: Path
) -> dict[str, Any]:
    """Converts the SavedModel, or else the checkpoint's bot at another level."""
    own = behaviour_folders(run.exported())
    if behaviour not in own and (behaviour or len(own) > 1):
        known = f"give --behaviour, one of {', '.join(own)}" if len(own) > 1 else "drop --behaviour"
        raise UserError(f"The bot has {len(own)} behaviour{'s' * (len(own) > 1)}: {known}.")
    folder = own[behaviour or ""]
    policy, samples = (
        ExportedPolicy(folder),
        storage.read_json(folder / DESCRIPTION_FILE)["samples"],
    )
    if samples and level.temperature is None and PROBABILITIES not in policy.outputs:
        level = dataclasses.replace(
            level, temperature=0.0
        )  # The caller would have no distribution.
    if level == Level():
        return _convert(path, policy.serve, policy.inputs, policy.action_spec)
    levels = Levels(run)
    bot = levels.bots(level)[levels.behaviours.index(behaviour) if behaviour else 0]
    return level.stated() | _convert(path, bot.serve, bot.inputs, policy.action_spec)


def _convert(path: Path, serve: Signature, inputs: Inputs, action_spec: Any) -> dict[str, Any]:
    """The file's `action` is the likeliest. A draw from `probabilities` plays as the bot does."""

    def without_sampling(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = dict(serve(**given))
        if PROBABILITIES in outputs:
            likeliest = tf.argmax(outputs[PROBABILITIES], -1, tf.int32)
            outputs["action"] = tf.cast(likeliest, action_spec.dtype)
        elif _is_one_choice(action_spec):
            lowest, highest = int(action_spec.minimum), int(action_spec.maximum)
            chosen = tf.cast(outputs["action"], tf.int32)[:, None]
            outputs[PROBABILITIES] = tf.cast(chosen == tf.range(lowest, highest + 1), tf.float32)
        return dict(sorted(outputs.items()))

    return conversion.convert(path, without_sampling, inputs)


def _is_one_choice(spec: Any) -> bool:
    return not tf.nest.is_nested(spec) and np.issubdtype(spec.dtype, np.integer) and not spec.shape
