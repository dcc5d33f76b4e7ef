"""Removes a unit's rows, its own effects and its id from a learner. Shared sums remain."""

import dataclasses
from typing import Any

import numpy as np

from mixture_agents.bandits.learning import units
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.data.columns import NUMBER, Column, Table
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.tables import memory
from multi_component.errors import UserError

_NOBODY = {kinds.VALUE: "\0", kinds.WORD: "\0", kinds.TAG: "\0", kinds.EQUALS: 0.5**30}


def forget(learner: Learner, unit: Any) -> None:
    settings, mixture = learner.settings, learner.mixture
    if not settings.unit:
        raise UserError("No column says who a decision is for: name it with unit= or --unit.")
    if not (text := memory.spelt(unit).strip()) or np.ndim(unit):
        raise UserError(f"A unit's id must be text or a number; got {unit!r:.80}.")

    def others(rows: LoggedRows | None) -> LoggedRows | None:
        kept = np.flatnonzero(units.keys(rows.contexts, settings) != key) if rows else ()
        return rows.take(kept).compact() if rows and len(kept) else None

    key = units.key(text, settings)
    learner.window, learner.largest = others(learner.window), others(learner.largest)
    learner.unvaried = others(learner.unvaried)
    learner.record.keep(others)
    learner.lifts = learner.lifts.without(key)
    tokens = _unlink(learner, text)
    for model in mixture.changing():
        model.erase(key, tokens, len(learner.arms.slots))
    learner.erasures += 1


def _unlink(learner: Learner, text: str) -> np.ndarray:
    """Returns the unit's hashed keys, and disables any indicator feature that names it."""
    encoding = (encoder := learner.features.encoder).encoding
    if (name := units.name_among(encoding.columns, learner.settings.unit)) is None:
        return np.zeros(0, int)
    column = Column.of_texts(name, [text])
    if encoding.columns[name].kind == NUMBER:
        if not text.removeprefix("-").isdecimal():
            return np.zeros(0, int)
        column = Column(name, NUMBER, np.array([float(text)]))
    is_on = encoder.encode(Table([column], 1))[0] != encoder.encode(Table([], 1))[0]
    features = [
        dataclasses.replace(f, value=_NOBODY[f.kind]) if on and f.kind in _NOBODY and f.value else f
        for f, on in zip(encoding.features, is_on, strict=False)
    ]
    if features != list(encoding.features):
        learner.features.encoder = Encoder(dataclasses.replace(encoding, features=features))
    own = encoder.tokens_of(name, column.values[0]) if name in encoder.hashed else []
    return np.array([token for token, _ in own], int)
