"""mixture-serve: answers decisions over HTTP, joins their rewards, and keeps learning.

  mixture-serve --root_dir=runs/offers --arms=coat,shirt --port=8080

POST /v1/decide takes {"context": {...}}, and POST /v1/reward {"decision_id": ..., "reward": ...}.
GET /v1/status, /healthz, /readyz and /metrics say how it is going, and /openapi.json describes
every route. SIGTERM drains it and saves. With --store=postgresql://..., any number of identical
servers share one bandit, and need no --root_dir.
"""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from absl import flags

from mixture_agents.bin import launch
from mixture_agents.serving import logs, starting
from mixture_agents.serving.faults import StoreError
from mixture_agents.serving.settings import (
    ADMIN_TOKEN_VARIABLE,
    TOKEN_VARIABLE,
    ServiceSettings,
    store_flag,
)
from mixture_agents.serving.sqlite import upgrade
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

_DEFAULT = ServiceSettings()
_SETTINGS = [
    flags.DEFINE_integer("port", _DEFAULT.port, "Default: 8080. With 0, any free one.", 0, 65535),
    flags.DEFINE_string("host", _DEFAULT.host, "Default: loopback. Any other needs a token."),
    flags.DEFINE_list("arms", None, "For a new run: the arms' names, as in coat,shirt."),
    flags.DEFINE_bool("candidates", False, "For a new run whose requests all list their own."),
    flags.DEFINE_float(
        "reward_window", _DEFAULT.reward_window, "Seconds to accept rewards for. Default: 7 days."
    ),
    flags.DEFINE_float("default_reward", 0, "A decision's, until it gets one. Default: 0."),
    flags.DEFINE_float("sticky", 0, "Seconds for which a unit keeps its decision. Default: 0."),
    flags.DEFINE_bool(
        "learn", True, "With --learn=false, this one of several servers never learns."
    ),
    flags.DEFINE_float(
        "save_every", _DEFAULT.save_every, "Most seconds between saves. Default: 60."
    ),
    flags.DEFINE_float("max_disk_mb", _DEFAULT.max_disk_mb, "For stored decisions. Default: 1024."),
    flags.DEFINE_float("version_every", _DEFAULT.version_every, "In seconds. Default: 600."),
    flags.DEFINE_float("max_versions_mb", _DEFAULT.max_versions_mb, "For versions. Default: 1024."),
    flags.DEFINE_integer("max_bandits", _DEFAULT.max_bandits, "With names. Default: 100.", 0),
    flags.DEFINE_float("stop_within", _DEFAULT.stop_within, "Seconds after SIGTERM. Default: 25."),
]
_RULES = [
    flags.DEFINE_string("control", None, "The arm that the holdout gets."),
    flags.DEFINE_float("holdout", None, "The share of the units that always get the control arm."),
    flags.DEFINE_string("caps", None, 'Arms\' largest shares, as JSON: {"coat": 0.2}.'),
    flags.DEFINE_string("costs", None, 'Each arm\'s cost, as JSON: {"coat": 5, "shirt": 1}.'),
    flags.DEFINE_float("budget", None, "The largest mean cost of a decision."),
]
_ITEMS = flags.DEFINE_string(
    "items", None, "For a new run: a table of the arms and their features."
)
_STORE = flags.DEFINE_string(
    "store", None, "postgresql://..., or a folder for SQLite. Default: in the run."
)
_SQLITE_STORE = flags.DEFINE_string("sqlite_store", None, "With --move_in: the earlier --store.")
_TOKEN_FILE = flags.DEFINE_string(
    "token_file", None, f"Has a bearer token, as {TOKEN_VARIABLE} may."
)
_ADMIN_TOKEN_FILE = flags.DEFINE_string(
    "admin_token_file", None, f"Likewise for the operator's routes, as {ADMIN_TOKEN_VARIABLE} may."
)
_UNIT = flags.DEFINE_string("unit", None, "The context's key that says who a decision is for.")
_WRITE_LOG = flags.DEFINE_string("write_log", None, "Write the decisions to this .jsonl, and exit.")
_BANDIT = flags.DEFINE_string("bandit", None, "With --write_log: a named bandit's.")
_WRITE_RUN = flags.DEFINE_string(
    "write_run", None, "Write PostgreSQL's bandit to this folder as a run, and exit."
)
_MOVE_IN = flags.DEFINE_bool(
    "move_in", False, "Copy --root_dir, with its SQLite store, into PostgreSQL, and exit."
)


