"""Finds which rows of a ranked log were shown together, as the answer to one request.

Our own ids say so, and so does a column such as `request_id`, in any order and with any rows
missing. Of other rows it is guessed, and a guess is kept only if it gives about as many requests
as the commonest position has rows.
"""

import hashlib
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mixture_agents.data.columns import Column
from mixture_agents.data.logs.log import NO_POSITION, RANKED_ID, LogChunk
from mixture_agents.data.table_format import MAX_POSITION

_SLACK = 4 / 3
# Only this many hexadecimal digits of an id are used, so that its number also fits in an int64.
_GROUP_DIGITS = 11
_MIXER = np.int64(0x5851F42D4C957F2D)


class Clues(NamedTuple):
    """What N rows say of their requests. The last three fields are hashes, or 0 if absent."""

    position: np.ndarray
    weight: np.ndarray
    stated: np.ndarray
    decision_id: np.ndarray
    context: np.ndarray

    @classmethod
    def of(cls, chunk: LogChunk) -> "Clues":
        stated, ids, context = np.zeros((3, len(chunk.places)), np.int64)
        if chunk.ids is not None:
            stated = _own_requests(chunk.ids, chunk.position)
            ids = _hashes(Column.of_texts("", chunk.ids.tolist()))
        if chunk.request is not None:
            stated = np.where(stated != 0, stated, _hashes(chunk.request))
        for column in chunk.contexts.columns:
            context = (context ^ (context >> 32)) * _MIXER + _hashes(column)
        return cls(chunk.position, chunk.count, stated, ids, context)


def requests(chunks: Iterable[Clues]) -> tuple[np.ndarray, np.ndarray]:
    """`request` and `overlap`, as in `Clusters`, for every row of the log."""
    clues = Clues(*map(np.concatenate, zip(*chunks, strict=True)))
    request, overlap = clues.stated.copy(), np.ones(len(clues.stated))
    is_ranked = clues.position != NO_POSITION
    (alone,) = np.nonzero(~is_ranked | (request == 0))
    request[alone] = -1 - alone
    if len(rows := alone[is_ranked[alone]]):
        rest = Clues(*(values[rows] for values in clues))
        if (guess := _guessed(rest)) is None:
            overlap[rows] = rest.weight.sum() / np.bincount(rest.position, rest.weight).max()
        else:
            request[rows] = request[rows][guess]
    return request, overlap


def _guessed(clues: Clues) -> np.ndarray | None:
    """The first row of each row's request: by a shared id, by rising positions, or by context."""
    expected = np.bincount(clues.position).max()
    runs = np.cumsum(np.diff(clues.position, prepend=clues.position[0]) <= 0)
    for labels in (clues.decision_id, runs, clues.context):
        _, first, index = np.unique(labels, return_index=True, return_inverse=True)
        is_plausible = expected / _SLACK <= len(first) <= expected * _SLACK
        if is_plausible and (clues.weight == clues.weight[first[index]]).all():
            return first[index]
    return None


def _own_requests(ids: np.ndarray, position: np.ndarray) -> np.ndarray:
    """A number for each row's request, from our own ids; 0 for any other id.

    A request's ids count up with its positions, so an id less its position is the same for all its
    rows.
    """
    found = np.zeros(len(ids), np.int64)
    for row, (own, place) in enumerate(zip(ids.tolist(), position.tolist(), strict=True)):
        if parts := RANKED_ID.fullmatch(own):
            start = int(parts[2]) - place + MAX_POSITION + 2
            found[row] = (start << 4 * _GROUP_DIGITS) + int(parts[1][:_GROUP_DIGITS], 16)
    return found


def _hashes(column: Column) -> np.ndarray:
    if column.length:
        return np.array([zlib.crc32(vector.tobytes()) for vector in column.distinct], np.int64)
    if column.codes is None:
        return np.nan_to_num(column.distinct, nan=np.inf, posinf=np.inf).view(np.int64)
    digests = (hashlib.blake2b(ascii(t).encode(), digest_size=8).digest() for t in column.distinct)
    hashes = np.frombuffer(b"".join(digests), "<i8") & np.iinfo(np.int64).max
    return (hashes * (column.distinct != ""))[column.codes]
