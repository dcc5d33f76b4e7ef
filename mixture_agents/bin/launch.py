"""What every command shares: its flags' help, a quiet start, and errors on one line."""

import importlib
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from absl import app, flags

from mixture_agents.api import process
from multi_component import installs
from multi_component.errors import UserError, cause
from multi_component.harness import config
from multi_component.harness.run_directory import RunDirectory

ROOT_DIR = flags.DEFINE_string("root_dir", None, "The run directory.")
GIN_PARAMS = flags.DEFINE_multi_string("gin_param", [], "A gin binding, repeatable.")
GPU = flags.DEFINE_bool("gpu", False, "Use a GPU, if there is one. Default: the CPU.")

_PROBLEM_HELP = {
    "data": "A table: CSV, Excel, Parquet or JSON Lines.",
    "label": "The table's column that holds the right action.",
    "env": "A Gymnasium id, openspiel:GAME or pettingzoo:MODULE.",
    "opponent": "In a game: random, mcts[:N], exploiter[:MOVES], MODULE:FUNCTION or a run.",
    "log": "Logged decisions: CSV, Excel, Parquet, JSON Lines, or Vowpal Wabbit's text or DSJSON.",
    "action": "The log's column of actions. Default: action.",
    "reward": "The log's column of rewards. Default: reward.",
    "propensity": "The log's column of propensities (default: propensity), or shares, or none.",
    "weight": "The log's column that says how many decisions each row stands for.",
    "unit": "The log's column that says who a decision is for, such as a user's id.",
    "demonstrations": "What to start from: a file, a Minari data set, MODULE:FUNCTION or a run.",
    "items": "A table of the arms' own features, one row for each.",
}
TABLE_AND_LOG = (
    "data",
    "label",
    "log",
    "action",
    "reward",
    "propensity",
    "weight",
    "unit",
    "items",
)


def run(
    module: str,
    main: Callable[..., int],
    *,
    on_one_run: bool = True,
    needs_run: bool = True,
    also: Sequence[str] = (),
    refused: Sequence[str] = (),
) -> None:
    """Parses the flags of the command in `module`, then exits with what `main` returns.

    A command that is not `on_one_run` has no --root_dir, and `main` gets its other arguments.
    One that is may leave it out, unless it `needs_run`.
    `also` names further modules whose flags it takes. The help leaves out the `refused` flags.
    """

    def parse(argv: list[str]) -> list[str]:
        if {"-h", "-help", "--help", "--helpshort"} & set(argv):
            print(_help(module, [__name__] * on_one_run, also, refused))
            sys.exit(0)
        try:
            rest = flags.FLAGS(argv)
        except flags.Error as error:
            sys.exit(f"Error: {_without_urls(cause(error))} (see --help)")
        if on_one_run and rest[1:]:
            sys.exit(f"Error: unexpected argument {_without_urls(rest[1])!r} (see --help)")
        if on_one_run and needs_run and not ROOT_DIR.value:
            sys.exit("Error: --root_dir is required (see --help)")
        return rest

    sys.path.append(os.getcwd())  # For the user's modules. Being last, it hides no library.
    app.run(lambda rest: _guarded(lambda: main(*rest[1:])), flags_parser=parse)


def existing_run() -> RunDirectory:
    """The run in --root_dir. One that lacks a needed export, or a bad --gin_param, is refused."""
    run = RunDirectory(ROOT_DIR.value or "")
    if not is_bandit(run):
        installs.require_full("A run in an environment or a game")
        run.exported()
    config.check_syntax(GIN_PARAMS.value)
    return run


def is_bandit(run: RunDirectory) -> bool:
    return run.metadata()["experiment"] == "TableExperiment"


def page_path(flag: str, given: str) -> Path:
    path = Path(given).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"--{flag} must be a file whose name ends in .html; got {path}.")
    return path


def define_problem_flags(*names: str) -> None:
    """Gives the command those flags that set fields of `Problem`."""
    for name in names:
        if name not in flags.FLAGS:
            flags.DEFINE_string(name, None, _PROBLEM_HELP[name])


def problem_flags() -> dict[str, Any]:
    """The gin bindings of the problem's flags. A missing file is refused."""
    from mixture_agents.api.flags import parse_problem, problem_bindings  # It imports DuckDB.

    given = {name: flags.FLAGS[name].value for name in _PROBLEM_HELP if name in flags.FLAGS}
    return problem_bindings(dict.fromkeys(given) | parse_problem(given))


def load_commands() -> ModuleType:
    """Imports the harness, and any TensorFlow. Check all that can be checked before calling it."""
    process.start_tensorflow(GPU.value, _verbose())
    return importlib.import_module("multi_component.harness.commands")


def _without_urls(text: str) -> str:
    """A URL may have a password."""
    return re.sub("://.*", "://...", text)


def _guarded(main: Callable[[], int]) -> int:
    # Until the loop takes over, SIGTERM unwinds as Ctrl-C does, and so leaves nothing half made.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return main()
    except (UserError, OSError) as error:
        if _verbose():
            raise
        print(f"Error: {cause(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


def _verbose() -> bool:
    return flags.FLAGS["verbosity"].value > 0


def _help(module: str, before: Sequence[str], after: Sequence[str], refused: Sequence[str]) -> str:
    by_module = flags.FLAGS.flags_by_module_dict()
    modules = [*before, sys.argv[0] if module == "__main__" else module, *after]
    own = [flag for name in modules for flag in by_module.get(name, [])]
    lines = [f"  --{f.name:<12} {f.help.partition(';')[0]}" for f in own if f.name not in refused]
    lines.append(f"  --{'verbosity':<13}1 shows TensorFlow's messages and full tracebacks.")
    return "\n".join([sys.modules[module].__doc__ or "", *lines])