def _serve() -> int:
    if launch.GIN_PARAMS.value or launch.GPU.value:
        raise UserError("mixture-serve takes its settings from the run, and runs on the CPU.")
    for name in set(flags.FLAGS) - {_STORE.name}:  # A later message would quote its password.
        if re.search(r"postgres[\w+]*:/", str(flags.FLAGS[name].value), re.IGNORECASE):
            raise UserError(f"--{name} has been given a database's URL, which only --store takes.")
    settings = ServiceSettings(
        Path(launch.ROOT_DIR.value).expanduser() if launch.ROOT_DIR.value else None,
        token=_token(_TOKEN_FILE.value, TOKEN_VARIABLE),
        admin_token=_token(_ADMIN_TOKEN_FILE.value, ADMIN_TOKEN_VARIABLE),
        unit=_UNIT.value or None,
        rules={flag.name: _rule(flag) for flag in _RULES if flag.value is not None},
        items=Path(_ITEMS.value).expanduser() if _ITEMS.value else None,
        verbose=flags.FLAGS["verbosity"].value > 0,
        **{flag.name: flag.value for flag in _SETTINGS},
        **store_flag(_SQLITE_STORE.value) | store_flag(_STORE.value),
    )
    if sum(bool(flag.value) for flag in (_WRITE_LOG, _WRITE_RUN, _MOVE_IN)) > 1:
        raise UserError("Give at most one of --write_log, --write_run and --move_in.")
    if _SQLITE_STORE.value and not _MOVE_IN.value:
        raise UserError("--sqlite_store is for --move_in. To serve from a folder, use --store.")
    if _BANDIT.value and not _WRITE_LOG.value:
        raise UserError("--bandit is for --write_log. A server has all the bandits.")
    try:
        if _WRITE_LOG.value:
            print(_write_log(settings, _WRITE_LOG.value))
        elif _WRITE_RUN.value:
            starting.prepare_process(settings.verbose)
            with contextlib.closing(starting.postgres_home(settings)) as home:
                rows = home.write_run(RunDirectory(_WRITE_RUN.value))
            print(f"Wrote {_WRITE_RUN.value}, which has learnt {rows:,} rows.")
        elif _MOVE_IN.value:
            if not flags.FLAGS["default_reward"].present and upgrade.needs_default_reward(settings):
                raise UserError(
                    "Release 0.1.0 did not store its open decisions' default reward: give the "
                    "--default_reward that the service had, or --default_reward=0 if it had none."
                )
            starting.prepare_process(settings.verbose)
            with contextlib.closing(starting.postgres_home(settings)) as home:
                print(home.move_in())
        else:
            starting.serve(settings, lambda line: print(line, flush=True))
    except StoreError as error:
        raise UserError(f"The store cannot be used: {error}") from error
    return 0


def _write_log(settings: ServiceSettings, target: str) -> str:
    settings = settings.named(_BANDIT.value) if _BANDIT.value else settings
    with contextlib.closing(starting.home_of(settings)) as home, home.reading(settings) as store:
        rows, pruned, rare = logs.write(store, Path(target).expanduser())
    notes = [f"Wrote {rows:,} decisions to {target}."]
    if pruned:
        notes.append(f"The {pruned:,} before them have been pruned.")
    if rare:
        notes.append(f"The {rare:,} rarest columns are left out, to keep within the limit.")
    return " ".join(notes)


def _rule(flag: flags.FlagHolder) -> Any:
    try:
        return json.loads(flag.value) if flag.name in ("caps", "costs") else flag.value
    except ValueError as error:
        raise UserError(
            f"--{flag.name} must be JSON, as in --{flag.name}='{{\"coat\": 0.2}}': {error}."
        ) from error


def _token(path: str | None, variable: str) -> str | None:
    if not path:
        return os.environ.get(variable, "").strip() or None
    if not (token := Path(path).expanduser().read_text("ascii", "replace").strip()):
        raise UserError(f"{path} is empty.")
    return token


def main() -> None:
    launch.run(__name__, _serve, needs_run=False)


if __name__ == "__main__":
    main()
