"""One agent of a portfolio: what it learns from, how often, and whether it has diverged."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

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
        self._components = tuple(
            MultiComponentAgentTrainer(intervals=None).components(agent).items()
        )
        self._is_on_policy = any(isinstance(own.data, Consume) for _, own in self._components)
        self._budget = training_budget
        names = (component_name(key) for key in self.components)
        self._credits = {name: tf.Variable(1.0, trainable=False) for name in names}

    @property
    def components(self) -> dict[Any, Component]:
        return dict(self._components)

    def takes_turn(self, key: Any) -> tf.Tensor:
        is_due = self._mixer.is_active[self._position]
        if not self._is_on_policy:
            credit = self._credits[component_name(key)]
            has_credit, rate = credit >= 1, self._budget * self._mixer.shares[self._position]
            credit.assign_add(tf.minimum(rate, 1.0) - tf.cast(has_credit, tf.float32))
            is_due &= has_credit
        return is_due

    def train(self, key: Any, experience: Any, weights: Any) -> LossInfo:
        """A loss that is not finite retires the member. Only the last one's is passed on."""
        step = functools.partial(self._call, self.agent.train, key)
        if not is_compilable(self.agent):
            step = functools.partial(guarded, step, self.agent.collect_policy)
        loss, extra = self._on_its_rows(step, key, experience, weights)
        return LossInfo(loss, extra) if loss is None else self._screened(loss, extra)

    def loss(self, key: Any, experience: Any, weights: Any) -> LossInfo:
        step = functools.partial(self._call, self.agent.loss, key)
        own = functools.partial(self._on_its_rows, step, key, experience, weights)
        return loss_info.skipped_unless(self._mixer.is_active[self._position], own)

    def _on_its_rows(self, step: Any, key: Any, experience: Any, weights: Any) -> LossInfo:
        data = self.components[key].data
        if experience is None or data is None:
            return step(None, None)
        rows = experience._replace(policy_info=experience.policy_info[MEMBERS][self.label])
        if isinstance(data, Consume):
            is_own = experience.policy_info[MEMBER] == self._position
            weights = tf.where(is_own, cutting.row_weights(experience, weights), 0.0)
        if is_compilable(self.agent):  # Rows of weight 0 have no effect on it.
            return step(rows, weights)
        if isinstance(data, Consume):
            has_transition = tf.reduce_any(tf.math.count_nonzero(weights, 1) > 1)
            return loss_info.skipped_unless(
                has_transition, lambda: step(*cutting.packed(rows, weights))
            )
        length = self.agent.train_sequence_length
        fits = length is None or rows.step_type.shape[1] == length
        return step(rows, weights) if fits else step(*cutting.windows(rows, weights, length))

    def _screened(self, loss: tf.Tensor, extra: Any) -> LossInfo:
        has_failed = ~tf.reduce_all(tf.math.is_finite(loss))
        is_own = tf.range(self._mixer.shares.shape[0]) == self._position
        is_retired = self._mixer.retire(is_own & has_failed) & has_failed
        extra = loss_info.scalars(extra)
        skipped = tf.maximum(extra.get(loss_info.SKIPPED, 0.0), tf.cast(is_retired, tf.float32))
        return LossInfo(
            tf.where(is_retired, tf.zeros_like(loss), loss), extra | {loss_info.SKIPPED: skipped}
        )

    def _call(self, method: Callable[..., LossInfo], key: Any, rows: Any, weights: Any) -> LossInfo:
        return method(rows, weights=weights, **component_keywords(self.agent, key))
