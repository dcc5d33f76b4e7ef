"""Imports go one way, and the gin names are the documented ones."""

import ast
import re
from pathlib import Path

import gin
import pytest

ROOT = Path(__file__).parents[1]
SOURCES = sorted(
    p for name in ("multi_component", "mixture_agents") for p in ROOT.glob(f"{name}/**/*.py")
)
# A part may import itself, the modules at the top of multi_component, and these.
MAY_IMPORT = {
    "multi_component": [],
    "multi_component.policies": [],
    "multi_component.harness": [],
    "multi_component.environments": ["policies", "harness"],
    "multi_component.agents": ["policies", "environments"],
    "multi_component.episodes": ["policies", "environments", "harness"],
    "mixture_agents": [],
    "mixture_agents.mixture": [],
    "mixture_agents.portfolio": ["episodes"],
    "mixture_agents.data": [],
    "mixture_agents.bandits": ["data", "mixture", "harness"],
    "mixture_agents.self_play": ["policies", "agents", "environments", "episodes", "harness"],
    "mixture_agents.api": ["data", "harness"],
    "mixture_agents.serving": ["api", "data", "bandits", "harness"],
    "mixture_agents.bin": ["api", "data", "bandits", "serving", "self_play", "episodes", "harness"],
}


def part_of(module):
    part = ".".join(module.split(".")[:2])
    return part if part in MAY_IMPORT else module.partition(".")[0]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_go_one_way():
    wrong = []
    for path in SOURCES:
        own = part_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for other in set(map(part_of, imported(path))) & set(MAY_IMPORT):
            allowed = (
                other in (own, "multi_component") or other.partition(".")[2] in MAY_IMPORT[own]
            )
            if path.name == "configurables.py":  # Gathers its package's gin names.
                allowed |= other.startswith(own)
            wrong += [] if allowed else [f"{path.relative_to(ROOT)} imports {other}"]
    assert wrong == []


def test_every_folder_of_source_is_a_package_and_has_a_place():
    folders = {path.parent for path in SOURCES}
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []
    assert {".".join(folder.relative_to(ROOT).parts[:2]) for folder in folders} == set(MAY_IMPORT)


@pytest.fixture
def our_gin_names():
    import mixture_agents.configurables  # noqa: F401

    ours = ("mixture_agents.", "multi_component.")
    return {
        name.rpartition(".")[2] for name, _ in gin.config._REGISTRY.items() if name.startswith(ours)
    }


def test_the_gin_names_are_those_in_the_docs(our_gin_names):
    names = (ROOT / "docs" / "gin.md").read_text(encoding="utf-8").partition("## Names")[2]
    cells = re.findall(r"^\| (.*?) \|", names, re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) == our_gin_names


def test_no_gin_name_is_ambiguous(our_gin_names):
    import tf_agents.agents.sac.sac_agent  # noqa: F401

    assert [n for n in our_gin_names if len(gin.config._REGISTRY.matching_selectors(n)) > 1] == []
