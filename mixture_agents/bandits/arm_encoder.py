"""Turns candidates into a sub-agent's input, and learns how from those that a log has."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.candidate_sets import CandidateSets
from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.data import fitting
from mixture_agents.data.columns import Table
from mixture_agents.data.encoder import Encoder
from mixture_agents.data.encoding import RAMP, Encoding, Feature

_ROOM = 256
_KEYS = 2**62
_VALUES_AT_ONCE = 2_000_000  # Candidates times features.
_LEAST_KNOTS_TO_BEND = 4


def keys(ids: Any) -> tf.Tensor:
    """The int64 by which sub-agents know each id."""
    return tf.strings.to_hash_bucket_fast(tf.convert_to_tensor(ids, tf.string), _KEYS)


def grown(encoding: Encoding | None, table: Table, match_case: bool) -> fitting.Growth:
    """A new or an extended encoding. A number also gets a parabola, for a best middle value."""
    if encoding is None:
        growth = fitting.fit(table, match_case, _ROOM)
    else:
        growth = fitting.extend(encoding, table, _ROOM)
    known = {feature.column for feature in encoding.features} if encoding else set()
    ramps = (f for f in growth.added if f.kind == RAMP and f.column not in known)
    if not (bends := [_bent(f) for f in ramps if len(f.knots) >= _LEAST_KNOTS_TO_BEND]):
        return growth
    features = [*growth.encoding.features, *bends]
    return growth._replace(encoding=dataclasses.replace(growth.encoding, features=features))


def encode(encoder: Encoder, sets: CandidateSets) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`[N, C, F]` features, `[N, C]` keys, and which of the C places are filled."""
    entries, legal = sets.entries()
    distinct, inverse = np.unique(entries, return_inverse=True)
    features, own = encoder.encode(sets.features(distinct)), keys(sets.ids[distinct]).numpy()
    inverse = inverse.reshape(entries.shape)
    return features[inverse], own[inverse], legal


def batches(
    encoder: Encoder, contexts: np.ndarray, sets: CandidateSets
) -> Iterator[tuple[slice, PerArm, np.ndarray]]:
    """Runs of requests, each with its input and its legal places, in bounded memory."""
    most, start, last = _VALUES_AT_ONCE // max(encoder.encoding.width, 32), 0, None
    while start < len(contexts):
        widths = np.maximum.accumulate(sets.count[start : start + most])
        rows = slice(start, start + max(1, np.sum(widths * np.arange(1, len(widths) + 1) <= most)))
        part, start = sets.take(rows), rows.stop
        if last != (last := (part.start.tolist(), part.count.tolist())):  # As when all items are.
            arm, key, legal = encode(encoder, part)
        yield rows, PerArm(contexts[rows], arm, key), legal


def _bent(ramp: Feature) -> Feature:
    return dataclasses.replace(ramp, levels=(np.square(ramp.levels) - 1).round(6).tolist())
