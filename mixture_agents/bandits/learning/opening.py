"""Opens a file or a caller's table as a log for a run, by the columns that the run knows."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mixture_agents.bandits.acting.snapshot import arm_types
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.logged import RunLog
from mixture_agents.data.columns import NUMBER
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.logs.log import Log
from mixture_agents.data.table_format import ACTION, DECISION, REWARD, STAND_INS, LogColumns
from mixture_agents.data.tables import frames
from mixture_agents.data.tables.memory import MemoryReader
from mixture_agents.data.tables.source import Source


@contextlib.contextmanager
def opened(learner: Learner, given: Any) -> Iterator[Source]:
    """Opens a path, or any table in memory, as a `Source` of logged rows."""
    names = learner.settings.log_columns
    if isinstance(given, str | os.PathLike):
        path = Path(os.path.abspath(Path(given).expanduser()))
        source = open_file(learner, path, [names.action or ACTION, DECISION])
    else:
        known = [
            ACTION,
            REWARD,
            *filter(None, vars(names).values()),
            *learner.features.encoding.columns,
        ]
        frame = frames.as_frame(given, known, learner.features.encoding.listed)
        source = Source(MemoryReader(frame, "The log", learner.settings.form))
    with contextlib.closing(source):
        yield source


def open_file(learner: Learner, path: Path, anchors: Sequence[str]) -> Any:
    from mixture_agents.data.tables.file_source import FileSource  # DuckDB is slow to import.

    open_for = functools.partial(FileSource, path, anchors, form=learner.settings.form)
    known, features = _known_columns(learner), learner.features
    if features.earlier_names:
        return features.earlier_names(open_for, known, features.encoding, learner.arms)
    return open_for(known)


def columns_for(learner: Learner, propensity: str | None) -> LogColumns:
    """The names of a log's columns.

    If the run's first log needed a stand-in for its propensities, that is not assumed of later
    ones.
    """
    stored = learner.settings.log_columns
    usual = None if stored.propensity in STAND_INS else stored.propensity
    return dataclasses.replace(stored, propensity=propensity or usual)


def as_log(learner: Learner, source: Source, names: LogColumns, weight: str | None) -> Log:
    """Finds the log's columns in a source. The label of a run's table is never a feature."""
    features, arms = learner.features, learner.arms
    known = features.encoding.types if features.is_fitted else None
    never, first = (
        [features.label] if features.label else [],
        min(learner.positions.seen, default=None),
    )
    if weight in (None, features.weight):  # A later log may well have a row for each decision.
        weight = features.weight if source.sample.find(features.weight or ACTION) else None
    aliases, by_arm = arms.name_offers(source.offers or {}), arm_types(arms, features.arm_encoder)
    return Log(source, names, known, aliases, never, by_arm, first, weight, learner.rules.holdout)


def for_run(learner: Learner, log: Log, arms: Arms) -> RunLog:
    """Gives the log's rows their keys in the ledger.

    Only the run's first columns identify a row, so a log is still recognised when it gains more.
    """
    keyed = keyed_columns(learner) if learner.features.is_fitted else list(log.sample.by_name())
    return RunLog(log, arms, keyed, learner.ledger.numbered)


def keyed_columns(learner: Learner) -> list[str]:
    return [name for name, column in learner.features.encoding.columns.items() if not column.late]


def _known_columns(learner: Learner) -> KnownColumns:
    features, arms, encoding = learner.features, learner.arms, learner.features.encoding
    numbers = {name: column.kind == NUMBER for name, column in encoding.columns.items()}
    if not learner.mixture.shares_weights:
        return KnownColumns(numbers, features.paths, bool(arms.identities))
    own = [
        name for name, kind in arm_types(arms, features.arm_encoder).items() if kind.kind == NUMBER
    ]
    return KnownColumns(numbers, features.paths, True, own)
