"""Writes reference/api.md from the public names' docstrings: python -m docs.make_api"""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parent / "reference" / "api.md"
MODULES = ("mixture_agents", "multi_component", "mixture_agents.bandits.estimators")
_FIRST = ("Bandit", "train", "load")
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:(?: .*)?(?:\n|$))*)", re.M)
_WITHOUT_DOCSTRING = {
    "MIXTURE_AGENT_ID": 'The key `"mixture_agent_id"` of a mixture\'s `info`: the sub-agent that '
    "was drawn, as in `policy.action(time_step).info[MIXTURE_AGENT_ID]`.",
    "SUBPOLICY_INFO": "The key `\"subpolicy_info\"` of a mixture's `info`: the sub-agents' own "
    "info, as in `policy.action(time_step).info[SUBPOLICY_INFO]`.",
    "TRAIN_ARGSPEC_COMPONENT_ID": 'The keyword `"component_id"`, as in `agent.train(experience, '
    "**{TRAIN_ARGSPEC_COMPONENT_ID: component})`.",
    "Exp3MixtureVariableCollection": "TF-Agents' own class, which holds the state of an "
    "`Exp3MixtureAgent`, as in `Exp3MixtureAgent(agents, Exp3MixtureVariableCollection(2))`.",
}


def public_names() -> Iterator[tuple[str, str, Any]]:
    """Each module, name and object. The object is None for a name that has no docstring of ours."""
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__, key=lambda n: (*_FIRST, n).index(n)):
            yield (
                module.__name__,
                name,
                None if name in _WITHOUT_DOCSTRING else getattr(module, name),
            )


def members(owner: Any) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that a class of ours documents itself."""
    for name, member in vars(owner).items() if inspect.isclass(owner) else ():
        is_code = inspect.isfunction(member) or isinstance(member, property)
        if is_code and member.__doc__ and not name.startswith("_"):
            yield name, member


def parameters(thing: Any) -> list[inspect.Parameter]:
    """gin hides a class's signature behind a metaclass."""
    has_init = inspect.isclass(thing) and inspect.isfunction(thing.__init__)
    named = inspect.signature(thing.__init__ if has_init else thing).parameters.values()
    return [parameter for parameter in named if parameter.name != "self"]


def render() -> str:
    names = list(public_names())
    parts = ["# API reference", "Generated from the docstrings by `python -m docs.make_api`."]
    for module in MODULES:
        links = [f"[`{name}`](#{name.lower()})" for home, name, _ in names if home == module]
        parts.append(f"`{module}`: {', '.join(links)}")
    for module, name, thing in names:
        parts.append(f"## {name}")
        if thing is None:
            parts.append(_WITHOUT_DOCSTRING[name])
            continue
        parts += [f"`{module}.{name}{_signature(thing)}`", _markdown(thing)]
        for member_name, member in members(thing):
            parts += [f"### {name}.{member_name}"]
            parts += [f"`{member_name}{_signature(member)}`", _markdown(member)]
    return "\n\n".join(parts) + "\n"


def _signature(thing: Any) -> str:
    if isinstance(thing, property):
        return ""
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters(thing)]
    text = str(inspect.Signature(bare))
    return re.sub(
        r"<(?:function |class '(?:\w+\.)*)(\w+)[^>]*>|<object .*?>",
        lambda m: m[1] or "REQUIRED",
        text,
    )


def _markdown(thing: Any) -> str:
    return _SECTION.sub(_section, inspect.cleandoc(thing.__doc__) + "\n").strip()


def _section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Example":
        return f"```pycon\n{body}\n```\n\n"
    if title != "Returns":
        body = re.sub(r"^([*\w]+):", r"- `\1`:", body, flags=re.M)
    return f"**{title}**\n\n{body}\n\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
