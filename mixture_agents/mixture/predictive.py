"""The default mixer: it judges sub-agents by their predictions as well as by their rewards."""

import functools
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import Trajectory

from mixture_agents.mixture import duels, feedback, prediction_errors, resting
from mixture_agents.mixture.adaptive import AdaptiveMixtureAgent, zeros
from mixture_agents.mixture.agent import compilable_update
from mixture_agents.mixture.capabilities import OwnClock, RewardModel, is_costly
from mixture_agents.mixture.rows import FlatExperience
from multi_component.agent import TRAIN_ARGSPEC_COMPONENT_ID, Component
from multi_component.errors import UserError
from multi_component.feeds import Consume
from multi_component.schedule import component_name

MIXTURE = "mixture"
# With this power, rewards outweigh any predictions at a difference of about 1.3 standard errors.
_DUEL_POWER = 5.0
_NOISE_MEMORY = 20_000.0  # In decisions.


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

    def __init__(self, agents: Sequence[TFAgent], name: str | None = None, **settings: Any) -> None:
        super().__init__(agents, name, **settings)
        self._models = tuple(k for k, agent in enumerate(agents) if isinstance(agent, RewardModel))
        self._log_weights = zeros([len(self._models)] * 2 + [len(prediction_errors.SCALES)])
        self._noise = zeros([2])  # The leader's faded squared errors, and their weight.
        self._usage = zeros([len(agents)])
        self._rest_until = zeros([len(agents)])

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
            f"{name}/{component_name(component)}": (agent, component)
            for name, agent in self.sub_agents.items()
            if isinstance(agent, OwnClock)
            for component in agent.scheduled_components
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
            return self._learn(experience, weights, _train_unscheduled)
        agent, component = self._scheduled()[component_id]
        return agent.train(None, component_id=component)

    def _skippable(self) -> list[int]:
        costly = [index for index, agent in enumerate(self._agents) if is_costly(agent)]
        return costly if len(costly) < len(self._agents) else []

    def _rows_of(self, index: int, data: FlatExperience) -> tf.Tensor:
        mask = super()._rows_of(index, data)
        return mask & (self._probabilities[index] > 0) if index in self._skippable() else mask

    def _before_learning(self, data: FlatExperience) -> None:
        if len(self._models) < 2:
            return
        awake, decisions = self._probabilities > 0, self._decisions.read_value()
        predictions = [self._predictions(k, data.observation, awake) for k in self._models]
        reward = tf.cast((self._scalarize or feedback.total_reward)(data.reward), tf.float64)
        # Before the first rows no model knows even the rewards' scale.
        weight = tf.cast(data.weight, tf.float64) * tf.sign(decisions)
        arm = tf.where(data.weight > 0, tf.cast(data.action, tf.int32), 0)
        errors = prediction_errors.squared_errors(tf.stack(predictions, 1), arm, reward, weight)
        asked = tf.gather(awake, self._models)
        asked = (asked[:, None] & asked)[..., None]
        log_weights = self._log_weights.read_value()
        leader = prediction_errors.of_leader(errors, log_weights, asked)
        added = tf.reduce_sum(tf.sign(weight))
        fading = tf.minimum(tf.exp(-added / _NOISE_MEMORY), duels.fading_by_age(decisions, added))
        noise = fading * self._noise + tf.stack([leader, tf.reduce_sum(weight)])
        variance = tf.math.divide_no_nan(*tf.unstack(noise))
        excess = tf.where(asked, errors - leader, tf.zeros_like(errors))
        self._log_weights.assign(prediction_errors.updated(log_weights, excess, variance))
        self._noise.assign(noise)

    def _predictions(self, index: int, observation: Any, awake: tf.Tensor) -> tf.Tensor:
        def predict() -> tf.Tensor:
            return tf.cast(self._agents[index].predicted_rewards(observation), tf.float64)

        def skip() -> tf.Tensor:
            rows = tf.shape(tf.nest.flatten(observation)[0])[0]
            return tf.zeros([rows, int(self.action_spec.maximum) + 1], tf.float64)

        return tf.cond(awake[index], predict, skip) if index in self._skippable() else predict()

    @compilable_update
    def _update_mixture_distribution(self, experience: Trajectory) -> None:
        batch = feedback.read(experience, self.mixture_probabilities(), self._scalarize)
        before, asked = self._decisions.read_value(), None
        if self._skippable():
            logged = (batch.probabilities > feedback.LEAST_PROBABILITY) & (self._probabilities > 0)
            asked = tf.cast(logged, tf.float64)
        best, decisions = self._duel(batch, asked)
        if len(self._models) > 1:
            by_model = tf.reduce_max(self._log_weights, axis=[1, 2])
            placement = np.eye(len(self._agents))[:, self._models]
            log_odds = _DUEL_POWER * tf.math.log(best) + tf.linalg.matvec(placement, by_model)
            best = tf.nn.softmax(log_odds)
        probabilities = self._with_exploration(best, decisions)
        if self._skippable():
            probabilities = self._with_rests(probabilities, best, before, decisions)
        self._probabilities.assign(tf.cast(probabilities, tf.float32))

    def _with_rests(
        self, probabilities: tf.Tensor, best: tf.Tensor, before: tf.Tensor, decisions: tf.Tensor
    ) -> tf.Tensor:
        """Gives the probability 0, which `MixturePolicy` skips, to the sub-agents that rest."""
        fading = duels.fading_by_age(before, decisions - before)
        usage = fading * self._usage + (1 - fading) * best
        always = ~np.isin(range(len(self._agents)), self._skippable())
        needed = tf.maximum(usage, best) + always
        until = resting.rest_until(self._rest_until.read_value(), decisions, needed)
        self._usage.assign(usage)
        self._rest_until.assign(until)
        probabilities *= tf.cast(decisions >= until, tf.float64)
        return probabilities / tf.reduce_sum(probabilities)


def _train_unscheduled(agent: Any, experience: Any, weights: Any) -> LossInfo:
    """Trains all of a sub-agent but the components that have their own clock."""
    scheduled = agent.scheduled_components if isinstance(agent, OwnClock) else None
    train = functools.partial(agent.train, experience, weights)
    if scheduled is None:
        return train()
    losses = [train(component_id=own).loss for own in agent.components if own not in scheduled]
    return LossInfo(sum((loss for loss in losses if loss is not None), tf.zeros([])), ())
