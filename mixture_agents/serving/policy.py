"""The policy that answers requests: a `Bandit` that adopts what is learnt elsewhere."""

import collections
import functools
import threading
import time
from collections.abc import Sequence
from typing import Any

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.acting import requests
from mixture_agents.bandits.acting.pacing import Pacer
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.logs.holdouts import HOLDOUT
from mixture_agents.data.table_format import AVAILABLE, CANDIDATES, DECIDED, POSITION, STAMP
from mixture_agents.serving import revisions, strings
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.contexts import ContextChecker
from mixture_agents.serving.store import Record, Request
from multi_component.errors import UserError

_REQUEST = "\0request"  # No caller's column has this name, which is not printable.
_MOST_DIRECT = 32  # More rows are quicker as a table.


class ServedPolicy:
    """It shares no lock with the trainer's `Bandit`, so no request waits for a batch or a save.

    Attributes:
      pinned: The name of the version that it serves, if that is pinned.
    """

    def __init__(self, learner: Learner, pinned: str | None = None) -> None:
        self._bandit = revisions.as_bandit(learner)
        self._lock, self._has_met_candidates = threading.Lock(), False
        self.adopt(learner, pinned)

    @property
    def learner(self) -> Learner:
        return bandits.learner_of(self._bandit)

    @property
    def pacer(self) -> Pacer:
        return bandits.pacer_of(self._bandit)

    def pace_on(self, stored: dict[str, Any] | None) -> None:
        bandits.pace_on(self._bandit, stored)

    def checked(self, context: Record) -> Record:
        return self._check(context)

    def adopt(self, learner: Learner, pinned: str | None = None) -> Learner:
        """Returns what it now serves: that one, with any model that requests have needed."""
        if self._has_met_candidates and not learner.mixture.shares_weights:
            (learner := learner.copy()).share_weights()
        check = ContextChecker(learner)
        with self._lock:
            bandits.adopt(self._bandit, learner)
            self._check, self.pinned = check, pinned
        return learner

    def decide(self, asked: Sequence[Decide]) -> list[Request | Exception]:
        """Each request with its decisions, or its fault. Those alike are decided together."""
        groups, found = collections.defaultdict(list), dict[int, Any]()
        stamp = {STAMP: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
        with self._lock:
            learner = self.learner
            for index, (given, top_k) in enumerate(asked):
                try:
                    requests.check_top_k(top_k, learner.features.encoding.columns)
                    found[index] = Request((context := self._check(given)) | stamp, [])
                    group = top_k, isinstance(context.get(CANDIDATES), list)
                    groups[group].append(context | {_REQUEST: index})
                except UserError as error:
                    found[index] = error
            for (top_k, is_listed), rows in groups.items():
                is_direct = top_k == 1 and not (is_listed or learner.mixture.shares_weights)
                is_direct &= len(rows) <= _MOST_DIRECT
                self._decide(rows, top_k, is_direct, found)
            self._has_met_candidates |= self.learner is not learner
        return [found[index] for index in range(len(asked))]

    def _decide(self, rows: list[Record], top_k: int, is_direct: bool, found: dict) -> None:
        """If some rows have a fault, each half is tried, so that it is told to its own caller."""
        decide, keys = self._bandit.decide, [*DECIDED, *[POSITION] * (top_k > 1)]
        keys += [HOLDOUT] * (top_k == 1 and self.learner.rules.holdout is not None)
        try:
            readable, _ = strings.moved(rows, self.learner, known_only=True)
            known = {*self.learner.features.encoding.listed, AVAILABLE}  # Others pass for columns.
            is_direct &= all(k in known for r in rows for k, v in r.items() if type(v) is list)
            each = functools.partial(bandits.decide_each, self._bandit)
            for row in each(readable) if is_direct else decide(readable, top_k=top_k):
                found[row[_REQUEST]].decisions.append({key: row[key] for key in keys})
        except Exception as error:
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if rows[1:] else ():
                self._decide(half, top_k, is_direct, found)
            if len(rows) == 1:
                refusal = UserError(str(error).replace(", row 1:", ":"))
                found[rows[0][_REQUEST]] = refusal if isinstance(error, UserError) else error
