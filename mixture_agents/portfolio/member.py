"""One agent of a portfolio: what it learns from, how often, and whether it has diverged."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from mixture_agents.portfolio import experience as cutting
from mixture_agents.portfolio.guard import guarded
from mixture_agents.portfolio.mixer import ReturnMixer
from mixture_agents.portfolio.policy import MEMBER, MEMBERS
from multi_component import loss_info
from multi_component.agent import Component, is_compilable
from multi_component.feeds import Consume, row_weights
from multi_component.schedule import component_name
from multi_component.trainer import component_keywords, stated_components


def is_on_policy(agent: TFAgent) -> bool:
    return any(isinstance(own.data, Consume) for own in stated_components(agent).values())


class Member(tf.Module):
    """A component that consumes its rows is on-policy, and gets those of its own episodes.

    A member with none of those is off-policy. Its components read everyone's rows, and each takes
    a fraction of its turns: `training_budget` times the member's share, up to all of them.
    """

    def __init__(
        self,
        label: str,
        is_own: np.ndarray,
        agent: TFAgent,
        mixer: ReturnMixer,
        training_budget: float,
    ) -> None:
        """`is_own` marks its place among the mixer's `[K]`, and then any explorer's."""
        super().__init__()
        self.label, self.agent, self._mixer = label, agent, mixer
        self._is_own, self._position = is_own, int(is_own.argmax())
        self._components = tuple(stated_components(agent).items())
        self._is_on_policy = is_on_policy(agent)
        self._budget = training_budget
        names = (component_name(key) for key in self.components)
        self._credits = {name: tf.Variable(1.0, trainable=False) for name in names}

    @property
    def components(self) -> dict[Any, Component]:
        return dict(self._components)

    @property
    def share(self) -> tf.Tensor:
        return tf.reduce_sum(tf.where(self._is_own, self._mixer.shares, 0.0))

    def takes_turn(self, key: Any) -> tf.Tensor:
        is_due = self._mixer.is_active[self._position]
        if not self._is_on_policy:
            credit = self._credits[component_name(key)]
            has_credit, rate = credit >= 1, self._budget * self.share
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
            weights = tf.where(is_own, row_weights(experience, weights), 0.0)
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
        is_retired = self._mixer.retire(has_failed & self._is_own) & has_failed
        extra = loss_info.scalars(extra)
        skipped = tf.maximum(extra.get(loss_info.SKIPPED, 0.0), tf.cast(is_retired, tf.float32))
        return LossInfo(
            tf.where(is_retired, tf.zeros_like(loss), loss), extra | {loss_info.SKIPPED: skipped}
        )

    def _call(self, method: Callable[..., LossInfo], key: Any, rows: Any, weights: Any) -> LossInfo:
        return method(rows, weights=weights, **component_keywords(self.agent, key))
