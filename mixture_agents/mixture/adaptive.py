"""A mixer that compares rewards, and needs no reward scale, horizon or tuning."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents import TFAgent
from tf_agents.trajectories import Trajectory

from mixture_agents.mixture import duels, feedback
from mixture_agents.mixture.agent import MixtureAgent, compilable_update
from multi_component.errors import UserError

# A sub-agent that learns only from its own rows cannot improve unless it is given some.
_NEED_SHARING, _NEED_ALONE = 1.0, 4.0


@gin.configurable(module="mixture_agents")
class AdaptiveMixtureAgent(MixtureAgent):
    """Plays each sub-agent about as often as it is likely to be the best one now.

    Every sub-agent that proposed the played action is credited with its reward. See `duels`.

    Args:
      agents: The sub-agents.
      name: The module's name.
      share_rows: As in `MixtureAgent`, but on by default.
      exploration_floor: As in `MixtureAgent`.
      scalarize: Turns `[N, ...]` rewards into the `[N]` that the mixer maximises.

    Raises:
      ValueError: As in `MixtureAgent`.

    Example:
      >>> from mixture_agents import AdaptiveMixtureAgent, RidgeBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import restart, time_step_spec
      >>> specs = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agents = [RidgeBanditAgent(*specs, name=name) for name in ("a", "b")]
      >>> agent = AdaptiveMixtureAgent(agents, exploration_floor=1.0)
      >>> step = agent.collect_policy.action(restart(tf.ones([1, 2]), batch_size=1))
      >>> step.info["propensity"].numpy().tolist()
      [0.5]
    """

    def __init__(
        self,
        agents: Sequence[TFAgent],
        name: str | None = None,
        *,
        share_rows: bool = True,
        exploration_floor: float = 0.0,
        scalarize: feedback.Scalarize | None = None,
    ) -> None:
        count = len(agents)
        if not count:
            raise UserError("A mixture needs at least one sub-agent.")
        self._scalarize = scalarize
        self._moments = zeros([len(duels.MEMORIES), count, count, 4])
        self._decisions = zeros([])
        self._origin = zeros([])
        self._probabilities = tf.Variable(tf.fill([count], 1 / count), trainable=False)
        super().__init__(
            tfp.distributions.Categorical(probs=self._probabilities),
            agents,
            name,
            share_rows=share_rows,
            exploration_floor=exploration_floor,
            emit_propensity=True,
        )

    @compilable_update
    def _update_mixture_distribution(self, experience: Trajectory) -> None:
        batch = feedback.read(experience, self.mixture_probabilities(), self._scalarize)
        self._probabilities.assign(tf.cast(self._with_exploration(*self._duel(batch)), tf.float32))

    def _duel(
        self, batch: feedback.Feedback, asked: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Adds rows to the duels. Returns `duels.win_probabilities`, and the decisions so far.

        A sub-agent takes no part in the rows where the `[N, K]` `asked` is 0.
        """
        before = self._decisions.read_value()
        added = tf.reduce_sum(tf.sign(batch.weight))
        # Measured from the first reward seen, so that a large offset costs no precision.
        first = tf.gather(batch.reward, tf.argmax(batch.weight))
        origin = tf.where(before > 0, self._origin, first)
        # An action is played more when others propose it too. This weight undoes that, and
        # unlike 1 / propensity it is at most about 1.
        credit = batch.proposed * batch.probabilities * (batch.weight / batch.propensity)[:, None]
        proposed = batch.proposed
        if asked is not None:
            credit, proposed = credit * asked, tf.maximum(proposed, 1 - asked)
        moments = duels.fading(before, added)[:, None, None, None] * self._moments
        moments += duels.moments(batch.reward - origin, credit, proposed)
        self._origin.assign(origin)
        self._moments.assign(moments)
        self._decisions.assign_add(added)
        return duels.win_probabilities(moments), before + added

    def _with_exploration(self, best: tf.Tensor, decisions: tf.Tensor) -> tf.Tensor:
        sharing = map(self._learns_from_all_rows, range(len(self._agents)))
        need = tf.constant([_NEED_SHARING if s else _NEED_ALONE for s in sharing], tf.float64)
        return duels.with_exploration(best, need, decisions)


def zeros(shape: Any) -> tf.Variable:
    """A float64 variable for a mixer's state."""
    return tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
