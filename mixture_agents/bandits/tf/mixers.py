"""Lets a `Bandit` hold a `MixtureAgent` of the user's own, for its mixer alone."""

import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.policies import random_tf_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec, trajectory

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

    @property
    def built(self) -> variables.Holder:
        def build() -> variables.Holder:
            agent = mixture_of_stand_ins(self.factory, self.names, self.roles)
            holder = variables.Holder(agent, threading.RLock())
            holder.agent = agent  # type: ignore[attr-defined]
            return holder

        return self.factory.cached(None, build)

    def initial(self, roles: Roles) -> dict[str, np.ndarray]:
        with self.built.holding({}):
            return self.state(roles)

    def compare(self, xp: Namespace, roles: Roles, state: State, *arrays: Array) -> State:
        agent, count = self.built.agent, sum(self.roles.predicts)  # type: ignore[attr-defined]
        if not hasattr(agent, "mixer_state") or count < 2:
            return state
        tensors = [tf.constant(v[:, :count] if v.ndim > 1 else v) for v in arrays]
        with self.built.holding(_values(state)):
            agent.mixer_state.step(agent.mixer.compare, *tensors)
            return self.state(roles)

    def update(self, xp: Namespace, roles: Roles, state: State, batch: Feedback) -> State:
        (context, action, agent), count = batch.rows, len(self.names)
        info = {
            policy.MIXTURE_AGENT_ID: np.int32(agent),
            policy.PROPENSITY: np.float32(batch.propensity),
            policy.MIXTURE_PROBABILITIES: np.float32(batch.probabilities[:, :count]),
            policy.PROPOSED: batch.proposed[:, :count] > 0,
            policy.CHOSEN: np.float32(batch.chosen[:, :count]),
            rows.ROW_WEIGHT: np.float32(batch.weight),
        }
        parts = context, np.int32(action), info, np.float32(batch.reward), 0 * np.float32(action)
        steps = trajectory.single_step(
            *tf.nest.map_structure(lambda v: tf.constant(v[None]), parts)
        )
        steps.policy_info[policy.SUBPOLICY_INFO] = ((),) * count
        with self.built.holding(_values(state)):
            self.built.agent._update_mixture_distribution(steps)  # type: ignore[attr-defined]
            self.built.agent.train_step_counter.assign_add(1)  # type: ignore[attr-defined]
            return self.state(roles)

    def state(self, roles: Roles) -> dict[str, np.ndarray]:
        """That of the agent, as it is now."""
        own = self.built.agent.mixture_probabilities().numpy()  # type: ignore[attr-defined]
        probabilities = np.pad(own, (0, max(len(roles.costly) - len(own), 0)))
        return variables.as_arrays(self.built.changed()) | {"probabilities": probabilities}


def mixture_of_stand_ins(factory: Factory, names: Sequence[str], roles: Roles) -> MixtureAgent:
    mixture = factory({}, agents=list(map(_StandIn, names, *roles)))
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
            self.predicted_rewards = functools.partial(tf.zeros_like, dtype=tf.float64)

    def _train(self, experience: Any, weights: Any) -> Any:
        raise NotImplementedError


def _values(state: State) -> variables.Values:
    return {path: value for path, value in state.items() if path.startswith("/")}
