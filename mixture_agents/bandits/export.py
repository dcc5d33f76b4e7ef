"""The policy that a run ships, and how our own commands read it back."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from mixture_agents.bandits import catalogue_model, deciding, model, signatures
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.deciding import Proposals, Proposer
from mixture_agents.bandits.history import History
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.data.encoder import Encoder
from mixture_agents.data.encoding import Encoding
from mixture_agents.data.table_format import VERSION
from multi_component.errors import UserError
from multi_component.harness import export, storage
from multi_component.harness.run_directory import FORMAT_VERSION
from multi_component.tracing import traced

_METADATA = Path("assets.extra", "facts.json")


@dataclasses.dataclass(frozen=True)
class BanditPolicy:
    """One version of a run's policy, live or exported."""

    metadata: BanditMetadata
    encoder: Encoder
    arm_encoder: Encoder
    proposer: Proposer
    sub_agents: list[str]
    floor: float
    version: str

    def rewards(self, features: Any) -> np.ndarray:
        """`[B, A]` predictions for a batch's features, in the user's units."""
        return self.metadata.in_users_units(
            self.proposer.rewards(deciding.as_tensors(features)).numpy()
        )


def live_policy(learner: Learner, metadata: BanditMetadata, steps: int) -> BanditPolicy:
    encoders, floor = (learner.encoder, learner.arm_encoder), learner.settings.serving_floor
    names = list(learner.model.agent.sub_agents)
    return BanditPolicy(metadata, *encoders, learner.model, names, floor, version(learner, steps))


def version(learner: Learner, steps: int) -> str:
    """The step count, and a hash of the arms and of the weights that decide."""
    digest = hashlib.sha256(learner.arms.digest)
    for variable in learner.model.acting_variables:
        digest.update(variable.numpy().tobytes())
    return f"v{steps}-{digest.hexdigest()[:8]}"


def write(directory: Path, learner: Learner, metadata: BanditMetadata, steps: int) -> None:
    """Saves the signatures, and the functions and the metadata that `read` needs."""
    history = History(metadata.history).without_columns().to_json()
    metadata = dataclasses.replace(metadata.sealed(), history=history)
    own, live = learner.model, live_policy(learner, metadata, steps)
    policy = dataclasses.replace(live, **_encoders(metadata))
    arms: signatures.ExportedArms
    if isinstance(learner.arms, Arms):
        arms = signatures.FixedArms(learner.arms, learner.settings.form.match_case)
    else:
        arms = signatures.CatalogueArms(learner.arms, policy.arm_encoder)
    served = signatures.Signatures(own, policy.encoder, arms, policy.floor, policy.version)
    voting = _VotingPolicy(served, policy, [*own.acting_variables, *arms.variables])

    def of_flat_inputs(function: Any) -> Any:
        def call(*flat: tf.Tensor) -> tuple[Any, ...]:
            return tuple(function(*tf.nest.pack_sequence_as(own.specs, flat)))

        return tf.function(call, tf.nest.flatten(own.specs), autograph=False)

    functions = {
        "advise": of_flat_inputs(own.advise),
        "propose": of_flat_inputs(lambda x, legal, seed: own.propose(x, legal, seed, False)),
        "prefer": of_flat_inputs(
            lambda x, legal, seed: [own.prefer(x, legal, seed, greedy) for greedy in (False, True)]
        ),
    }
    others = served.all()
    export.export_policy(directory, voting, *others.pop("serving_default"), others, functions)
    stored = metadata.to_json()
    stored["format_version"] = FORMAT_VERSION
    stored |= {"steps": steps, "serving_floor": policy.floor, "sub_agents": policy.sub_agents}
    (directory / _METADATA).parent.mkdir(exist_ok=True)
    (directory / _METADATA).write_text(json.dumps(stored | {VERSION: policy.version}), "utf-8")


def read(directory: Path) -> BanditPolicy:
    """An export, with the metadata of its run as it was when it was written."""
    return storage.read_whole(directory, _read)


def version_in(directory: Path) -> str:
    return storage.read_json(directory / _METADATA)[VERSION]


