"""Rows that come one at a time wait, checked, until there are enough to be worth a batch."""

from typing import Any

from mixture_agents.bandits.acting.direct import DirectDecider, RowEncoder
from mixture_agents.bandits.acting.ids import OUR_ID
from mixture_agents.bandits.learning import keys, opening
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.logs.holdouts import DEFAULT_ACTION, HOLDOUT
from mixture_agents.data.table_format import (
    ACTION,
    AGENT,
    AVAILABLE,
    DECISION,
    PROPENSITY,
    REWARD,
    VERSION,
    LogColumns,
)

Row = dict[str, Any]
_MOST_WAITING, _STEPS_PER_WAITING_ROW = 256, 64
_NUMBERS = (float, int, bool)


def room(steps: int) -> int:
    """The most rows that wait: under 2% of those learnt, so that the policy hardly lags."""
    return min(steps // _STEPS_PER_WAITING_ROW, _MOST_WAITING)


class RowChecker:
    """Admits only a row that `LogTraining` is sure to learn, and to find nothing new in."""

    def __init__(self, learner: Learner, encode: RowEncoder, decider: DirectDecider) -> None:
        self._learner, self._encode, self._decider = learner, encode, decider
        self._columns, self._keyed = (
            learner.features.encoding.columns,
            opening.keyed_columns(learner),
        )
        is_plain = (
            learner.settings.log_columns == LogColumns() and not learner.mixture.shares_weights
        )
        self._is_usable = is_plain
        self._limit = learner.rewards.limit

    def __call__(self, given: Row) -> tuple[Any, Row] | None:
        """The row's key in the buffer, and a copy of it in JSON's types; or None."""
        if not self._is_usable:
            return None
        context = dict(given)
        action, reward, chance = (context.pop(name, None) for name in (ACTION, REWARD, PROPENSITY))
        agent, name, version = (context.pop(name, None) for name in (AGENT, DECISION, VERSION))
        group = {}
        if self._learner.rules.holdout is not None and HOLDOUT in context:
            group, _ = (
                {HOLDOUT: context.pop(HOLDOUT), VERSION: version},
                context.pop(DEFAULT_ACTION, 0),
            )
            if type(group[HOLDOUT]) is not bool or type(version) is not str:
                return None
        reward, chance = (
            v.item() if hasattr(v, "dtype") and v.ndim == 0 else v for v in (reward, chance)
        )
        if type(reward) not in _NUMBERS or type(chance) is not float or not 1e-30 < chance <= 1:
            return None
        if not abs(reward) <= self._limit:
            return None
        slot, row = self._decider.slot(action), self._cells(context)
        if slot is None or row is None or not (agent is None or type(agent) is int):
            return None
        row |= {
            ACTION: self._learner.arms.slots[slot],
            REWARD: float(reward),
            PROPENSITY: chance,
            AGENT: agent,
            **group,
        }
        if AVAILABLE in context:
            if (legal := self._decider.legal(context[AVAILABLE])) is None or not legal[0, slot]:
                return None
            row[AVAILABLE] = [self._learner.arms.slots[at] for at in legal[0].nonzero()[0]]
        key = self.key(name, row)
        return None if key is None else (key, row | {DECISION: name})

    def _cells(self, context: Row) -> Row | None:
        if self._encode(context) is None or context.keys() - self._columns.keys() - {AVAILABLE}:
            return None
        cells = ((n, self._encode.cell(n, value)) for n, value in context.items() if n != AVAILABLE)
        return {name: cell if cell == cell else None for name, cell in cells}

    def key(self, name: Any, row: Row) -> Any:
        """None for an id that the ledger has, or that a table would read in another way."""
        if type(name) is not str:
            return object() if name is None else None
        if ours := OUR_ID.fullmatch(name):
            is_new = name[0] == "d" and not self._learner.ledger.has_one(ours[1], int(ours[2]))
            return name if is_new else None
        cells = [self._encode.as_in_table(column, row.get(column)) for column in self._keyed]
        if (
            not name
            or name != name.strip()
            or not name.isprintable()
            or self._learner.settings.form.missing
        ):
            return None
        ledger = self._learner.ledger
        found = keys.foreign_key(name, cells, row[ACTION], ledger.numbered)
        return None if ledger.has_foreign(found)[0] else int(found[0])
