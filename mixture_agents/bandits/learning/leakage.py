"""Finds target leakage: columns that cannot have been known before the decision.

Such a column gives the reward away, differs by the action more than the propensities allow, or is
a step without which no reward comes. Each column is cut into a few levels, and those are tested.
"""

import statistics
from collections.abc import Iterator

import numpy as np

from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.data.columns import Column
from mixture_agents.data.table_format import MAX_ARMS, STAMP

_LEVELS, _QUANTILES = 16, np.linspace(0, 1, 9)[1:-1]
# A test needs this many rows for each level, and as many rewards other than the commonest.
_LEAST_ROWS = 20
_EXPLAINED = 0.95  # A column gives the reward away if it explains this share of its variance.
_FALSE_ALARMS = 0.001  # The probability of any, in one log.
_FULL_SUPPORT = 0.2  # How far an arm's mean importance weight may be from 1.


def warnings(rows: LoggedRows) -> Iterator[tuple[str, str]]:
    """Each suspect column's name, with a sentence. The rows must have rewards and known arms."""
    rows = rows.without_holdout() or rows
    if len(rows) < 2 * _LEAST_ROWS:
        return
    levels = {column.name: _levels(column) for column in rows.contexts.columns if not column.length}
    levels.pop(STAMP, None)
    arm, always = _arms(rows)
    tests = max(1, len(always) * sum(codes.max() + 1 for codes in levels.values()))
    critical = statistics.NormalDist().inv_cdf(1 - _FALSE_ALARMS / (2 * tests))
    targets = _targets(rows.reward)
    for name, codes in levels.items():
        if any(explained(codes, target, 1 / rows.propensity) > _EXPLAINED for target in targets):
            yield name, _sentence(name, "gives the reward away")
        elif always.any() and imbalance(codes, arm, rows.propensity, always) > critical:
            yield name, _sentence(name, "changes with the action, or the propensities are wrong")
        elif targets and _rules_out(codes, rows.reward):
            yield name, _sentence(name, "rules out any reward where it has its usual value")


def explained(codes: np.ndarray, target: np.ndarray, weight: np.ndarray) -> float:
    """The share of the target's weighted variance that lies between the levels."""
    if len(codes) < _LEAST_ROWS * (codes.max() + 1):
        return 0.0
    centred = target - np.average(target, weights=weight)
    sums, totals = np.bincount(codes, weight * centred), np.bincount(codes, weight)
    return float((sums**2 / np.maximum(totals, 1e-300)).sum() / (weight * centred**2).sum())


def imbalance(
    codes: np.ndarray, arm: np.ndarray, propensity: np.ndarray, always: np.ndarray
) -> float:
    """The largest z-score of a level's share among one arm's rows, weighted by `1 / propensity`.

    The arm's least propensity bounds the variance. An arm's weights should add up to the number
    of rows. Any shortfall may belong to rare rows of any level that the log happens to lack, so it
    is taken off each difference. Only the arms that are `always` offered are tested.
    """
    rows, arms, count = len(codes), len(always), codes.max() + 1
    weights = np.bincount(arm * count + codes, 1 / propensity, arms * count).reshape(arms, count)
    least = np.ones(arms)
    np.minimum.at(least, arm, propensity)
    share, totals = np.bincount(codes) / rows, weights.sum(axis=1, keepdims=True)
    spread = rows * share * (1 - share)
    has_support = always & (np.abs(totals[:, 0] / rows - 1) < _FULL_SUPPORT) & (least < 1)
    is_testable = has_support[:, None] & (least[:, None] * spread >= _LEAST_ROWS)
    variance = np.where(is_testable, (1 / least[:, None] - 1) * spread, np.inf)
    difference = np.abs(weights - totals * share) - np.maximum(rows - totals, 0)
    return float((np.maximum(difference, 0) / np.sqrt(variance)).max())


def _arms(rows: LoggedRows) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row's arm, and which arms every row could get; none of very many."""
    played = Column.of_texts("", rows.action.tolist())
    always = set(played.distinct if len(played.distinct) <= MAX_ARMS else ())
    if (sets := rows.candidates) is not None:
        for start, count in set(zip(sets.start.tolist(), sets.count.tolist(), strict=True)):
            always.intersection_update(sets.ids[start : start + count] if always else ())
    return np.asarray(played.codes), np.array(
        [name in always for name in played.distinct[:MAX_ARMS]]
    )


def _rules_out(codes: np.ndarray, reward: np.ndarray) -> bool:
    """Whether most rows share a level and a reward of 0, as those with no visit buy nothing.

    With `_LEAST_ROWS` other rewards, that happens by chance less than once in a million columns.
    """
    usual = codes == np.bincount(codes).argmax()
    return bool(2 * usual.sum() > len(usual) and not reward[usual].any())


def _targets(reward: np.ndarray) -> list[np.ndarray]:
    """The reward's rank, and whether it differs from the commonest; none if it hardly varies."""
    _, codes, counts = np.unique(reward, return_inverse=True, return_counts=True)
    if len(reward) - counts.max() < _LEAST_ROWS:
        return []
    ranks = (np.cumsum(counts) - counts / 2)[codes]
    return [ranks, *[1.0 * (codes != counts.argmax())] * bool(counts.max() >= _LEAST_ROWS)]


def _levels(column: Column) -> np.ndarray:
    """The commonest categories. For many numbers: the commonest, gaps, and the rest by quantile."""
    if column.codes is not None:
        ranks = np.argsort(np.argsort(-np.bincount(column.codes), kind="stable"))
        return np.minimum(ranks[column.codes], _LEVELS)
    distinct, codes, counts = np.unique(column.distinct, return_inverse=True, return_counts=True)
    if len(distinct) <= _LEVELS:
        return codes
    is_plain = (codes != counts.argmax()) & column.filled
    edges = np.quantile(column.distinct[is_plain], _QUANTILES)
    return np.where(is_plain, 2 + np.searchsorted(edges, column.distinct), column.filled)


def _sentence(name: str, fault: str) -> str:
    return (
        f"The column {name!r} {fault}. If it is an outcome, and not known when a decision is made, "
        "leave it out, as --ignore does, and start a new run."
    )
