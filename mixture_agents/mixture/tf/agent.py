"""An agent that routes decisions among sub-agents and trains each on its share of them."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies import EpsilonGreedyPolicy, TFPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.trajectories import Trajectory
from tf_agents.utils import nest_utils

from mixture_agents.mixture import mixers
from mixture_agents.mixture.tf import actions, capabilities, rows
from mixture_agents.mixture.tf import arrays as xp
from mixture_agents.mixture.tf.policy import (
    EXPLORED,
    MIXTURE_AGENT_ID,
    PROPOSED,
    REPLAYED,
    SUBPOLICY_INFO,
    UNNAMED,
    MixturePolicy,
)
from mixture_agents.mixture.tf.rows import FlatExperience
from multi_component.agent import Component, is_compilable
from multi_component.errors import UserError


class SubAgentLoss(NamedTuple):
    """One sub-agent's part in a call: its loss (0 without rows) and how many rows it got."""

    loss: tf.Tensor
    rows: tf.Tensor


def compilable_update(update: Any) -> Any:
    """Declares a mixer's update `Compilable`. A subclass that overrides it has promised nothing."""
    update.compilable = True
    return update


@gin.configurable("RoutedMixtureAgent", module="mixture_agents")
class MixtureAgent(TFAgent):
    """Trains each sub-agent on the rows it chose, then updates the mixture.

    Subclasses read `self._mixture_distribution` and override `_update_mixture_distribution`.
    `train` returns the summed loss, with `{name: SubAgentLoss}` in `extra`.

    Args:
      mixture_distribution: A `tfp.distributions.Categorical` over the sub-agents, or a list
        of their probabilities.
      agents: Bandit agents, ours or stock, that share time step and action specs.
      name: The module's name.
      share_rows: Whether off-policy sub-agents learn from every row. The stock reward models
        count as off-policy; any agent can say for itself with an attribute `off_policy`.
      exploration_floor: The probability that `collect_policy` plays a uniformly random legal arm.
      emit_propensity: Whether the policies log the played action's probability.

    Raises:
      ValueError: If the sub-agents' specs differ, one is given twice, or the probabilities do not
        fit them.

    Example:
      >>> from mixture_agents import MixtureAgent, RidgeBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec
      >>> specs = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agents = [RidgeBanditAgent(*specs, name=name) for name in ("a", "b")]
      >>> import tensorflow_probability as tfp
      >>> class TakingTurns(MixtureAgent):
      ...     def __init__(self, agents):
      ...         self._turn = tf.Variable([1.0, 0.0])
      ...         super().__init__(tfp.distributions.Categorical(probs=self._turn), agents)
      ...     def _update_mixture_distribution(self, experience):
      ...         self._turn.assign(1 - self._turn)
      >>> TakingTurns(agents).mixture_probabilities().numpy().tolist()
      [1.0, 0.0]
    """

    def __init__(
        self,
        mixture_distribution: tfp.distributions.Categorical | Sequence[float],
        agents: Sequence[TFAgent],
        name: str | None = None,
        *,
        share_rows: bool = False,
        exploration_floor: float = 0.0,
        emit_propensity: bool = False,
    ) -> None:
        tf.Module.__init__(self, name=name)
        if isinstance(mixture_distribution, Sequence):
            mixture_distribution = _categorical(mixture_distribution)
        self._mixture_distribution = mixture_distribution
        self._agents = list(agents)
        if len({id(agent) for agent in agents}) < len(agents):
            raise UserError("The same agent is in the mixture twice.")
        names = [str(getattr(agent, "name", None) or type(agent).__name__) for agent in agents]
        self._agent_names = mixers.distinct_names(names)
        self._is_off_policy = tuple(map(capabilities.is_off_policy, agents))
        self.share_rows, self.exploration_floor = share_rows, exploration_floor
        # Both policies log alike: the stock trainer builds its buffer from `policy`'s spec.
        logs = emit_propensity or exploration_floor > 0
        alike: dict[str, Any] = {"emit_propensity": logs, "skippable": self._skippable()}
        policy, collect_policy = (
            MixturePolicy(mixture_distribution, parts, exploration_floor=floor, **alike)
            for parts, floor in [
                ([exploiting_policy(agent) for agent in agents], 0.0),
                ([agent.collect_policy for agent in agents], exploration_floor),
            ]
        )
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy,
            collect_policy,
            train_sequence_length=None,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )

    @property
    def sub_agents(self) -> dict[str, TFAgent]:
        """The sub-agents in order, under distinct names: a repeated name gets `_2`, `_3`, ..."""
        return dict(zip(self._agent_names, self._agents, strict=True))

    @property
    def compilable(self) -> bool:
        """Whether the mixer's update and every sub-agent declare that they may run under XLA."""
        return all(map(is_compilable, [type(self)._update_mixture_distribution, *self._agents]))

    @property
    def components(self) -> dict[Any, Component]:
        """Empty for a mixture that trains as a whole."""
        return {}

    def mixture_probabilities(self) -> tf.Tensor:
        """Each sub-agent's probability of making the next decision, `[K]`."""
        return actions.probabilities(self._mixture_distribution)

    @abc.abstractmethod
    def _update_mixture_distribution(self, experience: Trajectory) -> None:
        """Learns which sub-agents to trust. Called once in `train`, with the whole experience.

        If `train` was given weights, they are in `experience.policy_info["row_weight"]`. It is
        not called when no row has any weight.
        """
        raise NotImplementedError("Subclass MixtureAgent, or use StaticMixtureAgent.")

    def _initialize(self) -> None:
        for agent in self._agents:
            agent.initialize()

    def _skippable(self) -> list[int]:
        """The sub-agents that the policies do not ask while their probability is 0."""
        return []

    def _before_learning(self, data: FlatExperience) -> None:
        """Shows the mixer the checked rows while they are still new to the sub-agents."""
        del data  # AutoGraph cannot convert a function that has only a docstring.

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        return self._learn(experience, weights, lambda agent, *args: agent.train(*args))

    def _learn(self, experience: Any, weights: Any, train: Callable[..., LossInfo]) -> LossInfo:
        for name, agent in self.sub_agents.items():
            capabilities.refuse_episodic(agent, name)
        experience = rows.as_trajectory(experience)
        data, refusal = rows.screen(rows.flatten(experience, weights), len(self._agents))
        self._before_learning(data)
        info = self._apply(data, weights is not None, train)
        if weights is not None:
            weight = tf.reshape(data.weight, tf.shape(experience.step_type))
            logged = {**experience.policy_info, rows.ROW_WEIGHT: weight}
            experience = experience._replace(policy_info=logged)

        def update() -> None:
            self._update_mixture_distribution(experience)
            self.train_step_counter.assign_add(1)

        tf.cond(tf.reduce_any(data.weight > 0), update, lambda: None)
        return info._replace(loss=info.loss + refusal)

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        data = rows.flatten(rows.as_trajectory(experience), weights)
        return self._apply(
            data, weights is not None, lambda agent, *args: agent.loss(*args, training=training)
        )

    def _apply(
        self, data: FlatExperience, weighted: bool, call: Callable[..., LossInfo]
    ) -> LossInfo:
        """Runs `call(agent, experience, weights)` for each sub-agent on its rows."""
        parts, shared = {}, self.collect_policy.shares_info_spec and REPLAYED not in data.info
        for index, (name, agent) in enumerate(self.sub_agents.items()):
            info = data.info[SUBPOLICY_INFO]
            own = data._replace(info=info if shared else info[index])
            mask = self._rows_of(index, data)
            loss = _on_rows(agent, own, mask, weighted, call)
            parts[name] = SubAgentLoss(loss, tf.reduce_sum(tf.cast(mask, tf.int32)))
        return LossInfo(tf.add_n([part.loss for part in parts.values()]), parts)

    def _rows_of(self, index: int, data: FlatExperience) -> tf.Tensor:
        mask, ids = data.weight > 0, data.info[MIXTURE_AGENT_ID]
        if not (self.share_rows and self._is_off_policy[index]):
            mask &= (ids == index) | (ids == UNNAMED)
        if REPLAYED in data.info and not self._is_off_policy[index]:
            mask &= data.info[PROPOSED][:, index]
        if EXPLORED in data.info and not self._is_off_policy[index]:
            mask &= ~data.info[EXPLORED]
        return mask


