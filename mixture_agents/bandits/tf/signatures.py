"""The export's signatures, for callers with TensorFlow alone: raw columns in, an arm's name out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.acting.snapshot import Snapshot
from mixture_agents.bandits.arms import arms as named
from mixture_agents.bandits.models import scores
from mixture_agents.bandits.tf.encoder import GraphEncoder, tidy
from mixture_agents.bandits.tf.items import ItemFeatures
from mixture_agents.data.features import spellings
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
_INPUTS = scores.Inputs(
    context=None,
    legal=tf.TensorSpec([None, None], tf.bool),
    slot=tf.TensorSpec([None, None], tf.int32),
    arm=tf.TensorSpec([None, None, None]),
    key=tf.TensorSpec([None, None], tf.int64),
    tokens=tf.TensorSpec([None, None], tf.int32),
    amounts=tf.TensorSpec([None, None]),
)
SEED = tf.TensorSpec([2], tf.int32)


class Offers:
    """The arms inside an export. A request's `[B, C]` lists are filled up with empty texts.

    Attributes:
      lists: The inputs by which a request may list arms, by the end of their signatures' names.
      variables: The names, and the items' features.
    """

    def __init__(self, snapshot: Snapshot, match_case: bool | None) -> None:
        arms, self._snapshot = snapshot.arms, snapshot
        differ_in_case = len({name.lower() for name in arms.names}) < len(arms.names)
        self._match_case = bool(match_case) or differ_in_case
        self._ids = _held(np.append(arms.ids, ""), tf.string)
        self._live = _held(arms.rows_of(arms.playable).astype(np.int32))
        typed = [spellings.tidy(name, self._match_case) for name in arms.names]
        self._names, self._typed, self._slots = map(_Index.of, (arms.names, typed, arms.slots))
        self._items = ItemFeatures(arms, snapshot.arm_encoder)
        used = self._items.inputs
        indices = self._names, self._typed, self._slots
        self.variables = tf.nest.flatten([self._ids, self._live, indices, self._items.variables])
        self._features = {n: f"{CANDIDATES}.{own}" for n, own in _apart(used, [ID]).items()}
        own = {self._features[n]: tf.TensorSpec([None, None], s.dtype) for n, s in used.items()}
        self.lists: dict[str, Inputs] = {"available": {AVAILABLE: _LIST}}
        if snapshot.policy.shares_weights:
            self.lists[CANDIDATES] = {_IDS: _LIST, **own}

    def decide(
        self, choose: Choose, context: scores.Inputs, raw: Tensors, seed: Any
    ) -> tuple[Any, Decision]:
        """The chosen arms' names and the decisions, whose `action` is an index in the names."""
        if not self._snapshot.policy.shares_weights:
            found = choose(context._replace(legal=self._legal_slots(context.context, raw)), seed)
        elif AVAILABLE in raw or _IDS in raw:
            return self._among_listed(choose, context, raw, seed)
        else:
            found = self._among_all(choose, context, seed)
        return tf.gather(self._ids, found.action), found

    def _legal_slots(self, context: Any, raw: Tensors) -> tf.Tensor:
        rows, count = tf.shape(context)[0], len(self._snapshot.arms.slots)
        if AVAILABLE not in raw:
            return tf.tile(self._snapshot.live_slots, [rows, 1])
        listed = self._typed.find(tidy(raw[AVAILABLE], self._match_case))
        cells = tf.where(listed < 0, -1, listed + count * tf.range(rows)[:, None])
        counts = tf.math.unsorted_segment_sum(tf.ones_like(listed), cells, rows * count)
        return _with_some(tf.reshape(counts, [rows, count]) > 0)

    def _among_listed(
        self, choose: Choose, context: Any, raw: Tensors, seed: Any
    ) -> tuple[Any, Decision]:
        ids = tf.strings.strip(raw.get(_IDS, raw.get(AVAILABLE)))
        fault = f"A request has over {MAX_CANDIDATES:,} candidates, which is the limit."
        ids = _checked(ids, tf.shape(ids)[1] <= MAX_CANDIDATES, fault)
        items = self._names.find(ids)
        if _IDS not in raw:
            items = self._available(ids, items)
            ids = tf.gather(self._ids, tf.where(items < 0, tf.size(self._ids) - 1, items))
        legal = _with_some(ids != "")
        in_order = tf.sort(tf.where(legal, _keys(ids), -1), axis=1)
        repeats = (in_order[:, 1:] == in_order[:, :-1]) & (in_order[:, 1:] >= 0)
        legal = _checked(legal, ~tf.reduce_any(repeats), "A request lists an id more than once.")
        found = choose(context._replace(legal=legal, **self._encode(ids, items, raw)), seed)
        return tf.gather(ids, found.action, batch_dims=1), found

    def _available(self, ids: tf.Tensor, exact: tf.Tensor) -> tf.Tensor:
        """The index of each name; -1 if it is no arm, or is an item that has left a catalogue."""
        items = tf.where(exact < 0, self._typed.find(tidy(ids, self._match_case)), exact)
        if self._snapshot.arms.catalogue is None:
            return items
        live = tf.concat([self._live, [tf.int32.max]], 0)
        return tf.where(tf.gather(live, xp.searchsorted(live, items)) == items, items, -1)

    def _among_all(self, choose: Choose, context: Any, seed: Any) -> Decision:
        """Chooses among all items, for one row at a time to bound the memory."""
        fault = "The run has no table of items: use a signature that takes candidates."
        items = _checked(self._live.value(), bool(self._snapshot.arms.playable), fault)
        items = tf.raw_ops.PlaceholderWithDefault(input=items, shape=[None])[None]
        encoded = self._encode(tf.gather(self._ids, items), items, {})
        legal = tf.ones_like(items, tf.bool)

        def one(row: tf.Tensor) -> Decision:
            own = scores.Inputs(
                *(part if part is None else tf.gather(part, [row]) for part in context)
            )
            inputs = own._replace(legal=legal, **encoded)
            return Decision(*(part[0] for part in choose(inputs, seeding.derive(seed, row))))

        rows = tf.range(tf.shape(context.context)[0])
        dtypes = Decision(tf.int32, tf.float32, tf.int32, tf.bool)
        found = tf.map_fn(one, rows, parallel_iterations=1, fn_output_signature=dtypes)
        return found._replace(action=tf.gather(items[0], found.action))

    def _encode(self, ids: tf.Tensor, items: tf.Tensor, raw: Tensors) -> Tensors:
        """The candidates' part of `Inputs`: from the request, and otherwise from the items."""
        at = tf.reshape(tf.where(items < 0, len(self._snapshot.arms.names), items), [-1])
        names = self._features if _IDS in raw else {}
        given = {name: tf.reshape(raw[own], [-1]) for name, own in names.items()}
        shape = [*tf.unstack(tf.shape(ids), 2), self._items.width]
        features = tf.reshape(self._items(at, given), shape)
        return {"slot": self._slots.find(ids), "arm": features, "key": _keys(ids)}


