"""What every command shares: its flags' help, a quiet start, and errors on one line."""

import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from absl import app, flags, logging

from multi_component.errors import UserError, cause
from multi_component.harness.run_directory import RunDirectory
from multi_component.quiet import stderr_muted

ROOT_DIR = flags.DEFINE_string("root_dir", None, "The run directory.")
GIN_PARAMS = flags.DEFINE_multi_string("gin_param", [], "A gin binding, repeatable.")

_FILES = ("data", "log", "items")
_PROBLEM_HELP = {
    "data": "A table: CSV, Parquet or JSON Lines.",
    "label": "The table's column that holds the right action.",
    "env": "A Gymnasium id, openspiel:GAME or pettingzoo:MODULE.",
    "opponent": "In a game: random, mcts, mcts:SIMULATIONS or another run's directory.",
    "log": "Logged decisions: CSV, Parquet, JSON Lines, or Vowpal Wabbit's text or DSJSON.",
    "action": "The log's column of actions. Default: action.",
    "reward": "The log's column of rewards. Default: reward.",
    "propensity": "The log's column of the action's probability. Default: propensity.",
    "items": "A table of the arms' own features, one row for each.",
}
TABLE_AND_LOG = ("data", "label", "log", "action", "reward", "propensity", "items")


def run(module: str, main: Callable[..., int], *, on_one_run: bool = True) -> None:
    """Parses the flags of the command in `module`, then exits with what `main` returns.

    A command that is not `on_one_run` has no --root_dir, and `main` gets its other arguments.
    """

    def parse(argv: list[str]) -> list[str]:
        if {"-h", "-help", "--help", "--helpshort"} & set(argv):
            print(_help(module, on_one_run))
            sys.exit(0)
        try:
            rest = flags.FLAGS(argv)
        except flags.Error as error:
            sys.exit(f"Error: {cause(error)} (see --help)")
        if on_one_run and rest[1:]:
            sys.exit(f"Error: unexpected argument {rest[1]!r} (see --help)")
        if on_one_run and not ROOT_DIR.value:
            sys.exit("Error: --root_dir is required (see --help)")
        return rest

    app.run(lambda rest: _guarded(lambda: main(*rest[1:])), flags_parser=parse)


def existing_run() -> RunDirectory:
    """That of --root_dir. A folder that is no run is refused before TensorFlow is waited for."""
    run = RunDirectory(ROOT_DIR.value or "")
    run.metadata()
    return run


def define_problem_flags(*names: str) -> None:
    """Gives the command those flags that set fields of `Problem`."""
    for name in names:
        if name not in flags.FLAGS:
            flags.DEFINE_string(name, None, _PROBLEM_HELP[name])


def problem_flags() -> dict[str, Any]:
    """The gin bindings of the problem's flags. A run stores the absolute paths of its files."""
    bindings = {}
    for name in filter(flags.FLAGS.__contains__, _PROBLEM_HELP):
        value = flags.FLAGS[name].value
        if value == "":
            raise UserError(f"--{name} is empty.")
        if value and name in _FILES:
            value = os.path.abspath(os.path.expanduser(value))
        bindings[f"RunProblem.{name}"] = value
    return bindings


def load_commands() -> ModuleType:
    """Imports TensorFlow and the harness. `--verbosity=1` lets their messages through."""
    # Importing and tracing make millions of objects that live on, and collecting scans them all.
    gc.set_threshold(100_000)
    if _verbose():
        importlib.import_module("mixture_agents.configurables")
    else:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        warnings.simplefilter("ignore")
        with stderr_muted():
            importlib.import_module("mixture_agents.configurables")
        logging.set_verbosity(logging.FATAL)  # gin logs an error for each folder that it tries.
        sys.modules["tensorflow"].get_logger().setLevel("ERROR")
    gc.freeze()  # Else Python spends two seconds at exit on taking TensorFlow's modules apart.
    return importlib.import_module("multi_component.harness.commands")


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


def _help(module: str, on_one_run: bool) -> str:
    by_module = flags.FLAGS.flags_by_module_dict()
    own = by_module.get(sys.argv[0] if module == "__main__" else module, [])
    shared = by_module[__name__] if on_one_run else []
    lines = [f"  --{f.name:<13}{f.help.partition(';')[0]}" for f in [*shared, *own]]
    lines.append(f"  --{'verbosity':<13}1 shows TensorFlow's messages and full tracebacks.")
    return "\n".join([sys.modules[module].__doc__ or "", *lines])
