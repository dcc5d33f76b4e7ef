"""Exp3 (Auer et al. 2002) over sub-agents, with the arguments of TF-Agents' own mixture."""

from collections.abc import Sequence

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents import TFAgent
from tf_agents.bandits.agents.exp3_mixture_agent import Exp3MixtureVariableCollection
from tf_agents.trajectories import Trajectory

from mixture_agents.mixture import feedback
from mixture_agents.mixture.agent import MixtureAgent, compilable_update
from multi_component.errors import UserError

_RECENTRE_BEYOND = 1e6
_LOWEST_AGGREGATE = -1e30


def updated_aggregates(
    aggregates: tf.Tensor, batch: feedback.Feedback, forgetting: float
) -> tf.Tensor:
    """`forgetting * (S_k + 1 - sum of (1 - reward) / p_k over the rows that k chose)`, `[K]`.

    Only differences matter, so the sums are moved back to 0 before float32 would blur them.
    """
    losses = (batch.weight * (1 - batch.reward))[:, None] * batch.chosen / batch.probabilities
    sums = forgetting * (tf.cast(aggregates, tf.float64) + 1 - tf.reduce_sum(losses, axis=0))
    best = tf.reduce_max(sums)
    sums = tf.where(tf.abs(best) > _RECENTRE_BEYOND, sums - best, sums)
    return tf.cast(tf.maximum(sums, _LOWEST_AGGREGATE), tf.float32)


@gin.configurable("RoutedExp3MixtureAgent", module="mixture_agents")
class Exp3MixtureAgent(MixtureAgent):
    """Chooses by `softmax(reward_aggregates / inverse_temperature)`. Meant for rewards in [0, 1].

    Args:
      agents: The sub-agents.
      variable_collection: TF-Agents' `Exp3MixtureVariableCollection`; it is the whole mixer.
      forgetting: Multiplies the aggregates at each update.
      max_inverse_temperature: Caps the divisor, which grows as the square root of the rows seen.
      name: The module's name.
      share_rows: As in `MixtureAgent`.
      exploration_floor: As in `MixtureAgent`.
      scalarize: Turns `[N, ...]` rewards into the `[N]` that the mixer maximises.

    Raises:
      ValueError: As in `MixtureAgent`, or if a setting is out of its range.

    Example:
      >>> from mixture_agents import Exp3MixtureAgent, RidgeBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec
      >>> specs = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agents = [RidgeBanditAgent(*specs, name=name) for name in ("a", "b")]
      >>> Exp3MixtureAgent(agents, forgetting=0.99).mixture_probabilities().numpy().tolist()
      [0.5, 0.5]
    """

    def __init__(
        self,
        agents: Sequence[TFAgent],
        variable_collection: Exp3MixtureVariableCollection | None = None,
        forgetting: float = 0.999,
        max_inverse_temperature: float = 1000.0,
        name: str | None = None,
        *,
        share_rows: bool = False,
        exploration_floor: float = 0.0,
        scalarize: feedback.Scalarize | None = None,
    ) -> None:
        state = variable_collection or Exp3MixtureVariableCollection(len(agents))
        if not isinstance(state, Exp3MixtureVariableCollection):
            raise TypeError("variable_collection must be an Exp3MixtureVariableCollection.")
        if not 0 <= forgetting <= 1 or not max_inverse_temperature > 0:
            raise UserError("forgetting must be in [0, 1], and max_inverse_temperature above 0.")
        self._variable_collection = state
        self._forgetting = forgetting
        self._max_inverse_temperature = float(max_inverse_temperature)
        self._scalarize = scalarize
        logits = tfp.util.DeferredTensor(
            state.reward_aggregates,
            lambda sums: tf.math.divide_no_nan(
                sums - tf.reduce_max(sums), state.inverse_temperature
            ),
            also_track=[state.inverse_temperature],
        )
        super().__init__(
            tfp.distributions.Categorical(logits=logits),
            agents,
            name,
            share_rows=share_rows,
            exploration_floor=exploration_floor,
            emit_propensity=True,
        )

    @compilable_update
    def _update_mixture_distribution(self, experience: Trajectory) -> None:
        state = self._variable_collection
        batch = feedback.read(experience, self.mixture_probabilities(), self._scalarize)
        state.reward_aggregates.assign(
            updated_aggregates(state.reward_aggregates, batch, self._forgetting)
        )
        seen = tf.square(state.inverse_temperature) + tf.cast(
            tf.reduce_sum(batch.weight), "float32"
        )
        state.inverse_temperature.assign(tf.minimum(tf.sqrt(seen), self._max_inverse_temperature))
