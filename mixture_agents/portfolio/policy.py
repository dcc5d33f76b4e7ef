"""The two policies of a portfolio. Every member sees every step, so that its memory keeps up."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep

from mixture_agents.portfolio.mixer import ReturnMixer
from multi_component import seeding

MEMBER, RETURN, FAILED, MEMBERS = "member", "return", "failed", "members"


class _MembersPolicy(TFPolicy):
    takes_stateless_seed = True
    _enable_functions = False

    def __init__(
        self, policies: Mapping[str, TFPolicy], mixer: ReturnMixer, state_spec: Any, info_spec: Any
    ) -> None:
        first = next(iter(policies.values()))
        super().__init__(first.time_step_spec, first.action_spec, state_spec, info_spec, clip=False)
        self._names, self._policies = tuple(policies), dict(policies)
        self._shares, self._is_active = mixer.shares, mixer.is_active

    def _initial_states(self, batch_size: Any) -> dict[str, Any]:
        return {name: self._policies[name].get_initial_state(batch_size) for name in self._names}

    def _proposals(self, time_step: TimeStep, states: Any, seed: tf.Tensor) -> list[PolicyStep]:
        return [
            self._proposal(index, time_step, states[name], seeding.derive(seed, index))
            for index, name in enumerate(self._names)
        ]

    def _proposal(self, index: int, time_step: TimeStep, state: Any, seed: tf.Tensor) -> PolicyStep:
        policy = self._policies[self._names[index]]
        if seeding.takes_stateless_seed(policy):
            return policy.action(time_step, state, seed)
        spec = policy.policy_step_spec

        def zeros() -> list[tf.Tensor]:
            outer = tf.shape(time_step.step_type)
            return tf.nest.flatten(tensor_spec.zero_spec_nest(spec, outer))

        # A stock policy may raise on weights that are not finite.
        act = lambda: tf.nest.flatten(policy.action(time_step, state))  # noqa: E731
        return tf.nest.pack_sequence_as(spec, tf.cond(self._is_active[index], act, zeros))

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        raise NotImplementedError("A portfolio has no distribution; each of its members has one.")


class EpisodePolicy(_MembersPolicy):
    """Draws a member as an episode starts, and follows it to the end.

    Its state and its info hold the `member`'s position, the `return` so far, and the `members`'
    own, by name. The state's position counts from 1, so that zeros mean that none is drawn. The
    return is NaN unless one member has played from the start. The info also says which members have
    `failed` to give a finite action.
    """

    def __init__(self, policies: Mapping[str, TFPolicy], mixer: ReturnMixer) -> None:
        own = {MEMBER: tf.TensorSpec([], tf.int32), RETURN: tf.TensorSpec([])}
        states = {name: policy.policy_state_spec for name, policy in policies.items()}
        infos = {name: policy.info_spec for name, policy in policies.items()}
        info_spec = own | {MEMBERS: infos, FAILED: tf.TensorSpec([len(policies)], tf.bool)}
        super().__init__(policies, mixer, own | {MEMBERS: states}, info_spec)

    def _get_initial_state(self, batch_size: Any) -> Any:
        return super()._get_initial_state(batch_size) | {MEMBERS: self._initial_states(batch_size)}

    @tf.autograph.experimental.do_not_convert
    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        seed, is_first = seeding.resolve(seed), time_step.is_first()
        steps = self._proposals(time_step, policy_state[MEMBERS], seed)
        failed = tf.stack([_has_failed(step, is_first) for step in steps], -1)
        is_usable, held = self._is_active & ~failed, policy_state[MEMBER] - 1
        is_held = tf.one_hot(held, len(steps), True, False)
        goes_on = ~is_first & tf.reduce_any(is_held & is_usable, -1)
        # The winner of an exponential race is a draw in proportion to the rates.
        noise = tf.random.stateless_uniform(tf.shape(failed), seeding.derive(seed, len(steps)))
        speeds = tf.where(is_usable, self._shares / -tf.math.log(noise), -1.0)
        member = tf.where(goes_on, held, tf.argmax(speeds, -1, tf.int32))
        total = policy_state[RETURN] + tf.cast(time_step.reward, tf.float32)
        total = tf.where(goes_on, total, tf.where(is_first, 0.0, float("nan")))
        actions, *rest = zip(*steps, strict=True)
        states, infos = (dict(zip(self._names, own, strict=True)) for own in rest)
        return PolicyStep(
            _select(member, actions),
            {MEMBER: member + 1, RETURN: total, MEMBERS: states},
            {MEMBER: member, RETURN: total, MEMBERS: infos, FAILED: failed},
        )


class LeaderPolicy(_MembersPolicy):
    """Acts as the member with the largest share. It has a state only if a member has one."""

    def __init__(self, policies: Mapping[str, TFPolicy], mixer: ReturnMixer) -> None:
        states = {name: policy.policy_state_spec for name, policy in policies.items()}
        super().__init__(policies, mixer, _unless_empty(states), ())

    def _get_initial_state(self, batch_size: Any) -> Any:
        return _unless_empty(self._initial_states(batch_size))

    @tf.autograph.experimental.do_not_convert
    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        states = policy_state or self._initial_states(None)
        actions, states, _ = zip(
            *self._proposals(time_step, states, seeding.resolve(seed)), strict=True
        )
        action = _select(tf.argmax(self._shares, output_type=tf.int32), actions)
        return PolicyStep(action, _unless_empty(dict(zip(self._names, states, strict=True))), ())


def _unless_empty(nest: Any) -> Any:
    return nest if tf.nest.flatten(nest) else ()


def _has_failed(step: PolicyStep, like: tf.Tensor) -> tf.Tensor:
    """A choice among NaN scores is a valid integer, so the info is looked at too."""
    actions, infos = ([v for v in tf.nest.flatten(n) if v.dtype.is_floating] for n in step[::2])
    flags = [*(~tf.math.is_finite(value) for value in actions), *map(tf.math.is_nan, infos)]
    rows = (tf.reduce_any(flag, list(range(like.shape.rank, flag.shape.rank))) for flag in flags)
    return functools.reduce(tf.logical_or, rows, tf.zeros_like(like))


def _select(member: tf.Tensor, actions: Sequence[Any]) -> Any:
    def select(chosen: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
        spread = member[(..., *[None] * (chosen.shape.rank - member.shape.rank))]
        for index, other in enumerate(others, 1):
            chosen = tf.where(spread == index, other, chosen)
        return chosen

    return tf.nest.map_structure(select, *actions)