@gin.configurable("RoutedStaticMixtureAgent", module="mixture_agents")
class StaticMixtureAgent(MixtureAgent):
    """A mixture whose probabilities never change.

    Args:
      mixture_distribution: A `tfp.distributions.Categorical`, or a list of probabilities.
      agents: The sub-agents.
      name: The module's name.
      share_rows: As in `MixtureAgent`.
      exploration_floor: As in `MixtureAgent`.
      emit_propensity: As in `MixtureAgent`.

    Raises:
      ValueError: As in `MixtureAgent`.

    Example:
      >>> from mixture_agents import RidgeBanditAgent, StaticMixtureAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec
      >>> specs = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agents = [RidgeBanditAgent(*specs, name=name) for name in ("a", "b")]
      >>> StaticMixtureAgent([0.75, 0.25], agents).mixture_probabilities().numpy().tolist()
      [0.75, 0.25]
    """

    @property
    def mixer(self) -> mixers.Mixer:
        """The NumPy mixer with the same probabilities, which a `Bandit` uses."""
        return mixers.StaticMixer(
            mixture_distribution=tuple(self.mixture_probabilities().numpy().tolist()),
            share_rows=self.share_rows,
            exploration_floor=self.exploration_floor,
        )

    @compilable_update
    def _update_mixture_distribution(self, experience: Trajectory) -> None:
        del experience


