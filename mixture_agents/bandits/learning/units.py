"""The unit of a decision: who it is for, by the column that the settings name."""

import farmhash
import numpy as np

from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.columns import Table
from mixture_agents.data.features import spellings


def key(unit: str, settings: BanditSettings) -> int:
    """An int64, which is 0 for no unit."""
    tidied = spellings.tidy(unit, bool(settings.form.match_case))
    return farmhash.Fingerprint64(f"{settings.seed}:{tidied}") >> 1 if tidied else 0


def keys(table: Table, settings: BanditSettings) -> np.ndarray:
    if not settings.unit or (column := table.by_name().get(settings.unit)) is None:
        return np.zeros(table.rows, np.int64)
    used, codes = np.unique(np.asarray(column.codes), return_inverse=True)
    return np.array([key(text, settings) for text in column.distinct[used]], np.int64)[codes]
