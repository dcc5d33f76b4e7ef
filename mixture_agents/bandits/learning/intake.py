"""The first pass over a log: it checks every row, and sorts out those to learn from."""

import dataclasses

import numpy as np

from mixture_agents.bandits.arms import arms as named
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning.bitset import Bitset
from mixture_agents.bandits.learning.keys import Keys
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.ledger import DuplicateScan, differ
from mixture_agents.bandits.learning.logged import LoggedRows, RunLog
from mixture_agents.bandits.learning.outliers import RewardScale
from mixture_agents.bandits.learning.positions import STRATA, Positions
from mixture_agents.data.logs.log import NO_POSITION, Log
from mixture_agents.data.table_format import MAX_ARMS

COUNTS = ("rows_without_reward", "rows_already_learnt", "rows_corrected", "rows_with_wild_reward")
_REWARDS_KEPT = 50_000
_OUTLYING_SHARE = 0.001
# Rewards are far from 0 at this many times their span, where float32 keeps under three digits of a
# difference.
_FAR_FROM_ZERO = 1e4


@dataclasses.dataclass
class Intake:
    """What a log holds. A row is `fresh`, `pending`, `learnt`, `repeated` or `corrected`.

    Attributes:
      scan: What the ledger knows of it.
      scale: The run's, with this log's new rewards.
      rewards: A spread of its rewards that are no outliers.
      positions: The run's, with this log's fresh rows.
      to_learn: The places of the fresh rows.
      corrections: Rows that were learnt with other rewards, with their keys and those rewards.
      outlier_rows: The new rewards that pass the limit, by row number.
      needs_shared_model: Whether it has candidates with features, or with no slot.
      too_old: How many of those `learnt` cannot be corrected, since their reward was not kept.
    """

    scan: DuplicateScan
    scale: RewardScale
    rewards: np.ndarray
    positions: Positions
    to_learn: Bitset = dataclasses.field(default_factory=Bitset)
    corrections: list[tuple[LoggedRows, Keys, np.ndarray]] = dataclasses.field(default_factory=list)
    outlier_rows: dict[int, float] = dataclasses.field(default_factory=dict)
    needs_shared_model: bool = False
    fresh: int = 0
    pending: int = 0
    learnt: int = 0
    repeated: int = 0
    corrected: int = 0
    too_old: int = 0

    def counts(self) -> dict[str, int]:
        found = self.pending, self.learnt + self.repeated, self.corrected, len(self.outlier_rows)
        return dict(zip(COUNTS, found, strict=True))


def arms_after(arms: Arms, log: Log, retires: bool, most: int) -> Arms:
    """The run's arms with the log's: a catalogue, if they pass `most`. Candidates are no arms.

    If the log `retires` arms, those that it offers are live. It retires none of a catalogue's.
    """
    if log.listed is not None or (arms.is_listed and not log.source.offers):
        return arms if arms.names else arms.as_catalogue()
    played, offered = log.played(), log.ever_offered()
    most = MAX_ARMS if log.source.offers else most
    after = arms.including({*played, *offered}, log.form, log.name, most)
    after = after.describing(log.source.offers or {}, log.aliases)
    if after.catalogue is not None or not retires:
        return after
    if not offered or log.allows_any_action():
        offered += arms.playable
    return after.playing(after.ids[after.indices([*played, *offered], log.form)])


