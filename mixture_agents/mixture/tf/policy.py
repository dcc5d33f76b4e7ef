"""A policy that routes each decision to one of several sub-policies."""

import functools
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.bandits.policies.constraints import construct_mask_from_multiple_sources
from tf_agents.policies import TFPolicy
from tf_agents.policies.utils import get_num_actions_from_tensor_spec, has_chosen_arm_features
from tf_agents.specs import BoundedTensorSpec, zero_spec_nest
from tf_agents.specs.bandit_spec_utils import PER_ARM_FEATURE_KEY
from tf_agents.trajectories import PolicyStep, TimeStep

from mixture_agents.mixture import routing
from mixture_agents.mixture.tf import actions
from mixture_agents.mixture.tf import arrays as xp
from multi_component import seeding
from multi_component.errors import UserError

MIXTURE_AGENT_ID = "mixture_agent_id"
SUBPOLICY_INFO = "subpolicy_info"
PROPENSITY = "propensity"
MIXTURE_PROBABILITIES = "mixture_probabilities"
PROPOSED = "proposed"
EXPLORED = "explored"
REPLAYED = "replayed"  # Its presence marks decisions that were made elsewhere.
UNNAMED = -1  # The sub-agent of such a decision, if it names none.


@gin.configurable("RoutedMixturePolicy", module="mixture_agents")
class MixturePolicy(TFPolicy):
    """Asks every sub-policy for an action, and plays that of one drawn at random for each row.

    The info holds `MIXTURE_AGENT_ID` and `SUBPOLICY_INFO`: the chosen sub-policy's info or, if
    their info specs differ, a tuple of every one's. With `emit_propensity` it also holds:

      propensity: the probability of the played action, given what the sub-policies proposed.
      mixture_probabilities: `[K]`, at the time of the decision.
      proposed: `[K]`, which sub-policies proposed the played action.
      explored: whether the floor chose the action.

    Args:
      mixture_distribution: A `tfp.distributions.Categorical` over the K sub-policies.
      policies: They share time step and action specs.
      name: The module's name.
      exploration_floor: The probability of playing a uniformly random legal arm instead.
      emit_propensity: Whether to log the entries above. A floor turns it on.
      skippable: The positions of sub-policies that are not asked while their probability is 0.
        They then repeat another one's proposal, with an info of zeros.

    Raises:
      TypeError: If `mixture_distribution` is not a `Categorical`.
      ValueError: If the policies' specs differ, or another argument does not fit them.

    Example:
      >>> from mixture_agents import MixturePolicy, RidgeBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import restart, time_step_spec
      >>> specs = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> import tensorflow_probability as tfp
      >>> policies = [RidgeBanditAgent(*specs).collect_policy for _ in range(2)]
      >>> policy = MixturePolicy(tfp.distributions.Categorical(probs=[0.0, 1.0]), policies)
      >>> step = policy.action(restart(tf.ones([3, 2]), batch_size=3))
      >>> step.info["mixture_agent_id"].numpy().tolist()
      [1, 1, 1]
    """

    takes_stateless_seed = True

    def __init__(
        self,
        mixture_distribution: tfp.distributions.Categorical,
        policies: Sequence[TFPolicy],
        name: str | None = None,
        *,
        exploration_floor: float = 0.0,
        emit_propensity: bool = False,
        skippable: Sequence[int] = (),
    ) -> None:
        _check(mixture_distribution, policies, exploration_floor)
        self._mixture_distribution = mixture_distribution
        self._policies = list(policies)
        self._floor = float(exploration_floor)
        self._skippable = frozenset(skippable)
        if not self._skippable < set(range(len(policies))):
            raise UserError(f"skippable must name some sub-policies, not all; got {skippable}.")
        self._emit_propensity = emit_propensity or exploration_floor > 0
        first = policies[0]
        self.shares_info_spec = all(_same_specs(p.info_spec, first.info_spec) for p in policies)
        states = tuple(policy.policy_state_spec for policy in policies)
        splitters = (policy.observation_and_action_constraint_splitter for policy in policies)
        super().__init__(
            first.time_step_spec,
            first.action_spec,
            policy_state_spec=states if tf.nest.flatten(states) else (),
            info_spec=self._make_info_spec(),
            clip=False,
            observation_and_action_constraint_splitter=next(filter(None, splitters), None),
            name=name,
        )

    def _make_info_spec(self) -> dict[str, Any]:
        count = len(self._policies)
        infos = tuple(policy.info_spec for policy in self._policies)
        spec = {
            MIXTURE_AGENT_ID: BoundedTensorSpec((), tf.int32, 0, count - 1),
            SUBPOLICY_INFO: infos[0] if self.shares_info_spec else infos,
        }
        if self._emit_propensity:
            spec[PROPENSITY] = BoundedTensorSpec((), tf.float32, 0, 1)
            spec[MIXTURE_PROBABILITIES] = BoundedTensorSpec([count], tf.float32, 0, 1)
            spec[PROPOSED] = tf.TensorSpec([count], tf.bool)
            spec[EXPLORED] = tf.TensorSpec((), tf.bool)
        return spec

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self._join_states([p.get_initial_state(batch_size) for p in self._policies])

    def proposals(self, time_step: TimeStep, seed: tf.Tensor) -> list[PolicyStep]:
        """What each sub-policy would do, from its initial state. `seed` is a stateless one."""
        return self._steps(time_step, self.get_initial_state(self._rows(time_step)), seed, seed)

    def replay(
        self,
        time_step: TimeStep,
        action: Any,
        propensity: tf.Tensor,
        agent_id: tf.Tensor,
        seed: tf.Tensor,
    ) -> dict[str, Any]:
        """The info with which a mixture trains on `[B]` decisions that were made elsewhere.

        Each sub-policy is asked what it would have done. `SUBPOLICY_INFO` is always a tuple.
        """
        steps = self.proposals(time_step, seed)
        return {
            MIXTURE_AGENT_ID: agent_id,
            SUBPOLICY_INFO: tuple(for_played_arm(s.info, time_step, action) for s in steps),
            PROPENSITY: propensity,
            PROPOSED: _agreeing(action, [step.action for step in steps]),
            REPLAYED: tf.ones_like(agent_id, tf.bool),
        }

    def _steps(
        self, time_step: TimeStep, policy_state: Any, seed: Any, stateless: tf.Tensor
    ) -> list[PolicyStep]:
        parts, steps = self._with_states(policy_state), dict[int, PolicyStep]()

        def ask(index: int) -> PolicyStep:
            policy, state = parts[index]
            return policy.action(time_step, state, seed=_sub_seed(policy, index, seed, stateless))

        def skip(index: int) -> PolicyStep:
            policy, state = parts[index]
            info = zero_spec_nest(policy.info_spec, [self._rows(time_step)])
            return PolicyStep(next(iter(steps.values())).action, state, info)

        for index in sorted(range(len(parts)), key=self._skippable.__contains__):
            if index in self._skippable:
                branches = (functools.partial(branch, index) for branch in (ask, skip))
                steps[index] = tf.cond(self._probabilities()[index] > 0, *branches)
            else:
                steps[index] = ask(index)
        return [steps[index] for index in range(len(parts))]

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        stateless = seeding.resolve(seed)
        steps = self._steps(time_step, policy_state, seed, stateless)
        proposals, weights = [step.action for step in steps], self._probabilities()
        draws = tf.random.stateless_uniform([3, self._rows(time_step)], stateless)
        if (legal := self._legal(time_step)) is None:
            decision = self._without_floor(routing.draw(xp, weights[None], draws[0]), proposals)
        else:
            arms = tf.cast(tf.stack(proposals, axis=1), tf.int32)
            decision = routing.decide(xp, arms, weights, legal, self._floor, draws)
            decision = decision._replace(action=tf.cast(decision.action, self.action_spec.dtype))
        info = self._info(time_step, decision, steps)
        return PolicyStep(decision.action, self._join_states([step.state for step in steps]), info)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """The action's marginal distribution. The info is that of the likeliest sub-policy."""
        steps = [p.distribution(time_step, state) for p, state in self._with_states(policy_state)]
        rows, probabilities = self._rows(time_step), self._probabilities()
        parts, legal = [step.action for step in steps], self._legal(time_step)
        if actions.is_arm(self.action_spec):
            arms = actions.arm_probabilities(parts, probabilities, self.action_spec)
            if legal is not None:
                allowed = tf.cast(legal, tf.float32)
                arms = allowed * self._with_floor(arms, tf.reduce_sum(allowed, 1, keepdims=True))
            marginal = tfp.distributions.Categorical(probs=arms, dtype=self.action_spec.dtype)
        else:
            marginal = actions.mix(parts, probabilities, rows)
        choice = tf.fill([rows], tf.argmax(probabilities, output_type=tf.int32))
        steps = [step._replace(action=step.action.mode()) for step in steps]
        decision = self._without_floor(choice, [step.action for step in steps])
        if legal is not None:
            count = tf.reduce_sum(tf.cast(legal, tf.float32), axis=1)
            decision = decision._replace(propensity=self._with_floor(decision.propensity, count))
        info = self._info(time_step, decision, steps)
        return PolicyStep(marginal, self._join_states([step.state for step in steps]), info)

    def _without_floor(self, agent: tf.Tensor, proposals: list[Any]) -> routing.Decision:
        """Plays the proposals of those sub-policies. An action may be any nest."""
        action = actions.select(agent, proposals)
        proposal_probability = tf.where(_agreeing(action, proposals), self._probabilities(), 0.0)
        chance = tf.minimum(tf.reduce_sum(proposal_probability, axis=1), 1.0)
        return routing.Decision(action, chance, agent, tf.zeros_like(agent, tf.bool))

    def _with_floor(self, proposal_probability: tf.Tensor, legal_arms: tf.Tensor) -> tf.Tensor:
        return routing.propensity(xp, proposal_probability, legal_arms, self._floor)

    def _info(
        self, time_step: TimeStep, decision: routing.Decision, steps: list[PolicyStep]
    ) -> dict[str, Any]:
        choice = decision.agent
        infos = tuple(for_played_arm(step.info, time_step, decision.action) for step in steps)
        info = {
            MIXTURE_AGENT_ID: choice,
            SUBPOLICY_INFO: actions.select(choice, infos) if self.shares_info_spec else infos,
        }
        if self._emit_propensity:
            proposed = _agreeing(decision.action, [step.action for step in steps])
            info[PROPENSITY] = decision.propensity
            info[MIXTURE_PROBABILITIES] = tf.broadcast_to(self._probabilities(), tf.shape(proposed))
            info[PROPOSED] = proposed
            info[EXPLORED] = decision.explored
        return info

    def _probabilities(self) -> tf.Tensor:
        return actions.probabilities(self._mixture_distribution)

    def _legal(self, time_step: TimeStep) -> tf.Tensor | None:
        """`[B, A]`: the arms that the floor may play; None if there is no floor."""
        if not self._floor:
            return None
        arms = int(get_num_actions_from_tensor_spec(self.action_spec))
        splitter = self.observation_and_action_constraint_splitter
        mask = construct_mask_from_multiple_sources(time_step.observation, splitter, (), arms)
        if mask is None:
            return tf.ones([self._rows(time_step), arms], tf.bool)
        return tf.cast(mask, tf.bool)

    def _rows(self, time_step: TimeStep) -> Any:
        leaf = tf.nest.flatten(time_step.observation)[0]
        spec = tf.nest.flatten(self.time_step_spec.observation)[0]
        if len(leaf.shape) != spec.shape.rank + 1:
            raise UserError(f"A mixture acts on a batch, [B] + {spec.shape}; got {leaf.shape}.")
        return tf.shape(leaf)[0] if leaf.shape[0] is None else leaf.shape[0]

    def _with_states(self, policy_state: Any) -> list[tuple[TFPolicy, Any]]:
        states = policy_state if self.policy_state_spec else [()] * len(self._policies)
        return list(zip(self._policies, states, strict=True))

    def _join_states(self, states: list[Any]) -> Any:
        return tuple(states) if self.policy_state_spec else ()