def is_of(directory: Path, policy: BanditPolicy) -> bool:
    """Whether that is an export of this very policy, by this release."""
    stored = storage.read_json(directory / _METADATA) if (directory / _METADATA).is_file() else {}
    return (stored.get(VERSION), stored.get("format_version")) == (policy.version, FORMAT_VERSION)


def takes_weights(policy: BanditPolicy) -> bool:
    """Whether it is an export whose variables are in the order that this release has them in."""
    return isinstance(policy.proposer, _Exported) and bool(policy.proposer.variables)


def assign(policy: BanditPolicy, values: Sequence[np.ndarray]) -> None:
    """Gives an export that `takes_weights` the values of a model's `acting_variables`."""
    assert isinstance(policy.proposer, _Exported)
    for variable, value in zip(policy.proposer.variables, values, strict=False):
        variable.assign(value, read_value=False)


def _read(directory: Path) -> BanditPolicy:
    if not (directory / _METADATA).is_file():
        raise UserError(f"{directory} is not the policy of a run on a table or a log.")
    stored = storage.read_json(directory / _METADATA)
    metadata = BanditMetadata.from_json(stored)
    encoder, arm_encoder = _encoders(metadata).values()
    is_fixed = isinstance(metadata.arms, Arms)
    specs = model.specs(len(metadata.arms.names)) if is_fixed else catalogue_model.SPECS
    rest = stored["sub_agents"], stored["serving_floor"], stored[VERSION]
    return BanditPolicy(metadata, encoder, arm_encoder, _Exported(directory, specs), *rest)


def _encoders(metadata: BanditMetadata) -> dict[str, Any]:
    encodings = {"encoder": metadata.encoding, "arm_encoder": metadata.arm_encoding}
    return {name: Encoder(own or Encoding()) for name, own in encodings.items()}


class _Exported:
    """A `Proposer` from a SavedModel. Those of formats 1 and 2 have only `advise`."""

    def __init__(self, directory: Path, specs: tuple[Any, ...]) -> None:
        self._model, self.specs = tf.saved_model.load(str(directory)), specs
        self.variables = (
            list(self._model.model_variables) if hasattr(self._model, "propose") else []
        )

    def propose(self, features: Any, legal: Any, seed: Any, greedy: bool) -> tuple[Any, Any]:
        if not greedy and hasattr(self._model, "propose"):
            return self._model.propose(*tf.nest.flatten(features), legal, seed)
        every = self.advise(features, legal, seed)
        return every.greedy if greedy else every.exploring, every.probabilities

    def prefer(self, features: Any, legal: Any, seed: Any, greedy: bool) -> tuple[Any, Any]:
        if hasattr(self._model, "prefer"):
            return self._model.prefer(*tf.nest.flatten(features), legal, seed)[greedy]
        every = self.advise(features, legal, seed)
        proposals = every.greedy if greedy else every.exploring
        return deciding.proposal_first(proposals, every.rewards), every.probabilities

    def rewards(self, features: Any) -> tf.Tensor:
        arms = tf.shape(features.key)[1] if isinstance(features, PerArm) else self.specs[1].shape[1]
        legal = tf.ones([tf.shape(tf.nest.flatten(features)[0])[0], arms], tf.bool)
        return self.advise(features, legal, tf.zeros([2], tf.int32)).rewards

    def advise(self, features: Any, legal: Any, seed: Any) -> Proposals:
        context, *rest = tf.nest.flatten(features)
        context = tf.ensure_shape(context, self._model.advise.input_signature[0].shape)
        return Proposals(*self._model.advise(context, *rest, legal, seed))


class _VotingPolicy(TFPolicy):
    """The greedy policy over encoded features, as TF-Agents loads it."""

    def __init__(
        self, served: signatures.Signatures, policy: BanditPolicy, weights: list[tf.Variable]
    ) -> None:
        width, last = policy.encoder.encoding.width, max(len(policy.metadata.arms.names) - 1, 0)
        super().__init__(
            time_step_spec(tf.TensorSpec([width])), BoundedTensorSpec((), tf.int32, 0, last)
        )
        self._weights, self._vote = weights, traced(served.vote, tf.TensorSpec([None, width]))

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return PolicyStep(self._vote(time_step.observation))