class MixerVariables:
    """Joins an agent to one of `mixers`, whose state it holds in variables."""

    def __init__(
        self, mixer: mixers.Mixer, agents: Sequence[TFAgent], given: Mapping[str, Any] | None = None
    ) -> None:
        if not len(agents):
            raise UserError("A mixture needs at least one sub-agent.")
        self.mixer, self.roles = mixer, capabilities.roles(agents)
        self.variables = given or {
            name: tf.Variable(value, trainable=False, name=name)
            for name, value in mixer.initial(self.roles).items()
        }

    def step(self, function: Callable[..., mixers.State], *arguments: Any) -> None:
        """Assigns what `mixer.compare` or `mixer.update` makes of the state."""
        before = {name: variable.read_value() for name, variable in self.variables.items()}
        for name, value in function(xp, self.roles, before, *arguments).items():
            if value is not before[name]:
                self.variables[name].assign(value)


def exploiting_policy(agent: TFAgent) -> TFPolicy:
    """The agent's `policy`, less the random actions that stock epsilon-greedy leaves in it."""
    if isinstance(agent.policy, EpsilonGreedyPolicy):
        return GreedyPolicy(agent.policy.wrapped_policy)
    return agent.policy


def _on_rows(
    agent: TFAgent,
    data: FlatExperience,
    mask: tf.Tensor,
    weighted: bool,
    call: Callable[..., LossInfo],
) -> tf.Tensor:
    def loss(part: FlatExperience, weights: tf.Tensor | None) -> tf.Tensor:
        experience, spec = part.as_single_steps(), agent.training_data_spec
        if isinstance(spec, Trajectory):  # Per-arm agents train without the arms' observations.
            experience = nest_utils.prune_extra_keys(spec, experience)
        return tf.reduce_sum(tf.cast(call(agent, experience, weights).loss, tf.float32))

    if capabilities.masks_rows(agent):
        return loss(data, tf.where(mask, data.weight, 0.0))

    # A weight of 0 does not freeze a stock agent: Adam still moves, and LinUCB still forgets.
    def on_kept_rows() -> tf.Tensor:
        kept = data.keep(mask)
        return loss(kept, kept.weight if weighted else None)

    return tf.cond(tf.reduce_any(mask), on_kept_rows, lambda: tf.zeros([]))


def _categorical(probabilities: Sequence[float]) -> tfp.distributions.Categorical:
    if not (min(probabilities, default=-1) >= 0 and abs(sum(probabilities) - 1) < 1e-3):
        raise UserError(
            f"mixture_distribution must be 0 or more and sum to 1; got {probabilities}."
        )
    return tfp.distributions.Categorical(probs=list(map(float, probabilities)))
