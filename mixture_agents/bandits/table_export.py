"""The policy that a run ships: raw columns in, the arm's own name out."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import learner as learning
from mixture_agents.bandits.arms import Arms
from mixture_agents.data.encoding import Encoder
from mixture_agents.data.table import Table
from mixture_agents.data.table_format import ACTION, AGENT, DECISION, PROPENSITY, VERSION
from mixture_agents.mixture import routing
from multi_component import seeding
from multi_component.errors import UserError
from multi_component.harness import export, storage

_METADATA = Path("assets.extra", "facts.json")
_CHUNK_ROWS = 1024


class Advice(NamedTuple):
    """What K sub-agents make of B rows with A arms.

    Attributes:
      greedy: `[B, K]`, the arm that each thinks best.
      exploring: `[B, K]`, the arm that each would try.
      probabilities: `[K]`, the mixture.
      rewards: `[B, A]`, predicted, in the units that the sub-agents learn in.
    """

    greedy: tf.Tensor
    exploring: tf.Tensor
    probabilities: tf.Tensor
    rewards: tf.Tensor


def write(
    directory: Path, learner: learning.Learner, encoder: Encoder, metadata: dict[str, Any]
) -> None:
    """Saves the signatures, the function `advise`, and the `metadata` that `Shipped` needs."""
    agent, arms, policy = learner.agent, learner.arms, learning.VotingPolicy(learner)
    version = _version(policy, metadata)
    specs = (
        tf.TensorSpec([None, learner.width]),
        tf.TensorSpec([None, len(arms.names)], tf.bool),
        tf.TensorSpec([2], tf.int32),
    )
    greedy, try_out = (
        learning.traced_once(functools.partial(learner.proposals, each), *specs)
        for each in (agent.policy, agent.collect_policy)
    )

    @tf.function(input_signature=specs, autograph=False)
    def advise(features: tf.Tensor, legal: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        proposals = greedy(features, legal, seed), try_out(features, legal, seed)
        return *proposals, agent.mixture_probabilities(), learner.rewards(features)

    def serve(**raw: tf.Tensor) -> dict[str, tf.Tensor]:
        step = policy.action(learning.first_step(encoder.traced(raw)))
        return {ACTION: tf.gather(arms.names, step.action)}

    def explore(**raw: tf.Tensor) -> dict[str, tf.Tensor]:
        decisions = _explore(learner, try_out, encoder.traced(raw), metadata["serving_floor"])
        return decisions | {VERSION: tf.fill(tf.shape(decisions[ACTION]), version)}

    export.export_policy(
        directory, policy, serve, encoder.inputs, {"explore": explore}, {"advise": advise}
    )
    (directory / _METADATA).parent.mkdir(exist_ok=True)
    (directory / _METADATA).write_text(json.dumps({**metadata, VERSION: version}), encoding="utf-8")


class Shipped:
    """An export, with the metadata of its run as they were when it was written."""

    def __init__(self, directory: Path) -> None:
        if not (directory / _METADATA).is_file():
            raise UserError(f"{directory} is not the policy of a run on a table or a log.")
        self.metadata: dict[str, Any] = storage.read_json(directory / _METADATA)
        self.arms, self.encoder = Arms.of(self.metadata), Encoder(self.metadata["encoding"])
        self._model = tf.saved_model.load(str(directory))

    def labels(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """What `serving_default` answers for `rows`, as bytes."""
        keywords, answers = export.keywords([column.name for column in table.columns]), []
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            inputs = {keywords[name]: tf.constant(v) for name, v in table.take(chunk).items()}
            answer = self._model.signatures["serving_default"](**inputs)[ACTION].numpy()
            answers.append(np.broadcast_to(answer, chunk.shape))
        return np.concatenate(answers)

    def advise(
        self, table: Table, legal: np.ndarray, seeds: seeding.SeedStream
    ) -> Iterator[tuple[slice, Advice]]:
        """The advice for all the table's rows, a batch at a time."""
        features = self.encoder.encode_rows(table, np.arange(table.rows))
        size = learning.most_rows(len(self.arms.names))
        for start in range(0, table.rows, size):
            rows = slice(start, start + size)
            yield rows, Advice(*self._model.advise(features[rows], legal[rows], seeds()))


def _explore(
    learner: learning.Learner, propose: Callable[..., tf.Tensor], features: tf.Tensor, floor: float
) -> dict[str, tf.Tensor]:
    """A fresh decision for each row, as the columns of a log."""
    # With both of its seeds 0 the op draws fresh entropy, so replicas do not explore alike.
    seed = tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=tf.int32.max)
    rows = tf.range(tf.shape(features)[0])
    legal = tf.tile(learner.arms.legal[None], [tf.size(rows), 1])
    state = (learner.agent.mixture_probabilities(), legal, floor)
    proposals = tf.unstack(propose(features, legal, seed), axis=1)
    agent_id, arm, _, _, propensity = routing.decide(proposals, *state, seed)
    request = tf.strings.reduce_join(tf.as_string(seed, width=10, fill="0"))
    return {
        ACTION: tf.gather(learner.arms.names, arm),
        PROPENSITY: propensity,
        AGENT: agent_id,
        DECISION: tf.strings.join(["r", request, "-", tf.as_string(rows)]),
    }


def _version(policy: learning.VotingPolicy, metadata: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps([metadata[k] for k in ("classes", "arms")]).encode())
    for variable in policy.variables():
        digest.update(variable.numpy().tobytes())
    return f"v{metadata['steps']}-{digest.hexdigest()[:8]}"
