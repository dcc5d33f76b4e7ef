"""Writes a bandit's settings as the `config.gin` of a run, and reads them back from one."""

import ast
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import gin

from mixture_agents.bandits.experiment import TableExperiment, log_columns
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.table_format import TableFormat
from mixture_agents.mixture.adaptive import AdaptiveMixtureAgent
from multi_component.errors import UserError
from multi_component.harness import config
from multi_component.harness.settings import Problem, RunSettings

_OWN = ("batch_size", "max_log_batch_size", "serving_floor")
_FOR_LOGS = [
    "import mixture_agents.configurables",
    "RunSettings.experiment = @TableExperiment",
    "RunSettings.steps = None",
    "RunProblem.data = None",
    "RunProblem.log = None",
]


def read(text: str) -> BanditSettings:
    """The settings of a run. Its bindings are in force only while its agents are being built."""
    with _applied(text):
        bound = gin.get_bindings(TableExperiment)
        return BanditSettings(
            bound["sub_agents"],
            bound.get("mixture", AdaptiveMixtureAgent),
            RunSettings().seed,
            TableFormat(),
            log_columns(Problem()),
            **{name: bound[name] for name in _OWN if name in bound},
            bindings=functools.partial(_applied, text),
        )


def continued(text: str) -> str:
    """A run's configuration, for going on with logs."""
    with _applied(text):
        gin.parse_config(_FOR_LOGS)
        return gin.config_str()


def write(settings: BanditSettings) -> str:
    """Every default is written too, so that the run keeps it whatever later releases choose."""
    lines = [*_FOR_LOGS, f"RunSettings.seed = {settings.seed}"]
    lines += [f"TableExperiment.{name} = {getattr(settings, name)!r}" for name in _OWN]
    lines += [f"TableFormat.{k} = {v!r}" for k, v in dataclasses.asdict(settings.form).items()]
    agents = [
        _expression(make, _scope(make, f"sub_agent_{index}"), lines)
        for index, make in enumerate(settings.sub_agents)
    ]
    lines.append(f"TableExperiment.sub_agents = [{', '.join(agents)}]")
    lines.append(f"TableExperiment.mixture = {_expression(settings.mixture, '', lines)}")
    with _applied("\n".join(lines)):
        return gin.config_str()


@contextlib.contextmanager
def _applied(text: str) -> Iterator[None]:
    with config.isolated():
        config.parse([], ["import mixture_agents.configurables", text], {})
        yield


def _scope(make: Any, otherwise: str) -> str:
    name = str(make.keywords.get("name")) if isinstance(make, functools.partial) else ""
    return name if name.isidentifier() and name.isascii() and name != "None" else otherwise


def _expression(value: Any, scope: str, lines: list[str]) -> str:
    """gin's spelling of a value. The bindings that a factory needs are added to `lines`."""
    if not callable(value):
        if not _is_literal(value):
            raise _unsavable(value, "give it only numbers, text and lists as arguments")
        return repr(value)
    is_partial = isinstance(value, functools.partial) and not value.args
    function, given = (value.func, value.keywords) if is_partial else (value, {})
    registered = gin.config._inverse_lookup(function)  # gin has no public way to get a name.
    if registered is None:
        raise _unsavable(function, "define it in a module, with @gin.configurable above it")
    module = registered.wrapped.__module__
    if not module.startswith(("mixture_agents.", "__main__")):
        lines.insert(0, f"import {module}")
    name = f"{scope}/" * bool(scope) + registered.selector
    for key, argument in (_defaults(registered) | gin.get_bindings(function) | given).items():
        inner = f"{scope or 'mixture'}_{key}"
        lines.append(f"{name}.{key} = {_expression(argument, inner, lines)}")
    return f"@{name}"


def _defaults(registered: Any) -> dict[str, Any]:
    made = registered.wrapped
    parameters = inspect.signature(made.__init__ if inspect.isclass(made) else made).parameters
    return {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.default is not None
        and _is_literal(parameter.default)
        and name not in (registered.denylist or ())
        and name in (registered.allowlist or parameters)
    }


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value) and not isinstance(value, set)
    except (ValueError, SyntaxError):
        return False


def _unsavable(value: Any, remedy: str) -> UserError:
    name = getattr(value, "__qualname__", None) or f"a {type(value).__name__}"
    return UserError(
        f"A run stores its agents as gin settings, which cannot name {name}: {remedy}."
    )
