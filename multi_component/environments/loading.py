"""Makes the batched environment that an id or a gin binding names, and seeds and closes it."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import gin
import gymnasium
import numpy as np
from tf_agents.bandits.environments.bandit_py_environment import BanditPyEnvironment
from tf_agents.bandits.environments.bandit_tf_environment import BanditTFEnvironment
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment, TFEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.environments.wrappers import PyEnvironmentBaseWrapper

from multi_component.environments.classic_control import InGraphCartPole, InGraphPendulum
from multi_component.environments.gymnasium_adapter import GymnasiumEnvironment
from multi_component.errors import UserError
from multi_component.harness import config
from multi_component.policies import masks
from multi_component.signatures import call_with_accepted

_IN_GRAPH = {"ingraph:CartPole-v1": InGraphCartPole, "ingraph:Pendulum-v1": InGraphPendulum}


@runtime_checkable
class Seedable(Protocol):
    """An environment whose episodes can be made repeatable."""

    def seed(self, seed: int) -> Any: ...


@runtime_checkable
class Parameterized(Protocol):
    """An environment that a curriculum can change."""

    def set_parameters(self, parameters: Mapping[str, float]) -> None: ...


@runtime_checkable
class CountsSuccesses(Protocol):
    """An environment that may say of an episode whether it succeeded."""

    def take_successes(self) -> np.ndarray: ...


@runtime_checkable
class Closeable(Protocol):
    """An environment that holds something open."""

    def close(self) -> None: ...


def load(env_id: str | None, factory: Callable[..., Any] | None, batch_size: int) -> TFEnvironment:
    """Returns a batch of environments.

    Args:
      env_id: A Gymnasium id, or `ingraph:ID`. With a factory, it is the factory's first argument.
      factory: Makes a `PyEnvironment`, a `TFEnvironment`, a `gymnasium.Env` or a `VectorEnv`. It
        is given `batch_size` or `num_envs` if it has that parameter. A batch is used as it is.
      batch_size: The number of copies.
    """
    if factory is not None:
        return _batched(factory, () if env_id is None else (env_id,), batch_size)
    if not env_id or not isinstance(env_id, str):
        raise UserError("This method learns in an environment: give one, as in --env=CartPole-v1.")
    if env_id.startswith(("openspiel:", "pettingzoo:")):
        raise UserError(f"{env_id} is a game of several players: give --gin_file=self_play.gin.")
    if not env_id.startswith("ingraph:"):
        return TFPyEnvironment(GymnasiumEnvironment(env_id, batch_size))
    if env_id not in _IN_GRAPH:
        raise UserError(f"No in-graph task {env_id!r}: there are {', '.join(_IN_GRAPH)}.")
    return _IN_GRAPH[env_id](batch_size)


def check_size(factory: Any, batch_size: int) -> None:
    """Refuses a gin binding of the factory's number of copies, which `load` would overrule."""
    name = re.escape(getattr(factory, "__name__", ""))
    for key, value in config.bindings(gin.config_str()).items():
        is_size = re.search(rf"(^|[./]){name}\.(num_envs|batch_size)$", key)
        if is_size and value.isdecimal() and int(value) != batch_size:
            raise UserError(
                f"{key} is {value}, but the run would open {batch_size} copies. Bind "
                f"EpisodicSettings.num_environments = {value} in its place."
            )


def seed(environment: TFEnvironment, *keys: int) -> None:
    """Seeds the episodes that follow the next reset, if the environment can be seeded."""
    members = _members(environment)
    seeds = np.random.SeedSequence(keys).generate_state(len(members)) >> 1
    for member, own in zip(members, seeds, strict=True):
        if isinstance(member, Seedable):
            with contextlib.suppress(NotImplementedError):  # `PyEnvironment.seed` only raises this.
                member.seed(int(own))


def set_parameters(environment: TFEnvironment, parameters: Mapping[str, float]) -> None:
    for member in _members(environment) if parameters else ():
        if not isinstance(member, Parameterized):
            name = type(member).__name__
            raise UserError(
                f"A curriculum needs a method set_parameters(dict), which {name} lacks."
            )
        member.set_parameters(parameters)


def success_counter(environment: TFEnvironment) -> Callable[[], np.ndarray]:
    """Returns `GymnasiumEnvironment.take_successes`, or for other kinds, a function of zeros."""
    inner, *others = _members(environment)
    if not others and isinstance(inner, CountsSuccesses):
        return inner.take_successes
    return lambda: np.zeros((environment.batch_size, 2))


def is_bandit(environment: TFEnvironment) -> bool:
    """Whether it is of TF-Agents' bandit kinds, whose every step is a LAST and also a start."""
    inner = _members(environment)[0]
    while isinstance(inner, PyEnvironmentBaseWrapper):
        inner = inner.wrapped_env()
    return isinstance(inner, BanditPyEnvironment | BanditTFEnvironment)


def ignores_mask(environment: TFEnvironment) -> bool:
    inner = _members(environment)[0]
    return isinstance(inner, GymnasiumEnvironment) and inner.ignores_mask


def action_key_order(environment: TFEnvironment) -> Any:
    """The `masks.key_order` of its flat masks. None is that of TF-Agents, which sorts the keys."""
    inner = _members(environment)[0]
    return masks.key_order(inner.action_spec()) if isinstance(inner, GymnasiumEnvironment) else None


def close(environment: TFEnvironment) -> None:
    if isinstance(environment, Closeable):
        environment.close()


def _members(environment: TFEnvironment) -> list[Any]:
    inner = environment.pyenv if isinstance(environment, TFPyEnvironment) else environment
    return inner.envs if isinstance(inner, BatchedPyEnvironment) else [inner]


def _batched(factory: Callable[..., Any], arguments: tuple[str, ...], size: int) -> TFEnvironment:
    if not callable(factory):
        raise UserError("The environment must be a function or a class: write @name, not @name().")
    make = functools.partial(
        call_with_accepted, factory, *arguments, batch_size=size, num_envs=size
    )
    first = make()
    if isinstance(first, TFEnvironment):
        return first
    if isinstance(first, gymnasium.Env | gymnasium.vector.VectorEnv):
        unused = [first]  # A simulator may take long to start.
        adapter = GymnasiumEnvironment(lambda: unused.pop() if unused else make(), size)
        return TFPyEnvironment(adapter)
    if not isinstance(first, PyEnvironment):
        raise UserError(f"{type(first).__name__} is not a TF-Agents or Gymnasium environment.")
    if not first.batched:
        copies = [first, *(make() for _ in range(size - 1))]
        first = BatchedPyEnvironment(copies, multithreading=False)
    return TFPyEnvironment(first)
