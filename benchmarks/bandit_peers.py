"""The learners that the bandit benchmarks compare, each behind the same small interface.

A player takes `[N, D]` features and `[N]` right arms, and returns `play(decisions)`, which acts
and learns on the next rows and returns their mean reward.
"""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

import mixture_agents  # Selects Keras 2, so it comes before tf_agents.

# isort: split
import vowpalwabbit
from tf_agents.agents import TFAgent
from tf_agents.bandits.agents import exp3_mixture_agent, lin_ucb_agent
from tf_agents.bandits.agents import linear_thompson_sampling_agent as thompson_agent
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec, trajectory

from mixture_agents.data.features import fitting
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables.labelled import arms_of, classes_of, read_table

Play = Callable[[int], float]


def load(path: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The features and the order of rows that a run with this seed sees."""
    table = read_table(path, "label", TableFormat())
    order = np.random.default_rng(seed).permutation(table.contexts.rows)
    arms = arms_of(table.labels, classes_of(table.labels, TableFormat()))
    encoding = fitting.fit(table.contexts, False, fitting.Room(512)).encoding
    return Encoder(encoding).encode(table.contexts.take(order)), arms[order]


def stock_sub_agents(features: np.ndarray, arms: np.ndarray) -> list[TFAgent]:
    """Two LinUCB agents and two Thompson samplers, with mixture.gin's prior and range of alphas."""
    specs = (
        time_step_spec(tf.TensorSpec(features.shape[1:])),
        BoundedTensorSpec((), tf.int32, 0, arms.max()),
    )
    kinds = [lin_ucb_agent.LinearUCBAgent, thompson_agent.LinearThompsonSamplingAgent] * 2
    return [
        kind(*specs, alpha=alpha, tikhonov_weight=0.1, add_bias=True)
        for kind, alpha in zip(kinds, [0.2, 0.1, 0.15, 0.07], strict=True)
    ]


def exp3(features: np.ndarray, arms: np.ndarray, batch: int, ours: bool = False) -> Play:
    """TF-Agents' Exp3 mixture of stock sub-agents, or ours of the same, as one graph."""
    kind = mixture_agents.Exp3MixtureAgent if ours else exp3_mixture_agent.Exp3MixtureAgent
    agent, cursor = kind(stock_sub_agents(features, arms)), tf.Variable(0)

    def decide(done: tf.Tensor, earned: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows = (cursor.assign_add(batch) + tf.range(-batch, 0)) % len(arms)
        time_step = restart(tf.gather(features, rows), batch_size=batch)
        step = agent.collect_policy.action(time_step)
        reward = tf.cast(step.action == tf.gather(arms, rows), tf.float32)
        steps = trajectory.single_step(
            time_step.observation, step.action, step.info, reward, reward
        )
        agent.train(tf.nest.map_structure(lambda leaf: leaf[:, None], steps))
        return done + batch, earned + tf.reduce_sum(reward)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
    def loop(decisions: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda done, _: done < decisions, decide, (0, 0.0))[1]

    return lambda decisions: float(loop(decisions)) / max(decisions, 1)


def vowpal_wabbit(
    features: np.ndarray, arms: np.ndarray, batch: int, options: str, seed: int = 0
) -> Play:
    """Its Python loop. The text of the features is made beforehand, and is not timed."""
    workspace = vowpalwabbit.Workspace(
        f"--cb_explore {arms.max() + 1} {options} --random_seed {seed} --quiet"
    )
    scaled = features * features.shape[1] ** 0.5  # Unit variance suits its default step size.
    lines = ["| " + " ".join(f"f{i}:{v:.4g}" for i, v in enumerate(row)) for row in scaled]
    rows = itertools.cycle(zip(lines, arms.tolist(), strict=True))
    generator = np.random.default_rng(seed)

    def play(decisions: int) -> float:
        earned = 0
        for _ in range(decisions // batch):
            block = list(itertools.islice(rows, batch))
            chances = np.array([workspace.predict(line) for line, _ in block])
            edges = chances.cumsum(axis=1)
            played = (edges < generator.random((batch, 1)) * edges[:, -1:]).sum(axis=1).tolist()
            for (line, right), arm, row in zip(block, played, chances.tolist(), strict=True):
                earned += arm == right
                workspace.learn(f"{arm + 1}:{-(arm == right)}:{row[arm]} {line}")
        return earned / max(decisions, 1)

    return play
