"""Trains agents on demonstrations alone, with a scheduler that counts gradient steps."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, Trajectory

from multi_component.agents import losses
from multi_component.agents.actor_critic import ActorCriticAgent
from multi_component.agents.optimizers import Minimizer, plain_optimizer
from multi_component.agents.transitions import Transitions, read_transitions
from multi_component.annealing import AnnealedValue, RunClock
from multi_component.demonstrations.cloning import cloning_loss
from multi_component.demonstrations.iql import IqlCritics
from multi_component.demonstrations.settings import IQL, DemonstrationSettings
from multi_component.demonstrations.steps import Steps, rows
from multi_component.errors import UserError
from multi_component.feeds import Sample
from multi_component.harness.loop import progress_bar
from multi_component.policies.policy import ComponentPolicy
from multi_component.policies.trunks import trained_variables
from multi_component.schedule import TFTrainingScheduler, TrainingDefinition, component_name
from multi_component.seeding import SeedStream
from multi_component.tracing import own_function

_CHUNK_UPDATES = 250  # Between two chances for Ctrl-C.
_RECURRENT_STEPS = 32
_ROLLOUT, _ROLLOUTS = Sample(16, 129), 50  # What an on-policy critic is fitted to.
_NORMALIZER_ROWS, _OVERVIEW = 4096, Sample(4096, 2)
_TARGET_REPEATS = 10  # On fixed data the targets may move faster, and so carry values further back.


class Sampler:
    """Draws sequences of the demonstrations, as a replay buffer does. No checkpoint holds them."""

    def __init__(self, steps: Steps) -> None:
        self.data = steps.trajectory()
        self._rows = tf.nest.map_structure(lambda v: tf.Variable(v, trainable=False), self.data)

    def __call__(self, sample: Sample, seed: tf.Tensor, info_spec: Any = None) -> Trajectory:
        """`[batch_size, num_steps]` rows. With an `info_spec`, zeros replace the labels."""
        count, shape = len(self.data.reward), [sample.batch_size, sample.num_steps]
        starts = tf.random.stateless_uniform([sample.batch_size, 1], seed, 0, count, tf.int32)
        places = (starts + tf.range(sample.num_steps)) % count
        batch = tf.nest.map_structure(lambda values: tf.gather(values, places), self._rows)
        if info_spec is None:
            return batch
        return batch._replace(policy_info=tensor_spec.zero_spec_nest(info_spec, shape))


def pretrain(
    students: Mapping[str, ActorCriticAgent],
    sampler: Sampler,
    has_rewards: bool,
    is_rule: bool,
    settings: DemonstrationSettings,
) -> None:
    """Fits the normalisers, the actors and the critics.

    Args:
      students: The agents, by the prefix of their components' names.
      sampler: The demonstrations.
      has_rewards: Whether the critics can be fitted.
      is_rule: Whether they have random actions, which show what the other choices are worth.
      settings: They state the method and the updates.
    """
    for agent in students.values():
        _fit_normalizer(agent.collect_policy, sampler.data)
    done, total = tf.Variable(0, dtype=tf.int64, trainable=False), settings.updates or 0
    plan = _Plan(sampler, settings, RunClock(done.read_value, total))
    first = next(iter(students.values()))
    if settings.method == IQL:
        plan.weights = plan.add_iql(first).weights
    elif is_rule and first.collect_policy.actions.branches[0]:
        plan.preferences = plan.add_iql(first).preferences
    for prefix, agent in students.items():
        plan.add_actor(prefix, agent.collect_policy, is_rule and settings.method != IQL)
        if has_rewards:
            plan.add_critic(prefix, agent, total)
    scheduler = TFTrainingScheduler(plan.definitions)
    run_due = own_function(lambda: scheduler.run_due(done), jit_compile=True)
    with progress_bar(0, total, "update") as bar:
        for start in range(0, total, _CHUNK_UPDATES):
            done.assign(np.int64(min(start + _CHUNK_UPDATES, total)))
            for name, (loss, _) in run_due().items():
                if not math.isfinite(loss):
                    raise UserError(f"The loss of {name} became {loss} on the demonstrations.")
            bar.update(int(done) - bar.n)


def _fit_normalizer(policy: ComponentPolicy, data: Trajectory) -> None:
    """It is then frozen: to move it would change what the actor has learnt."""
    for start in range(0, len(data.reward), _NORMALIZER_ROWS):
        chunk = rows(data, (None, slice(start, start + _NORMALIZER_ROWS)))
        policy.reader.update(chunk.observation, np.float32(chunk.step_type != StepType.LAST))
    policy.reader.freeze()


class _Plan:
    """Gathers the components. An interval of 1 is one gradient step."""

    def __init__(self, sampler: Sampler, settings: DemonstrationSettings, clock: RunClock) -> None:
        self.definitions: dict[str, TrainingDefinition] = {}
        self._sampler, self._settings, self._clock = sampler, settings, clock
        self._seeds = SeedStream()
        rate = AnnealedValue(settings.learning_rate, settings.learning_rate / 10)
        self._optimizer = functools.partial(plain_optimizer, learning_rate=rate)
        self.weights: Callable[[Transitions], Any] = lambda _: 1.0
        self.preferences: Callable[[Transitions], Any] = lambda _: None

    def add_iql(self, agent: ActorCriticAgent) -> IqlCritics:
        data, settings = self._sampler.data, self._settings
        iql = IqlCritics(
            agent.collect_policy, data, agent.gamma, settings, self._optimizer, self._clock
        )
        self.definitions |= {
            "iql/value": TrainingDefinition(1, lambda: iql.train_value(self._batch())),
            "iql/critic": TrainingDefinition(1, lambda: iql.train_critic(self._batch())),
            "iql/target": TrainingDefinition(1, iql.update_targets),
        }
        return iql

    def add_actor(self, prefix: str, policy: ComponentPolicy, is_rule: bool) -> None:
        minimize = Minimizer("actor", trained_variables(policy), self._optimizer, self._clock)

        def train() -> LossInfo:
            batch = self._batch(_RECURRENT_STEPS if policy.architecture.memory_size else 1)
            weights, preferences = batch.weights * self.weights(batch), self.preferences(batch)
            code = policy.actions.code(batch.action if self._settings.method == IQL else batch.info)

            def loss() -> LossInfo:
                own, _ = policy.unroll(batch.before.observation, batch.before.first)
                errors = cloning_loss(own, code, self._settings.exploration, preferences, is_rule)
                return LossInfo(losses.weighted_mean(errors, weights), ())

            return minimize(loss)

        self.definitions[f"{prefix}actor"] = TrainingDefinition(1, train)

    def add_critic(self, prefix: str, agent: ActorCriticAgent, total: int) -> None:
        """The agent's own components. They wait for a fifth of the updates, for the actor."""
        first, info_spec = total // 5 + 1, agent.collect_policy.info_spec
        agent.prepare_critics(self._sampler(_OVERVIEW, self._seeds(), info_spec))

        def train(member: Any, sample: Any) -> LossInfo:
            batch = sample and self._sampler(sample, self._seeds(), info_spec)
            return agent.train(batch, component_id=member)

        for member, component in agent.components.items():
            if member.name in ("CRITIC", "TARGET"):
                is_rollout = component.data and not isinstance(component.data, Sample)
                self.definitions[prefix + component_name(member)] = TrainingDefinition(
                    max(4 * first // _ROLLOUTS, 1) if is_rollout else 1,
                    functools.partial(train, member, _ROLLOUT if is_rollout else component.data),
                    first_step=first,
                    repeats=_TARGET_REPEATS if member.name == "TARGET" else 1,
                )

    def _batch(self, length: int = 1) -> Transitions:
        sample = Sample(max(self._settings.batch_size // length, 1), length + 1)
        return read_transitions(self._sampler(sample, self._seeds()), None, recurrent=False)
