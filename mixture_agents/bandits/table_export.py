"""The policy that a table's run ships: raw columns in, the label's own text out."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, StepType, TimeStep

from mixture_agents.bandits.encoding import Encoder
from mixture_agents.bandits.table import Table
from mixture_agents.mixture import routing
from mixture_agents.mixture.agent import MixtureAgent, exploiting_policy
from multi_component.harness import export

_CHUNK_ROWS = 1024


class VotingPolicy(TFPolicy):
    """Plays the arm whose sub-agents hold the most probability, so equal rows get equal answers."""

    def __init__(self, mixture: MixtureAgent) -> None:
        super().__init__(mixture.time_step_spec, mixture.action_spec)
        self._mixture_policy = mixture.policy  # Holds every variable that is read below.
        self._voters = [exploiting_policy(agent) for agent in mixture.sub_agents.values()]
        self._probabilities = mixture.mixture_probabilities

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        proposals = tf.stack([voter.action(time_step).action for voter in self._voters], axis=1)
        agree = tf.cast(proposals[:, :, None] == proposals[:, None], tf.float32)
        votes = tf.reduce_sum(agree * self._probabilities(), axis=2)
        winner = tf.argmax(votes, axis=1, output_type=tf.int32)
        return PolicyStep(routing.select(winner, tf.unstack(proposals, axis=1)))


def first_step(features: tf.Tensor) -> TimeStep:
    zeros = tf.zeros_like(features[:, 0])
    return TimeStep(tf.zeros_like(zeros, tf.int32) + StepType.FIRST, zeros, zeros + 1, features)


def write(directory: Path, policy: TFPolicy, encoder: Encoder, classes: list[str]) -> None:
    def serve(**raw: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"action": tf.gather(classes, policy.action(first_step(encoder(raw))).action)}

    export.export_policy(directory, policy, serve, encoder.inputs)


def predict(directory: Path, table: Table, rows: np.ndarray) -> np.ndarray:
    """The labels that an export gives for `rows`, as bytes."""
    model = tf.saved_model.load(str(directory))
    keywords = export.keywords([column.name for column in table.columns])
    answers = []
    for start in range(0, len(rows), _CHUNK_ROWS):
        raw = table.take(rows[start : start + _CHUNK_ROWS])
        inputs = {keywords[name]: tf.constant(values) for name, values in raw.items()}
        answers.append(model.signatures["serving_default"](**inputs)["action"].numpy())
    return np.concatenate(answers)
