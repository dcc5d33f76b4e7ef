"""A learner as it is exported and judged: arrays in, a move out."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from mixture_agents.self_play.games.teams import Layout
from mixture_agents.self_play.policy import SelfPlayPolicy
from multi_component.episodes import serving
from multi_component.harness import export, storage

_NOTES = "bot.json"
_PROBABILITIES = "probabilities"


class Bot:
    """Calls a `serving_default` signature, loaded or not yet saved.

    Args:
      signature: Takes the inputs by keyword.
      inputs: Their specs by keyword: the observation's leaves in order, then the state's.
      states: How many of them are state.
      samples: Whether it draws its moves. Then one discrete action comes with its probabilities.
    """

    def __init__(
        self,
        signature: Callable[..., Mapping[str, tf.Tensor]],
        inputs: Mapping[str, tf.TensorSpec],
        states: int,
        samples: bool,
    ) -> None:
        self._signature, self._inputs, self.samples = signature, inputs, samples
        self._states = list(inputs)[len(inputs) - states :]

    def blank_state(self, size: int) -> list[np.ndarray]:
        specs = [self._inputs[name] for name in self._states]
        return [np.zeros((size, *s.shape[1:]), s.dtype.as_numpy_dtype) for s in specs]

    def decide(
        self, observation: Any, state: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None, list[np.ndarray]]:
        """`[N, ...]` actions, the probabilities that they were drawn from if known, and state."""
        values = zip(self._inputs.items(), [*tf.nest.flatten(observation), *state], strict=True)
        inputs = {k: tf.constant(np.asarray(v, s.dtype.as_numpy_dtype)) for (k, s), v in values}
        outputs = {name: value.numpy() for name, value in self._signature(**inputs).items()}
        return outputs["action"], outputs.get(_PROBABILITIES), [outputs[n] for n in self._states]


class LiveBot(Bot):
    """The bot of an agent that is still learning.

    Args:
      agent: Whose policy it plays.
      greedy: Whether it takes its likeliest move. DQN's always does.
      averaged: Whether it has weights of its own, `averages`, which only `follow` moves.
    """

    def __init__(self, agent: TFAgent, greedy: bool, averaged: bool) -> None:
        samples = not greedy and _can_sample(agent.collect_policy)
        own = agent.collect_policy if samples else agent.policy
        self._policy = policy = SelfPlayPolicy(own) if averaged else own
        self._followed = list(own.variables())
        self.averages = list(policy.variables()) if averaged else []
        more = self._probabilities if samples and _has_one_choice(policy) else lambda *_: {}
        self._serve, inputs = serving.signature(policy, more)
        signature = tf.function(self._serve, autograph=False).get_concrete_function(**inputs)
        super().__init__(signature, inputs, len(tf.nest.flatten(policy.policy_state_spec)), samples)

    def follow(self, share: float) -> None:
        """Moves the averages that share of the way to the agent's weights."""
        old, new = np.float32(1 - share), np.float32(share)
        for average, weight in zip(self.averages, self._followed, strict=True):
            average.assign(average * old + weight * new if weight.dtype.is_floating else weight)

    def save(self, directory: Path) -> None:
        # Under a global seed, every copy of the export would draw the same moves.
        seed, _ = tf.compat.v1.random.get_seed(0)
        tf.random.set_seed(None)
        try:
            export.export_policy(directory, self._policy, self._serve, self._inputs)
        finally:
            tf.random.set_seed(seed)
        notes = {"inputs": list(self._inputs), "states": len(self._states), "samples": self.samples}
        storage.write_json(directory / _NOTES, notes)

    def _probabilities(self, time_step: TimeStep, state: Any) -> dict[str, tf.Tensor]:
        distribution = self._policy.distribution(time_step, state).action
        return {_PROBABILITIES: distribution.probs_parameter()}


def folders(export_root: Path, layout: Layout) -> list[Path]:
    """Where each behaviour's export lies. A name is the user's text, and must stay one folder."""
    names = [quote(b.name, safe="").replace(".", "%2E") for b in layout.behaviours]
    return [export_root] if len(names) == 1 else [export_root / name for name in names]


def load_bots(export_root: Path, layout: Layout) -> list[Bot]:
    """One for each behaviour."""
    return [_load(folder) for folder in folders(export_root, layout)]


def _load(folder: Path) -> Bot:
    notes, model = storage.read_json(folder / _NOTES), tf.saved_model.load(str(folder))
    specs = model.signatures["serving_default"].structured_input_signature[1]
    keywords = export.keywords(notes["inputs"])
    return Bot(
        lambda **inputs: model.signatures["serving_default"](**inputs),
        {keywords[name]: specs[keywords[name]] for name in notes["inputs"]},
        notes["states"],
        notes["samples"],
    )


def _has_one_choice(policy: TFPolicy) -> bool:
    spec = policy.action_spec
    return spec.dtype.is_integer and not spec.shape.rank and spec.minimum == 0


def _can_sample(policy: TFPolicy) -> bool:
    """Epsilon-greedy exploration is no strategy, and is known by having no distribution."""
    if not _has_one_choice(policy):
        return True
    time_step = tensor_spec.zero_spec_nest(policy.time_step_spec, [1])
    try:
        distribution = policy.distribution(time_step, policy.get_initial_state(1)).action
    except NotImplementedError:
        return False
    return hasattr(distribution, "probs_parameter")
