"""The policy that answers requests: a run's export, with the trainer's latest weights in it."""

import collections
import dataclasses
import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits import export, gin_text, requests, runs
from mixture_agents.bandits.answers import Answerer, Contexts
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.deciding import Decider, Seeds
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.requests import RequestBatch
from mixture_agents.data.encoder import Encoder
from mixture_agents.data.encoding import Encoding
from mixture_agents.data.records import TEXT
from mixture_agents.data.table_format import CANDIDATES, POSITION, fold
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.store import Record
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


class Weights(NamedTuple):
    """A newer version of a policy, which fits any export of the same `shape`."""

    shape: tuple[Any, ...]
    version: str
    encodings: tuple[Encoding | None, Encoding | None]
    values: list[np.ndarray]


def shape_of(policy: BanditPolicy) -> tuple[Any, ...]:
    return policy.metadata.width, policy.metadata.arms.digest, policy.sub_agents


@dataclasses.dataclass(frozen=True)
class Version:
    """A policy that is ready to decide. `values` are still to be put into its export."""

    policy: BanditPolicy
    decider: Decider
    values: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, policy: BanditPolicy) -> "Version":
        """Traces what a request would otherwise wait for."""
        version = cls(policy, Decider(policy.proposer, False, policy.floor))
        version.decider([RequestBatch(slice(0, 1), *requests.blank(policy))], Seeds(0))
        return version

    def with_weights(self, weights: Weights) -> "Version":
        known, (own, by_arm) = self.policy, weights.encodings
        changes = {
            "metadata": dataclasses.replace(known.metadata, encoding=own, arm_encoding=by_arm),
            "encoder": _encoder(known.encoder, own),
            "arm_encoder": _encoder(known.arm_encoder, by_arm),
        }
        policy = dataclasses.replace(known, version=weights.version, **changes)  # type: ignore[arg-type]
        requests.blank(policy)
        return Version(policy, self.decider, weights.values)

    @functools.cached_property
    def spellings(self) -> dict[str, str]:
        """The run's columns, by their folded names and paths."""
        metadata = self.policy.metadata
        paths = {fold(path.removesuffix(TEXT)): name for name, path in metadata.paths.items()}
        # The trainer would take a caller's `position` for a place in a ranking.
        return (
            {POSITION: f"context_{POSITION}"}
            | paths
            | {fold(name): name for name in metadata.columns}
        )

    def respelt(self, context: Record) -> Record:
        """Checks alone what would pass unnoticed among other requests' rows."""
        context = {self.spellings.get(fold(name), name): cell for name, cell in context.items()}
        lists = [cell for name, cell in context.items() if fold(name) == CANDIDATES]
        if CANDIDATES not in self.spellings and not all(isinstance(c, list | None) for c in lists):
            raise UserError(f'{CANDIDATES} must be a list, as in ["hat", {{"id": "cap"}}].')
        for name, wanted in self.policy.encoder.encoding.types.items():
            if wanted.required and name not in context:
                raise UserError(f"The context has no column {name!r}; give null if it is unknown.")
        return context


class ServedPolicy:
    """Use it from one thread. Another may make the next `Version` meanwhile."""

    def __init__(self, run: RunDirectory, log: Callable[[str], None]) -> None:
        self._settings = gin_text.read(run.config.read_text(encoding="utf-8"))
        self._answer = Answerer(Seeds(secrets.randbits(31)))
        self._with_catalogue = functools.cache(lambda: Version.of(runs.with_catalogue(run, log)))
        self.current = Version.of(export.read(run.exported()))

    def adopt(self, version: Version) -> None:
        export.assign(version.policy, version.values)
        self.current = version

    def decide(self, asked: Sequence[Decide]) -> list[list[Record] | UserError]:
        """Each request's decisions, or its fault. Those that are alike are decided together."""
        groups, found = collections.defaultdict(list), dict[int, Any]()
        for index, (context, top_k) in enumerate(asked):
            try:
                requests.check_top_k(top_k, self.current.policy.metadata)
                group = top_k, isinstance(context.get(CANDIDATES), list)
                groups[group].append(self.current.respelt(context) | {_REQUEST: index})
            except UserError as error:
                found[index] = error
        for (top_k, is_listed), rows in groups.items():
            self._decide(rows, top_k, is_listed, found)
        return [found[index] for index in range(len(asked))]

    def _decide(
        self, rows: list[Record], top_k: int, is_listed: bool, found: dict[int, Any]
    ) -> None:
        """If some rows have a fault, each half is tried, so that it is told to its own caller."""
        try:
            is_fixed = isinstance(self.current.policy.metadata.arms, Arms)
            version = self._with_catalogue() if is_listed and is_fixed else self.current
            contexts = Contexts(rows, (), self._settings)
            for record in self._answer(version.policy, version.decider, contexts, top_k):
                found.setdefault(record.pop(_REQUEST), []).append(record)
        except UserError as error:
            if len(rows) == 1:
                found[rows[0][_REQUEST]] = UserError(str(error).replace(", row 1:", ":"))
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if rows[1:] else ():
                self._decide(half, top_k, is_listed, found)


_REQUEST = "\0request"  # No caller's column has this name, which is not printable.


def _encoder(known: Encoder, encoding: Encoding | None) -> Encoder:
    return known if encoding in (None, known.encoding) else Encoder(encoding or Encoding())
