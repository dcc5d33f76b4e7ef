"""The export's signatures, for callers with TensorFlow alone: raw columns in, an arm's name out."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.acting.snapshot import Snapshot
from mixture_agents.bandits.arms import arms as named
from mixture_agents.bandits.arms import candidate_sets
from mixture_agents.bandits.models import scores
from mixture_agents.bandits.tf.encoder import GraphEncoder, tidy
from mixture_agents.data.features import encoder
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
from mixture_agents.mixture.routing import Decision
from mixture_agents.mixture.tf import arrays as xp
from multi_component import seeding
from multi_component.harness.export import Inputs, Signature
from multi_component.tracing import traced

Choose = Callable[[scores.Inputs, tf.Tensor], Decision]  # With a seed.
Tensors = Mapping[str, tf.Tensor]
_LIST = tf.TensorSpec([None, None], tf.string)
_IDS = f"{CANDIDATES}.{ID}"


class Offers:
    """The arms inside an export. A request's `[B, C]` lists are filled up with empty texts.

    Attributes:
      lists: The inputs by which a request may list arms, by the end of their signatures' names.
      variables: The names, and the items' features.
    """

    def __init__(self, snapshot: Snapshot, match_case: bool | None) -> None:
        arms, self._snapshot = snapshot.arms, snapshot
        held, folded = (
            functools.partial(tf.Variable, trainable=False),
            {n.lower() for n in arms.names},
        )
        self._match_case = bool(match_case) or len(folded) < len(arms.names)
        self._ids = held(np.append(arms.ids, ""), dtype=tf.string)
        self._live = held(arms.rows_of(arms.playable).astype(np.int32))
        tidied = [encoder.tidy(name, self._match_case) for name in arms.names]
        self._known = {
            n: [held(part) for part in _sorted(own)]
            for n, own in {"names": arms.names, "typed": tidied, "slots": arms.slots}.items()
        }
        self._encoder = GraphEncoder(snapshot.arm_encoder.encoding)
        used = {n: s for n, s in self._encoder.inputs.items() if n in snapshot.arm_encoder.features}
        table = candidate_sets.of_items(arms, np.arange(len(arms.names) + 1)).by_name()
        self._columns = {
            n: held(table[n].values, dtype=s.dtype) for n, s in used.items() if n in table
        }
        self.variables = tf.nest.flatten([self._ids, self._live, self._known, self._columns])
        self._features = {n: f"{CANDIDATES}.{own}" for n, own in _apart(used, [ID]).items()}
        own = {self._features[n]: tf.TensorSpec([None, None], s.dtype) for n, s in used.items()}
        self.lists: dict[str, Inputs] = {"available": {AVAILABLE: _LIST}}
        if snapshot.policy.shares_weights:
            self.lists[CANDIDATES] = {_IDS: _LIST, **own}

    def decide(self, choose: Choose, context: Any, raw: Tensors, seed: Any) -> tuple[Any, Decision]:
        """The chosen arms' names and the decisions, whose `action` is an index in the names."""
        if not self._snapshot.policy.shares_weights:
            found = choose(scores.Inputs(context, self._legal_slots(context, raw)), seed)
        elif AVAILABLE in raw or _IDS in raw:
            return self._among_listed(choose, context, raw, seed)
        else:
            found = self._among_all(choose, context, seed)
        return tf.gather(self._ids, found.action), found

    def _legal_slots(self, context: Any, raw: Tensors) -> tf.Tensor:
        rows, count = tf.shape(context)[0], len(self._snapshot.arms.slots)
        if AVAILABLE not in raw:
            return tf.tile(self._snapshot.live_slots, [rows, 1])
        listed = _find(self._known["typed"], tidy(raw[AVAILABLE], self._match_case))
        cells = tf.where(listed < 0, -1, listed + count * tf.range(rows)[:, None])
        counts = tf.math.unsorted_segment_sum(tf.ones_like(listed), cells, rows * count)
        return _with_some(tf.reshape(counts, [rows, count]) > 0)

    def _among_listed(
        self, choose: Choose, context: Any, raw: Tensors, seed: Any
    ) -> tuple[Any, Decision]:
        ids = tf.strings.strip(raw.get(_IDS, raw.get(AVAILABLE)))
        fault = f"A request has over {MAX_CANDIDATES:,} candidates, which is the limit."
        ids = _checked(ids, tf.shape(ids)[1] <= MAX_CANDIDATES, fault)
        items = _find(self._known["names"], ids)
        if _IDS not in raw:
            items = tf.where(
                items < 0, _find(self._known["typed"], tidy(ids, self._match_case)), items
            )
            ids = tf.where(items < 0, ids, tf.gather(self._ids, tf.maximum(items, 0)))
        legal = _with_some(ids != "")
        in_order = tf.sort(tf.where(legal, _keys(ids), -1), axis=1)
        repeats = (in_order[:, 1:] == in_order[:, :-1]) & (in_order[:, 1:] >= 0)
        legal = _checked(legal, ~tf.reduce_any(repeats), "A request lists an id more than once.")
        found = choose(scores.Inputs(context, legal, *self._encode(ids, items, raw)), seed)
        return tf.gather(ids, found.action, batch_dims=1), found

    def _among_all(self, choose: Choose, context: Any, seed: Any) -> Decision:
        """A row at a time, since each has the whole catalogue for its candidates."""
        fault = "The run has no table of items: use a signature that takes candidates."
        items = _checked(self._live.value(), bool(self._snapshot.arms.playable), fault)
        items = tf.raw_ops.PlaceholderWithDefault(input=items, shape=[None])[None]
        encoded = self._encode(tf.gather(self._ids, items), items, {})

        def one(row: tf.Tensor) -> Decision:
            inputs = scores.Inputs(
                tf.gather(context, [row]), tf.ones_like(items, tf.bool), *encoded
            )
            return Decision(*(part[0] for part in choose(inputs, seeding.derive(seed, row))))

        rows, dtypes = (
            tf.range(tf.shape(context)[0]),
            Decision(tf.int32, tf.float32, tf.int32, tf.bool),
        )
        found = tf.map_fn(one, rows, parallel_iterations=1, fn_output_signature=dtypes)
        return found._replace(action=tf.gather(items[0], found.action))

    def _encode(self, ids: tf.Tensor, items: tf.Tensor, raw: Tensors) -> tuple[tf.Tensor, ...]:
        """The last of `Inputs`: from what the request says, and otherwise from the items."""
        at = tf.reshape(tf.where(items < 0, len(self._snapshot.arms.names), items), [-1])
        columns = {name: tf.gather(values, at) for name, values in self._columns.items()}
        for name in self._features if _IDS in raw else ():
            given = tf.reshape(raw[self._features[name]], [-1])
            is_gap = given == "" if given.dtype == tf.string else tf.math.is_nan(given)
            columns[name] = tf.where(is_gap, columns.get(name, given), given)
        shape, width = tf.shape(ids), self._encoder.encoding.width
        features = tf.broadcast_to(self._encoder(columns), [tf.size(at), width])
        return (
            _find(self._known["slots"], ids),
            tf.reshape(features, [shape[0], shape[1], width]),
            _keys(ids),
        )


