"""Learns from logs, each row once. `Bandit.learn` and `mixture-train --log` are both this."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import (
    arm_encoder,
    clusters,
    conversion,
    intake,
    leakage,
    transfer,
    wild_rewards,
    window,
)
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.candidate_sets import SHORTLIST
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.intake import Intake
from mixture_agents.bandits.keys import Keys
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.ledger import Ledger
from mixture_agents.bandits.logged import Decisions, LoggedDecisions
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.bandits.record import Record
from mixture_agents.bandits.replay import EncodedDecisions, Replay
from mixture_agents.bandits.running_means import RunningMeans
from mixture_agents.bandits.window import Window
from mixture_agents.data.columns import Table
from mixture_agents.data.log import Log
from mixture_agents.data.table_format import NO_PROPENSITY
from mixture_agents.mixture.policy import UNNAMED
from multi_component.harness.stepper import Stepper

_ROWS_BETWEEN_LOOKS = 32  # For what is new, when rows come a few at a time.
_MOST_LOADED, _MOST_SAMPLED = 65_536, 32_768  # Rows.
_MOST_CANDIDATE_VALUES = 16_000_000
_MOST_PIECES, _PIECES_PER_ROW = 16_384, 256  # That counted rows are cut into, at a time.

_Part = tuple[EncodedDecisions, Decisions, Keys]


@dataclasses.dataclass(frozen=True)
class CheckedLog:
    """A log that has been read through, and the arms that the run will have with it."""

    decisions: LoggedDecisions
    arms: Arms | Catalogue
    intake: Intake
    is_resumed: bool


class LogTrainer:
    """For each log: `check` it, which changes nothing; `begin` it; `advance` until none is `left`.

    Attributes:
      learner: What it trains.
      ledger: The rows learnt so far.
      left: The log's rows that are still to be learnt.
      record: What the report shows of them.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner, stored = learner, learner.metadata
        self.ledger, self.left = Ledger(stored.ledger), 0
        self._window = Window.from_json(stored.window) if stored.window else Window()
        self._window.is_provisional |= stored.encoding is None
        learner.update(window=self._window.to_json(), plays_table=False)
        self.record = Record(stored.history)
        self._replay: Replay | None = None
        self._means: RunningMeans | None = None
        self._parts: Iterator[_Part] = iter(())
        self._loaded: tuple[Decisions, Keys] | None = None
        self._taken = 0
        self._name, self._has_propensities = "", True
        self._suspects: set[str] = set()
        self._unused: set[str] = set()
        self._hinted: set[str] = set()
        self._examined: tuple[int, int] = (0, 0)

    @property
    def means(self) -> RunningMeans:
        self._means = self._means or RunningMeans(self.learner.model.agent.sub_agents)
        return self._means

    @property
    def stepper(self) -> Stepper:
        return self._current_replay().stepper

    @property
    def state(self) -> dict[str, Any]:
        return {**self.means.state, "stepper": self.stepper}

    @property
    def metadata(self) -> BanditMetadata:
        return dataclasses.replace(
            self.learner.metadata,
            ledger=self.ledger.to_json(),
            history=self.record.history.to_json(),
        )

    def check(self, log: Log, arms: Arms | Catalogue) -> CheckedLog:
        stored = self.learner.metadata
        if log.listed is not None:
            self.learner.check_takes_candidates()
        self.learner.check_arms(arms)
        decisions = LoggedDecisions(log, arms, stored)
        is_same = bool(stored.unfinished and stored.unfinished["log"] == str(log.name))
        found = intake.take_in(decisions, self.ledger, stored, is_counted=is_same)
        is_resumed = stored.unfinished == {"log": str(log.name), "rows": found.fresh}
        if is_same and not is_resumed:
            found = intake.take_in(decisions, self.ledger, stored)
        return CheckedLog(decisions, arms, found, is_resumed)

    def set_arms(self, arms: Arms | Catalogue) -> None:
        learner, before = self.learner, self.learner.arms
        learner.set_arms(arms)
        if isinstance(before, Arms) and isinstance(arms, Catalogue):
            self._window = conversion.window(self._window, before, arms, learner.settings.form)
            learner.update(window=self._window.to_json())
            self.record.forget_sample()
            if earlier := self._means:  # It has the shares of other sub-agents.
                self._means = None
                transfer.copy(*(tf.train.Checkpoint(**m.state) for m in (earlier, self.means)))

    def begin(self, checked: CheckedLog) -> None:
        """Makes room for the log's arms and values, and says what it holds."""
        learner, found, log = self.learner, checked.intake, checked.decisions.log
        before, unfinished = learner.arms, learner.metadata.unfinished
        if not log.source.is_file:  # Its like may come in every call.
            log.unused = {name: why for name, why in log.unused.items() if name not in self._unused}
        self._unused.update(log.unused)
        intake.describe(found, log, before, checked.arms, learner.log)
        for name in log.weight_hints.keys() - self._hinted:
            learner.log(f"Warning: {log.weight_hints[name]}")
        self._hinted.update(log.weight_hints)
        learner.update(weight=log.weight_column or learner.metadata.weight)
        self.set_arms(checked.arms)
        self._count_rewards(found)
        learner.update(paths=learner.metadata.paths | log.new_paths, positions=found.positions)
        if unfinished and not checked.is_resumed:
            self._window.is_provisional = False  # It holds rows that were never learnt.
            if not found.learnt and unfinished["log"] != str(log.name):
                rows, name = unfinished["rows"], unfinished["log"]
                learner.log(f"Warning: {rows:,} rows of {name} were not reached; give it again.")
        if found.fresh and not checked.is_resumed:
            self._adapt_encoding(checked)
        self._warn_of_outcomes(checked)
        self.ledger.begin(found.survey)
        self._has_propensities = log.stand_in != NO_PROPENSITY
        self.record.begin(found.rewards, self._has_propensities)
        self._name, self._loaded, self._parts = str(log.name), None, self._fresh_parts(checked)
        self._set_left(found.fresh)

    def advance(self, to_step: int) -> None:
        replay = self._current_replay()
        if not self.left or to_step <= replay.stepper.steps:
            replay.stepper.advance(replay.stepper.steps)  # Traces, so that bad settings show early.
        while self.left and (before := replay.stepper.steps) < to_step:
            if self._loaded is None or self._taken == len(self._loaded[0].arm):
                encoded, rows, keys = next(self._parts)
                if (rows.count != 1).any():
                    self._enter(rows, keys, self._learn_at_once(encoded))
                    continue
                replay.load(encoded)
                self._loaded, self._taken = (rows, keys), 0
            rows, keys = self._loaded
            replay.stepper.advance(min(to_step, before + len(rows.arm) - self._taken))
            taken = self._taken + np.arange(replay.stepper.steps - before)
            self._enter(rows.take(taken), keys.take(taken), replay.backing(len(taken)))
            self._taken += len(taken)

    def _enter(self, rows: Decisions, keys: Keys, backing: np.ndarray) -> None:
        self.ledger.add(keys)
        self.record.add(rows, backing, self.learner.model.trust())
        self._set_left(self.left - len(rows.arm))

    def _learn_at_once(self, rows: EncodedDecisions) -> np.ndarray:
        """Learns all the rows in as many steps, and returns their `Replay.backing`.

        Counted rows are cut into shuffled pieces, since the mixer judges the sub-agents on rows
        that they have not yet learnt, and a table of counts has each kind of row only once.
        """
        replay, size, backing = self._current_replay(), len(rows.arm), [np.zeros(0)]
        row, count = np.arange(size), rows.decisions
        if (count != 1).any():
            row, count = clusters.unrolled(count, min(_MOST_PIECES, _PIECES_PER_ROW * size))
        for part in filter(len, np.split(np.arange(len(row)), [-size])):
            rewind = transfer.snapshot(replay.stepper)
            pieces = tf.nest.map_structure(operator.itemgetter(row[part]), rows)
            replay.load(pieces._replace(decisions=count[part]))
            replay.stepper.advance(replay.stepper.steps + len(part))
            backing.append(replay.backing(len(part)))
            if part[-1] < len(row) - 1:
                rewind()
        return np.bincount(row, np.concatenate(backing)) / np.bincount(row)

    def _count_rewards(self, found: Intake) -> None:
        """The new rewards may show that earlier ones were wild after all, or were not."""
        learner, earlier = self.learner, self.learner.metadata.known_magnitudes
        was, now = map(wild_rewards.lowest_wild_level, (earlier, found.magnitudes))
        learner.update(magnitudes=found.magnitudes, set_aside=found.set_aside)
        if tamed := wild_rewards.between(earlier, was, now):
            learner.log(
                f"Warning: rewards over {wild_rewards.least_of(was):.1g} keep coming, and are "
                f"learnt from now on. If they are real, give again the {tamed:,} set aside so far."
            )
        is_spoilt = 0 < wild_rewards.between(earlier, now, was) <= wild_rewards.FEW
        if is_spoilt and not self._window.is_provisional:
            learner.log(
                f"Warning: an earlier reward over {wild_rewards.least_of(now):.1g} has turned out "
                "far beyond all others. Hardly any other had come, so the sub-agents start again."
            )
            learner.start_again()
            self._learn_again(None, found.rewards)

    def _warn_of_outcomes(self, checked: CheckedLog) -> None:
        """Rows in memory are examined only if they are more than any before, or bring a column."""
        learner, log = self.learner, checked.decisions.log
        size = log.source.rows, len(learner.encoder.encoding.columns)
        is_new = log.source.is_file or size[0] > self._examined[0] or size[1] > self._examined[1]
        if checked.intake.fresh and is_new:
            self._examined = max(size[0], self._examined[0]), size[1]
            rows = checked.decisions.sample()
            if log.stand_in == NO_PROPENSITY:  # Its actions may well depend on its columns.
                rows = dataclasses.replace(rows, propensity=np.ones(len(rows.arm)))
            for name, text in leakage.warnings(rows):
                if log.source.is_file or name not in self._suspects:
                    learner.log(f"Warning: {text}")
                self._suspects.add(name)

    def _set_left(self, rows: int) -> None:
        self.left = rows
        self.learner.update(unfinished={"log": self._name, "rows": rows} if rows else None)

    def _current_replay(self) -> Replay:
        """That of the learner's model, which goes on from where an earlier model's stopped."""
        model, earlier = self.learner.model, self._replay
        if earlier is not None and earlier.model is model:
            return earlier
        self._replay = Replay(model, self.learner.settings, self.means)
        if earlier is not None:
            transfer.copy(earlier.stepper, self._replay.stepper)
        return self._replay

    def _adapt_encoding(self, checked: CheckedLog) -> None:
        learner, fresh = self.learner, checked.intake.fresh
        recent = Window.from_json(self._window.to_json())  # A copy, in case the log is refused.
        before, sample = recent.rows, checked.decisions.log.sample
        is_full, is_file = before + fresh >= window.ROWS, checked.decisions.log.source.is_file
        refits = recent.is_provisional and (
            is_full or (before + fresh).bit_length() > before.bit_length()
        )
        earlier = recent.decisions(len(learner.arms.names)) if refits and before else None
        if not is_full:
            for decisions, keys in checked.decisions:
                recent.add(_fresh(checked, decisions, keys)[0])
        elif before:
            recent.add_contexts(_spread(sample))
        new_columns = sample.by_name().keys() - learner.encoder.encoding.columns.keys()
        if listed := checked.decisions.log.listed:
            new_columns |= (
                listed.features.by_name().keys() - learner.arm_encoder.encoding.columns.keys()
            )
        extends = (
            is_full
            or new_columns
            or before // _ROWS_BETWEEN_LOOKS < recent.rows // _ROWS_BETWEEN_LOOKS
        )
        if isinstance(learner.arms, Catalogue) and (refits or extends):
            learner.adapt_arm_encoding(_candidates(checked, recent, is_full), anew=refits)
        if refits:
            rewards = [checked.intake.rewards, *([earlier.reward] if earlier else [])]
            table = recent.contexts() if recent.rows else _spread(sample)
            learner.fit_encoding(table, is_full, is_file)
            self._learn_again(earlier, np.concatenate(rewards))
        elif extends:
            learner.extend_encoding(recent.contexts() if recent.rows else _spread(sample), is_file)
        self._window = Window() if is_full else recent
        learner.update(window=self._window.to_json())

    def _learn_again(self, earlier: Decisions | None, rewards: np.ndarray) -> None:
        """Teaches a learner that has just forgotten them its earlier rows. They count no steps."""
        limit = wild_rewards.lowest_wild_level(self.learner.metadata.magnitudes)
        tame = rewards[wild_rewards.levels(rewards) < limit]
        self.learner.update(reward_origin=intake.reward_origin(tame) if len(tame) else 0.0)
        if not self.learner.takes_raw_rewards:
            self.learner.update(reward_range=intake.reward_range(tame))
        if earlier is None:
            return
        is_tame = wild_rewards.levels(earlier.reward) < limit
        if not is_tame.all():
            largest = np.abs(earlier.reward).max()
            self.learner.log(
                f"Warning: {(~is_tame).sum():,} earlier rewards, up to {largest:g}, are far beyond "
                "all others, and are left out from now on."
            )
        restores = [transfer.snapshot(part) for part in self.state.values()]
        self._learn_at_once(self._encode(earlier.take(np.flatnonzero(is_tame))))
        for restore in restores:
            restore()

    def _fresh_parts(self, checked: CheckedLog) -> Iterator[_Part]:
        learner = self.learner
        by_arms = SHORTLIST * learner.arm_encoder.encoding.width
        most = min(_MOST_LOADED, _MOST_CANDIDATE_VALUES // by_arms)

        def fresh(decisions: Decisions, keys: Keys) -> Iterator[_Part]:
            rows, own = _fresh(checked, decisions, keys)
            parts = np.array_split(np.arange(len(rows.arm)), range(most, len(rows.arm), most))
            pairs = [(rows.take(part), own.take(part)) for part in parts if len(part)]
            encoded = ((self._encode(pair[0]), *pair) for pair in pairs)
            return iter(list(encoded)) if len(parts) == 1 else encoded  # A file's, in its thread.

        for parts in checked.decisions.map(fresh, learner.encoder.encoding.width):
            yield from parts

    def _encode(self, rows: Decisions) -> EncodedDecisions:
        learner = self.learner
        features: Any = learner.encoder.encode(rows.contexts)
        legal, examination = rows.legal, learner.metadata.positions.of(rows.position)
        if rows.candidates is not None:
            arm, key, legal = arm_encoder.encode(learner.arm_encoder, rows.candidates)
            features = PerArm(features, arm, key)
        is_named = np.isin(rows.agent, range(len(learner.model.agent.sub_agents)))
        return EncodedDecisions(
            features,
            legal,
            rows.arm,
            rows.reward,
            learner.metadata.as_targets(rows.reward, examination),
            rows.propensity,
            (1 / rows.propensity) * self._has_propensities,
            np.where(is_named, rows.agent, UNNAMED),
            examination,
            rows.count,
        )


def _fresh(checked: CheckedLog, decisions: Decisions, keys: Keys) -> tuple[Decisions, Keys]:
    """The rows to learn from, each with a shortlist that depends on that row alone."""
    rows = np.flatnonzero(checked.intake.to_learn.has(keys.places))
    keys = keys.take(rows)
    return decisions.take(rows).shortlisted((keys.hashes >> 32).astype(int) + keys.places), keys


def _candidates(checked: CheckedLog, recent: Window, is_full: bool) -> Table:
    """The features of recent candidates. A window that is full has not been given the log's."""
    if is_full:
        rows = checked.decisions.sample()
        spread = np.arange(0, len(rows.arm), 1 + len(rows.arm) * SHORTLIST // _MOST_SAMPLED)
        sets = rows.take(spread).shortlisted(spread).candidates
        assert sets is not None
        if recent.candidates is None:
            return sets.flat()[1]
        recent.add_candidates(sets)
    return (recent.candidates or Window()).contexts()


def _spread(table: Table) -> Table:
    if table.rows <= _MOST_SAMPLED:
        return table
    return table.take(np.sort(np.random.default_rng(0).permutation(table.rows)[:_MOST_SAMPLED]))
