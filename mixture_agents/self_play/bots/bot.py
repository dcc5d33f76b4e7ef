"""A policy behind its serving signature: arrays go in, and a move comes out."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import tensorflow as tf

from mixture_agents.self_play.games.teams import Roster
from multi_component.episodes.shipping import PROBABILITIES
from multi_component.harness import export, storage

DESCRIPTION_FILE = "bot.json"


class Bot:
    """Calls a `serving_default` signature, loaded or not yet saved.

    Args:
      signature: A function that takes the inputs in order.
      inputs: The inputs' specs by name: the observation's leaves in order, then the state's.
      states: How many of the inputs are recurrent state.
      samples: Whether it samples its moves. One discrete action then comes with probabilities.
    """

    def __init__(
        self,
        signature: Callable[..., Mapping[str, tf.Tensor]],
        inputs: Mapping[str, tf.TensorSpec],
        states: int,
        samples: bool,
    ) -> None:
        self._signature, self.inputs, self.samples = signature, inputs, samples
        self._states = list(inputs)[len(inputs) - states :]

    def initial_state(self, size: int) -> list[np.ndarray]:
        specs = [self.inputs[name] for name in self._states]
        return [np.zeros((size, *s.shape[1:]), s.dtype.as_numpy_dtype) for s in specs]

    def decide(
        self, observation: Any, state: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None, list[np.ndarray]]:
        """Returns `[N, ...]` actions, their distribution if it is known, and the next state."""
        values = zip(self.inputs.values(), [*tf.nest.flatten(observation), *state], strict=True)
        inputs = [tf.constant(np.asarray(v, spec.dtype.as_numpy_dtype)) for spec, v in values]
        outputs = {name: value.numpy() for name, value in self._signature(*inputs).items()}
        return outputs["action"], outputs.get(PROBABILITIES), [outputs[n] for n in self._states]


def folders(export_root: Path, roster: Roster) -> list[Path]:
    """Returns each behaviour's export folder. Names are escaped, so that each is one folder."""
    names = [quote(b.name, safe="").replace(".", "%2E") for b in roster.behaviours]
    return [export_root] if len(names) == 1 else [export_root / name for name in names]


def behaviour_folders(export_root: Path) -> dict[str, Path]:
    """The folders of an export by behaviour. If it has only one, that one's name is empty."""
    found = [path.parent for path in sorted(export_root.glob(f"*/{DESCRIPTION_FILE}"))]
    return {unquote(folder.name): folder for folder in found} or {"": export_root}


def load_bots(export_root: Path, roster: Roster) -> list[Bot]:
    """Loads a bot for each behaviour."""
    return storage.read_whole(export_root, lambda root: list(map(load_bot, folders(root, roster))))


def load_bot(folder: Path) -> Bot:
    description = storage.read_json(folder / DESCRIPTION_FILE)
    model = tf.saved_model.load(str(folder))
    specs = model.signatures["serving_default"].structured_input_signature[1]
    keywords = export.keywords(description["inputs"])
    inputs = {keywords[name]: specs[keywords[name]] for name in description["inputs"]}
    # The function holds the model, without which its variables would be freed.
    signature = export.by_position(lambda **own: model.signatures["serving_default"](**own), inputs)
    return Bot(signature, inputs, description["states"], description["samples"])