class Signatures:
    """`serving_*` play the best arm, and `explore*` give the columns of a decision."""

    def __init__(self, snapshot: Snapshot, arms: Offers) -> None:
        self._snapshot, self._arms, self._version = snapshot, arms, snapshot.version
        self._encoder = GraphEncoder(snapshot.encoder.encoding)
        specs = [
            tf.TensorSpec([None, snapshot.encoder.encoding.width]),
            tf.TensorSpec([None, None], tf.bool),
        ]
        if snapshot.policy.shares_weights:
            specs += [
                tf.TensorSpec([None] * n, t)
                for n, t in [(2, tf.int32), (3, tf.float32), (2, tf.int64)]
            ]
        self._specs = specs
        self._greedy, self._exploring = map(self._traced, (self._best, self._drawn))

    def _traced(self, choose: Choose) -> Choose:
        """One graph, and so one copy of the weights, serves all signatures."""
        flat = traced(
            lambda seed, *parts: tuple(choose(scores.Inputs(*parts), seed)),
            tf.TensorSpec([2], tf.int32),
            *self._specs,
        )
        return lambda inputs, seed: Decision(*flat(seed, *inputs[: len(self._specs)]))

    def _best(self, inputs: scores.Inputs, _: tf.Tensor) -> Decision:
        return Decision(*(values[:, 0] for values in self._snapshot.policy.best(xp, inputs)))

    def _drawn(self, inputs: scores.Inputs, seed: tf.Tensor) -> Decision:
        policy, (rows, count) = self._snapshot.policy, tf.unstack(tf.shape(inputs.legal))
        noise = tf.random.stateless_normal(
            [rows, len(policy.models), count], seeding.derive(seed, -1)
        )
        found = policy.decide(
            xp, inputs, self._snapshot.floor, noise, tf.random.stateless_uniform([3, rows], seed)
        )
        return found._replace(agent=tf.gather(np.int32(policy.asked), found.agent))

    def seeded(self, context: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Explores among the live arms with a given stateless seed, for encoded contexts."""
        return tuple(self._arms.decide(self._exploring, context, {}, seed)[1])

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
        return self._arms.decide(self._greedy, context, {}, tf.zeros([2], tf.int32))[1].action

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


def _keys(ids: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(ids, 2**62)


def _sorted(names: Any) -> tuple[np.ndarray, np.ndarray]:
    """The names' keys in order, with a last one that is larger than any; and whose each is."""
    keys = named.keys(names)
    order = np.argsort(keys)
    return np.append(keys[order], np.iinfo(np.int64).max), np.append(order, -1).astype(np.int32)


def _find(known: Any, names: tf.Tensor) -> tf.Tensor:
    """The index of each name, or -1. `known` is what `_sorted` gives."""
    (keys, order), wanted = known, _keys(names)
    places = tf.reshape(tf.searchsorted(keys, tf.reshape(wanted, [-1])), tf.shape(wanted))
    return tf.where(tf.gather(keys, places) == wanted, tf.gather(order, places), -1)


def _with_some(legal: tf.Tensor) -> tf.Tensor:
    has_some = tf.reduce_all(tf.reduce_any(legal, axis=1))
    return _checked(legal, has_some, "A request lists no arm that may be played.")


def _checked(value: tf.Tensor, condition: Any, fault: str) -> tf.Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[fault])]):
        return tf.identity(value)
