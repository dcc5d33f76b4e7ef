"""All that a run has learnt. Learning changes a copy, which then takes the original's place."""

import collections
import contextlib
import dataclasses
import math
from typing import Any

import numpy as np

from mixture_agents.bandits import clusters
from mixture_agents.bandits.acting import snapshot as acting
from mixture_agents.bandits.acting.rules import Rules
from mixture_agents.bandits.acting.snapshot import Requests, Snapshot
from mixture_agents.bandits.arms import arms as named
from mixture_agents.bandits.arms import candidate_sets, slot_features
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.arms.candidate_sets import CandidateSets
from mixture_agents.bandits.learning import features as fitted
from mixture_agents.bandits.learning import teaching, units
from mixture_agents.bandits.learning.features import Features, Say
from mixture_agents.bandits.learning.ledger import Ledger
from mixture_agents.bandits.learning.lifts import Lifts, Taught
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.learning.mixture import MIXTURE, Mixture
from mixture_agents.bandits.learning.outliers import RewardScale
from mixture_agents.bandits.learning.positions import Positions
from mixture_agents.bandits.learning.record import Record
from mixture_agents.bandits.learning.teaching import UNNAMED, Outcomes
from mixture_agents.bandits.models import blas
from mixture_agents.bandits.models.reward_model import Copyable
from mixture_agents.bandits.models.size_limit import MAX_MODEL_ENTRIES
from mixture_agents.bandits.settings import TRAINING, BanditSettings
from mixture_agents.data.columns import LEAST_ROWS, Table
from mixture_agents.data.features import fitting
from mixture_agents.data.features.encoder import Encoded
from mixture_agents.data.table_format import MAX_ARMS
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture.mixers import AdaptiveMixer
from multi_component.caching import cached_property
from multi_component.errors import UserError

MANY_ARMS = 200  # From here on, a model for each arm is slow, and has too few rows to learn from.
# A candidate that is played so often gets a slot, while there are fewer than so many such slots.
_PLAYS_FOR_A_SLOT, _EARNED_SLOTS = 16, 64
_MOST_OPTIONAL_FEATURES, _MOST_DENSE_COLUMNS = 512, 512
_ITEMS_FITTED = 16_384
# The mixer judges sub-agents on rows before they learn them, so a batch stays this many times
# smaller than the run so far. Later, large batches are much the faster.
_STEPS_PER_BATCH_ROW = 16
# Weighted rows are cut into at most this many pieces, in all and for each row.
_MOST_PIECES, _PIECES_PER_ROW = 16_384, 256


