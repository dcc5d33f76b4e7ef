"""A dynamics ensemble as a TF-Agents environment."""

from typing import Any

import gin
import tensorflow as tf

from multi_component import seeding
from multi_component.agents.model_based.batches import Subset
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.environments.in_graph import InGraphEnvironment
from multi_component.errors import check_count


@gin.configurable(module="multi_component", denylist=["model", "batch_size"])
class DynamicsEnvironment(InGraphEnvironment):
    """A batched `TFEnvironment` of imagined episodes. A random elite makes each step of each.

    Episodes start at an observation of zeros until `start_from` is called.

    Args:
      model: The ensemble. Refitting it changes the environment.
      batch_size: The number of episodes that run side by side.
      max_episode_steps: The time limit.

    Raises:
      ValueError: If `batch_size` or `max_episode_steps` is not a positive whole number.

    Example:
      >>> import tensorflow as tf
      >>> from multi_component import DynamicsEnsemble, DynamicsEnvironment, InGraphPendulum
      >>> real = InGraphPendulum(batch_size=4)
      >>> model = DynamicsEnsemble(real.observation_spec(), real.action_spec(), hidden_sizes=(16,))
      >>> imagined = DynamicsEnvironment(model, batch_size=8, max_episode_steps=5)
      >>> imagined.start_from(real.reset().observation)
      >>> _ = imagined.reset()
      >>> imagined.step(tf.zeros([8, 1])).observation.shape
      TensorShape([8, 3])
    """

    def __init__(
        self, model: DynamicsEnsemble, batch_size: int = 1, max_episode_steps: int = 1000
    ) -> None:
        check_count("batch_size", batch_size)
        self._model = model
        self._starts = tf.Variable(tf.zeros([batch_size, model.states.size]), trainable=False)
        super().__init__(model.states.spec, model.actions.spec, batch_size, max_episode_steps)

    @tf.autograph.experimental.do_not_convert
    def start_from(self, observations: Any, weights: Any = None) -> None:
        """Sets where later episodes start: at `batch_size` of these observations, evenly spaced.

        Args:
          observations: Observations with any outer shape.
          weights: Weights of that outer shape. Observations of weight 0 are not used.
        """
        states = self._model.states.flatten(observations)
        weights = tf.ones_like(states[:, 0]) if weights is None else tf.reshape(weights, [-1])
        usable = Subset.where(tf.cast(weights, tf.bool))
        self._starts.assign(tf.gather(states, usable.spread(self.batch_size)))

    def _start(self, seed: tf.Tensor) -> tf.Tensor:
        return _rotated(self._starts.read_value(), seed)

    @tf.autograph.experimental.do_not_convert
    def _move(self, state: tf.Tensor, action: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        model, size, seed = self._model, self.batch_size, self._seeds()
        elites = _rotated(model.elites.read_value(), seeding.derive(seed, 0))
        count = elites.shape[0]

        # Each row goes to one elite, so that it is computed once and not by every member.
        def split_among_elites(rows: tf.Tensor) -> tf.Tensor:
            rows = tf.pad(rows, [[0, -size % count], [0, 0]])
            return tf.reshape(rows, [count, -1, rows.shape[-1]])

        states, actions = (
            split_among_elites(state),
            split_among_elites(model.actions.flatten(action)),
        )
        noise = tf.random.stateless_normal(states.shape, seeding.derive(seed, 1), alg="philox")
        moved = model.simulator(elites)(states, actions, noise)
        after, reward, p_terminal = (
            tf.reshape(part, [-1, *part.shape[2:]])[:size] for part in moved
        )
        return (
            after,
            reward,
            tf.random.stateless_uniform([size], seeding.derive(seed, 2)) < p_terminal,
        )

    def _observe(self, state: tf.Tensor) -> Any:
        return self._model.states.unflatten(state)


def _rotated(rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    count = rows.shape[0]
    shift = tf.random.stateless_uniform([], seed, 0, count, tf.int32)
    return tf.gather(rows, (tf.range(count) + shift) % count)
