"""The policy that answers requests: a run's export, with the trainer's latest weights in it."""

import collections
import dataclasses
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.acting import requests
from mixture_agents.bandits.acting.answers import Answerer, Contexts
from mixture_agents.bandits.acting.requests import RequestBatch
from mixture_agents.bandits.deciding import Decider, Seeds
from mixture_agents.bandits.storage import gin_text
from mixture_agents.bandits.tf import export
from mixture_agents.bandits.tf.export import BanditPolicy
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.features.encoding import Encoding
from mixture_agents.data.table_format import CANDIDATES, DECIDED, POSITION
from mixture_agents.serving import strings
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.contexts import ContextChecker
from mixture_agents.serving.store import Record, Request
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


class ServedPolicy:
    """Use it from one thread. Another may make the next `Version` meanwhile."""

    def __init__(self, run: RunDirectory) -> None:
        self._settings = gin_text.read(run.config.read_text(encoding="utf-8"))
        self._answer = Answerer(Seeds(secrets.randbits(31)))
        self.current = Version.of(export.read(run.exported()))
        self._check = ContextChecker(self.current.policy.metadata, self._settings)

    def adopt(self, version: Version) -> None:
        export.assign(version.policy, version.values)
        self.current, self._check = version, ContextChecker(version.policy.metadata, self._settings)

    def decide(self, asked: Sequence[Decide]) -> list[Request | Exception]:
        """Each request with its decisions, or its fault. Those alike are decided together."""
        groups, found = collections.defaultdict(list), dict[int, Any]()
        for index, (given, top_k) in enumerate(asked):
            try:
                requests.check_top_k(top_k, self.current.policy.metadata)
                found[index] = Request(context := self._check(given), [])
                group = top_k, isinstance(context.get(CANDIDATES), list)
                groups[group].append(context | {_REQUEST: index})
            except UserError as error:
                found[index] = error
        for (top_k, _), rows in groups.items():
            self._decide(rows, top_k, found)
        return [found[index] for index in range(len(asked))]

    def _decide(self, rows: list[Record], top_k: int, found: dict[int, Any]) -> None:
        """If some rows have a fault, each half is tried, so that it is told to its own caller."""
        policy, keys = self.current.policy, [*DECIDED, *[POSITION] * (top_k > 1)]
        try:
            readable, _ = strings.moved(rows, policy.metadata, self._settings.form, known_only=True)
            contexts = Contexts(readable, (), self._settings)
            for record in self._answer(policy, self.current.decider, contexts, top_k):
                found[record[_REQUEST]].decisions.append({key: record[key] for key in keys})
        except Exception as error:
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if rows[1:] else ():
                self._decide(half, top_k, found)
            if len(rows) == 1:
                refusal = UserError(str(error).replace(", row 1:", ":"))
                found[rows[0][_REQUEST]] = refusal if isinstance(error, UserError) else error


_REQUEST = "\0request"  # No caller's column has this name, which is not printable.


def _encoder(known: Encoder, encoding: Encoding | None) -> Encoder:
    return known if encoding in (None, known.encoding) else Encoder(encoding or Encoding())
