"""Learns a store's settled decisions, saves the run, and tells the server its new weights.

It starts from the checkpoint and from the last decision that the store knows to be in one. The
ledger skips any that are in the checkpoint all the same, so after a crash each is learnt once.
"""

import collections
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits import export
from mixture_agents.data.table_format import BOOKKEEPING, CANDIDATES, ID, POSITION
from mixture_agents.serving.admission import Admission
from mixture_agents.serving.policy import Weights, shape_of
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED, Record, StoreReader
from mixture_agents.serving.trainer_process import TRAINERS_COUNTS, Progress
from multi_component.errors import UserError, cause

_MOST_ROWS, _MOST_BYTES = 8192, 8_000_000
_REST_SECONDS, _REST_FACTOR = (0.1, 10.0), 2  # It rests this many times as long as it has worked.


class Trainer:
    """Call `step` again and again, resting for as long as it says; and last, `finish`."""

    def __init__(self, settings: ServiceSettings, tell: Callable[[Progress], None]) -> None:
        self._settings, self._tell = settings, tell
        self._bandit = bandits.load(settings.run)
        self._learner = bandits.prepare_to_serve(self._bandit)
        self._store = StoreReader(settings.store_folder)
        self._admit = Admission(self._learner.settings.form)
        stored = self._store.counts()
        self._counts = collections.Counter({name: stored.get(name, 0) for name in TRAINERS_COUNTS})
        self._saved, self._saved_at, self._fault = dict(self._counts), time.monotonic(), ""
        policy = bandits.policy_of(self._bandit)
        self._exported = shape_of(policy) if export.is_of(settings.run.policy, policy) else None
        self._publish(is_due=False)

    def step(self) -> float:
        started = time.monotonic()
        rows, last = self._store.settled(self._counts[CONSUMED], _MOST_ROWS, _MOST_BYTES)
        if rows:
            before = self._admit.left_out
            self._learn(self._admit(rows, self._learner.metadata))
            self._counts["values_not_learnt"] += self._admit.left_out - before
            self._counts[CONSUMED] = last
        worked = time.monotonic() - started
        is_due = started - self._saved_at > self._settings.save_every
        if rows or (is_due and self._has_news):
            self._publish(is_due)
        is_behind = bool(rows) and bool(self._store.settled(last + _MOST_ROWS // 2, 1, 1)[0])
        return (
            0.0
            if is_behind
            else min(max(_REST_FACTOR * worked, _REST_SECONDS[0]), _REST_SECONDS[1])
        )

    def finish(self) -> None:
        while self._store.settled(self._counts[CONSUMED], 1, 1)[0]:
            self.step()
        self._publish(is_due=True)
        if self._fault:
            raise UserError(self._fault)

    @property
    def _has_news(self) -> bool:
        return self._counts[CONSUMED] != self._saved[CONSUMED] or self._exported is None

    def _learn(self, rows: list[Record]) -> None:
        """A context may have come before its columns' types were known, and not fit them now."""
        try:
            found = self._bandit.learn(rows)
        except UserError as error:
            if rows[1:]:
                self._learn(rows[: len(rows) // 2])
                self._learn(rows[len(rows) // 2 :])
            else:
                self._learn_without_context(rows[0], error)
            return
        self._counts["rows_learnt"] += found["rows_learnt"] + found["rows_already_learnt"]
        self._counts["rows_not_learnt"] += found["rows_with_wild_reward"]

    def _learn_without_context(self, row: Record, fault: UserError) -> None:
        bare: dict[str, Any] = dict.fromkeys(self._learner.metadata.columns)
        bare |= {name: row[name] for name in BOOKKEEPING if name in row and name not in bare}
        if isinstance(bare.get(CANDIDATES), list):
            bare[CANDIDATES] = [c.get(ID) if isinstance(c, dict) else c for c in bare[CANDIDATES]]
        if not isinstance(bare.get(POSITION), int):
            bare.pop(POSITION, None)
        if not self._counts["rows_without_context"] + self._counts["rows_not_learnt"]:
            self._learner.log(f"Warning: {fault} Such rows are counted in /v1/status.")
        try:
            self._bandit.learn([bare])
            self._counts.update(["rows_learnt", "rows_without_context"])
        except UserError:
            self._counts["rows_not_learnt"] += 1

    def _publish(self, is_due: bool) -> None:
        """Weights of a new shape need a new export."""
        policy = bandits.policy_of(self._bandit)
        shape = shape_of(policy)
        if (is_due and self._has_news) or (shape != self._exported and (is_due or not self._fault)):
            self._save(shape)
        encodings = policy.metadata.encoding, policy.metadata.arm_encoding
        values = [variable.numpy() for variable in self._learner.model.acting_variables]
        weights = (
            Weights(shape, policy.version, encodings, values) if shape == self._exported else None
        )
        self._tell(Progress(dict(self._counts), self._saved, weights, self._fault))

    def _save(self, shape: tuple[Any, ...]) -> None:
        """If the disk is full, learning goes on. If another has trained the run, it ends."""
        try:
            self._bandit.save(self._settings.root_dir)
            self._saved, self._exported, self._fault = dict(self._counts), shape, ""
        except (OSError, tf.errors.OpError) as error:
            self._fault = f"The run could not be saved: {cause(error)}"
        self._saved_at = time.monotonic()
