"""Writes a bandit's settings as the `config.gin` of a run."""

import dataclasses
from typing import Any

from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.mixture.mixers import AdaptiveMixer, PredictiveMixer

OWN = ("batch_size", "max_log_batch_size", "serving_floor")
_FOR_LOGS = ["RunSettings.steps = None", "RunProblem.data = None", "RunProblem.log = None"]


def write(settings: BanditSettings) -> str:
    """The settings as a gin file. It has every default, so later releases cannot change them."""
    lines = ["import mixture_agents.configurables", "RunSettings.experiment = @TableExperiment"]
    lines += [*_FOR_LOGS, f"RunSettings.seed = {settings.seed}"]
    lines += [f"RunProblem.unit = {settings.unit!r}"] * bool(settings.unit)
    lines += [f"TableExperiment.{name} = {getattr(settings, name)!r}" for name in OWN]
    lines += [f"TableFormat.{k} = {v!r}" for k, v in dataclasses.asdict(settings.form).items()]
    names = [each.name for each in settings.sub_agents]
    agents = [
        _reference(each, _scope(each.name, names, index), lines)
        for index, each in enumerate(settings.sub_agents)
    ]
    lines.append(f"TableExperiment.sub_agents = [{', '.join(agents)}]")
    lines.append(f"TableExperiment.mixture = {_reference(settings.mixer, '', lines)}")
    return "\n".join(dict.fromkeys(lines)) + "\n"


def continued(text: str) -> str:
    """A run's configuration, for going on with logs."""
    keys = tuple(line.partition("=")[0] for line in _FOR_LOGS)
    kept, is_dropped = [], False
    for line in text.splitlines():
        is_dropped = line.startswith(keys) or (is_dropped and line.startswith(" "))
        kept += [line] * (not is_dropped)
    return "\n".join([*kept, *_FOR_LOGS]) + "\n"


def _scope(name: str | None, names: list[str | None], index: int) -> str:
    is_usable = name and name.isidentifier() and name.isascii() and names.count(name) == 1
    return str(name) if is_usable else f"sub_agent_{index}"


def _reference(part: Any, scope: str, lines: list[str]) -> str:
    """Adds a sub-agent's or a mixer's bindings to `lines`."""
    if not part.is_ours:
        return part.factory.in_gin(scope, lines)
    prefix = f"{scope}/" * bool(scope)
    bound = AdaptiveMixer if isinstance(part, PredictiveMixer) else part  # Its class takes these.
    values = {key: value for key, value in dataclasses.asdict(part).items() if value is not None}
    lines += [f"{prefix}{bound.gin_name}.{key} = {value!r}" for key, value in values.items()]
    return f"@{prefix}{part.gin_name}"
