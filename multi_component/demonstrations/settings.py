"""How a run learns from `--demonstrations`."""

import dataclasses
from collections.abc import Sequence

import gin

from multi_component.annealing import check_number
from multi_component.errors import UserError, check_count

CLONING, IQL = "cloning", "iql"
_PASSES, _FEWEST, _MOST = 50, {CLONING: 5_000, IQL: 10_000}, 100_000


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class DemonstrationSettings:
    """How a run learns from `--demonstrations`.

    Attributes:
      method: "cloning" or "iql". None is IQL for data that has rewards, and cloning for other data
        and for a rule.
      updates: The gradient steps before the first environment step. None makes 50 passes over the
        demonstrations, with at least 5,000 steps (10,000 for IQL) and at most 100,000.
      batch_size: The transitions in each of those.
      learning_rate: That of the first update. It falls in a straight line to a tenth.
      rule_steps: The environment steps that a rule is played for. They are not part of `--steps`.
      exploration: How far the policy is left from deterministic, so that it can go on learning:
        the share of uniform choices, and a continuous action's standard deviation.
      expectile: The expectile of the Q-values that IQL's value follows. 0.5 is their mean.
      inverse_temperature: How strongly IQL prefers the actions with a high advantage.
      critic_sizes: The hidden layers of IQL's Q and value networks.
      anchor: How strongly SAC's actor is held to the policy that it started with.
      anchor_half_life: The environment steps in which that strength halves.
    """

    method: str | None = None
    updates: int | None = None
    batch_size: int = 256
    learning_rate: float = 3e-3
    rule_steps: int = 10_000
    exploration: float = 0.3
    expectile: float = 0.7
    inverse_temperature: float = 3.0
    critic_sizes: Sequence[int] = (128, 128)
    anchor: float = 3.0
    anchor_half_life: int = 4_000

    def __post_init__(self) -> None:
        if self.method not in (None, CLONING, IQL):
            raise UserError(
                f"DemonstrationSettings.method must be {CLONING!r} or {IQL!r}; got {self.method!r}."
            )
        if self.updates is not None:
            check_count("DemonstrationSettings.updates", self.updates)
        for name in ("batch_size", "rule_steps", "anchor_half_life"):
            check_count(f"DemonstrationSettings.{name}", getattr(self, name))
        for name in ("learning_rate", "inverse_temperature", "anchor"):
            check_number(f"DemonstrationSettings.{name}", getattr(self, name))
        check_number("DemonstrationSettings.exploration", self.exploration, 1e-4, 0.9)
        check_number("DemonstrationSettings.expectile", self.expectile, highest=1.0)

    def updates_for(self, rows: int, method: str) -> int:
        return self.updates or min(max(_PASSES * rows // self.batch_size, _FEWEST[method]), _MOST)
