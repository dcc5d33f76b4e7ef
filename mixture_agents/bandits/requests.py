"""Rows to decide for, as a policy's input: the contexts, and the arms that each may play."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from mixture_agents.bandits import arm_encoder, candidate_sets, deciding
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.candidate_sets import CandidateSets
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.learner import shortened
from mixture_agents.bandits.logged import Decisions
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.data import candidates, contexts, near_misses
from mixture_agents.data.columns import Table
from mixture_agents.data.encoder import Encoder
from mixture_agents.data.reader import Reader
from mixture_agents.data.table_format import (
    AVAILABLE,
    CANDIDATES,
    MAX_ARMS,
    MAX_POSITION,
    POSITION,
    fold,
)
from multi_component.errors import UserError


class Encoders(Protocol):
    """What turns rows into the input of one version of a policy."""

    @property
    def metadata(self) -> BanditMetadata: ...

    @property
    def encoder(self) -> Encoder: ...

    @property
    def arm_encoder(self) -> Encoder: ...


class RequestBatch(NamedTuple):
    """Some requests: their `rows`, a `Proposer`'s `features`, and `[B, A]` `legal` places."""

    rows: slice
    features: Any
    legal: np.ndarray


@dataclasses.dataclass(frozen=True)
class ArmRequests:
    """N requests to a run whose arms are fixed. A place is an arm's index.

    Attributes:
      features: `[N, D]`.
      legal: `[N, A]`.
      ids: `[A]`, the arms' names.
    """

    features: np.ndarray
    legal: np.ndarray
    ids: np.ndarray
    given_ids = np.zeros(0, object)

    def batches(self) -> Iterator[RequestBatch]:
        for rows in deciding.batches(*self.legal.shape):
            yield RequestBatch(rows, self.features[rows], self.legal[rows])

    def entries(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The index into `ids` of each place in each row."""
        return places


@dataclasses.dataclass(frozen=True)
class CandidateRequests:
    """N requests to a catalogue, with the methods of `ArmRequests`."""

    features: np.ndarray
    sets: CandidateSets
    encoder: Encoder

    @property
    def ids(self) -> np.ndarray:
        return self.sets.ids

    @property
    def given_ids(self) -> np.ndarray:
        return self.sets.given_ids

    def batches(self) -> Iterator[RequestBatch]:
        return map(RequestBatch._make, arm_encoder.batches(self.encoder, self.features, self.sets))

    def entries(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self.sets.start[rows] + places


Requests = ArmRequests | CandidateRequests


def of(policy: Encoders, table: Table, offered: np.ndarray | CandidateSets) -> Requests:
    """`offered` is `[N, A]` booleans, or the candidates."""
    features = policy.encoder.encode(table)
    if isinstance(offered, CandidateSets):
        return CandidateRequests(features, offered, policy.arm_encoder)
    return ArmRequests(features, offered, np.array(policy.metadata.arms.names, object))


def blank(policy: Encoders) -> tuple[Any, np.ndarray]:
    """The features and the legal places of one request whose every value is missing."""
    nothing, arms = Table([], 1), policy.metadata.arms
    sets = CandidateSets.of_table(np.array([""], object), nothing, np.ones(1, int))
    [batch] = of(policy, nothing, arms.legal[None] if isinstance(arms, Arms) else sets).batches()
    return batch.features, batch.legal


def needs_catalogue(reader: Reader, metadata: BanditMetadata) -> bool:
    """Whether the rows list candidates, and the run has a model for each arm."""
    is_fixed = isinstance(metadata.arms, Arms)
    return is_fixed and candidates.position(reader, metadata.columns) is not None


def warn_of_new(
    arms: Arms | Catalogue, listed: list[str], reader: Reader, log: Callable[[str], None]
) -> bool:
    """Tells of unknown names among those listed as available. Returns whether they need arms.

    A catalogue plays such a name as a candidate with no features, and gains no item.
    """
    new = list(itertools.compress(listed, arms.indices(listed, reader.form) < 0))
    if new:
        log(f"{reader.source} lists new arms: {shortened(new)}")
    for line in near_misses.of_arms(reader.source, "arm", AVAILABLE, new, arms.names):
        log(line)
    return bool(new) and isinstance(arms, Arms)


def with_new(arms: Arms | Catalogue, listed: list[str], reader: Reader) -> Arms | Catalogue:
    """With a live arm for each unknown name among those listed."""
    if isinstance(arms, Catalogue):
        return arms
    after = arms.including(listed, reader.form, reader.source)
    added = after.names[len(arms.names) :]
    if len(after.names) > MAX_ARMS:
        raise UserError(
            f"{reader.source} lists {len(added):,} new arms as available, and a run with a model "
            f"for each arm has at most {MAX_ARMS:,}."
        )
    return dataclasses.replace(after, live=arms.live and [*arms.live, *added])


def check_top_k(top_k: Any, metadata: BanditMetadata) -> None:
    is_whole = isinstance(top_k, numbers.Integral) and not isinstance(top_k, bool)
    if not is_whole or not 1 <= top_k <= MAX_POSITION:
        raise UserError(f"top_k must be a whole number from 1 to {MAX_POSITION}; got {top_k!r}.")
    if top_k > 1 and POSITION in map(fold, metadata.columns):
        raise UserError(
            f"The run has learnt {POSITION!r} as a column of the context, and a ranking needs that "
            "name for itself: start a new run."
        )


def offered(
    reader: Reader, metadata: BanditMetadata, aliases: Mapping[str, str]
) -> np.ndarray | CandidateSets:
    """The arms that may be played in each row. Refuses a row that has none."""
    arms, available = metadata.arms, contexts.available(reader, aliases)
    if isinstance(arms, Arms):
        found: Any = arms.offered(available, reader.rows, reader.form)
        count = found.sum(axis=1)
    else:
        found = _candidates(reader, metadata, arms, available)
        count = found.count
    if available is not None:
        has = "the row may play" if isinstance(arms, Catalogue) else "the run knows"
        fault = f"{has} none of the arms in {{!r}}".format
        reader.refuse(reader.position(AVAILABLE), count == 0, fault)
    if not count.all():
        raise UserError(
            f"{reader.source}: the bandit has no table of items, so every row needs a list in the "
            f"column {CANDIDATES!r}."
        )
    return found


def _candidates(
    reader: Reader, metadata: BanditMetadata, arms: Catalogue, available: contexts.Available | None
) -> CandidateSets:
    index, listed = candidates.position(reader, metadata.columns), None
    if index is not None:
        listed = candidates.read(reader, index, metadata.arm_types(arms), with_new=False)
    return candidate_sets.of_requests(arms, listed, available, reader.rows, reader.form)


def of_logged(rows: Decisions, metadata: BanditMetadata) -> np.ndarray | CandidateSets:
    """What logged rows offered. One that offered nothing that the run knows gets something else."""
    if rows.candidates is not None:
        (empty,) = np.nonzero(rows.candidates.count == 0)
        return rows.candidates.with_only(empty, rows.action[empty])
    assert isinstance(metadata.arms, Arms)
    legal = np.pad(rows.legal, [(0, 0), (0, len(metadata.arms.names) - rows.legal.shape[1])])
    return np.where(legal.any(axis=1, keepdims=True), legal, metadata.arms.legal)
