"""Learns from a log, each row once. `Bandit.learn` and `mixture-train --log` are both this."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.arms.candidate_sets import SHORTLIST
from mixture_agents.bandits.learning import corrections, intake, leakage, lifts, opening, remarks
from mixture_agents.bandits.learning.history import REWARD
from mixture_agents.bandits.learning.keys import Keys
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.data.columns import Table
from mixture_agents.data.features.encoder import Encoded
from mixture_agents.data.logs.log import Log
from mixture_agents.data.table_format import NO_PROPENSITY, LogColumns
from multi_component.harness.settings import next_log_step

WINDOW = 1000  # Rows.
# Between checks for new features, when rows come a few at a time. It doubles with the run.
_ROWS_BETWEEN_LOOKS = 32
_MOST_SAMPLED = 32_768


class LogTraining:
    """Teaches one log to a learner. Call `begin`, and then `advance` until no row is left.

    The constructor checks the whole log, and changes nothing.

    Args:
      learner: What those two change.
      log: The rows.
      arms: Those that the run will have with them.

    Attributes:
      found: What the log holds.
      left: The rows that are still to be learnt.
    """

    def __init__(self, learner: Learner, log: Log, arms: Arms) -> None:
        self._learner, self._log, self._name = learner, log, str(log.name)
        self._rows, stopped = opening.for_run(learner, log, arms), learner.progress
        is_same = stopped.get("log") == self._name
        self.found = intake.take_in(self._rows, learner, is_counted=is_same)
        self._is_resumed = is_same and stopped["rows"] == self.found.fresh
        if is_same and not self._is_resumed:
            self.found = intake.take_in(self._rows, learner)
        self.left = self.found.fresh

    def begin(self) -> None:
        """Makes room for the log's arms and values, and says what it holds."""
        learner, found, log, stopped = self._learner, self.found, self._log, self._learner.progress
        features = learner.features
        remarks.describe(found, log, learner, self._rows.arms)
        learner.set_arms(self._rows.arms)
        if found.needs_shared_model:
            learner.share_weights()
        features.paths, learner.positions = (
            features.paths | dict(log.source.new_paths),
            found.positions,
        )
        features.weight = log.weight_column or features.weight
        if "log" in stopped and not self._is_resumed:
            learner.is_provisional = False  # Its window holds rows that were never learnt.
            if not found.learnt and stopped["log"] != self._name:
                rows, name = stopped["rows"], stopped["log"]
                learner.say(f"Warning: {rows:,} rows of {name} were not reached; give it again.")
        count, total, _ = learner.record.history.series(REWARD).sum(axis=0)
        self._centre = (total + found.rewards.sum()) / (count + len(found.rewards) or 1)
        learner.ledger.begin(found.scan, learner.clock)
        corrections.rescale(learner, found.scale)
        for rows, keys, earlier in found.corrections:
            corrections.correct(learner, self._for_models(rows, rows.step), earlier, self._centre)
            learner.ledger.note(keys, rows.reward, rows.step)
            learner.lifts = learner.lifts.with_unplaced(
                rows.take(np.flatnonzero(keys.groups != b""))
            )
        if found.corrections:
            corrections.teach_unvaried(learner)
        if learner.lifts.unplaced and features.is_news("unplaced"):
            learner.say(f"Warning: {lifts.UNPLACED.format(learner.lifts.unplaced)}")
        if found.fresh and not self._is_resumed:
            self._adapt_features()
        if found.fresh:
            self._warn_of_outcomes()
        self._parts, self._taken = self._fresh_parts(), 0
        self._part: tuple[LoggedRows, Keys, Encoded] | None = None
        self._note_progress()

    def advance(self, to_step: float) -> None:
        """Learns whole batches, whose sizes depend on the step alone: a resume changes nothing."""
        learner = self._learner
        while self.left and learner.steps < to_step:
            if self._part is None or self._taken == len(self._part[0]):
                self._part, self._taken = next(self._parts), 0
            rows, keys, features = self._part
            most = min(
                len(rows),
                self._taken + to_step - learner.steps + learner.settings.max_log_batch_size,
            )
            rest = np.arange(self._taken, len(rows) if (rows.count != 1).any() else int(most))
            rows, features = (
                rows.take(rest).numbered(learner.clock),
                features[rest[0] : rest[-1] + 1],
            )
            proposal_probability = learner.train(rows, features, to_step)
            rows = (
                rows
                if len(proposal_probability) == len(rows)
                else rows.take(np.arange(len(proposal_probability)))
            )
            learner.ledger.add(keys.take(rest[: len(rows)]), rows.reward, rows.step)
            corrections.hold_largest(learner, rows)
            corrections.hold_unvaried(learner, rows)
            known = None if self._log.stand_in == NO_PROPENSITY else proposal_probability
            mixture = learner.mixture
            learner.record.add_log(rows, known, mixture.trust, self._centre, mixture.shares_weights)
            taught = learner.taught(rows, known)
            learner.lifts = learner.lifts.with_rows(taught, bool(learner.rules.holdout))
            self._taken, self.left = self._taken + len(rows), self.left - len(rows)
            self._note_progress()

    def advance_by_batch(self, to_step: float) -> None:
        """Advances one batch at a time, so that the record does not depend on `to_step`."""
        while self.left and self._learner.steps < to_step:
            self.advance(self._learner.steps + 1)

    def _note_progress(self) -> None:
        self._learner.progress = {"log": self._name, "rows": self.left} if self.left else {}

    def _warn_of_outcomes(self) -> None:
        """Rows in memory are examined once for each power of two of their number, and width."""
        learner, log, features = self._learner, self._log, self._learner.features
        size = log.source.rows.bit_length(), len(features.encoding.columns)
        if log.source.is_file or features.is_news("examined", size):
            rows = self._rows.sample
            if log.stand_in == NO_PROPENSITY:  # Its actions may well depend on its columns.
                rows = dataclasses.replace(rows, propensity=np.ones(len(rows)))
            for name, text in leakage.warnings(rows):
                if features.is_news("outcome", name) or log.source.is_file:
                    learner.say(f"Warning: {text}")

    def _adapt_features(self) -> None:
        learner, log, earlier = self._learner, self._log, self._learner.window
        before, features = len(earlier or ()), learner.features
        is_full, recent = (after := before + self.found.fresh) >= WINDOW, earlier
        for rows, _ in () if is_full else map(self._fresh, *zip(*self._rows, strict=True)):
            rows = rows.numbered(learner.clock + len(recent or ()) - before)
            recent = recent.followed_by(rows, learner.arms) if recent else rows
        refits = learner.is_provisional and (is_full or after.bit_length() > before.bit_length())
        has_new_columns = log.sample.by_name().keys() - features.encoding.columns.keys() or (
            log.listed
            and log.listed.features.by_name().keys() - features.arm_encoder.encoding.columns.keys()
        )
        between = _ROWS_BETWEEN_LOOKS << (learner.steps // WINDOW).bit_length()
        is_due = is_full or before // between < after // between
        if refits or is_due or has_new_columns:
            tables = [recent.contexts] if recent else []
            table = _joined(tables + [_spread(log.sample)] * is_full)
            if learner.mixture.shares_weights:
                learner.adapt_arm_features(self._candidates(recent, is_full), anew=refits)
            if refits:
                learner.fit_features(table, is_full, log.source.is_file)
                self._learn_again(earlier)
            else:
                learner.extend_features(table, log.source.is_file)
        learner.window = None if is_full else recent
        learner.is_provisional &= not is_full

    def _candidates(self, recent: LoggedRows | None, is_full: bool) -> Table:
        """The features of recent candidates, with a sample of the log's if the window is full."""
        parts, arms = [recent] if recent else [], self._learner.arms
        if is_full:
            rows = self._rows.sample
            parts.append(
                rows.take(np.arange(0, len(rows), 1 + len(rows) * SHORTLIST // _MOST_SAMPLED))
            )
        lists = [rows.shortlisted(arms, np.arange(len(rows))).candidates for rows in parts]
        return _joined([sets.table(arms, np.arange(len(sets.ids))) for sets in lists if sets])

    def _learn_again(self, earlier: LoggedRows | None) -> None:
        """Teaches the earlier rows again, after a new encoding has reset the mixture."""
        learner = self._learner
        rewards = np.append(self.found.rewards, earlier.reward if earlier else [])
        if len(tame := rewards[np.abs(rewards) <= learner.rewards.limit]):
            learner.rewards = dataclasses.replace(
                learner.rewards, origin=intake.reward_origin(tame)
            )
            if not learner.mixture.takes_raw_rewards:
                learner.mixture.reward_range = intake.reward_range(tame)
        if earlier:
            rows = self._for_models(earlier, np.arange(len(earlier)))
            learner.train_again(rows, learner.features.encoder(rows.contexts))

    def _fresh_parts(self) -> Iterator[tuple[LoggedRows, Keys, Encoded]]:
        encoder = self._learner.features.encoder

        def encoded(*chunk: LoggedRows | Keys) -> tuple[LoggedRows, Keys, Encoded]:
            rows, keys = self._fresh(*chunk)  # type: ignore[arg-type]
            return rows, keys, encoder(rows.contexts)

        return (part for part in self._rows.map(encoded, encoder.encoding.width) if len(part[0]))

    def _fresh(self, rows: LoggedRows, keys: Keys) -> tuple[LoggedRows, Keys]:
        """The rows to learn from, each with a shortlist that depends on that row alone."""
        if not (is_fresh := self.found.to_learn.has(keys.places)).all():
            rows, keys = rows.take(np.flatnonzero(is_fresh)), keys.take(is_fresh)
        return self._for_models(rows, (keys.hashes >> 32).astype(int) + keys.places), keys

    def _for_models(self, rows: LoggedRows, draws: np.ndarray) -> LoggedRows:
        if self._learner.mixture.shares_weights:
            return rows.shortlisted(self._rows.arms, draws)
        sets = rows.candidates and dataclasses.replace(rows.candidates, given_ids=np.zeros(0))
        return dataclasses.replace(rows, candidates=sets)


def learn(learner: Learner, given: Any, names: LogColumns, weight: str | None) -> dict[str, int]:
    """Learns the whole of a file or of a table in memory, and returns the counts of its rows."""
    with opening.opened(learner, given) as source:
        if not source.rows and not source.is_file:
            return dict.fromkeys(["rows_learnt", *intake.COUNTS], 0)
        log = opening.as_log(learner, source, names, weight)
        training = LogTraining(
            learner, log, intake.arms_after(learner.arms, log, False, learner.most_arms)
        )
        training.begin()
        while training.left:  # The curve's points are at steps that do not depend on the calls.
            training.advance(point := next_log_step(learner.steps, None))
            learner.record.check_loss(learner.steps)
            if learner.steps >= point:
                learner.record.curve.append(
                    (learner.steps, learner.record.measure(learner.mixture.trained))
                )
    return {"rows_learnt": training.found.fresh, **training.found.counts()}


def _joined(tables: list[Table]) -> Table:
    return tables[0].followed_by(tables[1]) if tables[1:] else tables[0]


def _spread(table: Table) -> Table:
    if table.rows <= _MOST_SAMPLED:
        return table
    return table.take(np.sort(np.random.default_rng(0).permutation(table.rows)[:_MOST_SAMPLED]))
