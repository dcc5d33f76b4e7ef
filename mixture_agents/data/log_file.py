"""A log: contexts, each with the action that was played, its propensity and its reward."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import arms as arms_module
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.logs import ledger
from mixture_agents.data import columns, table_format
from mixture_agents.data.stream import Chunk, Stream
from mixture_agents.data.table import Table
from mixture_agents.data.table_format import ACTION, AGENT, DECISION, PROPENSITY, REWARD
from multi_component.errors import UserError
from multi_component.harness.settings import Problem


@dataclasses.dataclass(frozen=True)
class Decisions:
    """N rows of a log. One whose reward has not arrived has NaN for it, and may lack the rest.

    Attributes:
      contexts: The columns that the run learns from.
      arm: The index of the played arm, or -1 if the run does not know it.
      offered: `[N, A]`, the arms that could have been played.
      agent: The sub-agent that the log names, or NaN.
      keys: What the ledger knows the rows by.
    """

    contexts: Table
    arm: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    offered: np.ndarray
    agent: np.ndarray
    keys: ledger.Keys


class Log(Stream):
    """Reads `problem.log`. `columns` and `arms` are as in `Stream`."""

    def __init__(self, problem: Problem, columns: Mapping[str, Mapping] | None, arms: Arms) -> None:
        given = {name: getattr(problem, name) or name for name in (ACTION, REWARD, PROPENSITY)}
        super().__init__(Path(problem.log or ""), [given[ACTION], DECISION], columns, arms)
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self._at = {role: self._locate(role, name) for role, name in given.items()}
            if len(set(self._at.values())) < len(self._at):
                raise UserError("--action, --reward and --propensity must be different columns.")
            self._agent, self._decision = self.optional(AGENT), self.optional(DECISION)
            ours = [
                self._agent,
                self._decision,
                self.optional(table_format.VERSION),
                self.available,
            ]
            taken = {*self._at.values(), *(index for index in ours if index is not None)}
            expected = self.sample.features(taken) if columns is None else columns
            self.contexts_sample = self.settle(expected)
            taken |= set(map(self.sample.position, expected))
            self.unused = [n for i, n in enumerate(self.cells.names) if n and i not in taken]
            stack.pop_all()

    def played(self) -> list[str]:
        """The different actions."""
        texts = self._distinct(f"c{self._at[ACTION]}")
        return [self.aliases.get(text, text) for text in texts]

    def ever_offered(self) -> list[str]:
        """The different names among the available actions."""
        if self.available is None:
            return []
        names = f"unnest(string_split(c{self.available}, '{table_format.AVAILABLE_SEPARATOR}'))"
        return [name for text in self._distinct(names) for name in self.listed(text)]

    def decisions(self, arms: Arms, width: int = 1) -> Iterator[Decisions]:
        """Checks and yields every row, a chunk at a time."""
        return self.map(lambda chunk: self.read(chunk, arms), max(width, len(arms.names)))

    def read(self, chunk: Chunk, arms: Arms) -> Decisions:
        reward, propensity = self._outcomes(chunk)
        actions = chunk.reader.text(self._at[ACTION], ACTION)
        known = arms.indices([self.aliases.get(t) or t for t in actions.distinct], self.form)
        arm, rewarded = known[actions.codes], ~np.isnan(reward)
        absent = (actions.distinct == "")[actions.codes]
        self._refuse(chunk, ACTION, rewarded & absent, "there is a reward but no action")
        offered = self.offered(chunk, arms)
        if self.available is not None:
            listing = chunk.reader.text(self.available, "")
            unlisted = ~offered[np.arange(len(arm)), arm] & (listing.distinct != "")[listing.codes]
            self._refuse(chunk, ACTION, unlisted & (arm >= 0), "{!r} is not an available action")
        contexts, agent = self.contexts(chunk), np.full(len(arm), np.nan)
        if self._agent is not None:
            [agent] = chunk.reader.numbers([self._agent])
        hashes = _hashes([*_comparable(contexts), arm, reward, propensity])
        keys = ledger.Keys.of(chunk.places, hashes, rewarded, self._ids(chunk))
        return Decisions(contexts, arm, reward, propensity, offered, agent, keys)

    def _locate(self, role: str, name: str) -> int:
        """Our own decisions and Vowpal Wabbit's have the usual names, whatever a run has stored."""
        usual = self.cells.offers is not None or self.cells.find(DECISION)
        name = role if usual and not self.cells.find(name) and self.cells.find(role) else name
        if not self.cells.find(name):
            error = table_format.no_such_column(self.path, name, self.cells.names)
            raise UserError(f"{error} Name the column of each {role} with --{role}.")
        return self.sample.position(name)

    def _distinct(self, expression: str) -> list[str]:
        """The sample goes first, so that a column of ids is refused before it fills the memory."""
        most = 4 * table_format.MAX_ARMS  # One arm may be spelt in a few ways.
        for table in ("sample", "cells"):
            query = f"SELECT DISTINCT v FROM (SELECT {expression} v FROM {table}) WHERE v != ''"
            found = self.cells.database.sql(query).limit(most).fetchall()
            if len(found) == most:
                raise arms_module.too_many(self.path)
        return [text for (text,) in found]

    def _outcomes(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        roles = (REWARD, PROPENSITY)
        reward, propensity = chunk.reader.numbers([self._at[role] for role in roles])
        if np.isinf(reward).any():  # A click may be logged as true or false.
            words = chunk.reader.text(self._at[REWARD], REWARD, f"lower(c{self._at[REWARD]})")
            for word, value in (("false", 0), ("true", 1)):
                reward = np.where((words.distinct == word)[words.codes], value, reward)
        for role, values in zip(roles, (reward, propensity), strict=True):
            index, name = self._at[role], self.cells.names[self._at[role]]
            fault = functools.partial(columns.number_fault, name, may_be_text=False)
            chunk.reader.refuse(index, name, np.isinf(values), fault)
        outside = (propensity.astype(np.float32) <= 0) | (propensity > 1)
        self._refuse(chunk, PROPENSITY, outside, "the propensity {} is outside (0, 1]")
        lacking = np.isnan(propensity) & ~np.isnan(reward)
        self._refuse(chunk, PROPENSITY, lacking, "there is a reward but no propensity")
        return reward, propensity

    def _ids(self, chunk: Chunk) -> np.ndarray | None:
        if self._decision is None:
            return None
        return chunk.reader.text(self._decision, DECISION).take(np.arange(len(chunk.places)))

    def _refuse(self, chunk: Chunk, role: str, flagged: np.ndarray, fault: str) -> None:
        index = self._at[role]
        chunk.reader.refuse(index, self.cells.names[index], flagged, fault.format)


def _comparable(contexts: Table) -> Iterator[np.ndarray]:
    """Each column as numbers that do not depend on the file's format."""
    for column in contexts.columns:
        if column.codes is None:
            yield column.distinct
        else:
            texts = tf.strings.lower(tf.constant(column.distinct, tf.string))
            yield tf.strings.to_hash_bucket_fast(texts, 2**24).numpy()[column.codes]


def _hashes(values: list[np.ndarray]) -> np.ndarray:
    """A uint64 for each row. Adding 0 turns -0 into 0."""
    rows = np.stack(values, axis=1, dtype=np.float32, casting="unsafe") + np.float32(0)
    return tf.fingerprint(rows).numpy().view(np.uint64)[:, 0]
