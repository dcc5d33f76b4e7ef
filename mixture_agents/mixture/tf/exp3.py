"""Exp3 (Auer et al. 2002) over sub-agents, with the arguments of TF-Agents' own mixture."""

from collections.abc import Sequence

import gin
import tensorflow_probability as tfp
from tf_agents.agents import TFAgent
from tf_agents.bandits.agents.exp3_mixture_agent import Exp3MixtureVariableCollection
from tf_agents.trajectories import Trajectory

from mixture_agents.mixture import mixers
from mixture_agents.mixture.tf import arrays as xp
from mixture_agents.mixture.tf import feedback
from mixture_agents.mixture.tf.agent import MixerVariables, MixtureAgent, compilable_update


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
        self.mixer = mixer = mixers.Exp3Mixer(
            forgetting=forgetting,
            max_inverse_temperature=max_inverse_temperature,
            share_rows=share_rows,
            exploration_floor=exploration_floor,
        )
        own = {key: getattr(state, key) for key in ("reward_aggregates", "inverse_temperature")}
        self.mixer_state = MixerVariables(mixer, agents, own)
        self._variable_collection, self._scalarize = state, scalarize
        logits = tfp.util.DeferredTensor(
            state.reward_aggregates,
            lambda sums: mixer.logits(xp, own | {"reward_aggregates": sums}),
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
        batch = feedback.read(experience, self.mixture_probabilities(), self._scalarize)
        self.mixer_state.step(self.mixer.update, batch)
