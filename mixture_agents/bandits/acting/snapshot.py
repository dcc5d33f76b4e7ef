"""All that deciding needs, as of one moment. Nothing in it changes, so reading takes no lock."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.acting.policy import Policy
from mixture_agents.bandits.acting.rules import Rules
from mixture_agents.bandits.arms import arms as named
from mixture_agents.bandits.arms import given
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.arms.candidate_sets import CandidateSets
from mixture_agents.bandits.models import blas
from mixture_agents.bandits.models.scores import Inputs
from mixture_agents.data.columns import ColumnType, Table
from mixture_agents.data.features.encoder import Encoded, Encoder
from mixture_agents.data.logs import contexts, holdouts
from mixture_agents.data.table_format import MAX_ARMS
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture.routing import Decision
from multi_component.caching import cached_property

# Sub-agents hold numbers for every row and candidate at once, so these bound their memory.
_ROWS_TIMES_ARMS, _CANDIDATE_VALUES = 20_480, 1_000_000


class RequestBatch(NamedTuple):
    """Some `rows` of `Requests`, their `Inputs`, and the `[B or 1, C]` entry at each place."""

    rows: slice
    inputs: Inputs
    entries: np.ndarray


class Decisions(NamedTuple):
    """A batch of decisions, sorted by request and then by position, which counts from 1."""

    row: np.ndarray
    position: np.ndarray
    entry: np.ndarray
    propensity: np.ndarray
    agent: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """The encoders of the context and of the arms' features, the arms, and the policy."""

    arms: Arms
    encoder: Encoder
    arm_encoder: Encoder
    policy: Policy
    floor: float
    steps: int
    rules: Rules = dataclasses.field(default_factory=Rules)

    @cached_property
    def version(self) -> str:
        """The step count, a checksum of the arms and the weights, and any holdout's share."""
        digest = zlib.crc32(self.policy.weights.tobytes(), self.arms.digest)
        for model in self.policy.models:
            for values in model.acting_arrays():
                digest = zlib.crc32(values.tobytes(), digest)
        return f"v{self.steps}-{digest:08x}{holdouts.in_version(self.rules.holdout)}"

    @cached_property
    def arm_types(self) -> Mapping[str, ColumnType]:
        return arm_types(self.arms, self.arm_encoder)

    @cached_property
    def live_slots(self) -> np.ndarray:
        """`[1, A]`: which slots belong to arms that are not retired."""
        return (self.arms.live_places(self.arms.slots) >= 0)[None]

    def can_score(self, sets: CandidateSets | None) -> bool:
        return bool(
            self.policy.shares_weights or sets is None or (self.arms.slots_of(sets.ids) >= 0).all()
        )

    def requests(self, table: Table, sets: CandidateSets | None) -> "Requests":
        return Requests(self, self.encoder(table), sets)


