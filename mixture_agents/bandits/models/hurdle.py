"""Splits rewards that are mostly 0, such as revenue, into whether there was one and its size.

`reward = size[arm] * (reward != 0) + rest`. The first part has none of the noise of the sizes, so
its effects are found much sooner. The rest is fitted too, so nothing is assumed about the sizes.
"""

import numpy as np

from mixture_agents.bandits.models.evidence import Design, Target

_LEAST_EVENTS, _MOST_EVENT_SHARE, _LEAST_REST = 20, 0.6, 0.1


def mean_sizes(totals: np.ndarray, events: np.ndarray, squares: float) -> np.ndarray:
    """`[A]` means of the rewards that are not 0, shrunk by how far the arms seem to differ."""
    common, seen = totals.sum() / events.sum(), events > 0
    explained = np.sum(totals[seen] ** 2 / events[seen])
    within = max(squares - explained, 0) / max(events.sum() - seen.sum(), 1)
    between = (explained - common * totals.sum() - within * (seen.sum() - 1)) / events.sum()
    if between <= 0:
        return np.full(len(events), common)
    prior_events = max(within / between, 1)
    return (totals + prior_events * common) / (events + prior_events)


def split(design: Design, whole: Target, origin: float, events: np.ndarray) -> list[Target]:
    """The two parts, or `[whole]` if the rewards are not of that kind.

    Args:
      design: Of the rows.
      whole: The rewards less `origin`.
      origin: A typical reward.
      events: The `[A, D]` weighted sums of `(reward != 0) * x`.
    """
    count, by_arm = design.weight, events[:, 0]
    if len(design.groups) == 1 or not _LEAST_EVENTS <= by_arm.sum() <= _MOST_EVENT_SHARE * count:
        return [whole]
    totals = whole.moment[:, 0] + origin * design.gram[:, 0, 0]
    squares = whole.squares + origin * (2 * totals.sum() - origin * count)
    sizes = mean_sizes(totals, by_arm, squares)
    first = Target(sizes[:, None] * events, float(by_arm @ sizes**2))
    overlap = sizes @ (totals - origin * by_arm)
    rest = Target(whole.moment - first.moment, whole.squares - 2 * overlap + first.squares)
    is_noisy = rest.mean_and_std(count)[1] ** 2 > _LEAST_REST * whole.mean_and_std(count)[1] ** 2
    return [first, rest] if is_noisy else [whole]
