"""What a user gives to make a sub-agent or a mixture: a class, a function or a partial of one."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import gin

from mixture_agents.bandits import stacked
from mixture_agents.mixture.tf.adaptive import AdaptiveMixtureAgent
from multi_component.caching import cached_property
from multi_component.errors import UserError
from multi_component.harness import config

SPLITTER = "observation_and_action_constraint_splitter"
_KEPT = 2


class Factory:
    """Calls `make`. One from `of_config` does so with its run's gin bindings in force."""

    def __init__(
        self, make: Callable[..., Any], config_and_index: tuple[str, int | None] | None = None
    ) -> None:
        self._make, self._origin = make, config_and_index
        self._built: dict[Hashable, Any] = {}

    def __call__(self, offered: Mapping[str, Any], **required: Any) -> Any:
        """Calls the factory with `required`, and with those of `offered` that it names."""
        named = {key: value for key, value in offered.items() if key in self.parameters}
        with self._bindings():
            return self._make(**required, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        """What gin has made from a text cannot be pickled, and is found again by its name."""
        return (of_config, self._origin) if self._origin else (Factory, (self._make,))

    @cached_property
    def parameters(self) -> set[str]:
        """The parameters that the factory names, less those that a partial has filled.

        For a class they are read from `__init__`, since gin's metaclass hides its signature.
        """
        function = self._make.func if isinstance(self._make, functools.partial) else self._make
        named = inspect.signature(function.__init__ if inspect.isclass(function) else function)
        return set(named.parameters) - set(getattr(self._make, "keywords", ()))

    @property
    def makes_settings(self) -> bool:
        """Whether it is one of `stacked`'s, which make no agent."""
        function = self._make.func if isinstance(self._make, functools.partial) else self._make
        return getattr(function, "__module__", None) == stacked.__name__

    @property
    def arm_features(self) -> Any:
        """Those that a partial gives it, or that gin gives any agent; or None."""
        with self._bindings():
            keys = [key.rpartition(".") for key in config.bindings(gin.config_str())]
            bound = (gin.get_bindings(of)[name] for of, _, name in keys if name == "arm_features")
            return getattr(self._make, "keywords", {}).get("arm_features", next(bound, None))

    def cached(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """Builds once for each key. It keeps the latest few, which older snapshots may be using."""
        if (built := self._built.get(key)) is None:
            built = build()
            self._built = dict([*self._built.items(), (key, built)][-_KEPT:])
        return built

    def in_gin(self, scope: str, lines: list[str]) -> str:
        """Its reference. The bindings that it needs, every default too, are added to `lines`."""
        return _expression(self._make, scope, lines)

    def _bindings(self) -> contextlib.AbstractContextManager[None]:
        return applied(self._origin[0]) if self._origin else contextlib.nullcontext()


@contextlib.contextmanager
def applied(text: str) -> Iterator[None]:
    with config.isolated():
        config.parse([], ["import mixture_agents.configurables", text], {})
        yield


def of_config(text: str, index: int | None) -> Factory:
    """The factory of a run's sub-agent, or with no index that of its mixture."""
    with applied(text):
        bound = gin.get_bindings("TableExperiment")
        make = bound.get("mixture", AdaptiveMixtureAgent)
        return Factory(make if index is None else bound["sub_agents"][index], (text, index))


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
