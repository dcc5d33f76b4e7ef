"""Reads gin files and bindings, and writes down the ones in effect."""

import importlib.resources
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from multi_component.errors import UserError, cause

SHIPPED = Path(str(importlib.resources.files("gin_configs")))
gin.add_config_file_search_path(str(SHIPPED))


def parse(files: Sequence[str], bindings: Sequence[str], flags: Mapping[str, Any]) -> None:
    """Applies gin files, then bindings, then the `{gin key: value}` of flags that were given."""
    paths = [_locate(name) for name in files]
    try:
        for path in paths:
            gin.parse_config_file(str(path))
        gin.parse_config(list(bindings))
    except Exception as error:  # gin passes on whatever the tokenizer or an import raises.
        raise UserError(f"Bad gin configuration: {cause(error)}") from error
    for key, value in flags.items():
        if value is not None:
            gin.bind_parameter(key, value)


def _locate(name: str) -> Path:
    for path in (Path(name).expanduser(), SHIPPED / name):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.name for path in SHIPPED.glob("*.gin")))
    raise UserError(f"No gin file {name}. The shipped ones are: {shipped}.")


def in_effect() -> str:
    """Every binding that was given, and every default that has been used."""
    # A default is written without its scope, where it would hide a later unscoped binding.
    for statement in _statements(gin.operative_config_str()):
        key, _, value = statement.partition(" = ")
        configurable, _, parameter = key.rpartition(".")
        if configurable and parameter not in gin.get_bindings(configurable, False):
            gin.parse_config(f"{key.rpartition('/')[2]} = {value}")
    return gin.config_str()


def bindings(text: str) -> dict[str, str]:
    """`{key: value}` of a text that gin wrote, each value on one line."""
    pairs = (statement.partition(" = ") for statement in _statements(text))
    return {key: " ".join(value.split()) for key, _, value in pairs}


def _statements(text: str) -> list[str]:
    statements = re.split(r"\n(?=\S)", text.replace("\\\n", ""))
    return [statement.strip() for statement in statements if " = " in statement]
