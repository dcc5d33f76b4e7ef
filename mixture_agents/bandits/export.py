"""The policy that a run ships: raw columns in, the arm's own name out."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from mixture_agents.bandits import deciding
from mixture_agents.bandits.deciding import Proposals, Proposer
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.model import MixtureModel
from mixture_agents.data.encoder import Encoder
from mixture_agents.data.encoding import Encoding
from mixture_agents.data.table_format import ACTION, AGENT, DECISION, PROPENSITY, VERSION
from multi_component.errors import UserError
from multi_component.harness import export, storage
from multi_component.tracing import traced

_METADATA = Path("assets.extra", "facts.json")


@dataclasses.dataclass(frozen=True)
class BanditPolicy:
    """One version of a run's policy, live or exported."""

    metadata: BanditMetadata
    encoder: Encoder
    proposer: Proposer
    sub_agents: list[str]
    floor: float
    version: str


def live_policy(learner: Learner, metadata: BanditMetadata, steps: int) -> BanditPolicy:
    model, floor = learner.model, learner.settings.serving_floor
    names = list(model.agent.sub_agents)
    return BanditPolicy(metadata, learner.encoder, model, names, floor, version(model, steps))


def version(model: MixtureModel, steps: int) -> str:
    """The step count, and a hash of the arms and of the weights that decide."""
    digest = hashlib.sha256(json.dumps(list(model.arms.to_json().values())).encode())
    for variable in model.acting_variables:
        digest.update(variable.numpy().tobytes())
    return f"v{steps}-{digest.hexdigest()[:8]}"


def write(directory: Path, learner: Learner, metadata: BanditMetadata, steps: int) -> None:
    """Saves the signatures, and the function `advise` and the metadata that `read` needs."""
    model, policy = learner.model, live_policy(learner, metadata, steps)
    voting, names = _VotingPolicy(model, policy.encoder.encoding.width), model.arms.names

    def serve(**raw: tf.Tensor) -> dict[str, tf.Tensor]:
        return {ACTION: tf.gather(names, voting.vote(policy.encoder(raw)))}

    def explore(**raw: tf.Tensor) -> dict[str, tf.Tensor]:
        # With both of its seeds 0 the op draws fresh entropy, so replicas do not explore alike.
        seed = tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=tf.int32.max)
        features = policy.encoder(raw)
        choices = deciding.choose(model, False, policy.floor, features, model.live(features), seed)
        request = tf.strings.reduce_join(tf.as_string(seed, width=10, fill="0"))
        rows = tf.range(tf.shape(features)[0])
        return {
            ACTION: tf.gather(names, choices.arm),
            PROPENSITY: choices.propensity,
            AGENT: choices.agent,
            DECISION: tf.strings.join(["r", request, "-", tf.as_string(rows)]),
            VERSION: tf.fill(tf.shape(rows), policy.version),
        }

    advise = tf.function(lambda *inputs: tuple(model.advise(*inputs)), model.specs, autograph=False)
    first, every = policy.encoder.first_inputs, policy.encoder.inputs
    signatures = {"explore": (explore, first)}
    if every != first:  # The first two keep their inputs, so that their callers go on working.
        signatures |= {
            "serving_all_columns": (serve, every),
            "explore_all_columns": (explore, every),
        }
    export.export_policy(directory, voting, serve, first, signatures, {"advise": advise})
    stored = dataclasses.replace(metadata, window=None).to_json()
    stored |= {"steps": steps, "serving_floor": policy.floor, "sub_agents": policy.sub_agents}
    (directory / _METADATA).parent.mkdir(exist_ok=True)
    (directory / _METADATA).write_text(json.dumps(stored | {VERSION: policy.version}), "utf-8")


def read(directory: Path) -> BanditPolicy:
    """An export, with the metadata of its run as it was when it was written."""
    return storage.read_whole(directory, _read)


def _read(directory: Path) -> BanditPolicy:
    if not (directory / _METADATA).is_file():
        raise UserError(f"{directory} is not the policy of a run on a table or a log.")
    stored = storage.read_json(directory / _METADATA)
    metadata, proposer = BanditMetadata.from_json(stored), _Exported(directory)
    encoder, floor = Encoder(metadata.encoding or Encoding()), stored["serving_floor"]
    return BanditPolicy(metadata, encoder, proposer, stored["sub_agents"], floor, stored[VERSION])


class _Exported:
    """A `Proposer` from a SavedModel."""

    def __init__(self, directory: Path) -> None:
        self._model = tf.saved_model.load(str(directory))

    def propose(
        self, features: tf.Tensor, legal: tf.Tensor, seed: tf.Tensor, greedy: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        every = self.advise(features, legal, seed)
        return every.greedy if greedy else every.exploring, every.probabilities

    def advise(self, features: tf.Tensor, legal: tf.Tensor, seed: tf.Tensor) -> Proposals:
        spec = self._model.advise.input_signature[0]
        return Proposals(*self._model.advise(tf.ensure_shape(features, spec.shape), legal, seed))


class _VotingPolicy(TFPolicy):
    """The greedy policy over encoded features, as TF-Agents loads it."""

    def __init__(self, model: MixtureModel, width: int) -> None:
        super().__init__(time_step_spec(tf.TensorSpec([width])), model.agent.action_spec)
        self._weights = list(model.acting_variables)

        def vote(features: tf.Tensor) -> tf.Tensor:
            seed = tf.zeros([2], tf.int32)
            return deciding.choose(model, True, 0.0, features, model.live(features), seed).arm

        self.vote = traced(vote, tf.TensorSpec([None, width]))

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return PolicyStep(self.vote(time_step.observation))
