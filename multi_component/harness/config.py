"""Reads gin files and bindings, and writes down the ones in effect."""

import contextlib
import importlib.resources
import re
import threading
import tokenize
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin
from gin import config_parser

from multi_component import installs
from multi_component.errors import UserError, cause

SHIPPED = Path(str(importlib.resources.files("gin_configs")))
gin.add_config_file_search_path(str(SHIPPED))

# gin has no public way to set its state aside: `config_str` loses values that are not literals.
_GIN_STATE = ("_CONFIG", "_OPERATIVE_CONFIG", "_IMPORTS", "_SINGLETONS")
_GIN_LOCK = threading.RLock()


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Inside the block gin starts with no binding. Those from before come back at its end.

    gin has one configuration for the process, so such blocks in other threads wait their turn.
    """
    stores: list[Any] = [getattr(gin.config, name) for name in _GIN_STATE]
    with _GIN_LOCK, gin.config_scope(None):
        before, was_locked = [store.copy() for store in stores], gin.config_is_locked()
        gin.clear_config()
        try:
            yield
        finally:
            gin.clear_config()
            for store, contents in zip(stores, before, strict=True):
                store.update(contents)
            gin.config._set_config_is_locked(was_locked)


def parse(files: Sequence[str], bindings: Sequence[str], flags: Mapping[str, Any]) -> None:
    """Applies gin files, then bindings, then the `{gin key: value}` of flags that were given."""
    paths = [locate(name) for name in files]
    try:
        for path in paths:
            gin.parse_config_file(str(path))
        gin.parse_config(list(bindings))
    except Exception as error:  # gin passes on whatever the tokenizer or an import raises.
        if _failed_in_a_module(error):
            raise
        if unknown := re.match(r"No configurable matching (?:reference )?('.*?')", cause(error)):
            installs.require_full(f"The gin name {unknown[1]}, unless it is misspelt,")
        if re.match(r"No module named '(tensorflow|tf_agents|gymnasium)", cause(error)):
            installs.require_full("What the gin settings import")
        raise UserError(f"Bad gin configuration: {cause(error)}") from error
    for key, value in flags.items():
        if value is not None:
            gin.bind_parameter(key, value)


def _failed_in_a_module(error: Exception) -> bool:
    """Whether a module that gin imported has a bug, which its traceback should show."""
    frames = traceback.extract_tb(error.__traceback__)
    is_reported = isinstance(error, ImportError | UserError)
    return not is_reported and any(frame.name == "<module>" for frame in frames)


def check_macros() -> None:
    """Refuses a macro that is used and never defined, and a `%gin.REQUIRED` that is left."""
    with gin.unlock_config():  # `finalize` checks and then locks, and this block undoes the lock.
        try:
            gin.finalize()
        except ValueError as error:
            reason = cause(error).partition(" in config string")[0]
            raise UserError(f"Bad gin configuration: {reason}") from error


def check_syntax(bindings: Sequence[str]) -> None:
    """Refuses bindings that gin could not read. It imports nothing, and binds nothing."""
    try:
        list(config_parser.ConfigParser("\n".join(bindings), _Unresolved()))
    except (SyntaxError, tokenize.TokenError) as error:
        raise UserError(f"Bad gin configuration: {cause(error)}") from error


class _Unresolved(config_parser.ParserDelegate):
    """Leaves references and macros as their names."""

    def configurable_reference(self, name: str, evaluate: bool) -> str:
        return f"@{name}"

    def macro(self, name: str) -> str:
        return f"%{name}"


def locate(name: str) -> Path:
    """The gin file at this path, or else the shipped one of this name."""
    for path in (Path(name).expanduser(), SHIPPED / name):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.name for path in SHIPPED.glob("*.gin")))
    raise UserError(f"No gin file {name}. The shipped ones are: {shipped}.")


def check_scopes(files: Sequence[str], stored: Iterable[str]) -> None:
    """Refuses a binding in a scope that nothing enters or refers to: gin would ignore it.

    Call it once all is built. `stored` are a resumed run's keys, which were checked before.
    """
    entered = {part for scope in _scopes(gin.operative_config_str()) for part in scope.split("/")}
    texts = [gin.config_str(), *(locate(name).read_text(encoding="utf-8") for name in files)]
    named = re.findall(r"[@%]([\w/]+)", " ".join(texts))
    named += re.findall(r"^[\w/]+/", shipped_text(), re.M)
    known = entered.union(*(name.split("/") for name in [*named, *stored]))
    for scope in _scopes(gin.config_str()):
        if not known.issuperset(scope.split("/")):
            used = ", ".join(sorted(entered)) or "none"
            raise UserError(f"Nothing uses the gin scope {scope!r}. Those in use: {used}.")


def unused(files: Sequence[str], given: Sequence[str]) -> list[str]:
    """The keys, in the user's own files and bindings, of configurables that nothing has called."""
    own = [path for path in map(locate, files) if path.parent != SHIPPED]
    text = "\n".join([*(path.read_text(encoding="utf-8") for path in own), *given])
    called = re.findall(r"^# Parameters for ([\w/.]+):$", gin.operative_config_str(), re.M)

    def is_called(selector: str) -> bool:
        scope, _, name = selector.rpartition("/")
        same = (each for each in called if re.split("[./]", each)[-1] == name.split(".")[-1])
        return any(each.startswith(scope) for each in same)

    keys = re.findall(r"^\s*(([\w/.]+)\.\w+)\s*=", text, re.M)
    return [key for key, selector in keys if not is_called(selector)]


def shipped_text() -> str:
    """The shipped gin files, joined."""
    return "\n".join(path.read_text(encoding="utf-8") for path in SHIPPED.glob("*.gin"))


def _scopes(text: str) -> list[str]:
    """The scopes of the sections in a text that gin wrote."""
    return re.findall(r"^# Parameters for (.+)/[\w.]+:$", text, re.M)


def in_effect() -> str:
    """Returns, as a gin file, every binding that was given and every default that was used."""
    # A default is written without its scope. With it, it would hide a later unscoped binding.
    for statement in _statements(gin.operative_config_str()):
        key, _, value = statement.partition(" = ")
        configurable, _, parameter = key.rpartition(".")
        if configurable and parameter not in gin.get_bindings(configurable, False):
            gin.parse_config(f"{key.rpartition('/')[2]} = {value}")
    return gin.config_str()


def bindings(text: str) -> dict[str, str]:
    """Reads a text that gin wrote as `{key: value}`, with each value on one line."""
    pairs = (statement.partition(" = ") for statement in _statements(text))
    return {key: " ".join(value.split()) for key, _, value in pairs}


def _statements(text: str) -> list[str]:
    statements = re.split(r"\n(?=\S)", text.replace("\\\n", ""))
    return [statement.strip() for statement in statements if " = " in statement]
