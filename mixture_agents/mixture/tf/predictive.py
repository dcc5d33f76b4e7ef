"""The default mixer: it judges sub-agents by their predictions as well as by their rewards."""

from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import BoundedTensorSpec

from mixture_agents.mixture import mixers
from mixture_agents.mixture.tf import capabilities, feedback
from mixture_agents.mixture.tf.adaptive import AdaptiveMixtureAgent
from mixture_agents.mixture.tf.rows import FlatExperience
from multi_component.agent import TRAIN_ARGSPEC_COMPONENT_ID, Component
from multi_component.errors import UserError
from multi_component.feeds import Consume

MIXTURE = "mixture"


@gin.configurable(module="mixture_agents")
class PredictiveMixtureAgent(AdaptiveMixtureAgent):
    """An `AdaptiveMixtureAgent` that also weighs how well each sub-agent predicts new rows.

    With rare clicks, prediction errors separate sub-agents long before their rewards do. They are
    known for the sub-agents that have `predicted_rewards`; the others are judged by rewards alone.
    A sub-agent that sets `costly = True` rests while it is rarely chosen. A sub-agent's
    `scheduled_components` become `components` of the mixture, as "trees/refit".

    Args:
      agents: The sub-agents.
      name: The module's name.
      **settings: `share_rows`, `exploration_floor` and `scalarize`, as in `AdaptiveMixtureAgent`,
        whose gin bindings apply.

    Raises:
      ValueError: If there is no sub-agent, or their specs differ.

    Example:
      >>> import mixture_agents as ma
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec
      >>> specs = time_step_spec(tf.TensorSpec([4])), BoundedTensorSpec((), tf.int32, 0, 2)
      >>> trees = ma.BoostedTreesBanditAgent(*specs, name="trees")
      >>> agent = ma.PredictiveMixtureAgent([ma.PooledLinearBanditAgent(*specs), trees])
      >>> list(agent.components)
      ['mixture', 'trees/refit']
    """

    _mixer_class = mixers.PredictiveMixer

    def __init__(self, agents: Sequence[TFAgent], name: str | None = None, **settings: Any) -> None:
        super().__init__(agents, name, **settings)

    @property
    def components(self) -> dict[Any, Component]:
        """The mixture's own, then those that sub-agents train on their own clocks."""
        scheduled = {key: agent.components[own] for key, (agent, own) in self._scheduled().items()}
        return {MIXTURE: Component(data=Consume()), **scheduled}

    @property
    def train_argspec(self) -> dict[str, BoundedTensorSpec]:
        """The spec of `train`'s keyword `component_id`: a key of `components`, or its position."""
        last = len(self.components) - 1
        return {TRAIN_ARGSPEC_COMPONENT_ID: BoundedTensorSpec((), tf.int64, 0, last)}

    def _scheduled(self) -> dict[str, tuple[Any, Any]]:
        return {
            f"{name}/{own}": (agent, component)
            for name, agent in self.sub_agents.items()
            for own, component in capabilities.scheduled(agent).items()
        }

    def _train(self, experience: Any, weights: Any = None, component_id: Any = None) -> LossInfo:
        if component_id is None:
            return super()._train(experience, weights)
        keys = list(self.components)
        if not isinstance(component_id, str):
            position = tf.get_static_value(component_id)
            component_id = keys[int(position)] if position in range(len(keys)) else component_id
        if not isinstance(component_id, str) or component_id not in keys:
            raise UserError(f"No component {component_id!r}: give one of {keys}, or its position.")
        if component_id == MIXTURE:
            return self._learn(experience, weights, capabilities.train_unscheduled)
        agent, component = self._scheduled()[component_id]
        return agent.train(None, component_id=component)

    def _skippable(self) -> list[int]:
        return np.flatnonzero(self.mixer.may_rest(self.mixer_state.roles)).tolist()

    def _rows_of(self, index: int, data: FlatExperience) -> tf.Tensor:
        mask = super()._rows_of(index, data)
        return mask & (self._probabilities[index] > 0) if index in self._skippable() else mask

    def _before_learning(self, data: FlatExperience) -> None:
        models, is_used = np.flatnonzero(self.mixer_state.roles.predicts).tolist(), data.weight > 0
        if len(models) < 2:
            return
        each = [self._predictions(k, data.observation, self._probabilities > 0) for k in models]
        predictions = tf.where(is_used[:, None, None], tf.stack(each, 1), tf.zeros([], tf.float64))
        baseline = tf.reduce_mean(predictions, axis=2)
        arm = tf.where(is_used, tf.cast(data.action, tf.int32), 0)
        advantage = tf.gather(predictions, arm, axis=2, batch_dims=1) - baseline
        reward = tf.cast((self._scalarize or feedback.total_reward)(data.reward), tf.float64)
        outcome = tf.where(is_used, reward, tf.zeros_like(reward)), tf.cast(data.weight, tf.float64)
        self.mixer_state.step(self.mixer.compare, baseline, advantage, *outcome)

    def _predictions(self, index: int, observation: Any, awake: tf.Tensor) -> tf.Tensor:
        def predict() -> tf.Tensor:
            return tf.cast(self._agents[index].predicted_rewards(observation), tf.float64)

        def skip() -> tf.Tensor:
            rows = tf.shape(tf.nest.flatten(observation)[0])[0]
            return tf.zeros([rows, int(self.action_spec.maximum) + 1], tf.float64)

        return tf.cond(awake[index], predict, skip) if index in self._skippable() else predict()