def take_in(log: RunLog, learner: Learner, is_counted: bool = False) -> Intake:
    """Reads every row and changes nothing. `is_counted`: whether the run has counted them."""
    rows, stored = log.log.source.rows, learner.rewards
    scan, shares = (
        DuplicateScan(learner.ledger, log.log.source.is_file),
        learner.mixture.shares_weights,
    )
    chunks, spreads, ranked = [], [], []
    for decisions, keys in log:
        scan.add(keys, decisions.reward)
        chunks.append((decisions.reward, decisions.count.astype(np.float32)))
        spreads.append(_spread(decisions.reward[keys.rewarded], len(keys.places) / rows))
        ranked.append(_ranked_rows(decisions, keys))
        if not shares and (sets := decisions.candidates):
            shares = bool(sets.features.columns or (log.arms.slots_of(sets.ids) < 0).any())
    scan.finish()
    reward, count = map(np.concatenate, zip(*chunks, strict=True))
    places, has_reward = np.arange(len(reward)), ~np.isnan(reward)
    repeated = scan.repeated(places)
    learnt = scan.learnt(places) & has_reward & ~repeated
    is_new = has_reward & ~learnt & ~repeated
    intake = Intake(
        scan, stored, np.concatenate(spreads), learner.positions, needs_shared_model=shares
    )
    intake.to_learn.add(places[is_new])
    intake.fresh, intake.pending, intake.repeated = (
        int(v.sum()) for v in (is_new, ~has_reward, repeated)
    )
    scale = stored if learner.is_provisional else dataclasses.replace(stored, guess=1.0)
    for decisions, keys in log if learnt.any() else ():
        earlier, step = learner.ledger.earlier(keys, scan.file)
        intake.too_old += int(np.sum(np.isnan(earlier) & learnt[keys.places]))
        if len(own := np.flatnonzero(differ(decisions.reward, earlier) & learnt[keys.places])):
            changed = dataclasses.replace(decisions.take(own), step=step[own].astype(int))
            intake.corrections.append((changed, keys.take(own), earlier[own]))
            intake.corrected, scale = intake.corrected + len(own), scale.without(earlier[own])
            is_new[keys.places[own]] = True
    intake.learnt = int(learnt.sum()) - intake.corrected
    intake.scale = scale = stored if is_counted else scale.counting(reward * is_new, count)
    far = np.flatnonzero(is_new & (np.abs(reward) > scale.limit))
    intake.outlier_rows = dict(zip((far + 1).tolist(), reward[far].tolist(), strict=True))
    intake.rewards = intake.rewards[np.abs(intake.rewards) <= scale.limit]
    at, position, stratum, reward, *rest = map(np.concatenate, zip(*ranked, strict=True))
    if not is_counted and (is_fresh := intake.to_learn.has(at)).any():
        origin = stored.origin if learner.features.is_fitted else reward_origin(intake.rewards)
        columns = position, stratum, scale.limited(reward) - origin, *rest
        intake.positions = learner.positions.with_rows(*(values[is_fresh] for values in columns))
    return intake


def reward_range(rewards: np.ndarray) -> list[float]:
    """The range of the rewards without outliers, for sub-agents that need them in [0, 1]."""
    for share in (_OUTLYING_SHARE, 0):
        low, high = np.quantile(rewards, [share, 1 - share], method="nearest").tolist()
        if low < high:
            return [low, high]
    return sorted([0.0, low or 1.0])


def reward_origin(rewards: np.ndarray) -> float:
    """The least reward, if float32 could hardly tell them apart; otherwise 0."""
    low, high = np.quantile(rewards, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE], method="nearest")
    return float(low) if abs(low) > _FAR_FROM_ZERO * (high - low or 1) else 0.0


def _ranked_rows(decisions: LoggedRows, keys: Keys) -> list[np.ndarray]:
    """For the rows that have a position: their places, and the arguments of `with_rows`."""
    (rows,) = np.nonzero(keys.rewarded & (decisions.position != NO_POSITION))
    stratum = named.keys(decisions.action[rows])
    outcome = (v[rows].astype(np.float32) for v in (decisions.propensity, decisions.count))
    return [
        keys.places[rows],
        decisions.position[rows],
        (stratum % STRATA).astype(np.int8),
        decisions.reward[rows],
        *outcome,
    ]


def _spread(rewards: np.ndarray, share: float) -> np.ndarray:
    """A sample of the rewards at even ranks, which includes the least and the greatest."""
    count = min(2 + int(share * _REWARDS_KEPT), len(rewards))
    return np.sort(rewards)[np.round(np.linspace(0, len(rewards) - 1, count)).astype(int)]
