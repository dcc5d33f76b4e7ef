"""The settings of our sub-agents. The TF-Agents classes that `gin_name` names describe them."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import ClassVar

from mixture_agents.bandits.models.bilinear import BilinearModel
from mixture_agents.bandits.models.blend import BlendModel
from mixture_agents.bandits.models.forgetting import ForgettingModel
from mixture_agents.bandits.models.hashed import HashedModel
from mixture_agents.bandits.models.kernel import KernelModel
from mixture_agents.bandits.models.pooled_model import ContextFreeModel, PooledModel
from mixture_agents.bandits.models.reward_model import RewardModel
from mixture_agents.bandits.models.trees import TreesModel
from multi_component.errors import UserError, check_count


@dataclasses.dataclass(frozen=True, kw_only=True)
class SubAgent:
    """A reward model, and how it explores: it plays the best `mean + std * (bonus + spread * z)`.

    Attributes:
      off_policy: Whether it can learn from actions that it did not choose.
      predicts: Whether its scores are expected rewards.
      is_ours: Whether it runs in NumPy. Others run in TensorFlow, and take rewards from 0 to 1.
      costly: Whether it is worth resting while it is rarely drawn.
      can_share: Whether it has a form whose weights all arms share, for a catalogue.
      builds_on_others: As in `RewardModel`.
    """

    gin_name: ClassVar[str]
    off_policy: ClassVar[bool] = True
    predicts: ClassVar[bool] = True
    is_ours: ClassVar[bool] = True
    costly: ClassVar[bool] = False
    can_share: ClassVar[bool] = False
    builds_on_others: ClassVar[bool] = False
    name: str | None = None
    alpha: float = 0.35

    def __post_init__(self) -> None:
        if not 0 <= self.alpha < math.inf:
            raise UserError(f"alpha must be 0 or more; got {self.alpha}.")

    @property
    def title(self) -> str:
        """Its name, or else its class's, as `tf.Module` spells that."""
        return self.name or re.sub(r"(?<!^)(?=[A-Z])", "_", self.gin_name).lower()

    @property
    def bonus_and_spread(self) -> tuple[float, float]:
        """Optimistic Thompson sampling: noise of `alpha` stds, around a bonus of 1.5 times that."""
        return 1.5 * self.alpha, float(self.alpha)

    @property
    def intervals(self) -> Mapping[str, int]:
        """The model's methods that are called on their own clocks, with the steps between calls."""
        return {}

    def model(self, seed: int, shares: bool = False) -> RewardModel:
        """One that has learnt nothing. `seed` is used unless the settings have their own."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContextFree(SubAgent):
    gin_name, can_share = "ContextFreeBanditAgent", True
    alpha: float = 0.4

    def model(self, seed: int, shares: bool = False) -> RewardModel:
        return BilinearModel(uses_context=False) if shares else ContextFreeModel(seed=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PooledLinear(SubAgent):
    gin_name, can_share = "PooledLinearBanditAgent", True
    forgets: bool = False
    seed: int | None = None

    def model(self, seed: int, shares: bool = False) -> RewardModel:
        if shares:
            return BilinearModel(forgets=self.forgets)
        return (ForgettingModel if self.forgets else PooledModel)(_seed(self.seed, seed))


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoostedTrees(SubAgent):
    gin_name = "BoostedTreesBanditAgent"
    max_rows: int = 65_536
    refit_interval: int = 64
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_rows", self.max_rows)
        check_count("refit_interval", self.refit_interval)

    @property
    def intervals(self) -> Mapping[str, int]:
        return {"refit": self.refit_interval}

    def model(self, seed: int, shares: bool = False) -> RewardModel:
        return TreesModel(_seed(self.seed, seed), self.max_rows)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kernel(SubAgent):
    gin_name, costly = "KernelBanditAgent", True
    max_points: int = 4096

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_points", self.max_points)

    @property
    def bonus_and_spread(self) -> tuple[float, float]:
        """Upper confidence bounds, which vary just enough to break ties."""
        return float(self.alpha), 3e-4 * self.alpha

    def model(self, seed: int, shares: bool = False) -> RewardModel:
        return KernelModel(self.max_points)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Blend(SubAgent):
    gin_name, builds_on_others = "BlendedSubAgent", True
    alpha: float = 0.3

    def model(self, seed: int, shares: bool = False) -> RewardModel:
        return BlendModel()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hashed(Blend):
    gin_name = "HashedSubAgent"

    def model(self, seed: int, shares: bool = False) -> RewardModel:
        return HashedModel()


KINDS = (ContextFree, PooledLinear, BoostedTrees, Kernel, Blend, Hashed)
# `gin_configs/mixture.gin` states these too.
DEFAULTS = (
    ContextFree(name="context_free"),
    PooledLinear(name="linear"),
    PooledLinear(name="forgetting", forgets=True),
    BoostedTrees(name="trees"),
    Kernel(name="kernel"),
    Blend(name="blend"),
    Hashed(name="hashed"),
)
SHARED = PooledLinear(name="shared")  # What a run with fixed arms gains with unknown candidates.


def _seed(own: int | None, otherwise: int) -> int:
    return int(otherwise if own is None else own) % 2**63
