"""Lets a `Bandit` hold a `MixtureAgent` of the user's own, for its mixer alone."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.policies import random_tf_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import Trajectory, time_step_spec, trajectory

from mixture_agents.bandits.tf import variables
from mixture_agents.bandits.tf.factories import Factory
from mixture_agents.mixture.arrays import Array, Namespace
from mixture_agents.mixture.mixers import Feedback, Mixer, Roles, State
from mixture_agents.mixture.tf import policy, rows
from mixture_agents.mixture.tf.agent import MixtureAgent
from multi_component.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnMixer(Mixer):
    """Calls `_update_mixture_distribution`. Its state has the agent's values, by their paths.

    The agent is built over stand-ins, since the sub-agents are trained elsewhere. It knows those
    of `names`, so one that is added later has the probability 0.
    """

    is_ours = False
    factory: Factory
    class_name: str
    names: Sequence[str]
    roles: Roles

    @property
    def title(self) -> str:
        return self.class_name

    def initial(self, roles: Roles) -> dict[str, np.ndarray]:
        with self.holding({}) as holder:
            return state_of(holder, roles)

    def compare(self, xp: Namespace, roles: Roles, state: State, *arrays: Array) -> State:
        """A subclass of one of our mixtures goes on comparing as that does."""
        models = sum(self.roles.predicts)
        with self.holding(state) as holder:
            if models < 2 or not hasattr(holder.agent, "mixer_state"):
                return state
            tensors = (tf.constant(v[:, :models] if v.ndim > 1 else v) for v in arrays)
            holder.agent.mixer_state.step(holder.agent.mixer.compare, *tensors)
            return state_of(holder, roles)

    def update(self, xp: Namespace, roles: Roles, state: State, batch: Feedback) -> State:
        with self.holding(state) as holder:
            holder.agent._update_mixture_distribution(_experience(batch, len(self.names)))
            holder.agent.train_step_counter.assign_add(1)
            return state_of(holder, roles)

    @contextlib.contextmanager
    def holding(self, state: State) -> Iterator[variables.Holder]:
        holder = self.factory.cached(None, self._build)
        values = {path: value for path, value in state.items() if path != "probabilities"}
        holder.check_fit(values, self.title)
        with holder.holding(values):
            yield holder

    def _build(self) -> variables.Holder:
        return variables.Holder(mixture_of_stand_ins(self.factory, self.names, self.roles))


def state_of(holder: variables.Holder, roles: Roles) -> dict[str, np.ndarray]:
    """That of an `OwnMixer`'s agent, as it is now."""
    own = holder.agent.mixture_probabilities().numpy()
    probabilities = np.pad(own, (0, max(len(roles.costly) - len(own), 0)))
    return variables.as_arrays(holder.changed()) | {"probabilities": probabilities}


def mixture_of_stand_ins(factory: Factory, names: Sequence[str], roles: Roles) -> MixtureAgent:
    mixture = factory(
        {}, agents=list(map(_StandIn, names, roles.off_policy, roles.predicts, roles.costly))
    )
    if not isinstance(mixture, MixtureAgent):
        raise UserError(
            f"TableExperiment.mixture cannot be {type(mixture).__name__}: give "
            "@AdaptiveMixtureAgent, @RoutedExp3MixtureAgent or @RoutedStaticMixtureAgent."
        )
    return mixture


class _StandIn(TFAgent):
    """Has a sub-agent's name and roles, and nothing to learn."""

    def __init__(self, name: str, off_policy: bool, predicts: bool, costly: bool) -> None:
        tf.Module.__init__(self, name=name)
        specs = time_step_spec(tf.TensorSpec([1])), BoundedTensorSpec((), tf.int32, 0, 1)
        own, counter = random_tf_policy.RandomTFPolicy(*specs), tf.Variable(0, dtype=tf.int64)
        super().__init__(*specs, own, own, None, train_step_counter=counter)
        self.off_policy, self.costly = off_policy, costly
        if predicts:
            self.predicted_rewards = self._train

    def _train(self, *_: Any, **__: Any) -> Any:
        raise UserError(
            f"In a bandit, a mixer learns from its experience alone, and cannot call {self.name}."
        )


def _experience(batch: Feedback, count: int) -> Trajectory:
    """`[1, N]`, with the info of `MixturePolicy.action`; or for a log, that of its `replay`."""
    context, action, agent, explored = batch.rows
    info = {
        policy.MIXTURE_AGENT_ID: agent.astype(np.int32),
        policy.SUBPOLICY_INFO: ((),) * count,
        policy.PROPENSITY: batch.propensity.astype(np.float32),
        policy.PROPOSED: batch.proposed[:, :count] > 0,
        rows.ROW_WEIGHT: batch.weight.astype(np.float32),
    }
    if explored is None:
        info[policy.REPLAYED] = np.ones(len(agent), bool)
    else:
        info[policy.MIXTURE_PROBABILITIES] = batch.probabilities[:, :count].astype(np.float32)
        info[policy.EXPLORED] = explored
    reward = batch.reward.astype(np.float32)
    parts = context, action.astype(np.int32), info, reward, 0 * reward
    return trajectory.single_step(*tf.nest.map_structure(lambda v: tf.constant(v[None]), parts))
