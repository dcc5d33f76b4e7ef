"""The features of a table of items inside an export, which holds them encoded and not as given."""

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.arms import candidate_sets
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.tf.encoder import GraphEncoder
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.features.encoding import RAMP
from mixture_agents.data.tables import identifiers

_ROWS_AT_ONCE = 16_384
# The rank of an identifier is rounded to this step, or it would give the number away.
_ID_STEP = 2.0**-10


class ItemFeatures:
    """A sparse matrix with a row for each arm, and a last one for a candidate that is no arm.

    Attributes:
      inputs: The raw columns that a request may give for its candidates.
      variables: Where each row starts; and its features' places and values.
    """

    def __init__(self, arms: Arms, encoder: Encoder) -> None:
        self._encoder, self.width = GraphEncoder(encoder.encoding), encoder.encoding.width
        self.inputs = {n: s for n, s in self._encoder.inputs.items() if n in encoder.features}
        counts, places, values = map(np.concatenate, zip(*_sparse(arms, encoder), strict=True))
        parts = np.append(0, counts.cumsum()), places.astype(np.int32), values
        self.variables = [tf.Variable(part, trainable=False) for part in parts]

    def __call__(self, rows: tf.Tensor, given: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """`[N, width]`. A value in `given`, which has all of `inputs` or none, goes first."""
        starts, places, values = self.variables
        entries = tf.ragged.range(tf.gather(starts, rows), tf.gather(starts, rows + 1))
        at = [tf.cast(entries.value_rowids(), tf.int32), tf.gather(places, entries.values)]
        held = tf.scatter_nd(
            tf.stack(at, 1), tf.gather(values, entries.values), [tf.size(rows), self.width]
        )
        if not given:
            return held
        gaps = [v == "" if v.dtype == tf.string else tf.math.is_nan(v) for v in given.values()]
        columns = [list(given).index(f.column) for f in self._encoder.encoding.features]
        return tf.where(tf.gather(tf.stack(gaps, 1), columns, axis=1), held, self._encoder(given))


def _sparse(arms: Arms, encoder: Encoder) -> Iterator[tuple[np.ndarray, ...]]:
    """For some rows at a time: how many features of each are not 0, and their places and values."""
    columns = [column for column in arms.table.columns if column.codes is None]
    ids = {column.name for column in columns if identifiers.are_in(column)}
    features, count = encoder.encoding.features, len(arms.names) + 1
    ranks = [at for at, each in enumerate(features) if each.kind == RAMP and each.column in ids]
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
        dense = encoder.encode(candidate_sets.of_items(arms, rows))
        dense[:, ranks] = np.round(dense[:, ranks] / _ID_STEP) * _ID_STEP
        yield np.count_nonzero(dense, axis=1), np.nonzero(dense)[1], dense[dense != 0]
