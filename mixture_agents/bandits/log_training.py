"""Learns from logs, each row once. `Bandit.learn` and `mixture-train --log` are both this."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixture_agents.bandits import intake, leakage, transfer, wild_rewards, window
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.intake import Intake
from mixture_agents.bandits.keys import Keys
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.ledger import Ledger
from mixture_agents.bandits.logged import Decisions, LoggedDecisions
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.model import scales_itself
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


@dataclasses.dataclass(frozen=True)
class CheckedLog:
    """A log that has been read through, and the arms that the run will have with it."""

    decisions: LoggedDecisions
    arms: Arms
    intake: Intake
    is_resumed: bool


class LogTrainer:
    """For each log: `check` it, which changes nothing; `begin` it; `advance` until none is `left`.

    Attributes:
      learner: What it trains.
      ledger: The rows learnt so far.
      left: The log's rows that are still to be learnt.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner, stored = learner, learner.metadata
        self.ledger, self.left = Ledger(stored.ledger), 0
        self._window = Window.from_json(stored.window) if stored.window else Window()
        self._window.is_provisional |= stored.encoding is None
        learner.update(window=self._window.to_json(), plays_table=False)
        self._replay: Replay | None = None
        self._means: RunningMeans | None = None
        self._parts: Iterator[tuple[EncodedDecisions, Keys]] = iter(())
        self._loaded: Keys | None = None
        self._name, self._has_propensities = "", True
        self._suspects: set[str] = set()
        self._unused: set[str] = set()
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
        return dataclasses.replace(self.learner.metadata, ledger=self.ledger.to_json())

    def check(self, log: Log, arms: Arms) -> CheckedLog:
        stored = self.learner.metadata
        decisions = LoggedDecisions(log, arms, stored)
        is_same = bool(stored.unfinished and stored.unfinished["log"] == str(log.name))
        found = intake.take_in(decisions, self.ledger, stored, is_counted=is_same)
        is_resumed = stored.unfinished == {"log": str(log.name), "rows": found.fresh}
        if is_same and not is_resumed:
            found = intake.take_in(decisions, self.ledger, stored)
        return CheckedLog(decisions, arms, found, is_resumed)

    def begin(self, checked: CheckedLog) -> None:
        """Makes room for the log's arms and values, and says what it holds."""
        learner, found, log = self.learner, checked.intake, checked.decisions.log
        before, unfinished = learner.arms, learner.metadata.unfinished
        if not log.source.is_file:  # Its like may come in every call.
            log.unused = {name: why for name, why in log.unused.items() if name not in self._unused}
        self._unused.update(log.unused)
        intake.describe(found, log, before, checked.arms, learner.log)
        learner.set_arms(checked.arms)
        self._count_rewards(found)
        learner.update(paths=learner.metadata.paths | log.new_paths)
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
        self._name, self._loaded, self._parts = str(log.name), None, self._fresh_parts(checked)
        self._set_left(found.fresh)

    def advance(self, to_step: int) -> None:
        replay = self._current_replay()
        if not self.left or to_step <= replay.stepper.steps:
            replay.stepper.advance(replay.stepper.steps)  # Traces, so that bad settings show early.
        while self.left and (before := replay.stepper.steps) < to_step:
            if self._loaded is None or not len(self._loaded.places):
                rows, self._loaded = next(self._parts)
                replay.load(rows)
            replay.stepper.advance(min(to_step, before + len(self._loaded.places)))
            taken = replay.stepper.steps - before
            self.ledger.add(self._loaded.take(slice(taken)))
            self._loaded = self._loaded.take(slice(taken, None))
            self._set_left(self.left - taken)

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
                recent.add(decisions.take(np.flatnonzero(checked.intake.to_learn.has(keys.places))))
        elif before:
            recent.add_contexts(_spread(sample))
        if refits:
            rewards = [checked.intake.rewards, *([earlier.reward] if earlier else [])]
            table = recent.contexts() if recent.rows else _spread(sample)
            learner.fit_encoding(table, is_full, is_file)
            self._learn_again(earlier, np.concatenate(rewards))
        elif (
            is_full
            or before // _ROWS_BETWEEN_LOOKS < recent.rows // _ROWS_BETWEEN_LOOKS
            or sample.by_name().keys() - learner.encoder.encoding.columns.keys()
        ):
            learner.extend_encoding(recent.contexts() if recent.rows else _spread(sample), is_file)
        self._window = Window() if is_full else recent
        learner.update(window=self._window.to_json())

    def _learn_again(self, earlier: Decisions | None, rewards: np.ndarray) -> None:
        """Teaches a learner that has just forgotten them its earlier rows. They count no steps."""
        limit = wild_rewards.lowest_wild_level(self.learner.metadata.magnitudes)
        if not scales_itself(self.learner.settings):
            tame = rewards[wild_rewards.levels(rewards) < limit]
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
        replay = self._current_replay()
        restores = [transfer.snapshot(part) for part in self.state.values()]
        replay.load(self._encode(earlier.take(np.flatnonzero(is_tame))))
        replay.stepper.advance(replay.stepper.steps + int(is_tame.sum()))
        for restore in restores:
            restore()

    def _fresh_parts(self, checked: CheckedLog) -> Iterator[tuple[EncodedDecisions, Keys]]:
        def fresh(decisions: Decisions, keys: Keys) -> Iterator[tuple[EncodedDecisions, Keys]]:
            rows = np.flatnonzero(checked.intake.to_learn.has(keys.places))
            parts = [rows[n : n + _MOST_LOADED] for n in range(0, len(rows), _MOST_LOADED)]
            encoded = ((self._encode(decisions.take(part)), keys.take(part)) for part in parts)
            return iter(list(encoded)) if len(parts) == 1 else encoded  # A file's, in its thread.

        for parts in checked.decisions.map(fresh, self.learner.encoder.encoding.width):
            yield from parts

    def _encode(self, rows: Decisions) -> EncodedDecisions:
        low, high = self.learner.metadata.reward_range or (0, 1)
        is_named = np.isin(rows.agent, range(len(self.learner.settings.sub_agents)))
        return EncodedDecisions(
            self.learner.encoder.encode(rows.contexts),
            rows.legal,
            rows.arm,
            rows.reward,
            (rows.reward - low) / (high - low),
            rows.propensity,
            (1 / rows.propensity) * self._has_propensities,
            np.where(is_named, rows.agent, UNNAMED),
        )


def _spread(table: Table) -> Table:
    if table.rows <= _MOST_SAMPLED:
        return table
    return table.take(np.sort(np.random.default_rng(0).permutation(table.rows)[:_MOST_SAMPLED]))
