"""What a bandit is made with, whether it comes from gin or from a constructor's arguments."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixture_agents.data.table_format import LogColumns, TableFormat
from multi_component.errors import UserError, check_count

BUILDING, TRAINING, DECIDING, EVALUATING = range(4)  # The purposes that seeds are derived for.


@dataclasses.dataclass(frozen=True)
class BanditSettings:
    """`TableExperiment` describes most of these.

    Attributes:
      form: How files are read.
      log_columns: What logs call their columns.
      bindings: Gives a context in which the gin bindings that the factories rely on are in force.
    """

    sub_agents: Sequence[Callable[..., Any]]
    mixture: Callable[..., Any]
    seed: int
    form: TableFormat
    log_columns: LogColumns = dataclasses.field(default_factory=LogColumns)
    batch_size: int = 32
    max_log_batch_size: int = 4096
    serving_floor: float = 0.05
    bindings: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext

    def __post_init__(self) -> None:
        check_count("seed", self.seed, minimum=0)
        check_count("TableExperiment.batch_size", self.batch_size)
        check_count("TableExperiment.max_log_batch_size", self.max_log_batch_size)
        check_floor("TableExperiment.serving_floor", self.serving_floor)
        makers = self.sub_agents if isinstance(self.sub_agents, list | tuple) else [None]
        if not makers or not all(map(callable, [*makers, self.mixture])):
            raise UserError(
                "sub_agents must be a list of classes or functions that make agents, and mixture "
                "must be one that makes the mixture. For their arguments, use functools.partial."
            )

    def key(self, purpose: int, index: int = 0) -> int:
        return derived_key(self.seed, purpose, index)


def derived_key(seed: int, purpose: int, index: int = 0) -> int:
    """A seed of its own for each purpose, which depends on no global generator."""
    return int(np.random.SeedSequence([seed, purpose, index]).generate_state(1)[0] >> 1)


def check_floor(name: str, floor: Any) -> None:
    if isinstance(floor, bool) or not isinstance(floor, numbers.Real) or not 0 <= floor <= 1:  # type: ignore[operator]
        raise UserError(f"{name} must be a number from 0 to 1; got {floor!r}.")
