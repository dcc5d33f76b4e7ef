"""The unit of a decision: who it is for, by the column that the settings name."""

from collections.abc import Iterable

import farmhash
import numpy as np

from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.columns import Table
from mixture_agents.data.features import spellings
from mixture_agents.data.table_format import fold


def key(unit: str, settings: BanditSettings) -> int:
    """An int64, which is 0 for no unit."""
    tidied = spellings.tidy(unit, bool(settings.form.match_case))
    return farmhash.Fingerprint64(f"{settings.seed}:{tidied}") >> 1 if tidied else 0


def keys(table: Table, settings: BanditSettings) -> np.ndarray:
    """`[N]`: the key of each row's unit, or 0 if it has none.

    The column holds numbers only if the run learnt it before it was named as the unit.
    """
    if (name := name_among(table.by_name(), settings.unit)) is None:
        return np.zeros(table.rows, np.int64)
    column = table.by_name()[name]
    used, codes = np.unique(
        column.distinct if column.codes is None else column.codes, return_inverse=True
    )
    texts = map(_spelt, used.tolist()) if column.codes is None else column.distinct[used]
    return np.array([key(text, settings) for text in texts], np.int64)[codes]


def name_among(names: Iterable[str], unit: str | None) -> str | None:
    return next((name for name in names if fold(name) == fold(unit)), None) if unit else None


def without(table: Table, unit: str | None) -> Table:
    """The table without the unit's column, which no report may show."""
    name = name_among(table.by_name(), unit)
    return Table([column for column in table.columns if column.name != name], table.rows)


def _spelt(number: float) -> str:
    return str(number).removesuffix(".0") if number == number else ""
