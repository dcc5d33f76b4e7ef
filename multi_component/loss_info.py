"""What a `LossInfo` says besides the loss: its scalars, and whether anything was learnt."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

SKIPPED = (
    "update_skipped"  # In a dict `LossInfo.extra`: whether the call of `train` learnt nothing.
)


def skipped_unless(condition: Any, train: Callable[[], LossInfo]) -> LossInfo:
    """Trains only if `condition`, in a graph too. `extra` is then its scalars, and `SKIPPED`."""
    results: list[dict[str, Any]] = []

    def run() -> dict[str, Any]:
        loss, extra = train()
        own = {} if loss is None else {"loss": tf.reduce_mean(tf.cast(loss, tf.float32))}
        results.append({"extra": {SKIPPED: tf.constant(0.0)} | scalars(extra), **own})
        return results[0]

    def skip() -> dict[str, Any]:
        like = results[0] if results else {"loss": 0.0, "extra": {}}  # A graph has traced `run`.
        zeros = tf.nest.map_structure(lambda _: tf.zeros([]), like)
        return zeros | {"extra": zeros["extra"] | {SKIPPED: tf.constant(1.0)}}

    found = tf.cond(condition, run, skip)
    return LossInfo(found.get("loss"), found["extra"])


def with_loss(info: LossInfo) -> LossInfo:
    """Replaces a loss of None with 0, which graph loops and TF-Agents' `Learner` need."""
    return info._replace(loss=tf.zeros([])) if info.loss is None else info


def scalars(extra: Any, name: str = "") -> dict[str, tf.Tensor]:
    """The single numbers in a `LossInfo.extra`, in float32, by their paths joined with `_`."""
    if isinstance(extra, tuple | list):
        extra = dict(
            zip(getattr(extra, "_fields", map(str, range(len(extra)))), extra, strict=True)
        )
    if isinstance(extra, Mapping):
        parts = (
            scalars(part, f"{name}_{key}" if name else str(key)) for key, part in extra.items()
        )
        return {path: value for part in parts for path, value in part.items()}
    if tf.is_tensor(extra) or isinstance(extra, numbers.Real | np.generic | np.ndarray):
        value = tf.convert_to_tensor(extra)
        if value.shape.rank == 0 and (value.dtype.is_numeric or value.dtype.is_bool):
            return {name or "extra": tf.cast(value, tf.float32)}
    return {}


def was_skipped(info: LossInfo | None) -> tf.Tensor | None:
    """Whether the update learnt nothing, or None if the info does not say."""
    extra = getattr(info, "extra", None)
    has_flag = isinstance(extra, Mapping) and SKIPPED in extra
    return tf.cast(extra[SKIPPED], tf.bool) if has_flag else None  # type: ignore[index]