@dataclasses.dataclass(frozen=True, eq=False)
class Requests:
    """N requests. With no `sets`, each may play every live arm.

    A request is always a set of candidates. Where every one has a slot and nothing else is needed
    of it, the models are asked about all their slots, and those outside the set are not legal.
    """

    snapshot: Snapshot
    features: Encoded
    sets: CandidateSets | None

    @cached_property
    def is_by_slot(self) -> bool:
        is_listed = self.sets is not None and len(self.sets.given_ids)
        return not (is_listed or self.snapshot.policy.shares_weights)

    @cached_property
    def ids(self) -> np.ndarray:
        """The id of each entry, which is one candidate of the requests."""
        return np.array(self.snapshot.arms.slots, object) if self.is_by_slot else self.offered.ids

    def as_given(self, entries: np.ndarray) -> np.ndarray:
        """Those entries as the caller knows them. A listed candidate comes back as it was given."""
        kind, listed = self.snapshot.arms.number_type, self.offered.given_ids
        if len(self.ids) <= MAX_ARMS and not len(listed):
            return given.values(self.ids, kind)[entries]
        is_listed, found = entries < len(listed), np.empty(len(entries), object)
        found[~is_listed] = given.values(self.ids[entries[~is_listed]], kind)
        own = listed[entries[is_listed]]
        found[is_listed] = [each.item() if isinstance(each, np.generic) else each for each in own]
        return np.array(found.tolist()) if given.number_type(found.tolist()) else found

    def batches(self, most_rows: int = 1 << 30) -> Iterator[RequestBatch]:
        """Consecutive batches of the requests, each within a bound on memory."""
        start = 0
        while start < len(self.features):
            yield (batch := self.batch(start, most_rows))
            start = batch.rows.stop

    def batch(self, start: int, most_rows: int) -> RequestBatch:
        snapshot, slots = self.snapshot, max(len(self.snapshot.arms.slots), 10)
        if tokens := self.features.tokens:
            longest = tokens.count[start : start + _ROWS_TIMES_ARMS // slots].max(initial=1)
            most_rows = min(most_rows, 1 + _CANDIDATE_VALUES // (slots * longest))
        rows = slice(
            start, min(start + min(most_rows, _ROWS_TIMES_ARMS // slots), len(self.features))
        )
        if self.is_by_slot:
            inputs = inputs_of(self.features[rows], self._legal_slots(rows))
            return RequestBatch(rows, inputs, np.arange(len(self.ids))[None])
        most = _CANDIDATE_VALUES // max(snapshot.arm_encoder.encoding.width, 32)
        widths = np.maximum.accumulate(self.offered.count[rows])
        rows = slice(start, start + max(1, np.sum(widths * np.arange(1, len(widths) + 1) <= most)))
        entries, legal = self.offered.take(rows).entries()
        if self.offered.is_shared:
            return RequestBatch(
                rows, inputs_of(self.features[rows], legal, *self._shared), entries[:1]
            )
        return RequestBatch(
            rows, inputs_of(self.features[rows], legal, *self._encoded(entries)), entries
        )

    def decide(self, generator: np.random.Generator | None, floor: float, top_k: int) -> Decisions:
        """Greedy with no `generator`. A row with fewer legal arms gets fewer decisions."""
        policy, whole = self.snapshot.policy, np.empty(0, np.int32)
        parts = [Decisions(np.empty(0, int), np.empty(0, int), whole, np.empty(0, "f"), whole)]
        for rows, inputs, entries in self.batches():
            with blas.one_thread():
                found = _decision(policy, inputs, generator, floor, top_k)
            places = np.arange(found.action.shape[1])
            row, place = np.nonzero(places < inputs.legal.sum(axis=1)[:, None])
            entry = entries[row % len(entries), found.action[row, place]]
            agent = policy.asked[found.agent[row, place]].astype(np.int32)
            chance = found.propensity[row, place]
            parts.append(Decisions(rows.start + row, place + 1, entry, chance, agent))
        return Decisions(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def offered(self) -> CandidateSets:
        return self.sets or CandidateSets.of_all(self.snapshot.arms, len(self.features))

    @cached_property
    def _slots(self) -> np.ndarray:
        return self.snapshot.arms.slots_of(self.offered.ids)

    @cached_property
    def _shared(self) -> tuple[np.ndarray | None, ...]:
        """Encodes candidates that every request has, and caches the result for the live arms."""
        entries, snapshot = self.offered.take(slice(1)).entries()[0], self.snapshot
        if self.sets is not None:
            return self._encoded(entries)
        arms, encoded = snapshot.arm_encoder.last
        if arms is not snapshot.arms:
            snapshot.arm_encoder.last = snapshot.arms, (encoded := self._encoded(entries))
        return encoded

    def _legal_slots(self, rows: slice) -> np.ndarray:
        """`[B, A]`: the slots that each request may play.

        A logged request in which no candidate has a slot is given all the live arms.
        """
        live, count = self.snapshot.live_slots, rows.stop - rows.start
        if self.sets is None:
            return np.broadcast_to(live, (count, live.shape[1]))
        legal, (entries, real) = (
            np.zeros((count, live.shape[1] + 1), bool),
            self.sets.take(rows).entries(),
        )
        legal[np.nonzero(real)[0], self._slots[entries[real]]] = True
        return np.where(legal[:, :-1].any(axis=1, keepdims=True), legal[:, :-1], live)

    def _encoded(self, entries: np.ndarray) -> tuple[np.ndarray | None, ...]:
        """The `slot`, `arm` and `key` of `Inputs`."""
        snapshot, ids = self.snapshot, self.offered.ids[entries.ravel()]
        slot = snapshot.arms.slots_of(ids).reshape(entries.shape)
        if not snapshot.policy.shares_weights:
            return slot, None, None
        features = snapshot.arm_encoder.encode(self.offered.table(snapshot.arms, entries.ravel()))
        return slot, features.reshape(*entries.shape, -1), named.keys(ids).reshape(entries.shape)


def arm_types(arms: Arms, encoder: Encoder) -> dict[str, ColumnType]:
    """How to read the features of candidates."""
    types = {column.name: ColumnType(column.kind) for column in arms.table.columns}
    return contexts.optional(types | encoder.encoding.types)


def inputs_of(rows: Encoded, legal: np.ndarray, *of_candidates: Any) -> Inputs:
    tokens, amounts = rows.tokens.padded() if rows.tokens else (None, None)
    return Inputs(rows.dense, legal, *of_candidates)._replace(tokens=tokens, amounts=amounts)


def noise_for(policy: Policy, inputs: Inputs, generator: np.random.Generator) -> np.ndarray:
    rows, count = inputs.legal.shape
    return generator.standard_normal((rows, len(policy.models), count), np.float32)


def _decision(
    policy: Policy, inputs: Inputs, generator: np.random.Generator | None, floor: float, top_k: int
) -> Decision:
    """`[B, P]` decisions for P positions: greedy, ranked or single."""
    if generator is None:
        return policy.best(xp, inputs, top_k)
    (rows, count), noise = inputs.legal.shape, noise_for(policy, inputs, generator)
    if top_k > 1:
        return policy.rank(
            xp, inputs, floor, noise, generator.random((2 + count, rows), "f"), top_k
        )
    found = policy.decide(xp, inputs, floor, noise, generator.random((3, rows), "f"))
    return Decision(*(values[:, None] for values in found))
