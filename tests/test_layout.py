"""Imports go one way, TensorFlow keeps to its folders, and the docs list the gin names."""

import ast
import collections
import graphlib
import re
from pathlib import Path
from typing import NamedTuple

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
    "multi_component.demonstrations": ["policies", "agents", "harness"],
    "multi_component.episodes": ["policies", "environments", "demonstrations", "harness"],
    "mixture_agents": [],
    "mixture_agents.mixture": [],
    "mixture_agents.portfolio": ["episodes"],
    "mixture_agents.data": ["mixture"],
    "mixture_agents.bandits": ["data", "mixture", "harness"],
    "mixture_agents.self_play": [
        "policies",
        "agents",
        "environments",
        "demonstrations",
        "episodes",
        "harness",
    ],
    "mixture_agents.api": ["data", "harness"],
    "mixture_agents.serving": ["api", "data", "bandits", "harness"],
    "mixture_agents.bin": ["api", "data", "bandits", "serving", "self_play", "episodes", "harness"],
}
# Each may import those before it. `*` stands for the part's other modules.
LAYERS = {
    "mixture_agents.data": "* formats tables features logs",
    "mixture_agents.bandits": (
        "clusters estimators models settings arms acting learning evaluation storage *"
    ),
}
LIGHT = tuple(f"mixture_agents.{name}." for name in ("mixture", "data", "bandits", "serving"))
WITH_TENSORFLOW = tuple(
    f"mixture_agents.{name}." for name in ("mixture.tf", "bandits.tf", "bandits.storage.migrations")
)
TENSORFLOW = {"tensorflow", "tensorflow_probability", "tf_agents", "tf_keras", "keras"}


def part_of(module):
    part = ".".join(module.split(".")[:2])
    return part if part in MAY_IMPORT else module.partition(".")[0]


class Import(NamedTuple):
    module: str
    imported: str
    when: str  # "at once", "lazily" or "for types".


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_in(node, module, when="at once"):
    if isinstance(node, ast.Import):
        yield from (Import(module, alias.name, when) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, f"{module} has a relative import"
        for name in (f"{node.module}.{alias.name}" for alias in node.names):
            yield Import(module, name if name in MODULES else node.module, when)
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        when = "for types"
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        when = "lazily"
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child, module, when)


MODULES = {name_of(path): path for path in SOURCES}


@pytest.fixture(scope="module")
def imports():
    trees = {module: ast.parse(path.read_bytes()) for module, path in MODULES.items()}
    return sorted({each for module, tree in trees.items() for each in imports_in(tree, module)})


def test_no_property_of_a_bandit_is_cached_under_a_lock_that_a_fork_could_leave_held():
    texts = {name: p.read_text("utf-8") for name, p in MODULES.items() if name.startswith(LIGHT)}
    locked = re.compile(r"functools(\.| import .*)cached_property")
    assert [name for name, text in texts.items() if locked.search(text)] == []


def test_imports_go_one_way(imports):
    def is_allowed(module, imported, _):
        own, other = part_of(module), part_of(imported)
        if other not in MAY_IMPORT or other in (own, "multi_component"):
            return True
        gathers_gin_names = module.endswith(".configurables") and other.startswith(own)
        return gathers_gin_names or other.partition(".")[2] in MAY_IMPORT[own]

    assert [each for each in imports if not is_allowed(*each)] == []


@pytest.mark.parametrize(("part", "layers"), LAYERS.items())
def test_a_part_s_folders_are_layers(imports, part, layers):
    level = {name: at for at, name in enumerate(layers.split())}
    folders = {path.parent.name for path in (ROOT / part.replace(".", "/")).glob("*/__init__.py")}
    assert folders - {"tf"} <= set(level)

    def is_upward(module, imported, _):
        own, other = ([*name.split("."), ""][2] for name in (module, imported))
        if "tf" in (own, other):  # The test of TensorFlow's folders says when it may be imported.
            return False
        return level.get(own, level["*"]) < level.get(other, level["*"])

    inside = (each for each in imports if part_of(each.module) == part == part_of(each.imported))
    assert [each for each in inside if is_upward(*each)] == []


def test_no_modules_import_each_other_in_a_cycle(imports):
    """A lazy import hides one, so it counts too."""
    graph = collections.defaultdict(set)
    for each in (each for each in imports if each.when != "for types"):
        graph[each.module].add(each.imported)
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)


def test_tensorflow_is_imported_only_in_its_own_folders(imports):
    """The others may reach those only lazily, and no other module that brings it in."""
    heavy = {each.imported for each in imports if each.imported.partition(".")[0] in TENSORFLOW}
    direct = {each.module for each in imports if each.imported in heavy}
    heavy |= {module for module in MODULES if ".tf." in f"{module}."}
    eager = [each for each in imports if each.when == "at once"]
    while more := {each.module for each in eager if each.imported in heavy} - heavy:
        heavy |= more
    light = [m for m in MODULES if f"{m}.".startswith(LIGHT)]
    light = [m for m in light if not f"{m}.".startswith(WITH_TENSORFLOW)]
    assert [module for module in light if module in heavy | direct] == []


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
    names = (ROOT / "docs/reference/gin.md").read_text(encoding="utf-8").partition("## Names")[2]
    cells = re.findall(r"^\| (.*?) \|", names, re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) == our_gin_names


def test_no_gin_name_is_ambiguous(our_gin_names):
    import tf_agents.agents.sac.sac_agent  # noqa: F401

    assert [n for n in our_gin_names if len(gin.config._REGISTRY.matching_selectors(n)) > 1] == []
