"""The first pass over a log: it checks every row, and sorts out those to learn from."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from mixture_agents.bandits.arms import arms as named
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning import outliers
from mixture_agents.bandits.learning.bitset import Bitset
from mixture_agents.bandits.learning.keys import Keys
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.ledger import Survey
from mixture_agents.bandits.learning.logged import LoggedRows, RunLog
from mixture_agents.bandits.learning.outliers import RewardCounts
from mixture_agents.bandits.learning.positions import STRATA, Positions
from mixture_agents.data.logs.log import NO_POSITION, Log
from mixture_agents.data.table_format import MAX_ARMS

SKIPPED = ("rows_without_reward", "rows_already_learnt", "rows_with_wild_reward")
_REWARDS_KEPT = 50_000
_OUTLYING_SHARE = 0.001
_FAR_FROM_ZERO = 1e4  # Times their span. float32 then keeps under three digits of a difference.
_OUTLIERS_REMEMBERED = 256


@dataclasses.dataclass
class Intake:
    """What a log holds. Each of its rows is in one of the five counts.

    Attributes:
      survey: What the ledger knows of it.
      counts: The run's, with this log's new rewards and its outliers.
      rewards: A spread of its rewards that are no outliers.
      to_learn: The places of the fresh rows.
      positions: The run's, with this log's fresh rows.
      outlier_rows: A few of the outliers, by row number.
      needs_shared_model: Whether it has candidates with features, or with no slot.
    """

    survey: Survey
    counts: RewardCounts
    rewards: np.ndarray
    positions: Positions
    to_learn: Bitset = dataclasses.field(default_factory=Bitset)
    outlier_rows: dict[int, float] = dataclasses.field(default_factory=dict)
    needs_shared_model: bool = False
    fresh: int = 0
    pending: int = 0
    learnt: int = 0
    repeated: int = 0
    outliers: int = 0

    def skipped(self) -> dict[str, int]:
        return dict(
            zip(SKIPPED, (self.pending, self.learnt + self.repeated, self.outliers), strict=True)
        )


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
    """Reads every row and changes nothing. `is_counted`: whether the run has counted its rewards."""
    is_file, rows, stored = log.log.source.is_file, log.log.source.rows, learner.rewards
    survey, set_aside = Survey(learner.ledger, is_file), np.array(stored.set_aside, np.uint64)
    rewarded, levels, counts, spreads, met, ranked = [], [], [], [], [], []
    largest: dict[int, tuple[float, int]] = {}
    shares = learner.mixture.shares_weights
    for decisions, keys in log:
        survey.add(keys)
        rewarded.append(keys.rewarded)
        levels.append(outliers.levels(decisions.reward))
        counts.append(decisions.count.astype(np.float32))
        spreads.append(_spread(decisions.reward[keys.rewarded], len(keys.places) / rows))
        ranked.append(_ranked_rows(decisions, keys))
        prints = keys.fingerprints(is_file)
        met.append(np.isin(prints, set_aside))
        top = np.argsort(-np.abs(decisions.reward), kind="stable")[:_OUTLIERS_REMEMBERED]
        pairs = zip(decisions.reward[top].tolist(), prints[top].tolist(), strict=True)
        largest.update(zip(keys.places[top].tolist(), pairs, strict=True))
        if not shares and (sets := decisions.candidates):
            shares = bool(sets.features.columns) or (log.arms.slots_of(sets.ids) < 0).any()
    survey.finish()
    intake = Intake(
        survey, stored, np.concatenate(spreads), learner.positions, needs_shared_model=shares
    )
    new = []
    for places, has_reward in zip(_places(rewarded), rewarded, strict=True):
        learnt, repeated = survey.learnt(places) & has_reward, survey.repeated(places)
        new.append(has_reward & ~learnt & ~repeated)
        intake.pending += int((~has_reward).sum())
        intake.learnt += int((learnt & ~repeated).sum())
        intake.repeated += int(repeated.sum())
    if not is_counted:  # An outlier counts once, or giving it again would tame it.
        is_new = np.concatenate(new) & ~np.concatenate(met)
        intake.counts = stored.counting(*(np.concatenate(v)[is_new] for v in (levels, counts)))
    prints = _set_outliers_aside(intake, new, levels, largest)
    is_news = not (
        is_file and not intake.fresh and survey.file.end
    )  # Or it is the same file again.
    latest = list(dict.fromkeys(filter(None, [*stored.set_aside, *prints])))[-_OUTLIERS_REMEMBERED:]
    intake.counts = dataclasses.replace(intake.counts if is_news else stored, set_aside=latest)
    places, position, stratum, reward, *rest = map(np.concatenate, zip(*ranked, strict=True))
    if not is_counted and (is_fresh := intake.to_learn.has(places)).any():
        origin = stored.origin if learner.features.is_fitted else reward_origin(intake.rewards)
        columns = position, stratum, reward - origin, *rest
        intake.positions = learner.positions.with_rows(*(values[is_fresh] for values in columns))
    return intake


def reward_range(rewards: np.ndarray) -> list[float]:
    """Their span, less outliers. It is mapped onto 0 to 1 for sub-agents that assume as much."""
    for share in (_OUTLYING_SHARE, 0):
        low, high = np.quantile(rewards, [share, 1 - share], method="nearest").tolist()
        if low < high:
            return [low, high]
    return sorted([0.0, low or 1.0])


def reward_origin(rewards: np.ndarray) -> float:
    """The least, if float32 could hardly tell them apart; or else 0, which models treat apart."""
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


def _set_outliers_aside(
    intake: Intake,
    new: list[np.ndarray],
    levels: list[np.ndarray],
    largest: dict[int, tuple[float, int]],
) -> list[int]:
    """Returns their rows' fingerprints."""
    limit, prints = intake.counts.lowest_outlier, []
    for places, is_new, level in zip(_places(new), new, levels, strict=True):
        fresh, far = places[is_new & (level < limit)], places[is_new & (level >= limit)]
        intake.to_learn.add(fresh)
        intake.fresh += len(fresh)
        intake.outliers += len(far)
        for place in filter(largest.__contains__, far.tolist()):
            intake.outlier_rows[place + 1], fingerprint = largest[place]
            prints.append(fingerprint)
    intake.rewards = intake.rewards[outliers.levels(intake.rewards) < limit]
    return prints


def _spread(rewards: np.ndarray, share: float) -> np.ndarray:
    """Some of the rewards, evenly by rank, with the least and the greatest."""
    count = min(2 + int(share * _REWARDS_KEPT), len(rewards))
    return np.sort(rewards)[np.round(np.linspace(0, len(rewards) - 1, count)).astype(int)]


def _places(chunks: list[np.ndarray]) -> Iterator[np.ndarray]:
    start = 0
    for chunk in chunks:
        yield np.arange(start, start := start + len(chunk))
