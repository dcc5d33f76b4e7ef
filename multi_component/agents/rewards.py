"""The reward that an agent learns from: the environment's, curiosity, or a sum of the two."""

import dataclasses

import gin
import tensorflow as tf

from multi_component.agents.losses import weighted_mean
from multi_component.agents.transitions import Transitions
from multi_component.annealing import AnnealedValue
from multi_component.policies.networks import Architecture, Network
from multi_component.policies.normalizer import RunningMoments
from multi_component.policies.policy import ComponentPolicy

_FEATURES = 32
_LAYERS = Architecture((64, 64))


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class ComponentRewards:
    """The strengths of the rewards that PPO or SAC learns from.

    Each strength is a number or an `AnnealedValue`. The agent checks them when it is built.

    Args:
      extrinsic: The factor on the environment's reward.
      curiosity: The intrinsic reward for a transition whose prediction error is the average so
        far. Unless it is 0, the agent has a component `curiosity`.
      curiosity_interval: The environment steps between that component's updates. The default is
        the critic's interval.

    Example:
      >>> from multi_component import ComponentPpoAgent, ComponentRewards, InGraphCartPole
      >>> env = InGraphCartPole()
      >>> rewards = ComponentRewards(curiosity=0.1)
      >>> agent = ComponentPpoAgent(env.time_step_spec(), env.action_spec(), rewards=rewards)
      >>> [member.name for member in agent.components]
      ['ACTOR', 'CRITIC', 'CURIOSITY']
    """

    extrinsic: float | AnnealedValue = 1.0
    curiosity: float | AnnealedValue = 0.0
    curiosity_interval: int | None = None


class Curiosity(tf.Module):
    """An intrinsic reward: the error in predicting fixed random features of the next observation.

    This is the forward model on random features of Burda et al. 2018. Features that are never
    trained cannot collapse, and need no inverse model.
    """

    def __init__(self, policy: ComponentPolicy) -> None:
        super().__init__()
        self._reader = policy.reader
        self._code = policy.actions.code
        shapes = policy.reader.shapes
        self._features = Network(shapes, _LAYERS, _FEATURES)
        self.model = Network(shapes, _LAYERS, _FEATURES, late_inputs=policy.actions.code_size)
        self._past_errors = RunningMoments([])

    def examples(self, transitions: Transitions) -> tuple[tf.Tensor, ...]:
        """Returns the model's `[B, T - 1]` inputs and targets."""
        before, after = transitions.before, transitions.after
        targets, _ = self._features(self._reader(after.observation), after.first)
        return (
            self._reader(before.observation),
            before.first,
            self._code(transitions.action),
            targets,
        )

    def bonus(self, transitions: Transitions) -> tf.Tensor:
        """Returns each prediction error divided by the mean so far, which fixes the scale."""
        errors = self._errors(self.examples(transitions))
        past = self._past_errors.mean
        return tf.math.divide_no_nan(
            errors, tf.where(past > 0, past, weighted_mean(errors, transitions.weights))
        )

    def training_loss(self, examples: tuple[tf.Tensor, ...], weights: tf.Tensor) -> tf.Tensor:
        """Returns the mean error, and adds it to the running mean."""
        errors = self._errors(examples)
        self._past_errors.update(tf.stop_gradient(errors), weights)
        return weighted_mean(errors, weights)

    def loss(self, transitions: Transitions) -> tf.Tensor:
        return weighted_mean(self._errors(self.examples(transitions)), transitions.weights)

    def _errors(self, examples: tuple[tf.Tensor, ...]) -> tf.Tensor:
        inputs, first, code, targets = examples
        predictions, _ = self.model(inputs, first, late=code)
        return tf.reduce_mean(tf.square(predictions - targets), -1)
