"""The bot of an agent that is still learning, as it is evaluated and exported."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep

from mixture_agents.self_play.bots.bot import DESCRIPTION_FILE, Bot
from mixture_agents.self_play.policy import SelfPlayPolicy
from multi_component.episodes import serving
from multi_component.episodes.shipping import PROBABILITIES
from multi_component.harness import export, storage


class LiveBot(Bot):
    """The bot of an agent that is still learning.

    Args:
      agent: The agent whose policy it plays.
      greedy: Whether it takes its likeliest move. DQN's always does.
      averaged: Whether it has weights of its own, `averages`, which only `follow` moves.
      temperature: Its `probabilities` are the policy's to the power of one over this.
    """

    def __init__(
        self, agent: TFAgent, greedy: bool, averaged: bool, temperature: float = 1.0
    ) -> None:
        self._temperature = temperature
        samples = not greedy and _can_sample(agent.collect_policy)
        own = agent.collect_policy if samples else agent.policy
        self._policy = policy = SelfPlayPolicy(own) if averaged else own
        self.followed = list(own.variables())
        self.averages = list(policy.variables()) if averaged else []
        self.has_probabilities = samples and _has_one_choice(policy)
        more = self._probabilities if self.has_probabilities else lambda *_: {}
        self.serve, inputs = serving.signature(policy, more)
        serve = tf.function(export.by_position(self.serve, inputs), autograph=False)
        signature = serve.get_concrete_function(*inputs.values())
        self._follow = tf.function(self._move_averages, autograph=False)
        super().__init__(signature, inputs, len(tf.nest.flatten(policy.policy_state_spec)), samples)

    def follow(self, share: float) -> None:
        """Moves the averages that share of the way to the agent's weights."""
        self._follow(tf.constant(np.float32(share)))

    def save(self, directory: Path) -> None:
        """Exports the bot unseeded. Otherwise every copy of it would sample the same moves."""

        def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            _clear_graph_seed()
            return self.serve(**inputs)

        export.export_policy(directory, _Unseeded(self._policy), serve, self.inputs)
        description = {
            "inputs": list(self.inputs),
            "states": len(self._states),
            "samples": self.samples,
        }
        storage.write_json(directory / DESCRIPTION_FILE, description)

    def _move_averages(self, share: tf.Tensor) -> None:
        for average, weight in zip(self.averages, self.followed, strict=True):
            if weight.dtype.is_floating:
                new = tf.cast(share, weight.dtype)
                average.assign(average * (1 - new) + weight * new)
            else:
                average.assign(weight)

    def _probabilities(self, time_step: TimeStep, state: Any) -> dict[str, tf.Tensor]:
        distribution = self._policy.distribution(time_step, state).action
        if self._temperature == 1:
            return {PROBABILITIES: distribution.probs_parameter()}
        logits = distribution.logits_parameter()
        logits -= tf.reduce_max(logits, -1, keepdims=True)
        return {PROBABILITIES: tf.nn.softmax(tf.maximum(logits, -1e30) / self._temperature)}


class _Unseeded(TFPolicy):
    """Acts as `policy` does, but is traced without the global seed."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec, policy.policy_state_spec)
        self._policy = policy

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        _clear_graph_seed()
        return self._policy.action(time_step, policy_state)._replace(info=())

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self._policy.get_initial_state(batch_size)


def _clear_graph_seed() -> None:
    """Unseeds the function that is being traced, which began with a copy of the global seed."""
    if tf.inside_function():
        tf.compat.v1.get_default_graph().seed = None


def _has_one_choice(policy: TFPolicy) -> bool:
    spec = policy.action_spec
    return spec.dtype.is_integer and not spec.shape.rank and spec.minimum == 0


def _can_sample(policy: TFPolicy) -> bool:
    """Returns False for epsilon-greedy exploration, which has no distribution to play from."""
    if not _has_one_choice(policy):
        return True
    time_step = tensor_spec.zero_spec_nest(policy.time_step_spec, [1])
    try:
        distribution = policy.distribution(time_step, policy.get_initial_state(1)).action
    except NotImplementedError:
        return False
    return hasattr(distribution, "probs_parameter")