class Learner(Copyable):
    """Keeps the arms, the features and the mixture in step as the first two grow.

    Attributes:
      say: Tells the user a line.
      steps: The rows learnt.
      rules: What its decisions must keep to.
      lifts: What they have earned over a holdout's, and over single arms'.
      inherited: The rows learnt by the runs that it started from, as with `--init_from`.
      erasures: How many units it has been told to forget.
      window: The latest rows, under `WINDOW` of them, so that small batches are looked at together.
      is_provisional: Whether those are all that the run has learnt. Until it has `WINDOW`, its
        encoding is fitted afresh each time that they double, and they are learnt again.
      largest: The rows with the largest rewards, which `outliers` may have limited.
      unvaried: A catalogue's latest rows, while all its rewards are equal. Its shared models
        cannot learn from those, so they are taught again once a correction sets one apart.
      widths: `[N, 2]`: each step at which features were added, and their number before it.
      progress: How far it is with its source: a log that it stopped in, or a table.
    """

    def __init__(self, settings: BanditSettings, say: Say) -> None:
        self.settings, self.say, self.arms, self.steps = settings, say, Arms(), 0
        self.features, self.mixture = Features(settings.form), Mixture(settings)
        self.ledger, self.record = Ledger(), Record(settings.unit)
        self.rewards, self.positions = RewardScale(), Positions()
        self.rules, self.lifts = Rules(), Lifts()
        self.window: LoggedRows | None = None
        self.inherited = self.erasures = 0
        self.largest: LoggedRows | None = None
        self.unvaried: LoggedRows | None = None
        self.is_provisional = True
        self.widths: np.ndarray = np.zeros((0, 2), int)
        self.progress: dict[str, Any] = {}

    def copy(self) -> "Learner":
        twin = super().copy()
        vars(twin).pop("snapshot", None)
        return twin

    def for_deciding(self) -> "Learner":
        """A much smaller copy, which decides and reports alike, but must not learn."""
        twin = self.copy()
        twin.ledger, twin.window, twin.largest, twin.unvaried = Ledger(), None, None, None
        twin.mixture.waiting = None
        for model in twin.mixture.models:
            model.drop_rows()
        return twin

    @cached_property
    def snapshot(self) -> Snapshot:
        """`now`, cached. Read it only once this copy has stopped changing."""
        return self.now()

    def now(self) -> Snapshot:
        """A snapshot, which is valid until this copy next changes."""
        encoders, floor = (
            (self.features.encoder, self.features.arm_encoder),
            self.settings.serving_floor,
        )
        floor = self.mixture.floor.value(len(self.arms.playable)) if floor is None else floor
        return Snapshot(self.arms, *encoders, self.mixture.policy, floor, self.steps, self.rules)

    @property
    def clock(self) -> int:
        """The `step` of the next row. A correction finds its row by that number."""
        return self.inherited + self.steps

    @property
    def most_arms(self) -> int:
        """The most arms that can each have a model. With more, the run is a catalogue.

        The limit is lower for a run that has learnt nothing yet.
        """
        settings = self.settings
        is_usual = settings.is_ours and isinstance(settings.mixer, AdaptiveMixer)
        can_share = is_usual and any(each.can_share for each in settings.sub_agents)
        return MANY_ARMS if can_share and not self.features.is_fitted else MAX_ARMS

    def set_arms(self, arms: Arms) -> None:
        """New arms start with no rows, and the others keep what they have learnt."""
        before, known = self.arms, self.features.arm_encoder.encoding.columns
        if arms is before:
            return
        for new in (c for c in arms.table.columns if known and known.get(c.name, c).kind != c.kind):
            raise UserError(
                f"The run knows the items' column {new.name!r} as a {known[new.name].kind}, "
                f"and it is now a {new.kind}: mend its cells, or give it another name."
            )
        self.arms = arms
        if arms.catalogue is None:
            if (arms.slots, arms.items) != (before.slots, before.items):
                parts = [slot_features.encode(arms.slots, arms.items)]
                parts += [slot_features.of_order(arms.slots)] * self.mixture.takes_raw_rewards
                self.mixture.resize(np.hstack(parts))
        elif not (self.features.is_fitted or self.mixture.is_catalogue):
            self.arms, self.mixture = arms.with_slots(()), Mixture(self.settings, is_catalogue=True)
            self.say(self.mixture.describe_catalogue(len(arms.playable)))
        elif arms.catalogue is not before.catalogue:
            self.share_weights()
            self.mixture.retire(named.keys(before.live_ids[arms.live_places(before.live_ids) < 0]))

    def share_weights(self) -> None:
        """Adds a model for candidates that have no slot, and teaches it the rows that are kept."""
        if self.mixture.shares_weights:
            return
        arms = self.arms
        spread = np.arange(0, len(arms.names), 1 + len(arms.names) // _ITEMS_FITTED)
        self.adapt_arm_features(candidate_sets.of_items(arms, spread), anew=True)
        table = candidate_sets.of_items(arms, arms.rows_of(arms.slots))
        with blas.one_thread():
            self.mixture.add_shared_model(
                named.keys(arms.slots), self.features.arm_encoder.encode(table)
            )
        self.say("  a new sub-agent, 'shared', judges candidates by their features")

    def fit_features(self, table: Table, is_final: bool, is_file: bool = True) -> None:
        """Replaces the encoding, and forgets all that was learnt under the one before."""
        growth, is_first = (
            self.features.fitted(table, self._room(table)),
            not self.features.is_fitted,
        )
        self.mixture.describe(growth.encoding.groups, self.features.arm_encoder.encoding.groups)
        self.mixture.has_tokens = bool(growth.encoding.hashed)
        self.mixture.forget()
        unit = self.settings.unit
        if unit and is_final and not units.name_among(table.by_name(), unit):
            self.say(f"Warning: the rows have no column {unit!r}, which is to name their unit.")
        self.widths = self.widths[:0]
        for title, names in growth.encoding.describe().items() if is_first or is_final else ():
            self.say(f"  {title}: {', '.join(names)}")
        self.features.adopt(
            growth, table, is_file and (is_final or table.rows >= LEAST_ROWS), self.say
        )

    def extend_features(self, table: Table, is_file: bool = True) -> None:
        """Appends features for what is new in the rows, and says what that is."""
        before = self.features.encoding
        growth = fitting.extend(before, table, self._room(table))
        try:
            if growth.added:
                self.mixture.describe(growth.encoding.groups, self.mixture.groups[1])
        except UserError as error:
            self.say(f"Warning: {len(growth.added):,} new features are not learnt: {error}")
            return
        self.mixture.has_tokens = bool(growth.encoding.hashed)
        if growth.added:
            self.widths = np.vstack([self.widths, [self.clock, len(before.features)]])
        for line in fitted.news(before, growth, table) if growth.encoding is not before else ():
            self.say(f"  {line}")
        self.features.adopt(growth, table, is_file and table.rows >= LEAST_ROWS, self.say)

    def width_at(self, steps: np.ndarray) -> np.ndarray:
        widths = np.append(self.widths[:, 1], self.features.encoding.width)
        return widths[self.widths[:, 0].searchsorted(steps, "right")]

    def adapt_arm_features(self, table: Table, anew: bool) -> None:
        self.features.adapt_arms(table, anew, self.say)
        self.mixture.describe(self.mixture.groups[0], self.features.arm_encoder.encoding.groups)

    def train(self, rows: LoggedRows, features: Encoded, to_step: float) -> np.ndarray:
        """Learns whole batches of the rows until `to_step`, and counts them as steps.

        Returns each learnt row's proposal probability: that of the sub-agents that propose its arm.
        """
        proposal_probability = self.train_again(rows, features, to_step, self.record)
        self.steps += len(proposal_probability)
        return proposal_probability

    def train_again(
        self, rows: LoggedRows, features: Encoded, to_step: float = math.inf, record: Any = None
    ) -> np.ndarray:
        """`train`, without counting steps. With no `record` the batches start small again.

        Weighted rows are cut into shuffled pieces, since the mixer judges the sub-agents on rows
        that they have not yet learnt, and a table of counts has each kind of row only once.
        """
        row, first, found = np.arange(len(rows)), self.steps if record else 0, [np.zeros(0)]
        if (rows.count != 1).any():
            row, count = clusters.unrolled(
                rows.count, min(_MOST_PIECES, _PIECES_PER_ROW * len(rows))
            )
            rows, features = dataclasses.replace(rows.take(row), count=count), features[row]
            to_step = math.inf
        outcomes, step = self.outcomes(rows, self.rewards.limited(rows.reward)), first
        with blas.one_thread():
            while step - first < len(rows) and step < to_step:
                size = min(step // _STEPS_PER_BATCH_ROW, self.settings.max_log_batch_size)
                own = slice(step - first, step - first + max(size, self.settings.batch_size))
                sets = rows.candidates and rows.candidates.take(own)
                found.append(
                    self._train_batch(
                        Requests(self.now(), features[own], sets), outcomes, own.start, step, record
                    )
                )
                step += len(found[-1])
                self._give_slots(rows.action[own.start : step - first])
        proposal_probability = np.concatenate(found)
        return np.bincount(row[: len(proposal_probability)], proposal_probability) / np.bincount(
            row[: len(proposal_probability)]
        )

    def outcomes(self, rows: LoggedRows, reward: np.ndarray) -> Outcomes:
        examination, origin = self.positions.of(rows.position), self.rewards.origin
        is_named = (
            (rows.agent >= 0) & (rows.agent < len(self.mixture.models)) & (rows.agent % 1 == 0)
        )
        return Outcomes(
            rows.place if self.mixture.shares_weights else self.arms.slots_of(rows.action),
            origin + (reward - origin) / examination,
            rows.count * examination,
            np.where(rows.held, np.inf, rows.propensity),  # The holdout's judge no sub-agent.
            np.where(is_named, rows.agent, UNNAMED).astype(int),
            np.column_stack([rows.step, units.keys(rows.contexts, self.settings)]),
        )

    def taught(self, rows: LoggedRows, proposal_probability: np.ndarray | None) -> Taught:
        arms = None if self.mixture.shares_weights else self.arms
        return Taught(rows, units.keys(rows.contexts, self.settings), proposal_probability, arms)

    def check_rules(self) -> None:
        self.rules.check(self.arms, self.settings.serving_floor, self.features.encoding.columns)

    def _train_batch(
        self, asked: Requests, outcomes: Outcomes, start: int, step: int, record: Record | None
    ) -> np.ndarray:
        rows, inputs, _ = asked.batch(0, len(asked.features))
        generator = np.random.default_rng([self.settings.seed, TRAINING, step])
        own = Outcomes(*(values[start : start + rows.stop] for values in outcomes))
        policy = asked.snapshot.policy
        scored, noise = policy.scores(xp, inputs), acting.noise_for(policy, inputs, generator)
        proposals = policy.preferences(xp, inputs, scored, noise).argmax(2)
        proposal_probability, loss = teaching.learn(self.mixture, inputs, own, scored, proposals)
        trained = self.mixture.run_due(step, step + len(proposal_probability))
        if record:
            record.add_update(loss, [MIXTURE, *trained])
        return proposal_probability

    def _give_slots(self, played: np.ndarray) -> None:
        arms, mixture = self.arms, self.mixture
        room = min(_EARNED_SLOTS + len(arms.names) * (arms.catalogue is None), MAX_ARMS) - len(
            arms.slots
        )
        if (
            room <= 0
            or not mixture.shares_weights
            or all(m.shares_weights or m.builds_on_others for m in mixture.models)
        ):
            return
        ids = list(collections.Counter(played[arms.slots_of(played) < 0].tolist()))
        plays = mixture.recent_plays(named.keys(ids))
        if new := [
            ids[at]
            for at in np.argsort(-plays, kind="stable")[:room]
            if plays[at] >= _PLAYS_FOR_A_SLOT
        ]:
            with contextlib.suppress(UserError):  # The shared model goes on scoring them.
                mixture.resize(np.pad(mixture.arm_features, [(0, len(new)), (0, 0)]))
                self.arms = arms.with_slots([*arms.slots, *new])

    def _room(self, table: Table) -> fitting.Room:
        """The feature budget. The dense models keep a Gram matrix for each arm."""
        unit = units.name_among(table.by_name(), self.settings.unit)
        affordable = math.isqrt(MAX_MODEL_ENTRIES // max(len(self.arms.slots), 1))
        columns = min(_MOST_DENSE_COLUMNS, affordable // 3) if self.mixture.hashes else None
        return fitting.Room(min(_MOST_OPTIONAL_FEATURES, affordable // 2), columns, unit)

    def able_to_play(
        self, sets: CandidateSets | None, listed: list[str], source: object
    ) -> "Learner":
        """Returns this learner, or a copy that can score those candidates and `listed` arms.

        A catalogue plays a name that it lacks as a candidate with no features, and gains no item.
        """
        arms, form = self.arms, self.settings.form
        if (
            arms.catalogue is None
            and (arms := arms.including(listed, form, source, MAX_ARMS)).catalogue
        ):
            raise UserError(
                f"{source} lists {len(arms.names) - len(self.arms.names):,} new arms as available, "
                f"and a run with a model for each arm has at most {MAX_ARMS:,}."
            )
        (twin := self.copy()).set_arms(arms)
        if not twin.now().can_score(sets):
            twin.share_weights()
        return twin
