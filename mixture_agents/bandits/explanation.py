"""Which columns a policy's predictions turn on: for one decision, and over many rows."""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import deciding
from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.bandits.requests import Encoders, RequestBatch
from mixture_agents.data.table_format import CANDIDATES

Rewards = Callable[[Any], np.ndarray]  # `[B, A]` in the user's units, for a batch's features.
_ROWS_ASKED, _LEAST_ROWS, _MOST_ROWS = 4096, 8, 256  # For all columns together, and for each.


def effects(
    policy: Encoders, rewards: Rewards, batch: RequestBatch, place: int
) -> dict[str, float]:
    """What each column adds to the lead of the arm at `place` over the other arms of one request.

    That is the lead as it is, less the lead with the column's value unknown. The largest is first.
    """
    others = batch.legal[0] & (np.arange(batch.legal.shape[1]) != place)

    def lead(predicted: np.ndarray) -> float:
        return float(predicted[0, place] - predicted[0, others].mean()) if others.any() else 0.0

    whole = lead(rewards(batch.features))
    found = {
        name: whole - lead(own)
        for name, own in _with_each_changed(policy, rewards, batch, np.zeros_like)
    }
    return dict(sorted(found.items(), key=lambda entry: -abs(entry[1])))


def importances(policy: Encoders, rewards: Rewards, batch: RequestBatch) -> dict[str, float]:
    """The share of the predicted gain over uniform choice that is lost if a column is shuffled."""
    columns = len(policy.encoder.encoding.columns) + len(policy.arm_encoder.encoding.columns)
    rows = min(len(batch.legal), max(_LEAST_ROWS, min(_ROWS_ASKED // (columns or 1), _MOST_ROWS)))
    batch = RequestBatch(slice(rows), *tf.nest.map_structure(lambda leaf: leaf[:rows], batch[1:]))
    truth, order = rewards(batch.features), np.random.default_rng(0).permutation(rows)

    def earned(predicted: np.ndarray) -> float:
        return truth[
            np.arange(rows), np.where(batch.legal, predicted, -np.inf).argmax(axis=1)
        ].sum()

    def shuffled(values: np.ndarray) -> np.ndarray:
        return values[order] if values.ndim == 2 else np.roll(values, 1, axis=1)

    gain = earned(truth) - truth.mean(axis=1, where=batch.legal).sum()
    changed = _with_each_changed(policy, rewards, batch, shuffled) if gain > 0 else ()
    found = {name: float((earned(truth) - earned(own)) / gain) for name, own in changed}
    return dict(sorted(found.items(), key=lambda entry: -entry[1]))


def _with_each_changed(
    policy: Encoders,
    rewards: Rewards,
    batch: RequestBatch,
    change: Callable[[np.ndarray], np.ndarray],
) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's name, and the rewards with its features changed. Several share a call."""
    variants = _variants(policy, batch.features, change)
    at_once = max(1, deciding.most_rows(batch.legal.shape[1]) // len(batch.legal))
    while some := dict(itertools.islice(variants, at_once)):
        joined = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *some.values())
        yield from zip(some, np.split(rewards(joined), len(some)), strict=True)


def _variants(
    policy: Encoders, features: Any, change: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[str, Any]]:
    sides = [("", policy.encoder), (f"{CANDIDATES}.", policy.arm_encoder)]
    for side, (prefix, encoder) in enumerate(sides[: 1 + isinstance(features, PerArm)]):
        places = collections.defaultdict(list)
        for index, feature in enumerate(encoder.encoding.features):
            places[feature.column].append(index)
        for name, own in places.items():
            leaves = tf.nest.flatten(features)
            leaves[side] = leaves[side].copy()
            leaves[side][..., own] = change(leaves[side][..., own])
            yield prefix + name, tf.nest.pack_sequence_as(features, leaves)
