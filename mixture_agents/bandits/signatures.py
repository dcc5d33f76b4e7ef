"""The export's signatures, for callers with TensorFlow alone: raw columns in, an arm's name out."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import arm_encoder, candidate_sets, deciding
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.deciding import Choices
from mixture_agents.bandits.model import MixtureModel
from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.data.encoder import Encoder, tidy
from mixture_agents.data.table_format import (
    ACTION,
    AGENT,
    AVAILABLE,
    CANDIDATES,
    DECISION,
    ID,
    MAX_CANDIDATES,
    PROPENSITY,
    VERSION,
)
from multi_component import seeding
from multi_component.harness.export import Inputs, Signature
from multi_component.tracing import traced

Choose = Callable[[Any, tf.Tensor, tf.Tensor], Choices]  # Of features, legal places and a seed.
Tensors = Mapping[str, tf.Tensor]
_LIST = tf.TensorSpec([None, None], tf.string)
_IDS = f"{CANDIDATES}.{ID}"


class ExportedArms(Protocol):
    """The arms inside an export. A request's `[B, C]` lists are filled up with empty texts."""

    variables: list[tf.Variable]

    @property
    def lists(self) -> Mapping[str, Inputs]:
        """The inputs by which a request may list arms, by the end of their signatures' names."""

    def decide(self, choose: Choose, context: Any, raw: Any, seed: Any) -> tuple[Any, Choices]:
        """The chosen arms' names, and the choices; among all live arms if `raw` has no list."""


class FixedArms:
    """`ExportedArms` for a run with a model for each arm."""

    def __init__(self, arms: Arms, match_case: bool | None) -> None:
        self.variables: list[tf.Variable] = []
        self.lists, self._arms = {"available": {AVAILABLE: _LIST}}, arms
        self._match_case = bool(match_case) or len({n.lower() for n in arms.names}) < len(
            arms.names
        )

    def decide(self, choose: Choose, context: Any, raw: Any, seed: Any) -> tuple[Any, Choices]:
        names, rows = self._arms.names, tf.shape(context)[0]
        if AVAILABLE in raw:
            with tf.init_scope():
                known = _sorted(tidy(tf.constant(names), self._match_case))
            listed = _find(known, tidy(raw[AVAILABLE], self._match_case))
            ones = tf.ones_like(listed)
            counts = tf.math.unsorted_segment_sum(
                ones,
                tf.where(listed < 0, -1, listed + len(names) * tf.range(rows)[:, None]),
                rows * len(names),
            )
            legal = _with_some(tf.reshape(counts, [rows, len(names)]) > 0)
        else:
            legal = tf.tile(self._arms.legal[None], [rows, 1])
        choices = choose(context, legal, seed)
        return tf.gather(names, choices.arm), choices


class CatalogueArms:
    """`ExportedArms` for a catalogue. Each of the items' columns ends in a missing value."""

    def __init__(self, catalogue: Catalogue, encoder: Encoder) -> None:
        self._encoder, self._count = encoder, len(catalogue.names)
        used = {n: s for n, s in encoder.inputs.items() if encoder.encoding.by_column[n]}
        table = candidate_sets.of_items(catalogue, np.arange(self._count + 1)).by_name()
        held = functools.partial(tf.Variable, trainable=False)
        self._columns = {
            n: held(table[n].values, dtype=s.dtype) for n, s in used.items() if n in table
        }
        self._ids = held(np.append(catalogue.ids, ""), dtype=tf.string)
        self._known = [held(part) for part in _sorted(catalogue.ids)]
        self.variables = [self._ids, *self._known, *self._columns.values()]
        self._features = {n: f"{CANDIDATES}.{own}" for n, own in _apart(used, [ID]).items()}
        own = {self._features[n]: tf.TensorSpec([None, None], s.dtype) for n, s in used.items()}
        self.lists = {"available": {AVAILABLE: _LIST}, CANDIDATES: {_IDS: _LIST, **own}}

    def decide(self, choose: Choose, context: Any, raw: Any, seed: Any) -> tuple[Any, Choices]:
        if AVAILABLE not in raw and _IDS not in raw:
            return self._among_all(choose, context, seed)
        ids = tf.strings.strip(raw.get(_IDS, raw.get(AVAILABLE)))
        fault = f"A request has over {MAX_CANDIDATES:,} candidates, which is the limit."
        ids = _checked(ids, tf.shape(ids)[1] <= MAX_CANDIDATES, fault)
        items, keys = _find(self._known, ids), arm_encoder.keys(ids)
        legal = _with_some(ids != "" if _IDS in raw else items >= 0)
        in_order = tf.sort(tf.where(legal, keys, -1), axis=1)
        repeats = (in_order[:, 1:] == in_order[:, :-1]) & (in_order[:, 1:] >= 0)
        legal = _checked(legal, ~tf.reduce_any(repeats), "A request lists an id more than once.")
        arm = self._encode(tf.reshape(items, [-1]), raw)
        arm = tf.reshape(arm, [tf.shape(ids)[0], tf.shape(ids)[1], self._encoder.encoding.width])
        choices = choose(PerArm(context, arm, keys), legal, seed)
        return tf.gather(ids, choices.arm, batch_dims=1), choices

    def _among_all(self, choose: Choose, context: Any, seed: Any) -> tuple[Any, Choices]:
        """A row at a time, since each has the whole catalogue for its candidates."""
        fault = "The run has no table of items: use a signature that takes candidates."
        items = _checked(tf.range(max(self._count, 1)), self._count > 0, fault)
        arm = self._encode(items, {})[None]
        keys = arm_encoder.keys(tf.gather(self._ids, items))[None]

        def one(row: tf.Tensor) -> Choices:
            features = PerArm(tf.gather(context, [row]), arm, keys)
            found = choose(features, tf.ones_like(keys, tf.bool), seeding.derive(seed, row))
            return Choices(*(part[0] for part in found))

        rows, dtypes = tf.range(tf.shape(context)[0]), Choices(tf.int32, tf.float32, tf.int32)
        choices = tf.map_fn(one, rows, parallel_iterations=1, fn_output_signature=dtypes)
        return tf.gather(self._ids, choices.arm), choices

    def _encode(self, items: tf.Tensor, raw: Tensors) -> tf.Tensor:
        """`[M, F]`, from what the request says, and where it says nothing, from the items."""
        at = tf.where(items < 0, self._count, items)
        columns = {name: tf.gather(values, at) for name, values in self._columns.items()}
        for name in self._features if _IDS in raw else ():
            given = tf.reshape(raw[self._features[name]], [-1])
            is_gap = given == "" if given.dtype == tf.string else tf.math.is_nan(given)
            columns[name] = tf.where(is_gap, columns.get(name, given), given)
        return tf.broadcast_to(self._encoder(columns), [tf.size(at), self._encoder.encoding.width])


