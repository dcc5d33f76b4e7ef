"""Each candidate's expected reward and its uncertainty, from a reward model's `parameters`.

Each function gives the `[B, C]` mean and std, in the units of `parameters["units"]`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mixture_agents.bandits.models.link import MOST_LOG
from mixture_agents.data.features.tokens import BUCKETS
from mixture_agents.mixture.arrays import Array, Namespace

Parameters = Mapping[str, Array]
Scores = tuple[Array, Array]
_RULES = ("feature", "threshold", "sign")


class Inputs(NamedTuple):
    """B requests with C candidates each. `slot`, `arm` and `key` have one row if all share theirs.

    Attributes:
      context: `[B, D]` float32.
      legal: `[B, C]`, which candidates may be played.
      slot: `[B, C]`, each one's index in the models that have one for each arm, or -1. None says
        that the candidates are exactly those arms, in order.
      arm: `[B, C, F]` features, if a model shares its weights among arms.
      key: `[B, C]` int64, by which such a model knows an id.
      tokens: `[B, T]` int32 keys, if any column is hashed.
      amounts: `[B, T]`, theirs.
    """

    context: Array
    legal: Array = None
    slot: Array = None
    arm: Array = None
    key: Array = None
    tokens: Array = None
    amounts: Array = None


def explored(mean: Array, std: Array, bonus: Array, spread: Array, noise: Array) -> Array:
    """The score by which a sub-agent explores, for standard normal noise."""
    return mean + std * (noise * spread + bonus)


def linear(xp: Namespace, known: Parameters, inputs: Inputs, arms: int) -> Scores:
    """A constant, the features that are `used` and any rules, times the `[U, A]` `weights`.

    The std is the length of their products with M vectors, which are the `[M * A, U]` `roots`.
    """
    parts = [xp.take(inputs.context, known["used"], 1)]
    if "feature" in known:
        parts.append(rules_hold(xp, known, inputs.context))
    x = xp.after_ones(parts)
    squares = xp.square(x @ xp.transpose(known["roots"]))
    squares = xp.reshape(squares, [-1, xp.size(squares, 1) // arms, arms])
    return x @ known["weights"], xp.sqrt(xp.sum(squares, 1))


def rules_hold(xp: Namespace, rules: Parameters, context: Array) -> Array:
    """`[B, R]`: 1 where `sign * (x[feature] - threshold) > 0` for all of a rule's conditions."""
    margins = xp.take(xp.transpose(context), rules["feature"], 0) - rules["threshold"]
    return xp.astype(xp.transpose(xp.min(margins * rules["sign"], 0) > 0), xp.float32)


def stacked(models: Sequence[Parameters], arms: int) -> dict[str, np.ndarray]:
    """The parameters with which one call of `linear` scores `len(models) * arms` arms."""
    used = np.unique(np.concatenate([known["used"] for known in models]))
    with_rules = [known for known in models if "feature" in known and known["feature"].size]
    size, start = 1 + len(used) + sum(k["feature"].shape[1] for k in with_rules), 1 + len(used)
    rank = max(len(known["roots"]) for known in models) // arms
    weights = np.zeros((size, len(models), arms), np.float32)
    roots = np.zeros((size, rank, len(models), arms), np.float32)
    for index, known in enumerate(models):
        end = start + len(known["weights"]) - 1 - len(known["used"])
        rows = np.concatenate([[0], 1 + used.searchsorted(known["used"]), np.arange(start, end)])
        own, start = known["roots"].T.reshape(len(rows), -1, arms), end
        weights[rows, index], roots[rows, : own.shape[1], index] = known["weights"], own
    rules = {k: np.concatenate([m[k] for m in with_rules], 1) for k in _RULES if with_rules}
    flat = {"weights": weights.reshape(size, -1), "roots": roots.reshape(size, -1).T}
    return {"used": used, **flat, **rules}


