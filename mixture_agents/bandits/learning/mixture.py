"""The sub-agents' models and the mixer's state, and one step of learning for them all."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.acting.policy import Policy
from mixture_agents.bandits.models import sub_agents
from mixture_agents.bandits.models.bilinear import BilinearModel
from mixture_agents.bandits.models.reward_model import Batch, Copyable, RewardModel
from mixture_agents.bandits.models.scores import Inputs, Scores
from mixture_agents.bandits.settings import BUILDING, BanditSettings
from mixture_agents.data.table_format import MAX_ARMS
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture import mixers
from multi_component.errors import UserError

MIXTURE = "mixture"  # The component that trains on each batch.
UNNAMED = -1  # The sub-agent of a logged decision that names none.
_BATCH_ROWS, _NEEDED_SHARE = 1024, 0.02
_STORED = ("is_catalogue", "has_slots", "arm_features", "reward_range", "mixer_state", "parts")
_SHARED = sub_agents.PooledLinear(name="shared")


class Outcomes(NamedTuple):
    """What came of N decisions.

    Attributes:
      place: The played candidate's, in the `Inputs`.
      reward: In the user's units, as in the first position.
      weight: How many decisions each row stands for, times its position's examination.
      propensity: That of the played candidate.
      agent: The sub-agent that was drawn, or `UNNAMED`.
    """

    place: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    propensity: np.ndarray
    agent: np.ndarray


class Mixture(Copyable):
    """Change a `copy`, since a `Policy` that has been handed out reads these models.

    Args:
      settings: Name the sub-agents and the mixer.
      is_catalogue: Whether the sub-agents that can share their weights among arms do.
      has_slots: Whether, in a catalogue, our others take part, for the arms that earn a slot.

    Attributes:
      arm_features: `[A, F]`, a row for each arm that has a slot in the other models.
      reward_range: The rewards that the models see as 0 and 1.
    """

    def __init__(
        self, settings: BanditSettings, is_catalogue: bool = False, has_slots: bool = True
    ) -> None:
        self.settings, self.is_catalogue, self.has_slots = settings, is_catalogue, has_slots
        self.sub_agents = [
            each
            for each in settings.sub_agents
            if not is_catalogue or each.can_share or (each.is_ours and has_slots)
        ]
        if is_catalogue and not any(each.can_share for each in self.sub_agents):
            raise UserError(
                f"None of the sub-agents can take candidates, or over {MAX_ARMS:,} arms: start a "
                "new run with the default ones, or add PooledLinearBanditAgent to them."
            )
        self.arm_features, self.reward_range = np.zeros((0, 0)), [0.0, 1.0]
        self.groups = (np.zeros(0, np.int64),) * 2
        self.models = [self._new_model(index) for index in range(len(self.sub_agents))]
        self.mixer_state: Any = settings.mixer.initial(self.roles)

    def copy(self) -> "Mixture":
        twin = super().copy()
        twin.models = [model.copy() for model in self.models]
        vars(twin).pop("policy", None)
        return twin

    @property
    def names(self) -> tuple[str, ...]:
        return mixers.distinct_names([each.title for each in self.sub_agents])

    @property
    def roles(self) -> mixers.Roles:
        """In a catalogue, a model for each of a few arms has to earn its time."""
        own = self.sub_agents
        costly = [s.costly or (self.is_catalogue and not s.can_share) for s in own]
        return mixers.Roles([s.off_policy for s in own], [s.predicts for s in own], costly)

    @property
    def shares_weights(self) -> bool:
        return any(model.shares_weights for model in self.models)

    @property
    def takes_raw_rewards(self) -> bool:
        return all(each.is_ours for each in self.sub_agents)

    @property
    def trust(self) -> dict[str, float]:
        """Each sub-agent's probability of making the next decision."""
        probabilities = self.settings.mixer.probabilities(xp, self.mixer_state)
        return dict(zip(self.names, probabilities.tolist(), strict=True))

    @functools.cached_property
    def policy(self) -> Policy:
        mixer = self.settings.mixer
        odds = mixer.probabilities(xp, self.mixer_state), mixer.may_rest(self.roles)
        return Policy(
            self.sub_agents, self.models, *odds, len(self.arm_features), self.reward_range
        )

    def resize(self, arm_features: np.ndarray) -> None:
        """New slots start with no rows, and the others keep what they have learnt."""
        self.check_size(len(arm_features), len(self.groups[0]))
        self.arm_features = arm_features
        for model in self._changing():
            model.resize(arm_features)

    def describe(self, groups: np.ndarray, arm_groups: np.ndarray) -> None:
        """Says which features of the context, and of the arms, belong together."""
        self.check_size(len(self.arm_features), len(groups))
        self.groups = groups, arm_groups
        for model in self._changing():
            model.describe(groups, arm_groups)

    def check_size(self, arms: int, features: int) -> None:
        for model in self.models:
            model.check_size(arms, features)

    def forget(self) -> None:
        """Starts again, with the same sub-agents, slots and features."""
        self.models = [self._new_model(index) for index in range(len(self._changing()))]
        self.mixer_state = self.settings.mixer.initial(self.roles)

    def add_shared_model(self, keys: np.ndarray, arm_features: np.ndarray) -> None:
        """For candidates that have no slot. It has no weight until the mixer is next updated.

        It learns the rows that another model has kept, given the slots' keys and features.
        """
        self.sub_agents.append(_SHARED)
        self._changing().append(model := self._new_model(len(self.models)))
        earlier, self.mixer_state = self.mixer_state, self.settings.mixer.initial(self.roles)
        for name, known in earlier.items():
            room = np.subtract(np.shape(self.mixer_state[name]), np.shape(known))
            least = np.min(known, initial=0) * (name in ("log_weights", "reward_aggregates"))
            pads = [(0, int(more)) for more in room]
            self.mixer_state[name] = (
                np.pad(known, pads, constant_values=least) if any(room) else known
            )
        kept = next(filter(None, (other.stored_rows() for other in self.models)), None)
        for start in range(0, len(kept.arm) if kept else 0, _BATCH_ROWS):
            rows = kept.take(slice(start, start + _BATCH_ROWS))  # type: ignore[union-attr]
            model.learn(rows._replace(arm=keys[rows.arm], arm_features=arm_features[rows.arm]))

    def retire(self, keys: np.ndarray) -> None:
        """The shared models forget what belongs to those items alone."""
        for model in self._changing():
            if isinstance(model, BilinearModel):
                model.retire(keys)

    def recent_plays(self, keys: np.ndarray) -> np.ndarray:
        return next(m for m in self.models if isinstance(m, BilinearModel)).recent_plays(keys)

    def describe_catalogue(self, items: int) -> str:
        line = f"A catalogue of {items:,} items, and any candidates: the linear weights are shared."
        names = [each.title for each in self.settings.sub_agents if each not in self.sub_agents]
        return (
            line
            + f" Left out, since they need a model for each arm: {', '.join(names)}." * bool(names)
        )

    def learn(
        self,
        inputs: Inputs,
        rows: Outcomes,
        scored: Scores,
        proposals: np.ndarray,
        explored: np.ndarray | None = None,
    ) -> tuple[np.ndarray, float]:
        """Trains the mixer, and then the sub-agents, for whom the rows are new until then.

        Args:
          inputs: What was offered.
          rows: What came of it.
          scored: The policy's scores of that.
          proposals: `[N, K]`, what the sub-agents that it asks would play.
          explored: If this very policy has decided by those proposals, where the floor did.

        Returns:
          For each row, the mixture's weight behind the played arm; and the sum of the losses.
        """
        policy, mixer, roles = self.policy, self.settings.mixer, self.roles
        (low, high), count = self.reward_range, len(rows.place)
        reward, agrees = (rows.reward - low) / (high - low), proposals == rows.place[:, None]
        proposed, played, usual = np.zeros((3, count, len(self.models)))
        proposed[:, policy.asked] = agrees
        played[:, policy.asked] = scored[0][np.arange(count), :, rows.place]
        usual[:, policy.asked] = scored[0] @ np.full(
            scored[0].shape[2], 1 / scored[0].shape[2], "f"
        )
        played, usual = (policy.units[0] + policy.units[1] * each for each in (played, usual))
        state, propensity = self.mixer_state, np.maximum(rows.propensity, mixers.LEAST_PROBABILITY)
        if sum(roles.predicts) > 1:
            predictions = usual[:, roles.predicts], (played - usual)[:, roles.predicts]
            state = mixer.compare(xp, roles, state, *predictions, reward, rows.weight)
        feedback = mixers.Feedback.of_log(reward, rows.weight, proposed, propensity)
        if explored is not None:
            chosen = np.eye(len(self.models))[rows.agent] * ~explored[:, None]
            odds = np.maximum(mixer.probabilities(xp, state), mixers.LEAST_PROBABILITY)
            feedback = feedback._replace(chosen=chosen, probabilities=odds + 0 * chosen)
            proposed = np.where(roles.off_policy, 1.0, chosen)
        feedback = feedback._replace(rows=(inputs.context, rows.place, rows.agent, explored))
        self.mixer_state, loss = mixer.update(xp, roles, state, feedback), 0.0
        self._changing()
        for index, share in zip(policy.asked.tolist(), policy.weights.tolist(), strict=True):
            self.models[index].set_needed(share > _NEEDED_SHARE)
            batch = Batch(inputs.context, rows.place, reward, rows.weight, None, played[:, index])
            is_own = self._rows_of(index, rows.agent, proposed[:, index] > 0)
            loss += _teach(self.models[index], inputs, batch, is_own)
        return agrees @ policy.weights, loss

    def take_mixer_state(self, state: mixers.State) -> None:
        """After the models and the mixer have been trained elsewhere."""
        self.mixer_state = state
        self._changing()

    def run_due(self, before: int, steps: int) -> list[str]:
        """Trains the components whose own clocks have struck between two step counts."""
        due = [c for c in self.components() if before // c.interval < steps // c.interval]
        for component in due:
            self._changing()[component.model].train_component(component.method)
        return [component.name for component in due]

    @property
    def trained(self) -> list[str]:
        """The names of all its components."""
        return [MIXTURE, *(component.name for component in self.components())]

    def components(self) -> list["Component"]:
        return [
            Component(f"{name}/{method}", index, method, interval)
            for index, (name, own) in enumerate(zip(self.names, self.sub_agents, strict=True))
            for method, interval in own.intervals.items()
        ]

    @property
    def parts(self) -> list[str]:
        """The names of the configured sub-agents, then one for the mixer of just those."""
        names = self.names[: len(self.models) - self._has_added_model]
        return [*names, f"{self.settings.mixer.title} of {', '.join(names)}"]

    @property
    def _has_added_model(self) -> bool:
        return self.shares_weights and not self.is_catalogue

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STORED} | {
            "models": {n: m.get_state() for n, m in zip(self.names, self.models, strict=True)},
            "has_added_model": self._has_added_model,
        }

    @classmethod
    def restored(cls, settings: BanditSettings, state: dict[str, Any], groups: Any) -> "Mixture":
        """Parts that the state lacks start afresh. The mixer's fits only the same sub-agents."""
        mixture = cls(settings, state["is_catalogue"], state["has_slots"])
        mixture.arm_features, mixture.reward_range = state["arm_features"], state["reward_range"]
        mixture.describe(*groups)
        if state["has_added_model"]:
            mixture.add_shared_model(np.zeros(0), np.zeros(0))
        for name, model in zip(mixture.names, mixture.models, strict=True):
            if name in state["models"]:
                model.restore(state["models"][name], name)
            elif len(mixture.arm_features):
                model.resize(mixture.arm_features)
        mixture.describe(*groups)
        if mixture.parts == state["parts"] and not isinstance(settings.mixer, mixers.StaticMixer):
            mixture.mixer_state = state["mixer_state"]
        return mixture

    def _rows_of(self, index: int, agent: np.ndarray, is_proposed: np.ndarray) -> np.ndarray:
        off_policy, is_own = (
            self.sub_agents[index].off_policy,
            (agent == index) | (agent == UNNAMED),
        )
        return (is_own | self.settings.mixer.share_rows) if off_policy else is_own & is_proposed

    def _new_model(self, index: int) -> RewardModel:
        own = self.sub_agents[index]
        model = own.model(self.settings.key(BUILDING, index), self.is_catalogue or own == _SHARED)
        model.describe(*self.groups)
        if len(self.arm_features):
            model.resize(self.arm_features)
        return model

    def _changing(self) -> list[RewardModel]:
        vars(self).pop("policy", None)
        return self.models


@dataclasses.dataclass(frozen=True)
class Component:
    """A model's `method`, which is called once in every `interval` steps."""

    name: str
    model: int
    method: str
    interval: int


def _teach(model: RewardModel, inputs: Inputs, batch: Batch, is_own: np.ndarray) -> float:
    """Gives a model those of its rows that it can learn from, and returns its loss on them."""

    def of_played(values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(batch.arm)) % len(values), batch.arm]

    if model.shares_weights:
        batch = batch._replace(arm=of_played(inputs.key), arm_features=of_played(inputs.arm))
    elif inputs.slot is None:
        batch = batch._replace(legal=inputs.legal)
    else:
        batch = batch._replace(arm=of_played(inputs.slot))
    is_own = is_own & (batch.arm >= 0)
    if not is_own.any():
        return 0.0
    return model.train(batch if is_own.all() else batch.take(is_own))
