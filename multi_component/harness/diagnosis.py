"""Tells a mistake in the gin settings from a bug, when building an experiment fails.

Our own checks raise `UserError`. Stock constructors do not, and a value of the wrong type may fail
anywhere. So an error is blamed on the settings only if there is a binding to blame. It looks only
after a failure, so it never refuses settings that work.
"""

import ast
import contextlib
import dataclasses
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gin

from multi_component.errors import UserError, cause, raised_in
from multi_component.harness import config

_STOCK = ("tf_agents", "tensorflow", "tensorflow_probability", "tf_keras", "keras", "gymnasium")
_GIN_COMPLAINTS = ("No values supplied by Gin or caller", "Required bindings for")
_NUMBER, _TEXT, _SEQUENCE, _MAPPING = "a number", "a string", "a list", "a dict"
_INTEGER, _NONE, _CALLABLE = "a whole number", "None", "a reference such as @name"


@dataclasses.dataclass(frozen=True, repr=False)
class _Reference:
    """A value such as `@name`, which stands for a class or a function."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclasses.dataclass(frozen=True)
class _Binding:
    """A value that a gin setting gives to a parameter of `target`."""

    key: str
    value: Any
    target: Callable[..., Any]

    @property
    def parameter(self) -> str:
        return self.key.rpartition(".")[2]

    @property
    def declaration(self) -> inspect.Parameter | None:
        """None if the parameter is one of the target's `**kwargs`."""
        function = self.target.__init__ if isinstance(self.target, type) else self.target  # type: ignore[misc]
        return inspect.signature(function).parameters.get(self.parameter)

    def __str__(self) -> str:
        return f"{self.key} = {self.value!r}"


@contextlib.contextmanager
def settings_blamed() -> Iterator[None]:
    """Turns an error that a binding explains into a `UserError`. Any other passes as it is."""
    try:
        yield
    except UserError as error:
        if "\n" in str(error):  # gin has appended its call stack.
            raise UserError(cause(error)) from error
        raise
    except Exception as error:
        if explanation := _explain(error):
            raise UserError(explanation) from error
        raise


def _explain(error: Exception) -> str | None:
    changed = _changed_bindings()
    for binding in changed:
        if expected := _expected_instead(binding):
            return f"{binding.key} must be {expected}; got {binding.value!r}."
    if suspects := _suspects(error, changed):
        return f"The settings do not work ({', '.join(map(str, suspects))}): {cause(error)}"
    if any(complaint in str(error) for complaint in _GIN_COMPLAINTS):
        return f"A setting is missing: {cause(error).partition(_GIN_COMPLAINTS[0])[0].strip()}"
    return None


def _suspects(error: Exception, changed: list[_Binding]) -> list[_Binding]:
    """The failed constructor's bindings that its error names, or all if a stock check raised it."""
    if not isinstance(error, ValueError | TypeError | AssertionError | NotImplementedError):
        return []
    names = _failed_configurables(error)
    given = [binding for binding in changed if binding.key.split("/")[-1].split(".")[-2] in names]
    named = [one for one in given if re.search(rf"\b{one.parameter}\b", cause(error))]
    return named or (given if raised_in(error, _STOCK) else [])


def _failed_configurables(error: Exception) -> list[str]:
    """The innermost one that is not stock, and the stock ones that it was calling."""
    names = []
    for name in re.findall(r"In call to configurable '(\w+)'", str(error)):
        names.append(name)
        with contextlib.suppress(KeyError, ValueError):  # Only stock names are ambiguous.
            if gin.get_configurable(name).__module__.partition(".")[0] not in _STOCK:
                break
    return names


def _changed_bindings() -> list[_Binding]:
    """The bindings that are neither a parameter's default nor in a shipped file."""
    lines = re.findall(r"^\S*\.(\w+) = (.*)", config.shipped_text(), re.M)
    shipped = {(parameter, repr(value)) for parameter, text in lines for value in _values(text)}
    changed = []
    for key, text in config.bindings(gin.config_str()).items():
        for value in _values(text) if "." in key else ():
            binding = _Binding(key, value, gin.get_configurable(key.rpartition(".")[0]))
            is_default = binding.declaration and repr(binding.declaration.default) == repr(value)
            if not is_default and (binding.parameter, repr(value)) not in shipped:
                changed.append(binding)
    return changed


def _values(text: str) -> list[Any]:
    """The value of `text`, or of its macro, in a list that is empty if only gin can evaluate it."""
    if re.fullmatch(r"@[\w/.]+", text):
        return [_Reference(text)]
    try:
        value = gin.query_parameter(text) if text.startswith("%") else ast.literal_eval(text)
        return [ast.literal_eval(repr(value))]
    except (ValueError, SyntaxError):
        return []


def _expected_instead(binding: _Binding) -> str | None:
    """What the parameter takes, if its annotation or its default rules the value out."""
    if (declared := binding.declaration) is None:
        return None
    annotation = declared.annotation
    is_plain = isinstance(binding.value, str | list | tuple | dict)
    if is_plain and _kinds(annotation) is None and type(declared.default) in (int, float):
        annotation = float  # Stock annotations allow tensors too, which gin cannot spell.
    if _fits(binding.value, annotation):
        return None
    return " or ".join(_describe(option) for option in _options(annotation))


def _fits(value: Any, annotation: Any) -> bool:
    if (kinds := _kinds(annotation)) is None:
        return True
    if not kinds & _kinds_of_value(value):
        return False
    items = [_item_type(option) for option in _options(annotation) if _kind(option) == _SEQUENCE]
    is_sequence = isinstance(value, list | tuple)
    return not is_sequence or any(all(_fits(part, item) for part in value) for item in items)


def _describe(annotation: Any) -> str:
    kind = _kind(annotation) or ""
    item = _kind(_item_type(annotation)) if kind == _SEQUENCE else None
    return f"{kind} with {item} in each place" if item else kind


def _options(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _item_type(annotation: Any) -> Any:
    arguments = set(typing.get_args(annotation)) - {Ellipsis}
    return arguments.pop() if len(arguments) == 1 else Any


def _kinds(annotation: Any) -> set[str | None] | None:
    """The kinds of value that an annotation allows, or None if that cannot be told."""
    kinds = set(map(_kind, _options(annotation)))
    return None if None in kinds else kinds


def _kind(annotation: Any) -> str | None:
    plain = {int: _INTEGER, float: _NUMBER, str: _TEXT, type(None): _NONE, Callable: _CALLABLE}
    containers = {list: _SEQUENCE, tuple: _SEQUENCE, Sequence: _SEQUENCE}
    containers |= {dict: _MAPPING, Mapping: _MAPPING}
    return (plain | containers).get(typing.get_origin(annotation) or annotation)


def _kinds_of_value(value: Any) -> set[str | None]:
    if isinstance(value, _Reference):
        return {_CALLABLE}
    return {_INTEGER, _NUMBER} if isinstance(value, int) else {_kind(type(value))}
