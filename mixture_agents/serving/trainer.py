"""Learns the decisions that it is given, saves the run, and gives its weights."""

import collections
import logging
from typing import Any

import tensorflow as tf

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.tf import export
from mixture_agents.data.table_format import BOOKKEEPING, CANDIDATES, ID, POSITION
from mixture_agents.serving.admission import Admission
from mixture_agents.serving.policy import Weights, shape_of
from mixture_agents.serving.store import Record, Row, as_records
from multi_component.errors import UserError, cause
from multi_component.harness import checkpoints
from multi_component.harness.run_directory import RunDirectory

_LOGGER = logging.getLogger("mixture_agents")


class Trainer:
    """After any exception it may be half changed, and must not be used again."""

    def __init__(self, run: RunDirectory) -> None:
        self._run, self._bandit = run, bandits.load(run)
        self._learner = bandits.prepare_to_serve(self._bandit)
        self._admit, self._has_warned = Admission(self._learner.settings.form), False
        policy = bandits.policy_of(self._bandit)
        self._exported = shape_of(policy) if export.is_of(run.policy, policy) else None

    def opened(self) -> tuple[str, bool]:
        """The version of the checkpoint's policy, and whether a newer checkpoint is damaged."""
        folder = self._run.checkpoints
        sound = checkpoints.newest_sound(folder, lambda _: None)
        return bandits.policy_of(self._bandit).version, sound != checkpoints.newest_first(folder)[0]

    def learn(self, rows: list[Row]) -> dict[str, int]:
        """Returns what to add to the service's counts."""
        counts = collections.Counter[str]()
        if rows and (admitted := self._admit(as_records(rows), self._learner.metadata, counts)):
            self._learn(admitted, counts)
        return counts

    def weights(self) -> Weights | None:
        """None if they have a new shape, and so need a new export."""
        policy = bandits.policy_of(self._bandit)
        if (shape := shape_of(policy)) != self._exported:
            return None
        encodings = policy.metadata.encoding, policy.metadata.arm_encoding
        values = [variable.numpy() for variable in self._learner.model.acting_variables]
        return Weights(shape, policy.version, encodings, values)

    def save(self) -> tuple[str, str]:
        """The policy's version, and the disk's fault if it has one."""
        policy = bandits.policy_of(self._bandit)
        try:
            self._bandit.save(self._run.root)
        except tf.errors.InvalidArgumentError:  # That is a graph's fault.
            raise
        except (OSError, tf.errors.OpError) as error:
            return policy.version, cause(error) or type(error).__name__
        self._exported = shape_of(policy)
        return policy.version, ""

    def _learn(self, rows: list[Record], counts: collections.Counter[str]) -> None:
        """A context may have come before its columns' types were known, and not fit them now."""
        try:
            found = self._bandit.learn(rows)
        except UserError as error:
            if rows[1:]:
                self._learn(rows[: len(rows) // 2], counts)
                self._learn(rows[len(rows) // 2 :], counts)
            else:
                counts.update(self._learn_without_context(rows[0], error))
            return
        counts["rows_learnt"] += found["rows_learnt"] + found["rows_already_learnt"]
        counts["rows_not_learnt"] += found["rows_with_wild_reward"]

    def _learn_without_context(self, row: Record, fault: UserError) -> list[str]:
        """Returns the counts that the row is in."""
        bare: dict[str, Any] = dict.fromkeys(self._learner.metadata.columns)
        bare |= {name: row[name] for name in BOOKKEEPING if name in row and name not in bare}
        if isinstance(bare.get(CANDIDATES), list):
            bare[CANDIDATES] = [c.get(ID) if isinstance(c, dict) else c for c in bare[CANDIDATES]]
        if not isinstance(bare.get(POSITION), int):
            bare.pop(POSITION, None)
        if not self._has_warned:
            _LOGGER.warning("%s Such rows are counted in /v1/status.", fault)
            self._has_warned = True
        try:
            is_wild = self._bandit.learn([bare])["rows_with_wild_reward"]
        except UserError:
            return ["rows_not_learnt"]
        return ["rows_not_learnt"] if is_wild else ["rows_learnt", "rows_without_context"]
