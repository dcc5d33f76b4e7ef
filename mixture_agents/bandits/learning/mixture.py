"""The sub-agents' models and the mixer's state. `teaching` trains them."""

import dataclasses
from typing import Any

import numpy as np

from mixture_agents.bandits.acting.policy import Policy
from mixture_agents.bandits.learning.delays import Delays
from mixture_agents.bandits.learning.floor import Floor
from mixture_agents.bandits.learning.forecasts import Forecasts
from mixture_agents.bandits.models import sub_agents
from mixture_agents.bandits.models.bilinear import BilinearModel
from mixture_agents.bandits.models.reward_model import Copyable, RewardModel
from mixture_agents.bandits.models.sub_agents import SHARED
from mixture_agents.bandits.settings import BUILDING, BanditSettings
from mixture_agents.data.table_format import MAX_ARMS
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture import mixers
from multi_component.caching import cached_property
from multi_component.errors import UserError

MIXTURE = "mixture"  # The component that trains on each batch.
_BATCH_ROWS = 1024
_STORED = (
    "is_catalogue",
    "has_slots",
    "arm_features",
    "has_tokens",
    "reward_range",
    "mixer_state",
    "parts",
)


class Mixture(Copyable):
    """The sub-agents' models, and the state of the mixer that chooses among them.

    Change only a `copy`, since a `Policy` that has been handed out reads these models.

    Args:
      settings: Name the sub-agents and the mixer.
      is_catalogue: Whether the sub-agents that can share their weights among arms do.
      has_slots: Whether, in a catalogue, our others take part, for the arms that earn a slot.

    Attributes:
      arm_features: `[A, F]`, a row for each arm that has a slot in the other models.
      reward_range: The rewards that the models see as 0 and 1.
      has_tokens: Whether any column is hashed.
      waiting: Forecasts that are not judged yet, since most of their rewards are still to come.
    """

    def __init__(
        self, settings: BanditSettings, is_catalogue: bool = False, has_slots: bool = True
    ) -> None:
        self.settings, self.is_catalogue, self.has_slots = settings, is_catalogue, has_slots
        self.sub_agents = [
            each
            for each in settings.sub_agents
            if not is_catalogue
            or each.can_share
            or each.builds_on_others
            or (each.is_ours and has_slots)
        ]
        if is_catalogue and not any(each.can_share for each in self.sub_agents):
            raise UserError(
                f"None of the sub-agents can take candidates, or over {MAX_ARMS:,} arms: start a "
                "new run with the default ones, or add PooledLinearBanditAgent to them."
            )
        self.arm_features, self.reward_range = np.zeros((0, 0)), [0.0, 1.0]
        self.floor, self.delays, self.has_tokens = Floor(), Delays(), False
        self.waiting: Forecasts | None = None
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
        """In a catalogue, per-arm models count as costly, so they rest while they are unused."""
        own = self.sub_agents
        costly = [
            s.costly or (self.is_catalogue and not (s.can_share or s.builds_on_others)) for s in own
        ]
        idle = [
            k for k, s in enumerate(own) if type(s) is sub_agents.Hashed and not self.has_tokens
        ]
        blends = [k for k, s in enumerate(own) if s.builds_on_others]
        kinds = [s.off_policy for s in own], [s.predicts for s in own], costly
        return mixers.Roles(*kinds, idle, blends=blends)

    @property
    def shares_weights(self) -> bool:
        return any(model.shares_weights for model in self.models)

    @property
    def hashes(self) -> bool:
        return any(isinstance(each, sub_agents.Hashed) for each in self.sub_agents)

    @property
    def takes_raw_rewards(self) -> bool:
        return all(each.is_ours for each in self.sub_agents)

    @property
    def trust(self) -> dict[str, float]:
        """Each sub-agent's probability of making the next decision."""
        probabilities = self.settings.mixer.probabilities(xp, self.mixer_state)
        return dict(zip(self.names, probabilities.tolist(), strict=True))

    @cached_property
    def policy(self) -> Policy:
        mixer = self.settings.mixer
        odds = mixer.probabilities(xp, self.mixer_state), mixer.may_rest(self.roles)
        slots, is_late = len(self.arm_features), len(self.delays.arrived) > 1
        pending = [
            self.delays.pending(slots, model.span) if is_late and model.has_slots else 0.0
            for model in self.models
        ]
        return Policy(self.sub_agents, self.models, *odds, slots, self.reward_range, pending)

    def resize(self, arm_features: np.ndarray) -> None:
        """New slots start with no rows, and the others keep what they have learnt."""
        self.check_size(len(arm_features), len(self.groups[0]))
        self.arm_features = arm_features
        for model in self.changing():
            model.resize(arm_features)

    def describe(self, groups: np.ndarray, arm_groups: np.ndarray) -> None:
        """Says which features of the context, and of the arms, belong together."""
        self.check_size(len(self.arm_features), len(groups))
        self.groups = groups, arm_groups
        for model in self.changing():
            model.describe(groups, arm_groups)

    def check_size(self, arms: int, features: int) -> None:
        for model in self.models:
            model.check_size(arms, features)

    def forget(self) -> None:
        """Starts again, with the same sub-agents, slots and features."""
        self.models = [self._new_model(index) for index in range(len(self.changing()))]
        self.mixer_state, self.floor = self.settings.mixer.initial(self.roles), Floor()
        self.delays = Delays(arrived=self.delays.arrived, deliveries=self.delays.deliveries)
        self.waiting = None

    def add_shared_model(self, keys: np.ndarray, arm_features: np.ndarray) -> None:
        """For candidates that have no slot. It has no weight until the mixer is next updated.

        It learns the rows that another model has kept, given the slots' keys and features.
        """
        self.sub_agents, self.waiting = [*self.sub_agents, SHARED], None
        self.changing().append(model := self._new_model(len(self.models)))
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
        for model in self.changing():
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

    def take_mixer_state(self, state: mixers.State) -> None:
        """Adopts the mixer's state after the models and the mixer were trained elsewhere."""
        self.mixer_state = state
        self.changing()

    def run_due(self, before: int, steps: int) -> list[str]:
        """Trains the components that fell due between two step counts."""
        due = [c for c in self.components() if before // c.interval < steps // c.interval]
        for component in due:
            self.changing()[component.model].train_component(component.method)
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
        names = self.names[: len(self.models) - self.has_added_model]
        return [*names, f"{self.settings.mixer.title} of {', '.join(names)}"]

    @property
    def has_added_model(self) -> bool:
        return self.shares_weights and not self.is_catalogue

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STORED} | {
            "models": {n: m.get_state() for n, m in zip(self.names, self.models, strict=True)},
            "has_added_model": self.has_added_model,
        }

    @classmethod
    def restored(cls, settings: BanditSettings, state: dict[str, Any], groups: Any) -> "Mixture":
        """Rebuilds a mixture from its state.

        A sub-agent that the state lacks starts afresh. So does the mixer, if the sub-agents differ.
        """
        mixture = cls(settings, state["is_catalogue"], state["has_slots"])
        mixture.arm_features, mixture.reward_range = state["arm_features"], state["reward_range"]
        mixture.has_tokens = state["has_tokens"]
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

    def _new_model(self, index: int) -> RewardModel:
        own = self.sub_agents[index]
        model = own.model(self.settings.key(BUILDING, index), self.is_catalogue or own == SHARED)
        model.describe(*self.groups)
        if len(self.arm_features):
            model.resize(self.arm_features)
        return model

    def changing(self) -> list[RewardModel]:
        """Drops the cached policy, and returns the models for the caller to change."""
        vars(self).pop("policy", None)
        return self.models


@dataclasses.dataclass(frozen=True)
class Component:
    """A model's `method`, which is called once in every `interval` steps."""

    name: str
    model: int
    method: str
    interval: int
