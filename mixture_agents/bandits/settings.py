"""What a bandit is made with, whether it comes from gin or from a constructor's arguments."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixture_agents.bandits.models.sub_agents import DEFAULTS, SubAgent
from mixture_agents.data.table_format import BOOKKEEPING, LogColumns, TableFormat, fold
from mixture_agents.mixture.mixers import Mixer, PredictiveMixer
from multi_component.errors import UserError, check_count

BUILDING, TRAINING, DECIDING, EVALUATING = range(4)  # The purposes that seeds are derived for.


@dataclasses.dataclass(frozen=True)
class BanditSettings:
    """`TableExperiment` describes most of these.

    Attributes:
      form: How files are read.
      log_columns: What logs call their columns.
      unit: The column that says who a decision is for. It is always read as text.
    """

    seed: int
    form: TableFormat
    sub_agents: Sequence[SubAgent] = DEFAULTS
    mixer: Mixer = dataclasses.field(default_factory=PredictiveMixer)
    log_columns: LogColumns = dataclasses.field(default_factory=LogColumns)
    batch_size: int = 32
    max_log_batch_size: int = 4096
    serving_floor: float | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        check_count("seed", self.seed, minimum=0)
        stacked = [each.gin_name for each in self.sub_agents if each.builds_on_others]
        if stacked and len(stacked) == sum(each.predicts for each in self.sub_agents):
            raise UserError(f"{stacked[0]} needs another sub-agent that predicts rewards.")
        check_count("TableExperiment.batch_size", self.batch_size)
        check_count("TableExperiment.max_log_batch_size", self.max_log_batch_size)
        check_floor("TableExperiment.serving_floor", self.serving_floor)
        if self.unit is None:
            return
        if not isinstance(self.unit, str) or fold(self.unit) in ("", *BOOKKEEPING):
            raise UserError(f"unit must name a column of the context; got {self.unit!r}.")
        if self.unit not in (texts := self.form.categories):
            form = dataclasses.replace(self.form, categories=(*texts, self.unit))
            object.__setattr__(self, "form", form)

    @property
    def is_ours(self) -> bool:
        """Whether it runs without TensorFlow."""
        return self.mixer.is_ours and all(each.is_ours for each in self.sub_agents)

    def key(self, purpose: int, index: int = 0) -> int:
        return derived_key(self.seed, purpose, index)


def derived_key(seed: int, purpose: int, index: int = 0) -> int:
    """A seed of its own for each purpose, which depends on no global generator."""
    return int(np.random.SeedSequence([seed, purpose, index]).generate_state(1)[0] >> 1)


def check_floor(name: str, floor: Any) -> None:
    if floor is None:
        return
    if isinstance(floor, bool) or not isinstance(floor, numbers.Real) or not 0 <= floor <= 1:  # type: ignore[operator]
        raise UserError(f"{name} must be a number from 0 to 1; got {floor!r}.")