class Signatures:
    """`serving_*` play the best arm, and `explore*` give the columns of a decision."""

    def __init__(self, snapshot: Snapshot, arms: Offers) -> None:
        self._snapshot, self._arms, self._version = snapshot, arms, snapshot.version
        self._encoder = GraphEncoder(snapshot.encoder.encoding)
        context = tf.TensorSpec([None, snapshot.encoder.encoding.width])
        fields = ["context", "legal", *["slot", "arm", "key"] * snapshot.policy.shares_weights]
        fields += ["tokens", "amounts"] * bool(snapshot.encoder.encoding.hashed)
        self._specs = {name: getattr(_INPUTS, name) or context for name in fields}
        self._greedy, self._exploring = map(self._traced, (self._best, self._drawn))

    def _traced(self, choose: Choose) -> Choose:
        """One graph, and so one copy of the weights, serves all signatures."""

        def flat(seed: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(choose(scores.Inputs(**dict(zip(self._specs, inputs, strict=True))), seed))

        graph = traced(flat, SEED, *self._specs.values())
        return lambda inputs, seed: Decision(
            *graph(seed, *(getattr(inputs, name) for name in self._specs))
        )

    def _best(self, inputs: scores.Inputs, _: tf.Tensor) -> Decision:
        return Decision(*(values[:, 0] for values in self._snapshot.policy.best(xp, inputs)))

    def _drawn(self, inputs: scores.Inputs, seed: tf.Tensor) -> Decision:
        policy, (rows, count) = self._snapshot.policy, tf.unstack(tf.shape(inputs.legal))
        # Each sub-agent's noise, and the draws, are those that a `MixturePolicy` takes from a seed.
        seeds = (seeding.derive(seed, index) for index in policy.asked.tolist())
        noise = tf.stack([tf.random.stateless_normal([rows, count], own) for own in seeds], 1)
        draws = tf.random.stateless_uniform([3, rows], seed)
        found = policy.decide(xp, inputs, self._snapshot.floor, noise, draws)
        return found._replace(agent=tf.gather(np.int32(policy.asked), found.agent))

    def seeded(self, context: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Explores among the live arms with a given stateless seed, for encoded contexts."""
        return tuple(self._arms.decide(self._exploring, self._inputs(context, {}), {}, seed)[1])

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
        return self._arms.decide(
            self._greedy, self._inputs(context, {}), {}, tf.zeros([2], tf.int32)
        )[1].action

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

    def _context(self, columns: Tensors, lists: Tensors) -> scores.Inputs:
        features = self._encoder(columns)
        if lists and not columns:
            features = tf.tile(features, [tf.shape(next(iter(lists.values())))[0], 1])
        return self._inputs(features, columns)

    def _inputs(self, features: tf.Tensor, columns: Tensors) -> scores.Inputs:
        if "tokens" not in self._specs:
            return scores.Inputs(features)
        keys, amounts = self._encoder.tokens(columns, tf.shape(features)[0])
        return scores.Inputs(features, tokens=keys, amounts=amounts)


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


def _held(values: np.ndarray, dtype: tf.DType | None = None) -> tf.Variable:
    """Holds values in a variable, since a constant would be stored again for each signature."""
    return tf.Variable(values, dtype=dtype, trainable=False)


class _Index(NamedTuple):
    """Names' keys in order, with a last one that is larger than any; and whose each is."""

    keys: tf.Variable
    order: tf.Variable

    @classmethod
    def of(cls, names: Sequence[str]) -> "_Index":
        order = np.argsort(keys := named.keys(names))
        in_order = np.append(keys[order], np.iinfo(np.int64).max)
        return cls(_held(in_order), _held(np.append(order, -1).astype(np.int32)))

    def find(self, names: tf.Tensor) -> tf.Tensor:
        """The index of each name, or -1."""
        places = xp.searchsorted(self.keys, wanted := _keys(names))
        return tf.where(tf.gather(self.keys, places) == wanted, tf.gather(self.order, places), -1)


def _with_some(legal: tf.Tensor) -> tf.Tensor:
    has_some = tf.reduce_all(tf.reduce_any(legal, axis=1))
    return _checked(legal, has_some, "A request lists no arm that may be played.")


def _checked(value: tf.Tensor, condition: Any, fault: str) -> tf.Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[fault])]):
        return tf.identity(value)
