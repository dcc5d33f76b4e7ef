"""Opens a run's environments, and checks that they are those which its agent knows."""

import contextlib
import functools

from tf_agents.environments import TFEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment

from multi_component.environments import loading
from multi_component.environments.curriculum import EnvironmentCurriculum
from multi_component.episodes import assembly
from multi_component.episodes.settings import EpisodicMetadata, EpisodicSettings
from multi_component.errors import UserError
from multi_component.harness.experiment import Setup

EVALUATION_BATCH = 10


def describe(environment: TFEnvironment) -> str:
    return assembly.describe(environment.observation_spec(), environment.action_spec())


def _load_in_worker(env_id: str | None, batch_size: int) -> TFEnvironment:
    """A factory that gin has wrapped cannot be pickled, so a worker reads it from its own gin."""
    return loading.load(env_id, EpisodicSettings().environment, batch_size)


def open_batch(
    setup: Setup,
    settings: EpisodicSettings,
    batch_size: int,
    stack: contextlib.ExitStack,
    workers: int = 0,
) -> TFEnvironment:
    if setup.problem.data or setup.problem.label:
        raise UserError("This method learns in an environment: give --env, not --data or --label.")
    if not setup.resumed:
        loading.check_size(settings.environment, settings.num_environments)
    if workers:
        from multi_component.environments.remote import RemoteEnvironment  # It imports Ray.

        load = functools.partial(_load_in_worker, setup.problem.env)
        environment = TFPyEnvironment(RemoteEnvironment(load, batch_size, workers, setup.log))
    else:
        environment = loading.load(setup.problem.env, settings.environment, batch_size)
    stack.callback(loading.close, environment)
    if setup.metadata:
        stored, offered = EpisodicMetadata.from_json(setup.metadata), describe(environment)
        if not assembly.are_alike(stored.specs, offered):
            raise UserError(f"The agent has {stored.specs}, and the environment has {offered}.")
    return environment


def for_evaluation(
    setup: Setup,
    settings: EpisodicSettings,
    curriculum: EnvironmentCurriculum,
    episodes: int,
    stack: contextlib.ExitStack,
) -> TFEnvironment:
    size = min(episodes, EVALUATION_BATCH, settings.num_environments)
    environment = open_batch(setup, settings, size, stack)
    loading.set_parameters(environment, curriculum.final_parameters())
    return environment
