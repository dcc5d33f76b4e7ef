"""The features of a column of numbers: a ramp of ranks, and more where later values go."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mixture_agents.data.columns import DATE
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features.encoding import UNIT_VARIANCE, EncodedColumn, Feature

_QUANTILES = np.linspace(0, 1, 33)
_LEAST_ROWS, _LEAST_SHARE = 4, 0.02  # Outside the covered range, for a new ramp.
_STEPS_PER_GAP, _RISES_PER_FALL = 8, 5
EPOCHS = ((1e9, 2.2e9), (1e12, 2.2e12))  # In seconds and in milliseconds.


def fit(
    name: str, values: np.ndarray, known: EncodedColumn, have: list[Feature]
) -> tuple[EncodedColumn, list[Feature]]:
    """What is now known of the column, and the features to add to those that it has."""
    present = np.sort(values[~np.isnan(values)])
    if not known.precise and _needs_float64(present):
        known = dataclasses.replace(known, precise=True, widened=bool(known.covered))
    present, features = rounded(present, known.precise), []
    if len(present) and not known.covered:
        knots, ranks = _ranks(present)
        levels = (ranks - np.interp(present, knots, ranks).mean()) * UNIT_VARIANCE
        features += [_ramp(name, knots, levels)] if len(knots) > 1 else []
        known = dataclasses.replace(known, covered=kinds.covered_range(knots.tolist()))
    elif len(present) and not _is_a_clock(values, known, have):
        known, features = _extensions(name, present, known)
    # A late column was missing from every earlier row, so there it is presence that is new.
    flag = kinds.PRESENT if known.late else kinds.MISSING
    rows = len(present) if known.late else len(values) - len(present)
    if rows and known.covered and all(feature.kind != flag for feature in have):
        features.append(Feature(name, flag))
    return known, features


def rounded(values: np.ndarray, precise: bool) -> np.ndarray:
    return values if precise else values.astype(np.float32).astype(np.float64)


def blurred(knots: Sequence[float] | np.ndarray, steps: int = _STEPS_PER_GAP) -> np.ndarray:
    """Knots that are no row's value, which could be a person's id or salary, unless by chance.

    Each is rounded to a power of two, of which at least `steps` lie between it and the nearest
    other. The two ends move inwards, so that the values there keep their levels.
    """
    if len(knots) < 2:
        return np.zeros(len(knots))
    gaps = np.array([np.inf, *np.diff(knots), np.inf])
    nearest = np.minimum(gaps[:-1], gaps[1:])
    unit = np.ldexp(0.5, np.frexp(nearest / steps)[1])
    exact = knots / unit
    whole = np.array([np.ceil(exact[0]), *np.round(exact[1:-1]), np.floor(exact[-1])])
    return np.where(nearest > 0, whole * unit, knots)


def _needs_float64(present: np.ndarray) -> bool:
    """Whether float32 would merge large ids that repeat, or leave timestamps few levels."""
    if not len(present) or max(-present[0], present[-1]) < 2**24:
        return False
    exact, coarse = len(np.unique(present)), len(np.unique(rounded(present, False)))
    return coarse < exact and (coarse < 2 * len(_QUANTILES) or 4 * exact <= len(present))


def _ranks(present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and the mean of their ranks among the sorted rows and among the different values.

    The second keeps the shape of a sparse column, all of whose values are in the rows' last ranks.
    """
    samples = (present, np.unique(present))
    knots = np.unique([np.quantile(sample, _QUANTILES, method="nearest") for sample in samples])
    places = [
        (np.searchsorted(sample, knots, "left") + np.searchsorted(sample, knots, "right"))
        / (2 * len(sample))
        for sample in samples
    ]
    return knots, np.mean(places, axis=0)


def _extensions(
    name: str, present: np.ndarray, known: EncodedColumn
) -> tuple[EncodedColumn, list[Feature]]:
    """A ramp on each side that many rows have passed.

    Each new ramp doubles the range, so a number that keeps growing needs few of them.
    """
    covered, features = list(known.covered), []
    for side, sign in enumerate((-1.0, 1.0)):
        edge = sign * covered[side]
        outside = np.sort(sign * present[sign * present > edge])
        if len(outside) < _LEAST_ROWS or len(outside) < _LEAST_SHARE * _varying_rows(present):
            continue
        knots, ranks = _ranks(outside[: max(1, round(0.9 * len(outside)))])  # Less any outlier.
        reach = 2 * knots[-1] - sign * covered[1 - side]
        knots = sign * np.array([edge, *knots, reach])
        levels = np.array([0, *(ranks * UNIT_VARIANCE), UNIT_VARIANCE + 1])
        features.append(_ramp(name, knots[:: int(sign)], levels[:: int(sign)]))
        covered[side] = float(sign * reach)
    return (dataclasses.replace(known, covered=covered) if features else known), features


def _is_a_clock(values: np.ndarray, known: EncodedColumn, have: list[Feature]) -> bool:
    """Whether it is a time or a counter, whose new values never come again.

    A ramp over those would take a passing change, such as a holiday, for one that lasts.
    """
    low, high = known.covered
    if known.kind == DATE or any(first < low and high < last for first, last in EPOCHS):
        return True
    steps = np.diff(values[~np.isnan(values)])
    rises = np.nanmin(values) >= low and _RISES_PER_FALL * np.sum(steps < 0) <= np.sum(steps > 0)
    return bool(rises) and any(feature.kind == kinds.RAMP for feature in have)


def _varying_rows(present: np.ndarray) -> int:
    """The rows without the commonest value, so that a sparse column is judged on its others."""
    return len(present) - np.unique(present, return_counts=True)[1].max()


def _ramp(name: str, knots: np.ndarray, levels: np.ndarray) -> Feature:
    return Feature(name, kinds.RAMP, None, blurred(knots).tolist(), levels.round(6).tolist())
