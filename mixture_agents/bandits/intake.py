"""The first pass over a log: it checks every row, and sorts out those to learn from."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from mixture_agents.bandits import arm_encoder, catalogue, wild_rewards
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.bitset import Bitset
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.keys import Keys
from mixture_agents.bandits.learner import shortened
from mixture_agents.bandits.ledger import Ledger, Survey
from mixture_agents.bandits.logged import Decisions, LoggedDecisions
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.positions import STRATA, Positions
from mixture_agents.data import near_misses
from mixture_agents.data.log import NO_POSITION, Log
from mixture_agents.data.table_format import MAX_ARMS, NO_PROPENSITY, SHARES

SKIPPED = ("rows_without_reward", "rows_already_learnt", "rows_with_wild_reward")
ASSUMPTIONS = {
    SHARES: "Warning: the propensities of {} are taken to be each arm's share of its rows. That "
    "assumes that arms were assigned at random, with the same odds for every row.",
    NO_PROPENSITY: "Warning: {} is learnt without propensities. If its actions were chosen by "
    "anything that the columns do not show, the models take that for the arms' own effect, and "
    "they know nothing of an arm where it was never tried. Explore before you trust them.",
}
_REWARDS_KEPT = 50_000
_OUTLYING_SHARE, _MOSTLY_UNIQUE = 0.001, 0.95
_FAR_FROM_ZERO = 1e4  # Times their span. float32 then keeps under three digits of a difference.
_WILD_SHOWN, _WILD_REMEMBERED = 5, 256


@dataclasses.dataclass
class Intake:
    """What a log holds. Each of its rows is in one of the five counts.

    Attributes:
      survey: What the ledger knows of it.
      magnitudes: The run's, with this log's new rewards.
      set_aside: The run's, with this log's wild rows.
      rewards: A spread of its rewards that are not wild.
      to_learn: The places of the fresh rows.
      positions: The run's, with this log's fresh rows.
      wild_rows: A few of the wild rewards, by row number.
    """

    survey: Survey
    magnitudes: dict[str, int]
    set_aside: list[int]
    rewards: np.ndarray
    positions: Positions
    to_learn: Bitset = dataclasses.field(default_factory=Bitset)
    wild_rows: dict[int, float] = dataclasses.field(default_factory=dict)
    fresh: int = 0
    pending: int = 0
    learnt: int = 0
    repeated: int = 0
    wild: int = 0

    def skipped(self) -> dict[str, int]:
        return dict(
            zip(SKIPPED, (self.pending, self.learnt + self.repeated, self.wild), strict=True)
        )


def arms_after(
    arms: Arms | Catalogue, log: Log, retires: bool, most: int = MAX_ARMS
) -> Arms | Catalogue:
    """The run's arms with the log's: a catalogue, if they pass `most` or if it lists candidates.

    If the log `retires` arms, those that it offers are live. It retires none of a catalogue's.
    """
    is_closed = isinstance(arms, Catalogue) and arms.is_listed and not log.source.offers
    if log.listed is not None or is_closed:
        return Catalogue.of(arms)
    played, offered = log.played(), log.ever_offered()
    most = MAX_ARMS if log.source.offers else most
    after = catalogue.including(arms, list({*played, *offered}), log.form, log.name, most)
    if isinstance(after, Catalogue) or isinstance(arms, Catalogue):
        return after
    after = after.describing(log.source.offers or {}, log.aliases)
    if offered and log.allows_any_action():
        offered += arms.live or arms.names
    if retires and (offered or arms.live is not None):
        live = set(after.indices([*played, *(offered or arms.live or ())], log.form))
        return dataclasses.replace(after, live=[after.names[arm] for arm in sorted(live)])
    if arms.live is not None:
        return dataclasses.replace(after, live=[*arms.live, *after.names[len(arms.names) :]])
    return after


def take_in(
    log: LoggedDecisions, ledger: Ledger, stored: BanditMetadata, is_counted: bool = False
) -> Intake:
    """Reads every row and changes nothing. `is_counted`: whether `stored` has these magnitudes."""
    is_file, rows = log.log.source.is_file, log.log.source.rows
    survey, set_aside = Survey(ledger, is_file), np.array(stored.set_aside, np.uint64)
    rewarded, levels, counts, spreads, met, ranked = [], [], [], [], [], []
    largest: dict[int, tuple[float, int]] = {}
    for decisions, keys in log:
        survey.add(keys)
        rewarded.append(keys.rewarded)
        levels.append(wild_rewards.levels(decisions.reward))
        counts.append(decisions.count.astype(np.float32))
        spreads.append(_spread(decisions.reward[keys.rewarded], len(keys.places) / rows))
        ranked.append(_ranked_rows(decisions, keys))
        prints = keys.fingerprints(is_file)
        met.append(np.isin(prints, set_aside))
        top = np.argsort(-np.abs(decisions.reward), kind="stable")[:_WILD_REMEMBERED]
        pairs = zip(decisions.reward[top].tolist(), prints[top].tolist(), strict=True)
        largest.update(zip(keys.places[top].tolist(), pairs, strict=True))
    survey.finish()
    intake = Intake(survey, stored.known_magnitudes, [], np.concatenate(spreads), stored.positions)
    new = []
    for places, has_reward in zip(_places(rewarded), rewarded, strict=True):
        learnt, repeated = survey.learnt(places) & has_reward, survey.repeated(places)
        new.append(has_reward & ~learnt & ~repeated)
        intake.pending += int((~has_reward).sum())
        intake.learnt += int((learnt & ~repeated).sum())
        intake.repeated += int(repeated.sum())
    if not is_counted:  # A wild row counts once, or giving it again would tame it.
        is_new = np.concatenate(new) & ~np.concatenate(met)
        added = (np.concatenate(each)[is_new] for each in (levels, counts))
        intake.magnitudes = wild_rewards.counted(intake.magnitudes, *added)
    _set_wild_aside(intake, new, levels, largest)
    if is_file and not intake.fresh and survey.file.end:  # The same file again: it is no news.
        intake.magnitudes = stored.known_magnitudes
    places, *columns = map(np.concatenate, zip(*ranked, strict=True))
    if not is_counted and (is_fresh := intake.to_learn.has(places)).any():
        position, stratum, reward, *rest = (values[is_fresh] for values in columns)
        reward = reward - (stored.reward_origin if stored.encoding else reward_origin(reward))
        intake.positions = stored.positions.with_rows(position, stratum, reward, *rest)
    latest = dict.fromkeys(filter(None, [*stored.set_aside, *intake.set_aside]))
    intake.set_aside = list(latest)[-_WILD_REMEMBERED:]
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


def describe(
    intake: Intake,
    log: Log,
    before: Arms | Catalogue,
    after: Arms | Catalogue,
    log_line: Callable[[str], None],
) -> None:
    rows, is_counted = log.source.rows, bool(log.weight_column)
    log_line(
        f"{log.name}: {rows:,} rows, {intake.fresh:,} to learn from, {len(after.playable):,} arms"
    )
    for count, reason in [
        (intake.pending, "whose reward has not arrived" + " or weight is 0" * is_counted),
        (intake.learnt, "that the run has already learnt from"),
        (intake.repeated, "that repeat a decision_id"),
    ]:
        if count:
            log_line(f"  skipped: {count:,} rows {reason}")
    if is_counted:
        log_line(f"  each row stands for as many decisions as its {log.weight_column!r} says")
    if log.stand_in:
        log_line(ASSUMPTIONS[log.stand_in].format(log.name))
    if intake.wild:
        log_line(f"Warning: {describe_wild(intake, log)}. Such rows are not learnt from.")
    for name, reason in log.unused.items():
        log_line(f"Warning: the column {name!r} is not used: {reason}")
    for warning in log.source.sample.warnings():
        log_line(f"Warning: {warning}")
    if len(seen := intake.positions.seen) > 1:
        shares = [f"{intake.positions.examination[at]:.2f} at {at}" for at in seen]
        log_line(f"  what an arm earns in each position, against the first: {shortened(shares)}")
    if isinstance(after, Arms) and isinstance(before, Arms):
        _describe_arms(log, before, after, log_line)
    elif after is not before and log.listed is None:
        _describe_items(log, before, after, log_line)


def _describe_items(
    log: Log, before: Arms | Catalogue, after: Arms | Catalogue, log_line: Callable[[str], None]
) -> None:
    was, now = set(before.playable), set(after.playable)
    if was:
        log_line(f"  items: {len(now - was):,} new, {len(was - now):,} retired")
    if len(log.played()) > max(MAX_ARMS, _MOSTLY_UNIQUE * log.source.rows):
        log_line(
            f"Warning: hardly any value of {log.action_column!r} comes twice in {log.name}. Is it "
            "the column of actions?"
        )


def _describe_arms(log: Log, before: Arms, after: Arms, log_line: Callable[[str], None]) -> None:
    new = after.names[len(before.names) :]
    described = {name: after.items[name] for name in after.identities.values()}
    for line in (
        *near_misses.of_arms(log.name, "arm", log.action_column, new, before.names),
        *near_misses.of_descriptions(log.name, described if new else {}, new),
    ):
        log_line(line)
    played = set(after.indices(log.played(), log.form)) if log.source.is_file else None
    was_live = {name for name, live in zip(before.names, before.legal, strict=True) if live}
    retired = [name for name, live in zip(after.names, after.legal, strict=True) if not live]
    for title, names in {
        "new arms": new if before.names else [],
        "arms no longer played": [n for n in retired if n in was_live or n not in before.names],
        "arms with no row in this log": [
            after.names[arm] for arm in np.flatnonzero(after.legal) if played and arm not in played
        ],
    }.items():
        if names:
            log_line(f"  {title}: {shortened(names)}")


def describe_wild(intake: Intake, log: Log) -> str:
    shown = [f"row {row}: {reward:g}" for row, reward in sorted(intake.wild_rows.items())]
    listed = "; ".join(shown[:_WILD_SHOWN]) + "; ..." * (intake.wild > len(shown[:_WILD_SHOWN]))
    some = f"{intake.wild:,} rewards" if intake.wild > 1 else "a reward"
    return f"{log.name} has {some} far beyond all others ({listed})"


def _ranked_rows(decisions: Decisions, keys: Keys) -> list[np.ndarray]:
    """For the rows that have a position: their places, and the arguments of `with_rows`."""
    (rows,) = np.nonzero(keys.rewarded & (decisions.position != NO_POSITION))
    stratum = decisions.arm[rows]
    if decisions.candidates is not None and len(rows):
        stratum = arm_encoder.keys(decisions.action[rows]).numpy()
    outcome = (v[rows].astype(np.float32) for v in (decisions.propensity, decisions.count))
    return [
        keys.places[rows],
        decisions.position[rows],
        (stratum % STRATA).astype(np.int8),
        decisions.reward[rows],
        *outcome,
    ]


def _set_wild_aside(
    intake: Intake,
    new: list[np.ndarray],
    levels: list[np.ndarray],
    largest: dict[int, tuple[float, int]],
) -> None:
    limit = wild_rewards.lowest_wild_level(intake.magnitudes)
    for places, is_new, level in zip(_places(new), new, levels, strict=True):
        fresh, wild = places[is_new & (level < limit)], places[is_new & (level >= limit)]
        intake.to_learn.add(fresh)
        intake.fresh += len(fresh)
        intake.wild += len(wild)
        for place in filter(largest.__contains__, wild.tolist()):
            intake.wild_rows[place + 1], fingerprint = largest[place]
            intake.set_aside.append(fingerprint)
    intake.rewards = intake.rewards[wild_rewards.levels(intake.rewards) < limit]


def _spread(rewards: np.ndarray, share: float) -> np.ndarray:
    """Some of the rewards, evenly by rank, with the least and the greatest."""
    count = min(2 + int(share * _REWARDS_KEPT), len(rewards))
    return np.sort(rewards)[np.round(np.linspace(0, len(rewards) - 1, count)).astype(int)]


def _places(chunks: list[np.ndarray]) -> Iterator[np.ndarray]:
    start = 0
    for chunk in chunks:
        yield np.arange(start, start := start + len(chunk))
