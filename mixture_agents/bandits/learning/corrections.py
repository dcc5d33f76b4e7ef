"""Replaces the rewards of rows that a run has learnt: late ones, refunds and outliers."""

import numpy as np

from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.arms import arms as named
from mixture_agents.bandits.learning import outliers, teaching
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.learning.outliers import RewardScale
from mixture_agents.bandits.learning.positions import STRATA
from mixture_agents.bandits.models import blas
from mixture_agents.data.logs.log import NO_POSITION

_MOST_UNVARIED = 8192


def correct(learner: Learner, rows: LoggedRows, earlier: np.ndarray, centre: float) -> None:
    """Replaces the `earlier` rewards with the rows' own. `rows.step` says when each was learnt."""
    reward, before = learner.rewards.limited(rows.reward), learner.rewards.limited(earlier)
    proposal_probability = _teach(learner, rows, reward, before, is_late=True)
    learner.record.correct(
        rows, earlier, proposal_probability, centre, learner.mixture.shares_weights
    )
    taught = learner.taught(rows, proposal_probability)
    learner.lifts = learner.lifts.with_corrections(taught, earlier, learner.clock)
    if (is_ranked := rows.position != NO_POSITION).any():
        stratum, origin = named.keys(rows.action) % STRATA, learner.rewards.origin
        columns = (
            rows.position,
            stratum,
            reward - origin,
            before - origin,
            rows.propensity,
            rows.count,
        )
        learner.positions = learner.positions.corrected(*(each[is_ranked] for each in columns))
    learner.window = learner.window and learner.window.corrected(rows)
    learner.unvaried = learner.unvaried and learner.unvaried.corrected(rows)
    if largest := learner.largest:
        learner.largest = largest.take(np.flatnonzero(~np.isin(largest.step, rows.step)))
    hold_largest(learner, rows)


def hold_largest(learner: Learner, rows: LoggedRows) -> None:
    """Keeps the rows with the largest rewards, to correct them if the outlier cap moves."""
    held = learner.largest
    least = np.abs(held.reward).min() if held and len(held) == outliers.FEW else 0.0
    if (np.abs(rows.reward) > least).any():
        rows = rows.take(outliers.largest_of(rows.reward, outliers.FEW))
        rows = held.followed_by(rows, learner.arms) if held else rows
        learner.largest = rows.take(outliers.largest_of(rows.reward, outliers.FEW)).compact()


def hold_unvaried(learner: Learner, rows: LoggedRows) -> None:
    """Keeps a catalogue's rows that have just been learnt, until some reward has differed."""
    mixture, held, learner.unvaried = learner.mixture, learner.unvaried, None
    has_varied = any(model.reward_std for model in mixture.models if model.shares_weights)
    if mixture.is_catalogue and not (has_varied or len(mixture.delays.arrived)):
        rows = held.followed_by(rows, learner.arms) if held else rows
        learner.unvaried = rows.take(np.arange(len(rows))[-_MOST_UNVARIED:]).compact()


def teach_unvaried(learner: Learner) -> None:
    """Learns the held rows afresh, once a correction has made their rewards differ.

    Both the least reward and the greatest come first, or the rows before them would be lost again.
    """
    if not (rows := learner.unvaried) or not np.ptp(rows.reward):
        return
    ends = [rows.reward.argmin(), rows.reward.argmax()]
    rows = rows.take(np.append(ends, np.delete(np.arange(len(rows)), ends)))
    learner.mixture.forget()
    learner.unvaried, learner.widths = None, learner.widths[:0]
    learner.train_again(rows, learner.features.encoder(rows.contexts))


def rescale(learner: Learner, scale: RewardScale) -> None:
    """Takes a new outlier cap, and corrects the learnt rewards whose capped value it changes."""
    before, learner.rewards = learner.rewards, scale
    if not (rows := learner.largest):
        return
    earlier, reward = before.limited(rows.reward), scale.limited(rows.reward)
    if (is_moved := earlier != reward).any():
        moved = rows.take(np.flatnonzero(is_moved))
        _teach(learner, moved, reward[is_moved], earlier[is_moved], is_late=False)
        pairs = zip(moved.reward, reward[is_moved], strict=True)
        said = " and ".join(f"{given:g} now counts as {learnt:g}" for given, learnt in pairs)
        start = "Warning: " if scale.limit < before.limit else "  "
        learner.say(f"{start}the limit on outlying rewards has moved, so the reward {said}.")


def _teach(
    learner: Learner, rows: LoggedRows, reward: np.ndarray, earlier: np.ndarray, is_late: bool
) -> np.ndarray:
    """Corrects the models, giving each row only the features that it was first learnt with."""
    if learner.mixture.shares_weights:
        rows = rows.shortlisted(learner.arms, rows.step)
    features = learner.features.encoder(rows.contexts)
    features.dense[np.arange(features.dense.shape[1]) >= learner.width_at(rows.step)[:, None]] = 0
    now, before = (learner.outcomes(rows, values) for values in (reward, earlier))
    found: list[np.ndarray] = []
    with blas.one_thread():
        while (start := sum(map(len, found))) < len(rows):
            own, inputs, _ = Requests(learner.now(), features, rows.candidates).batch(
                start, len(rows)
            )
            outcomes = teaching.Outcomes(*(values[own] for values in now))
            found.append(
                teaching.correct(
                    learner.mixture, inputs, outcomes, before.reward[own], learner.clock, is_late
                )
            )
    return np.concatenate(found)