def similarity(xp: Namespace, one: Array, other: Array, sharpness: Array) -> Array:
    """The `[N, M]` rational quadratic kernel `1 / (1 + sharpness * |x - y|^2)`."""
    spread = (one * (-2 * sharpness)) @ xp.transpose(other)
    spread += sharpness * xp.sum(other * other, 1)
    spread += 1 + sharpness * xp.sum(one * one, 1)[:, None]
    return 1 / xp.maximum(spread, 1)


def kernel(xp: Namespace, known: Parameters, inputs: Inputs, arms: int) -> Scores:
    """A Gaussian process's mean. The std is that which an arm's nearest point alone would leave."""
    x = inputs.context[:, : xp.size(known["center"], 0)] - known["center"]
    near = similarity(xp, x, known["points"], known["sharpness"])
    mean = xp.segment_sum(near * known["coefficients"], known["arm"], arms)
    return mean, xp.sqrt(1 - xp.square(xp.segment_max(near, known["arm"], arms)))


def bilinear(xp: Namespace, known: Parameters, inputs: Inputs, arms: int) -> Scores:
    """`[1, x] W [1, f] + bias[arm] + slopes[arm] x`. Each parameter has a mean and a variance."""
    weights = known["weights"]
    context = xp.after_ones([inputs.context[:, : xp.size(weights, 0) - 1]])
    arm = inputs.arm[:, :, : xp.size(weights, 2) - 1]
    used = xp.take(inputs.context, known["used"], 1)
    biases = xp.take(known["biases"], find(xp, known["keys"], inputs.key), 0)
    slopes = xp.take(known["slopes"], find(xp, known["slope_keys"], inputs.key), 0)

    def moment(index: int, context: Array, arm: Array, used: Array) -> Array:
        by_arm = context @ weights[:, index]
        own = arm @ by_arm[:, 1:, None] + slopes[:, :, index] @ used[:, :, None]
        return by_arm[:, :1] + (own + biases[:, :, index])[:, :, 0]

    mean, std = moment(0, context, arm, used), moment(1, *map(xp.square, (context, arm, used)))
    if not known["is_log"][0]:
        return mean, xp.sqrt(std)
    mean = xp.exp(xp.minimum(mean, MOST_LOG))
    return mean, mean * xp.sqrt(std)


def hashed(xp: Namespace, known: Parameters, inputs: Inputs, arms: int) -> Scores:
    """The effects of a row's tokens, in the rewards' own units.

    Only a token that has been seen before adds to the std, since a new one may never return.
    """
    none = 0 * xp.astype(inputs.legal, xp.float32)
    if inputs.tokens is None or not len(known["beliefs"]):
        return none, none
    slot = xp.arange(arms)[None] if inputs.slot is None else inputs.slot
    offset = xp.astype(xp.concat([0 * slot[:, :1], slot + 1], 1), xp.int32)[:, None]
    cells = xp.take(known["beliefs"], (inputs.tokens[:, :, None] + offset) % BUCKETS, 0)
    penalty, amounts = (
        xp.take(known["penalties"], inputs.tokens // BUCKETS, 0),
        inputs.amounts[:, None],
    )
    shared, own = cells[:, :, :1], cells[:, :, 1:]
    variance = xp.astype(offset[:, :, 1:] > 0, xp.float32) / (own[..., 0] + penalty[..., 1:])
    mean = amounts @ (shared[..., 1] / (shared[..., 0] + penalty[..., :1]) + own[..., 1] * variance)
    variance = xp.square(amounts) @ (variance * xp.sign(shared[..., 0]))
    return mean[:, 0], xp.sqrt(known["noise"] * variance[:, 0])


def find(xp: Namespace, keys: Array, wanted: Array) -> Array:
    """The place of each in sorted `keys`, or else that of the last key, which is above all."""
    places = xp.searchsorted(keys, wanted)
    return xp.where(xp.take(keys, places, 0) == wanted, places, xp.size(keys, 0) - 1)
