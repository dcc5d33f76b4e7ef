"""A mixer that compares rewards, and needs no reward scale, horizon or tuning."""

from collections.abc import Sequence

import gin
import tensorflow_probability as tfp
from tf_agents.agents import TFAgent
from tf_agents.trajectories import Trajectory

from mixture_agents.mixture import mixers
from mixture_agents.mixture.tf import feedback
from mixture_agents.mixture.tf.agent import MixerVariables, MixtureAgent, compilable_update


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

    _mixer_class = mixers.AdaptiveMixer

    def __init__(
        self,
        agents: Sequence[TFAgent],
        name: str | None = None,
        *,
        share_rows: bool = True,
        exploration_floor: float = 0.0,
        scalarize: feedback.Scalarize | None = None,
    ) -> None:
        self.mixer = self._mixer_class(share_rows=share_rows, exploration_floor=exploration_floor)
        self.mixer_state, self._scalarize = MixerVariables(self.mixer, agents), scalarize
        for key, variable in self.mixer_state.variables.items():  # Checkpoints have these names.
            setattr(self, f"_{key}", variable)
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
        self.mixer_state.step(self.mixer.update, batch)
