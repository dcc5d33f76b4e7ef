"""One agent of a portfolio: what it learns from, how often, and whether it has diverged."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories import Trajectory

from mixture_agents.portfolio import experience as cutting
from mixture_agents.portfolio.guard import guarded
from mixture_agents.portfolio.mixer import ReturnMixer
from mixture_agents.portfolio.policy import MEMBER, MEMBERS
from multi_component import loss_info
from multi_component.agent import Component, is_compilable
from multi_component.feeds import Consume
from multi_component.schedule import component_name
from multi_component.trainer import MultiComponentAgentTrainer, component_keywords


class Member(tf.Module):
    """A component that consumes its rows is on-policy, and gets those of its own episodes.

    A member with none of those is off-policy. Its components read everyone's rows, and each takes
    a fraction of its turns: `training_budget` times the member's share, up to all of them.
    """

    def __init__(
        self, label: str, position: int, agent: TFAgent, mixer: ReturnMixer, training_budget: float
    ) -> None:
        super().__init__()
        self.label, self.agent, self._position, self._mixer = label, agent, position, mixer
        self._components = tuple(MultiComponentAgentTrainer().components(agent).items())
        self._is_on_policy = any(isinstance(own.data, Consume) for _, own in self._components)
        self._budget = training_budget
        names = (component_name(key) for key in self.components)
        self._credits = {name: tf.Variable(1.0, trainable=False) for name in names}

    @property
    def components(self) -> dict[Any, Component]:
        return dict(self._components)

    def train(self, key: Any, experience: Any, weights: Any) -> LossInfo:
        """A loss that is not finite retires the member. Only the last one's is passed on."""
        is_due = self._mixer.is_active[self._position]
        is_due &= True if self._is_on_policy else self._take_turn(key)
        if self._consumes(key):
            is_due &= tf.math.count_nonzero(self._own_weights(experience, weights)) > 1

        def train() -> LossInfo:
            data = self._data(key, experience, weights)
            step = functools.partial(self._call, self.agent.train, key)
            if not is_compilable(self.agent):
                step = functools.partial(guarded, step, self.agent.collect_policy)
            loss, extra = step(*data)
            return LossInfo(loss, extra) if loss is None else self._screened(loss, extra)

        return loss_info.skipped_unless(is_due, train)

    def loss(self, key: Any, experience: Any, weights: Any) -> LossInfo:
        def loss() -> LossInfo:
            return self._call(self.agent.loss, key, *self._data(key, experience, weights))

        is_possible = self._mixer.is_active[self._position]
        if self._consumes(key):
            is_possible &= tf.math.count_nonzero(self._own_weights(experience, weights)) > 1
        return loss_info.skipped_unless(is_possible, loss)

    def _screened(self, loss: tf.Tensor, extra: Any) -> LossInfo:
        has_failed = ~tf.reduce_all(tf.math.is_finite(loss))
        is_own = tf.range(self._mixer.shares.shape[0]) == self._position
        is_retired = self._mixer.retire(is_own & has_failed) & has_failed
        extra = loss_info.scalars(extra)
        skipped = tf.maximum(extra.get(loss_info.SKIPPED, 0.0), tf.cast(is_retired, tf.float32))
        return LossInfo(
            tf.where(is_retired, tf.zeros_like(loss), loss), extra | {loss_info.SKIPPED: skipped}
        )

    def _take_turn(self, key: Any) -> tf.Tensor:
        credit = self._credits[component_name(key)]
        is_due, rate = credit >= 1, self._budget * self._mixer.shares[self._position]
        credit.assign_add(tf.minimum(rate, 1.0) - tf.cast(is_due, tf.float32))
        return is_due

    def _consumes(self, key: Any) -> bool:
        return isinstance(self.components[key].data, Consume)

    def _own_weights(self, experience: Trajectory, weights: Any) -> tf.Tensor:
        is_own = experience.policy_info[MEMBER] == self._position
        return tf.where(is_own, cutting.row_weights(experience, weights), 0.0)

    def _data(self, key: Any, experience: Any, weights: Any) -> tuple[Any, Any]:
        if experience is None or self.components[key].data is None:
            return None, None
        own = experience._replace(policy_info=experience.policy_info[MEMBERS][self.label])
        if self._consumes(key):
            weights = self._own_weights(experience, weights)
            return (own, weights) if is_compilable(self.agent) else cutting.packed(own, weights)
        length = None if is_compilable(self.agent) else self.agent.train_sequence_length
        fits = length is None or own.step_type.shape[1] == length
        return (own, weights) if fits else cutting.windows(own, weights, length)  # type: ignore[arg-type]

    def _call(self, method: Callable[..., LossInfo], key: Any, rows: Any, weights: Any) -> LossInfo:
        return method(rows, weights=weights, **component_keywords(self.agent, key))
