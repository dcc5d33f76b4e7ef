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
    """Each signal's strength: a number or an `AnnealedValue`.

    Attributes:
      extrinsic: Multiplies the environment's reward.
      curiosity: The bonus for a move as surprising as the average so far. Unless it is 0, the
        agent has a component `curiosity`.
      curiosity_interval: Environment steps between that component's turns; None for the critic's.
    """

    extrinsic: float | AnnealedValue = 1.0
    curiosity: float | AnnealedValue = 0.0
    curiosity_interval: int | None = None


class Curiosity(tf.Module):
    """Surprise: the error in predicting fixed random features of the next observation.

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

    def examples(self, moves: Transitions) -> tuple[tf.Tensor, ...]:
        """The model's `[B, T - 1]` inputs and targets."""
        before, after = moves.before, moves.after
        targets, _ = self._features(self._reader(after.observation), after.first)
        return self._reader(before.observation), before.first, self._code(moves.action), targets

    def bonus(self, moves: Transitions) -> tf.Tensor:
        """Each move's error over the mean error so far, which takes the place of a reward scale."""
        errors = self._errors(self.examples(moves))
        past = self._past_errors.mean
        return tf.math.divide_no_nan(
            errors, tf.where(past > 0, past, weighted_mean(errors, moves.weights))
        )

    def training_loss(self, examples: tuple[tf.Tensor, ...], weights: tf.Tensor) -> tf.Tensor:
        """The mean error, which also joins the mean so far."""
        errors = self._errors(examples)
        self._past_errors.update(tf.stop_gradient(errors), weights)
        return weighted_mean(errors, weights)

    def _errors(self, examples: tuple[tf.Tensor, ...]) -> tf.Tensor:
        inputs, first, code, targets = examples
        predictions, _ = self.model(inputs, first, late=code)
        return tf.reduce_mean(tf.square(predictions - targets), -1)