def _agreeing(action: Any, proposals: list[Any]) -> tf.Tensor:
    """`[B, K]`: which sub-policies proposed the played action."""
    return tf.stack([actions.same(action, other) for other in proposals], axis=1)


def _check(distribution: Any, policies: Sequence[TFPolicy], floor: float) -> None:
    if not isinstance(distribution, tfp.distributions.Categorical):
        raise TypeError("mixture_distribution must be a tfp.distributions.Categorical.")
    shape = distribution.probs_parameter().shape
    if not policies or shape != [len(policies)]:
        raise UserError(f"Got {len(policies)} sub-policies and probabilities of shape {shape}.")
    for index, policy in enumerate(policies):
        for name in ("time_step_spec", "action_spec"):
            own, first = getattr(policy, name), getattr(policies[0], name)
            if not _same_specs(own, first):
                raise UserError(f"Sub-policy {index} has the {name} {own}, not {first}.")
    if not 0 <= floor <= 1:
        raise UserError(f"exploration_floor must be between 0 and 1; got {floor}.")
    if floor and not actions.is_arm(policies[0].action_spec):
        raise UserError("An exploration floor needs one integer action that starts at 0.")


def _same_specs(one: Any, other: Any) -> bool:
    try:
        tf.nest.assert_same_structure(one, other)
    except (ValueError, TypeError):
        return False
    return list(map(_unnamed, tf.nest.flatten(one))) == list(map(_unnamed, tf.nest.flatten(other)))


def _unnamed(spec: tf.TensorSpec) -> tuple[Any, ...]:
    bounds = (np.ravel(getattr(spec, side, ())).tolist() for side in ("minimum", "maximum"))
    return (spec.shape, spec.dtype, *bounds)


def _sub_seed(policy: TFPolicy, index: int, seed: Any, stateless: tf.Tensor) -> Any:
    if seeding.takes_stateless_seed(policy):
        return seeding.derive(stateless, index)
    return None if seed is None or tf.is_tensor(seed) else seed + index + 1


def for_played_arm(info: Any, time_step: TimeStep, action: Any) -> Any:
    """Per-arm agents learn from `chosen_arm_features`, so these must be the played arm's."""
    if not has_chosen_arm_features(info) or not tf.nest.flatten(info.chosen_arm_features):
        return info
    features = tf.nest.map_structure(
        lambda arms, own: tf.cast(tf.gather(arms, action, batch_dims=1), own.dtype),
        time_step.observation[PER_ARM_FEATURE_KEY],
        info.chosen_arm_features,
    )
    return info._replace(chosen_arm_features=features)
