"""A learner as format 4 has it: JSON values and plain arrays, in one `state.npz`.

The keys are the names of fields, so renaming one of those changes the format.
"""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits.acting.rules import Rules
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.arms.candidate_sets import CandidateSets
from mixture_agents.bandits.learning.delays import Delays
from mixture_agents.bandits.learning.features import Say
from mixture_agents.bandits.learning.floor import Floor
from mixture_agents.bandits.learning.forecasts import Forecasts
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.ledger import Ledger
from mixture_agents.bandits.learning.lifts import Lifts
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.learning.mixture import Mixture
from mixture_agents.bandits.learning.outliers import RewardScale
from mixture_agents.bandits.learning.positions import Positions
from mixture_agents.bandits.learning.tally import Tally
from mixture_agents.bandits.models import sub_agents
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.bandits.storage.migrations import earlier_names
from mixture_agents.data.columns import Column, Table
from mixture_agents.data.table_format import LogColumns, TableFormat
from mixture_agents.mixture import mixers
from multi_component import plain_state
from multi_component.errors import UserError
from multi_component.harness.checkpoints import PLAIN_STATE

State = dict[str, Any]
_VALUES = (
    Delays,
    Floor,
    Forecasts,
    Arms,
    CandidateSets,
    Column,
    LoggedRows,
    Positions,
    RewardScale,
    Table,
    Rules,
    Lifts,
    Tally,
)
_SETTINGS = (BanditSettings, LogColumns, TableFormat, *sub_agents.KINDS, *mixers.MIXERS)
_CLASSES = {kind.__name__: kind for kind in (*_VALUES, *_SETTINGS)}
_FIELDS = (
    "arms",
    "steps",
    "rewards",
    "positions",
    "window",
    "is_provisional",
    "progress",
    "largest",
    "unvaried",
    "widths",
    "inherited",
    "erasures",
    "rules",
    "lifts",
)
_OF_MIXTURE = ("delays", "floor", "waiting")
_PARTS = ("features", "mixture", "ledger", "record")


def of(learner: Learner) -> State:
    """The learner's state. It includes the settings, unless only gin can name them."""
    fields = {name: packed(getattr(learner, name)) for name in _FIELDS}
    fields |= {name: packed(getattr(learner.mixture, name)) for name in _OF_MIXTURE}
    parts = {name: getattr(learner, name).get_state() for name in _PARTS}
    settings = packed(learner.settings) if learner.settings.is_ours else None
    return fields | parts | {"settings": settings}


def restored(state: State, settings: BanditSettings, say: Say, is_whole: bool = True) -> Learner:
    """Rebuilds a learner. Unless `is_whole`, the settings may have other sub-agents."""
    learner = Learner(settings, say)
    vars(learner).update({name: unpacked(state[name]) for name in _FIELDS if name in state})
    if (window := learner.window) and window.step is None:
        learner.window = window.numbered(learner.clock - len(window))
    learner.features.set_state(state["features"])
    if state["features"].get("has_earlier_names"):
        learner.features.earlier_names = earlier_names.opened
    learner.record.set_state(state["record"])
    groups = learner.features.encoding.groups, learner.features.arm_encoder.encoding.groups
    learner.ledger, saved = Ledger(state["ledger"]), state["mixture"]["parts"]
    learner.mixture = Mixture.restored(settings, state["mixture"], groups)
    kept = _OF_MIXTURE[: None if learner.mixture.parts == saved else -1]
    vars(learner.mixture).update({name: unpacked(state[name]) for name in kept if name in state})
    if is_whole and learner.mixture.parts != saved:
        raise UserError(
            f"The run was saved with the parts {saved} and the settings now give "
            f"{learner.mixture.parts}: start a new run from it with --init_from."
        )
    return learner


def start_counting(learner: Learner) -> None:
    """Resets the steps and the metrics, for a new run that starts from another's learner."""
    learner.inherited = learner.clock
    learner.steps, learner.record.sums, learner.record.updates, learner.record.curve = 0, {}, {}, []
    learner.progress = {key: v for key, v in learner.progress.items() if key != "cursor"}


def write(folder: Path, state: State) -> None:
    (folder / PLAIN_STATE).write_bytes(plain_state.dumps(state, zipfile.ZIP_DEFLATED))


def read(folder: Path) -> State:
    return plain_state.loads((folder / PLAIN_STATE).read_bytes())


def packed(value: Any) -> Any:
    """One of our values, with each dataclass as a mapping that names it."""
    if dataclasses.is_dataclass(value):
        fields = {f.name: packed(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"class": "texts", "fields": value.tolist()}
    if isinstance(value, list | tuple) and value and dataclasses.is_dataclass(value[0]):
        return list(map(packed, value))
    return {"class": "dict", "fields": value} if isinstance(value, dict) else value


def unpacked(stored: Any) -> Any:
    """Only the classes in `_CLASSES` can be named."""
    if isinstance(stored, list) and stored and isinstance(stored[0], dict):
        return list(map(unpacked, stored))
    if not isinstance(stored, dict):
        return stored
    name, fields = stored["class"], stored["fields"]
    if name in ("texts", "dict"):
        return np.array(fields, object) if name == "texts" else fields
    return _CLASSES[name](**{key: unpacked(value) for key, value in fields.items()})