class Signatures:
    """`serving_*` play the best arm, and `explore*` give the columns of a decision."""

    def __init__(
        self, model: MixtureModel, encoder: Encoder, arms: ExportedArms, floor: float, version: str
    ) -> None:
        self._encoder, self._arms, self._version = encoder, arms, version
        self._greedy, self._exploring = (
            traced(functools.partial(deciding.choose, model, greedy, floor), *model.specs)
            for greedy in (True, False)
        )

    def all(self) -> dict[str, tuple[Signature, Inputs]]:
        first, every = self._encoder.first_inputs, self._encoder.inputs
        # The first two keep their inputs, so that their callers go on working.
        found = {
            "serving_default": _signature(self._serve, first, {}),
            "explore": _signature(self._explore, first, {}),
        }
        more: dict[str, Inputs] = {"all_columns": {}} if every != first else {}
        for name, lists in (more | dict(self._arms.lists)).items():
            found[f"serving_{name}"] = _signature(self._serve, every, lists)
            found[f"explore_{name}"] = _signature(self._explore, every, lists)
        return found

    def vote(self, context: tf.Tensor) -> tf.Tensor:
        """The index of the best live arm, for encoded contexts."""
        return self._arms.decide(self._greedy, context, {}, tf.zeros([2], tf.int32))[1].arm

    def _serve(self, columns: Tensors, lists: Tensors) -> Tensors:
        context, seed = self._context(columns, lists), tf.zeros([2], tf.int32)
        return {ACTION: self._arms.decide(self._greedy, context, lists, seed)[0]}

    def _explore(self, columns: Tensors, lists: Tensors) -> Tensors:
        # With both of its seeds 0 the op draws fresh entropy, so replicas do not explore alike.
        seed = tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=tf.int32.max)
        context = self._context(columns, lists)
        names, choices = self._arms.decide(self._exploring, context, lists, seed)
        request = tf.strings.reduce_join(tf.as_string(seed, width=10, fill="0"))
        rows = tf.range(tf.size(names))
        return {
            ACTION: names,
            PROPENSITY: choices.propensity,
            AGENT: choices.agent,
            DECISION: tf.strings.join(["r", request, "-", tf.as_string(rows)]),
            VERSION: tf.fill(tf.shape(rows), self._version),
        }

    def _context(self, columns: Tensors, lists: Tensors) -> tf.Tensor:
        features = self._encoder(columns)
        if columns or not lists:
            return features
        return tf.tile(features, [tf.shape(next(iter(lists.values())))[0], 1])


def _signature(
    answer: Callable[[Tensors, Tensors], Tensors], columns: Inputs, lists: Inputs
) -> tuple[Signature, Inputs]:
    """The context's columns and the lists of arms share one set of names only as its inputs."""
    names = _apart(columns, lists)

    def signature(**raw: tf.Tensor) -> Tensors:
        return answer({n: raw[names[n]] for n in columns}, {n: raw[n] for n in lists})

    return signature, {names[n]: spec for n, spec in columns.items()} | dict(lists)


def _apart(names: Iterable[str], reserved: Iterable[str]) -> dict[str, str]:
    """Each name as it is; or, if it is reserved, with underscores until it is like no other."""
    chosen, clashing = {name: name for name in names}, list(reserved)
    for name in filter(chosen.__contains__, clashing):
        taken = {*chosen.values(), *clashing}
        while chosen[name] in taken:
            chosen[name] += "_"
    return chosen


def _sorted(names: Any) -> tuple[np.ndarray, np.ndarray]:
    """The names' keys in order, with a last one that is larger than any; and whose each is."""
    keys = arm_encoder.keys(names).numpy()
    order = np.argsort(keys)
    return np.append(keys[order], np.iinfo(np.int64).max), np.append(order, -1).astype(np.int32)


def _find(known: Any, names: tf.Tensor) -> tf.Tensor:
    """The index of each name, or -1. `known` is what `_sorted` gives."""
    (keys, order), wanted = known, arm_encoder.keys(names)
    places = tf.reshape(tf.searchsorted(keys, tf.reshape(wanted, [-1])), tf.shape(wanted))
    return tf.where(tf.gather(keys, places) == wanted, tf.gather(order, places), -1)


def _with_some(legal: tf.Tensor) -> tf.Tensor:
    has_some = tf.reduce_all(tf.reduce_any(legal, axis=1))
    return _checked(legal, has_some, "A request lists no arm that may be played.")


def _checked(value: tf.Tensor, condition: Any, fault: str) -> tf.Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[fault])]):
        return tf.identity(value)
