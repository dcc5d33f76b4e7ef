"""Writes a snapshot as a SavedModel, which serves with TensorFlow alone."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from mixture_agents.bandits.acting.snapshot import Snapshot
from mixture_agents.bandits.tf import signatures
from mixture_agents.bandits.tf.stock import StockModel
from mixture_agents.data.features.encoding import Encoding
from mixture_agents.data.table_format import VERSION, TableFormat
from multi_component.harness import export, storage
from multi_component.harness.run_directory import FORMAT_VERSION
from multi_component.tracing import traced


def write(directory: Path, snapshot: Snapshot, form: TableFormat) -> None:
    """The graph runs the formulas that a `Bandit` does, with our models' weights as constants."""
    offers = signatures.Offers(snapshot, form.match_case)
    served, weights = signatures.Signatures(snapshot, offers), list(offers.variables)
    context = tf.TensorSpec([None, snapshot.encoder.encoding.width])
    with contextlib.ExitStack() as stack:
        for model in (model for model in snapshot.policy.models if isinstance(model, StockModel)):
            stack.enter_context(model.graphs.holding(model.values))
            agent = model.graphs.agent
            weights += [*agent.policy.variables(), *agent.collect_policy.variables()]
        voting = _VotingPolicy(served, context, len(snapshot.arms.names), weights)
        seeded = tf.function(served.seeded, [context, signatures.SEED], autograph=False)
        others = served.all()
        default = others.pop("serving_default")
        export.export_policy(directory, voting, *default, others, {"seeded": seeded})
    (directory / "assets.extra").mkdir(exist_ok=True)
    facts = {"format_version": FORMAT_VERSION, "steps": snapshot.steps, VERSION: snapshot.version}
    if snapshot.rules.in_force:
        facts["rules_not_applied"] = snapshot.rules.in_force
    storage.write_json(directory / "assets.extra" / "facts.json", facts)


def tell_of_keywords(encoding: Encoding, say: Callable[[str], None]) -> None:
    words = export.keywords(list(encoding.columns)).items()
    if changed := [f"{word} for {name!r}" for name, word in words if word != name]:
        say(f"  in Python, the export's keywords are {', '.join(changed)}")


class _VotingPolicy(TFPolicy):
    """The greedy policy over encoded features, as TF-Agents loads it."""

    def __init__(
        self,
        served: signatures.Signatures,
        context: tf.TensorSpec,
        arms: int,
        weights: list[tf.Variable],
    ) -> None:
        action = BoundedTensorSpec((), tf.int32, 0, max(arms - 1, 0))
        super().__init__(time_step_spec(tf.TensorSpec(context.shape[1:])), action)
        self._weights = list({variable.ref(): variable for variable in weights}.values())
        self._vote = traced(served.vote, context)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return PolicyStep(self._vote(time_step.observation))
