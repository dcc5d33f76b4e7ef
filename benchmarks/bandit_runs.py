"""Builds the experiment that `mixture-train` would, for benchmarks that drive it directly."""

from pathlib import Path

import gin

from mixture_agents.bandits.experiment import TableExperiment
from mixture_agents.data.table_format import TableFormat
from multi_component import seeding
from multi_component.harness import config
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem

FOUR_LINEAR = (
    "include 'mixture_ridge.gin'",
    "kernel_ucb/RidgeBanditAgent.random_features = 0",
    "kernel_thompson/RidgeBanditAgent.random_features = 0",
)


def shipped(table: Path | None, seed: int, *bindings: str) -> TableExperiment:
    gin.clear_config()
    config.parse(["mixture.gin"], bindings, {})
    seeding.seed_everything(seed)
    problem = Problem(data=table and str(table), label="label")
    experiment = TableExperiment(Setup(problem, seed, 0, log=lambda _: None), form=TableFormat())
    experiment.last_step(0)
    return experiment
